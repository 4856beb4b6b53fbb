// Package eveapi holds the messages of the EVE device API that holdfast reads.
package eveapi

//go:generate go run ./generate config.proto

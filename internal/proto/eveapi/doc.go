// Package eveapi holds the messages of the EVE device API that holdfast reads and sends.
package eveapi

//go:generate go run ./generate config.proto session.proto report.proto logs.proto

package main

import (
	"bytes"
	"io"

	"github.com/holdfast-edge/holdfast/internal/command/importers/netplan"
	"github.com/holdfast-edge/holdfast/internal/plaintext"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// netplanFile is the error for a netplan file where a config is needed. It has the file's text, for convert.
type netplanFile struct {
	name string
	text []byte
}

func (f netplanFile) Error() string { return f.Unwrap().Error() }

func (f netplanFile) Unwrap() error {
	return &config.Error{File: f.name, Problems: []config.Problem{{
		Cause: "this is a netplan file; make a config of it with 'holdfast convert', and review what is not carried over",
	}}}
}

// readDocument is [config.Read], but returns a [netplanFile] in place of the errors that a netplan file would cause.
func readDocument(name string, source io.Reader) (*config.Document, error) {
	// Four times the limit is past the limit in any encoding.
	var head bytes.Buffer
	document, err := config.Read(name, io.MultiReader(io.TeeReader(io.LimitReader(source, 4*netplan.MaxFileSize), &head), source))
	if err == nil {
		return document, nil
	}
	if text, isText := plaintext.Decode(head.Bytes()); isText && netplan.Is(text) {
		return nil, netplanFile{name, text}
	}
	return nil, err
}

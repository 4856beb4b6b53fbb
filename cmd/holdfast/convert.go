package main

import (
	"bytes"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/internal/command/starlingx"
	"github.com/holdfast-edge/holdfast/internal/plaintext"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

func (c *cli) convertCommand() *cobra.Command {
	return &cobra.Command{
		Use: "convert FILE", Short: "Print any readable config as holdfast YAML", Args: cobra.ExactArgs(1),
		Long: "Also reads StarlingX device records, which give a devices section to merge into a config.",
		RunE: func(_ *cobra.Command, args []string) error {
			document, err := readWith(readConfigOrRecords, args[0], false)
			if err != nil {
				return err
			}
			return config.Write(os.Stdout, document.Config)
		},
	}
}

// readConfigOrRecords is only for convert: applied as a whole config, records would remove all else.
func readConfigOrRecords(name string, source io.Reader) (*config.Document, error) {
	data, _ := io.ReadAll(io.LimitReader(source, plaintext.MaxFileSize+1))
	if text, isText := plaintext.Decode(data); isText && len(data) <= plaintext.MaxFileSize && starlingx.IsRecords(text) {
		devices, err := starlingx.Convert(name, text)
		return &config.Document{Config: devices}, err
	}
	return config.Read(name, io.MultiReader(bytes.NewReader(data), source))
}

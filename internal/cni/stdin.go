package cni

import (
	"errors"
	"fmt"
	"os"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
)

// maxConfigSize has room for a mapping of every port, and for a GC's list of every attachment.
const maxConfigSize = 16 * bounded.MiB

// checkStdin reads the config within bounds, and then puts it back, as the library reads all of [os.Stdin] itself.
func checkStdin() *types.Error {
	// A runtime need not close the input of this call.
	if os.Getenv("CNI_COMMAND") == "VERSION" {
		return nil
	}
	data, err := bounded.ReadAll(os.Stdin, maxConfigSize)
	if _, tooLarge := errors.AsType[bounded.SizeError](err); err != nil && !tooLarge {
		return types.NewError(types.ErrIOFailure, fmt.Sprint("read the config: ", err), "")
	}
	if err == nil {
		_, err = bounded.CheckJSON(data)
	}
	if err != nil {
		return types.NewError(types.ErrInvalidNetworkConfig, fmt.Sprint("config: ", err), "")
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return types.NewError(types.ErrIOFailure, fmt.Sprint("read the config: ", err), "")
	}
	os.Stdin = reader
	go func() {
		defer writer.Close()
		_, _ = writer.Write(data) // The library refuses a config that is cut short.
	}()
	return nil
}

// Package cni is the CNI plugin. zedrouter handles a config with "network" and no "bridge". Any other config is read in ovs-cni's format.
package cni

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/version"

	"github.com/holdfast-edge/holdfast/internal/attach"
	"github.com/holdfast-edge/holdfast/internal/cni/bridge"
	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/cni/network"
	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/store"
)

// mode handles one call, for one kind of config.
type mode interface {
	// Add returns only what it has added, and leaves nothing behind if it fails.
	Add(context.Context) (*types100.Result, error)
	Del(context.Context) error
	Check(context.Context) error
	GC(context.Context) error
	Status(context.Context) error
	Print(added *types100.Result) error
}

// Called reports whether a container runtime has started the program.
func Called() bool { return os.Getenv("CNI_COMMAND") != "" }

// Main answers the call, and returns the exit status. dirs is used if the config names no directories.
func Main(dirs store.Dirs) int {
	bounded.DelayFirstCollection()
	cniVersion := version.Current()
	// The CNI library would fail a DEL whose CNI_NETNS is now the node's own namespace, so ADD makes that check instead.
	_ = os.Setenv("CNI_NETNS_OVERRIDE", "1")
	verb := func(do func(mode, context.Context) error) func(*skel.CmdArgs) error {
		return func(args *skel.CmdArgs) error {
			c := call.Read(args, dirs)
			cniVersion = c.CNIVersion
			var m mode = network.Mode{Call: c}
			if bridge.Handles(c) {
				m = bridge.New(c)
			} else if c.Keys.Has("ipam") {
				m = network.NewDelegated(c)
			}
			return withErrorCode(do(m, context.Background()))
		}
	}
	add := verb(func(m mode, ctx context.Context) error {
		added, err := m.Add(ctx)
		if err != nil {
			return err
		}
		return m.Print(added)
	})
	verbs := skel.CNIFuncs{Add: add, Del: verb(mode.Del), Check: verb(mode.Check), GC: verb(mode.GC), Status: verb(mode.Status)}
	failure := checkStdin()
	if failure == nil {
		failure = skel.PluginMainFuncsWithError(verbs, version.All, "")
	}
	if failure == nil {
		return 0
	}
	_ = json.NewEncoder(os.Stdout).Encode(struct {
		CNIVersion string `json:"cniVersion"`
		*types.Error
	}{cniVersion, failure})
	return 1
}

// refusals has the CNI error code for each cause of a refusal, and the name of the variable that is to blame.
var refusals = map[attach.Cause]struct {
	code   uint
	prefix string
}{
	attach.Invalid:        {types.ErrInvalidNetworkConfig, ""},
	attach.Unavailable:    {types.ErrTryAgainLater, ""},
	attach.Outage:         {types.ErrTryAgainLater, ""},
	attach.BadNamespace:   {types.ErrInvalidEnvironmentVariables, "CNI_NETNS: "},
	attach.BadContainerID: {types.ErrInvalidEnvironmentVariables, "CNI_CONTAINERID: "},
	attach.BadInterface:   {types.ErrInvalidEnvironmentVariables, "CNI_IFNAME: "},
}

// withErrorCode returns a CNI error with the whole text of err, and the first CNI error code in its chain.
func withErrorCode(err error) error {
	if err == nil {
		return nil
	}
	if refusal, refused := errors.AsType[*attach.Error](err); refused {
		as := refusals[refusal.Cause]
		return types.NewError(as.code, as.prefix+err.Error(), "")
	}
	code := types.ErrIOFailure
	if cause, has := errors.AsType[*types.Error](err); has && cause.Code != types.ErrUnknown {
		code = cause.Code
	}
	return types.NewError(code, err.Error(), "")
}

// maxConfigSize has room for a mapping of every port, and for a GC's list of every attachment.
const maxConfigSize = 16 * bounded.MiB

// checkStdin reads the config from stdin and checks its size and nesting. It then replaces [os.Stdin] by a
// pipe with the same data, as the CNI library reads the config from there itself.
func checkStdin() *types.Error {
	// A runtime need not close stdin for VERSION, so reading it could block.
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

// Package cni is the CNI plugin. A config with "network" and no "bridge" is for zedrouter, and any other is ovs-cni's.
package cni

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/version"

	"github.com/holdfast-edge/holdfast/internal/cni/bridge"
	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/cni/network"
	"github.com/holdfast-edge/holdfast/internal/store"
)

// mode is one of the two ways to attach a container, for one call.
type mode interface {
	// Add returns only what it has added, and leaves nothing behind if it fails.
	Add(context.Context) (*types100.Result, error)
	Del(context.Context) error
	Check(context.Context) error
	GC(context.Context) error
	Status(context.Context) error
}

// Called reports whether a container runtime has started the program.
func Called() bool { return os.Getenv("CNI_COMMAND") != "" }

// Main answers the call, and returns the exit status. The directories are for a config that names none.
func Main(dirs store.Dirs) int {
	delayFirstCollection()
	ctx, cniVersion := context.Background(), version.Current()
	// The CNI library would fail a DEL whose CNI_NETNS is now the node's own namespace, so its check is turned off. ADD makes
	// that check itself.
	_ = os.Setenv("CNI_NETNS_OVERRIDE", "1")
	verb := func(do func(mode, *call.Call) error) func(*skel.CmdArgs) error {
		return func(args *skel.CmdArgs) error {
			c := call.Read(args, dirs)
			cniVersion = c.CNIVersion
			var m mode = network.Mode{Call: c}
			if bridge.Handles(c) {
				m = bridge.New(c)
			}
			return withErrorCode(do(m, c))
		}
	}
	verbs := skel.CNIFuncs{
		Add: verb(func(m mode, c *call.Call) error {
			added, err := m.Add(ctx)
			if err != nil {
				return err
			}
			return c.Print(added)
		}),
		Del:    verb(func(m mode, _ *call.Call) error { return m.Del(ctx) }),
		Check:  verb(func(m mode, _ *call.Call) error { return m.Check(ctx) }),
		GC:     verb(func(m mode, _ *call.Call) error { return m.GC(ctx) }),
		Status: verb(func(m mode, _ *call.Call) error { return m.Status(ctx) }),
	}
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

// delayFirstCollection lets the heap reach 16 MiB before garbage is collected, which an ordinary call never does.
func delayFirstCollection() {
	usual := debug.SetGCPercent(400)
	runtime.AddCleanup(new([64]byte), func(percent int) { debug.SetGCPercent(percent) }, usual)
}

// withErrorCode returns a CNI error with the whole text of err, and the first CNI error code in its chain.
func withErrorCode(err error) error {
	if err == nil {
		return nil
	}
	code := types.ErrIOFailure
	if cause, has := errors.AsType[*types.Error](err); has && cause.Code != types.ErrUnknown {
		code = cause.Code
	}
	return types.NewError(code, err.Error(), "")
}

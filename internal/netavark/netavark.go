// Package netavark is podman's network plugin. It translates netavark's plugin API, version 1.0.0, into calls of package attach.
//
// podman calls create for a new network, and stores the answer. netavark calls setup and teardown for each network of a container, with
// the stored network in the request. The plugin keeps no state of its own.
package netavark

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/store"
)

const apiVersion = "1.0.0"

// maxRequestSize has room for the largest ACL and the most port mappings that the plugin accepts.
const maxRequestSize = 4 * bounded.MiB

// Plugin answers one call.
type Plugin struct {
	// Version is the program's version.
	Version string
	// Dirs is used if the network's options name no directories.
	Dirs store.Dirs
	In   io.Reader
	// podman reads the answer from Out, and passes Warnings on to its user.
	Out, Warnings io.Writer
}

type info struct {
	Version    string `json:"version"`
	APIVersion string `json:"api_version"`
}

// failure is netavark's format for an error. podman refuses any further field.
type failure struct {
	Error string `json:"error"`
}

// Run carries out the verb that args begins with, and reports whether it has succeeded. It writes the answer or the error to Out.
func (p Plugin) Run(ctx context.Context, args []string) bool {
	err := p.dispatch(ctx, args)
	if err != nil {
		_ = json.NewEncoder(p.Out).Encode(failure{err.Error()})
	}
	return err == nil
}

func (p Plugin) dispatch(ctx context.Context, args []string) error {
	is := func(verb string, arguments int) bool { return len(args) == 1+arguments && args[0] == verb }
	switch {
	case is("info", 0):
		return json.NewEncoder(p.Out).Encode(info{p.Version, apiVersion})
	case is("create", 0):
		return p.create()
	case is("setup", 1):
		return p.setup(ctx, args[1])
	case is("teardown", 1):
		// An interrupted podman does not call again, so a signal must not stop the teardown.
		return p.teardown(context.WithoutCancel(ctx), args[1])
	}
	return fmt.Errorf("the arguments are %.200q; expected info, create, setup NETNS or teardown NETNS", args)
}

// readRequest decodes the call's request. Unknown fields are ignored, as later versions of netavark add fields.
func readRequest[T network | attachment](in io.Reader) (request T, err error) {
	data, err := bounded.ReadAll(in, maxRequestSize)
	if err == nil {
		_, err = bounded.CheckJSON(data)
	}
	if err == nil {
		err = json.Unmarshal(data, &request)
	}
	if err != nil {
		return request, fmt.Errorf("read the request: %w", err)
	}
	return request, nil
}

// checkRoot refuses a rootless podman, which may run the plugin as the root of a user namespace.
func checkRoot() error {
	if user := os.Getenv("_CONTAINERS_ROOTLESS_UID"); os.Geteuid() != 0 || user != "" && user != "0" {
		return errors.New("rootless podman cannot use the node's networks; run podman as root")
	}
	return nil
}

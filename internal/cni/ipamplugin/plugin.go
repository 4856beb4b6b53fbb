// Package ipamplugin delegates address management to the IPAM plugin that a CNI config names.
package ipamplugin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/version"

	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/store/container"
)

const (
	// timeout bounds a call of an IPAM plugin. It is longer than the time for which the dhcp plugin tries to get a lease.
	timeout         = 90 * time.Second
	maxPluginOutput = bounded.MiB
	maxAddressFile  = bounded.MiB
	// busyRetries is how often a plugin that is still being installed is tried again, a second apart.
	busyRetries = 5
)

// Plugin is an IPAM plugin with its config and arguments. The zero value means that the config has no IPAM.
type Plugin struct {
	Config call.Object `json:"config"`
	Args   string      `json:"args,omitempty"`
	// Path is the CNI_PATH of the ADD. It is used to find the plugin when holdfast releases an address without a runtime's call.
	Path string `json:"path,omitempty"`
}

type settings struct {
	Type string `json:"type"`
	// DataDir is the directory in which the host-local plugin keeps its address files.
	DataDir string `json:"dataDir"`
}

func (p Plugin) settings() (s settings) {
	_ = json.Unmarshal(p.Config[p.Config.Spelling("ipam")], &s)
	return s
}

// Network returns the name of the CNI config.
func (p Plugin) Network() string { return p.Config.Text(p.Config.Spelling("name")) }

// Exists reports whether the config has IPAM.
func (p Plugin) Exists() bool { return p.settings().Type != "" }

// WorksOffline is true of the plugins that are known to send nothing through the container's interface.
func (p Plugin) WorksOffline() bool {
	return slices.Contains([]string{"host-local", "static", "whereabouts"}, p.settings().Type)
}

// ReleasesOverLink is true of the dhcp plugin, which sends its release through the container's interface. That plugin must
// get a DEL while the interface exists, or the DHCP server would keep the lease until it expires.
func (p Plugin) ReleasesOverLink() bool { return p.settings().Type == "dhcp" }

// Storable returns the plugin without the config keys that concern only one call.
func (p Plugin) Storable() Plugin {
	p.Config = maps.Clone(p.Config)
	for _, key := range []string{"prevResult", "cni.dev/valid-attachments", "cni.dev/attachments"} {
		delete(p.Config, key)
	}
	return p
}

// Run calls the plugin. If the plugin does not support the caller's CNI version, Run retries with an older
// version. It skips GC and STATUS in that case, as the older versions do not have them.
func (p Plugin) Run(ctx context.Context, verb string, o container.Origin) (result types.Result, err error) {
	program, err := p.Find()
	if program == "" {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	config, arguments := maps.Clone(p.Config), p.Args
	if arguments != "" && !strings.Contains(arguments, "IgnoreUnknown=") {
		arguments = "IgnoreUnknown=1;" + arguments // Some of the arguments are meant for holdfast, not for IPAM.
	}
	try := func() (err error) {
		text, _ := json.Marshal(config)
		args := &invoke.Args{Command: verb, ContainerID: o.Container, NetNS: o.Netns, IfName: o.Interface, PluginArgsStr: arguments, Path: p.Path}
		if verb != "ADD" {
			return invoke.ExecPluginWithoutResult(ctx, program, text, args, &pluginRunner{})
		}
		result, err = invoke.ExecPluginWithResult(ctx, program, text, args, &pluginRunner{})
		return err
	}
	err = try()
	cause, _ := errors.AsType[*types.Error](err)
	if optional := verb == "GC" || verb == "STATUS"; err != nil && (optional || cause == nil || cause.Code == types.ErrIncompatibleCNIVersion) {
		if older := fallbackVersion(ctx, program, config.Text("cniVersion")); older != "" && optional {
			return nil, nil
		} else if older != "" {
			config["cniVersion"], _ = json.Marshal(older)
			delete(config, "prevResult")
			err = try()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("ipam %s: %w", p.settings().Type, err)
	}
	return result, nil
}

// Find returns the path of the plugin's program, or "" if the config has no IPAM.
func (p Plugin) Find() (program string, err error) {
	if !p.Exists() {
		return "", nil
	}
	if program, err = invoke.FindInPath(p.settings().Type, filepath.SplitList(p.Path)); err != nil {
		return "", call.Invalidf("ipam: %v", err)
	}
	return program, nil
}

// fallbackVersion returns the newest CNI version below the wanted one that a plugin supports. It
// returns "" if the plugin supports the wanted version, or no older version.
func fallbackVersion(ctx context.Context, program, wanted string) (newest string) {
	info, err := invoke.GetVersionInfo(ctx, program, &pluginRunner{})
	if err != nil || slices.Contains(info.SupportedVersions(), wanted) {
		return ""
	}
	for _, v := range info.SupportedVersions() {
		fits, _ := version.GreaterThanOrEqualTo(wanted, v)
		if newer, _ := version.GreaterThanOrEqualTo(v, newest); fits && newer {
			newest = v
		}
	}
	return newest
}

// Reserve asks the plugin for addresses. The result has at least one address.
func (p Plugin) Reserve(ctx context.Context, o container.Origin) (*types100.Result, error) {
	answer, err := p.Run(ctx, "ADD", o)
	if err != nil && p.RemoveOwnerless() {
		answer, err = p.Run(ctx, "ADD", o)
	}
	if err != nil {
		return nil, err
	}
	result, err := types100.NewResultFromResult(answer)
	if err != nil || len(result.IPs) == 0 || slices.Contains(result.IPs, nil) || slices.Contains(result.Routes, nil) {
		return nil, errors.Join(fmt.Errorf("ipam %s has given no address", p.settings().Type), err)
	}
	return result, nil
}

// Release gives back the addresses of an attachment.
func (p Plugin) Release(ctx context.Context, o container.Origin) error {
	if o.Namespace.GoneFrom(o.Netns) {
		o.Netns = ""
	}
	_, err := p.Run(ctx, "DEL", o)
	p.RemoveOwnerless()
	return err
}

// pluginRunner is an [invoke.Exec] that limits how much of a plugin's output is read. The CNI library's default has no limit.
type pluginRunner struct{ invoke.DefaultExec }

func (*pluginRunner) ExecPlugin(ctx context.Context, program string, config []byte, environment []string) ([]byte, error) {
	for try := 0; ; try++ {
		command := exec.CommandContext(ctx, program)
		command.Env, command.Stdin = environment, bytes.NewReader(config)
		stdout, stderr, err := bounded.Output(command, maxPluginOutput)
		switch {
		case err == nil:
			_, _ = os.Stderr.Write(stderr)
			return stdout, nil
		case errors.Is(err, syscall.ETXTBSY) && try < busyRetries:
			time.Sleep(time.Second)
		default:
			return nil, pluginError(err, stdout, stderr)
		}
	}
}

// pluginError is the error that a plugin has printed, or else what is known of its failure.
func pluginError(err error, stdout, stderr []byte) *types.Error {
	var printed types.Error
	if json.Unmarshal(stdout, &printed) == nil && printed != (types.Error{}) {
		return &printed
	}
	message := err.Error()
	if output := bytes.TrimSpace(append(stderr, stdout...)); len(output) > 0 {
		message += fmt.Sprintf("; it has printed %.300q", output)
	}
	return types.NewError(types.ErrUnknown, message, "")
}

package bridge

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/version"

	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/store/container"
)

// ipamTimeout is longer than the dhcp plugin tries to get a lease.
const ipamTimeout = 90 * time.Second

// ipamPlugin is an IPAM plugin with its config and arguments. The zero value means that the config has no IPAM.
type ipamPlugin struct {
	Config call.Object `json:"config"`
	Args   string      `json:"args,omitempty"`
	// Path is the CNI_PATH of the ADD. It finds the plugin for a release that no runtime has asked for.
	Path string `json:"path,omitempty"`
}

type ipamSettings struct {
	Type string `json:"type"`
	// DataDir is host-local's.
	DataDir string `json:"dataDir"`
}

func (d ipamPlugin) settings() (s ipamSettings) {
	_ = json.Unmarshal(d.Config[d.Config.Spelling("ipam")], &s)
	return s
}

func (d ipamPlugin) network() (name string) {
	_ = json.Unmarshal(d.Config[d.Config.Spelling("name")], &name)
	return name
}

func (d ipamPlugin) exists() bool { return d.settings().Type != "" }

// worksOffline is true of the plugins that are known to send nothing through the container's interface.
func (d ipamPlugin) worksOffline() bool {
	return slices.Contains([]string{"host-local", "static", "whereabouts"}, d.settings().Type)
}

// releasesOverLink is true of the plugin that tells its server of a release through the container's
// interface. It gets a DEL while that interface exists, or the server would keep the lease until it expires.
func (d ipamPlugin) releasesOverLink() bool { return d.settings().Type == "dhcp" }

// storable returns the plugin without the config keys that concern only one call.
func (d ipamPlugin) storable() ipamPlugin {
	d.Config = maps.Clone(d.Config)
	for _, key := range []string{"prevResult", "cni.dev/valid-attachments", "cni.dev/attachments"} {
		delete(d.Config, key)
	}
	return d
}

// run calls the plugin. If the plugin lacks the caller's CNI version, run retries with an older one, or skips GC and STATUS,
// which the older versions do not have.
func (d ipamPlugin) run(ctx context.Context, verb string, o container.Origin, path string) (result types.Result, err error) {
	if !d.exists() {
		return nil, nil
	}
	path = cmp.Or(path, d.Path)
	program, err := d.find(path)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, ipamTimeout)
	defer cancel()
	config, arguments := maps.Clone(d.Config), d.Args
	if arguments != "" && !strings.Contains(arguments, "IgnoreUnknown=") {
		arguments = "IgnoreUnknown=1;" + arguments // Some of the arguments are meant for this plugin, not for IPAM.
	}
	try := func() (err error) {
		text, _ := json.Marshal(config)
		args := &invoke.Args{Command: verb, ContainerID: o.Container, NetNS: o.Netns, IfName: o.Interface, PluginArgsStr: arguments, Path: path}
		if verb != "ADD" {
			return invoke.ExecPluginWithoutResult(ctx, program, text, args, &pluginRunner{})
		}
		result, err = invoke.ExecPluginWithResult(ctx, program, text, args, &pluginRunner{})
		return err
	}
	if err = try(); err == nil {
		return result, nil
	}
	if cause, _ := errors.AsType[*types.Error](err); cause != nil && cause.Code != types.ErrIncompatibleCNIVersion && verb != "GC" && verb != "STATUS" {
		return nil, fmt.Errorf("ipam %s: %w", d.settings().Type, err)
	}
	if info, infoErr := invoke.GetVersionInfo(ctx, program, &pluginRunner{}); infoErr == nil {
		var asked string
		_ = json.Unmarshal(config["cniVersion"], &asked)
		switch newest := newestUpTo(asked, info.SupportedVersions()); {
		case newest == asked || newest == "":
		case verb == "GC" || verb == "STATUS":
			return nil, nil
		default:
			config["cniVersion"], _ = json.Marshal(newest)
			delete(config, "prevResult")
			err = try()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("ipam %s: %w", d.settings().Type, err)
	}
	return result, nil
}

func (d ipamPlugin) find(path string) (string, error) {
	program, err := invoke.FindInPath(d.settings().Type, filepath.SplitList(path))
	if err != nil {
		return "", call.Invalidf("ipam: %v", err)
	}
	return program, nil
}

func (d ipamPlugin) installed(path string) (err error) {
	if d.exists() {
		_, err = d.find(path)
	}
	return err
}

func newestUpTo(limit string, versions []string) (newest string) {
	for _, v := range versions {
		fits, _ := version.GreaterThanOrEqualTo(limit, v)
		if newer, _ := version.GreaterThanOrEqualTo(v, newest); fits && newer {
			newest = v
		}
	}
	return newest
}

func (d ipamPlugin) reserve(ctx context.Context, o container.Origin, path string) (*types100.Result, error) {
	answer, err := d.run(ctx, "ADD", o, path)
	if err != nil && d.removeOwnerless() {
		answer, err = d.run(ctx, "ADD", o, path)
	}
	if err != nil {
		return nil, err
	}
	result, err := types100.NewResultFromResult(answer)
	if err != nil || len(result.IPs) == 0 || slices.Contains(result.IPs, nil) || slices.Contains(result.Routes, nil) {
		return nil, errors.Join(fmt.Errorf("ipam %s has given no address", d.settings().Type), err)
	}
	return result, nil
}

func (d ipamPlugin) release(ctx context.Context, o container.Origin, path string) error {
	if o.Namespace.GoneFrom(o.Netns) {
		o.Netns = ""
	}
	_, err := d.run(ctx, "DEL", o, path)
	d.removeOwnerless()
	return err
}

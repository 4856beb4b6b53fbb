// Package call reads what a container runtime hands the plugin, and writes the answer.
package call

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"

	"github.com/holdfast-edge/holdfast/internal/attach"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// BridgeKeys are the keys, other than "bridge", that only an ovs-cni config has.
var BridgeKeys = []string{"ipam", "trunk", "deviceID", "mtu"}

// Object is a JSON object whose values are not decoded.
type Object map[string]json.RawMessage

// Has reports whether the object has the key, with a value that is not empty.
func (o Object) Has(key string) bool {
	return !slices.Contains([]string{"", "null", `""`, "{}", "[]"}, strings.Join(strings.Fields(string(o[key])), ""))
}

// Text returns the string at a key, or "" if the value is not a string.
func (o Object) Text(key string) (value string) {
	_ = json.Unmarshal(o[key], &value)
	return value
}

// Spelling returns a key in the upper or lower case that the object uses, as plugins match keys case-insensitively.
func (o Object) Spelling(key string) string {
	if o[key] == nil {
		for spelled := range o {
			if strings.EqualFold(spelled, key) {
				return spelled
			}
		}
	}
	return key
}

// Call is one run of the plugin.
type Call struct {
	*skel.CmdArgs
	common
	attach.Client
	// Keys is the whole config.
	Keys Object
	// Invalid is the first error in the config. DEL continues in spite of it, because a runtime also sends DEL after a failed ADD.
	Invalid error
}

// common has the config keys that both modes read. The modes are the packages bridge and network.
type common struct {
	CNIVersion string `json:"cniVersion"`
	Name       string `json:"name"`
	Persist    string `json:"persist"`
	Runtime    string `json:"runtime"`

	RuntimeConfig struct {
		MAC string `json:"mac"`
	} `json:"runtimeConfig"`
}

// Errorf returns an error with one of the specification's codes.
func Errorf(code uint, format string, args ...any) error {
	return types.NewError(code, fmt.Sprintf(format, args...), "")
}

// Invalidf returns the CNI error for an invalid config.
func Invalidf(format string, args ...any) error {
	return Errorf(types.ErrInvalidNetworkConfig, format, args...)
}

// TryLaterf returns the CNI error "try again later".
func TryLaterf(format string, args ...any) error {
	return Errorf(types.ErrTryAgainLater, format, args...)
}

// Warn prints an error that must not fail the call. Runtimes log the plugin's stderr.
func Warn(err error) {
	if err != nil {
		fmt.Fprintf(os.Stderr, "holdfast: %q\n", err.Error())
	}
}

// Read decodes a call. Its config must already be known to be a JSON object.
func Read(args *skel.CmdArgs, dirs store.Dirs) *Call {
	c := &Call{CmdArgs: args}
	_ = json.Unmarshal(args.StdinData, &c.Keys)
	c.Dirs = store.Dirs{Persist: cmp.Or(os.Getenv("HOLDFAST_PERSIST"), dirs.Persist), Runtime: cmp.Or(os.Getenv("HOLDFAST_RUNTIME"), dirs.Runtime)}
	c.ReadKeys()
	return c
}

// ReadKeys decodes the keys that both modes share. Call it again after changing Keys.
func (c *Call) ReadKeys() {
	Decode(c, &c.common)
	c.CNIVersion = cmp.Or(c.CNIVersion, "0.1.0")
	c.Dirs = store.Dirs{Persist: cmp.Or(c.Persist, c.Dirs.Persist), Runtime: cmp.Or(c.Runtime, c.Dirs.Runtime)}
	if !filepath.IsAbs(c.Dirs.Persist) || !filepath.IsAbs(c.Dirs.Runtime) {
		c.Refuse(Invalidf("persist and runtime must be absolute paths, not %q and %q", c.Dirs.Persist, c.Dirs.Runtime))
		c.Dirs.Persist, _ = filepath.Abs(c.Dirs.Persist)
		c.Dirs.Runtime, _ = filepath.Abs(c.Dirs.Runtime)
	}
}

// Refuse records an error in the config. Only the first one is kept.
func (c *Call) Refuse(err error) { c.Invalid = cmp.Or(c.Invalid, err) }

// Decode reads the config into a struct as far as it can, and records any error with [Call.Refuse].
func Decode[T any](c *Call, into *T) {
	data, _ := json.Marshal(c.Keys)
	err := json.Unmarshal(data, into)
	if wrong, isType := errors.AsType[*json.UnmarshalTypeError](err); isType {
		c.Refuse(Errorf(types.ErrDecodingFailure, "config key %q cannot be %s; it takes %s", wrong.Field, wrong.Value, wrong.Type))
	} else if err != nil {
		c.Refuse(Errorf(types.ErrDecodingFailure, "config: %v", err))
	}
}

// Key returns the container ID and interface name, which identify the call's attachment.
func (c *Call) Key() container.Key {
	return container.Key{Container: c.ContainerID, Interface: c.IfName}
}

// Arg returns a value of CNI_ARGS. If a name is repeated, its last value counts.
func (c *Call) Arg(name string) string {
	for _, pair := range slices.Backward(strings.Split(c.Args, ";")) {
		if key, value, _ := strings.Cut(pair, "="); strings.EqualFold(strings.TrimSpace(key), name) {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// CapabilityMAC returns the MAC that the runtime has put in runtimeConfig, if any.
func (c *Call) CapabilityMAC() string { return c.RuntimeConfig.MAC }

// MAC parses a requested MAC. It returns zero for an empty text.
func (c *Call) MAC(text string) (config.MAC, error) {
	mac, err := attach.ParseMAC(text)
	switch {
	case err == nil:
		return mac, nil
	case c.Arg("MAC") == text:
		return mac, Errorf(types.ErrInvalidEnvironmentVariables, "CNI_ARGS: MAC: %v", err)
	}
	return mac, Invalidf("mac: %v", err)
}

// Begin makes the checks that an ADD needs in either mode, and returns the identity of the new attachment.
func (c *Call) Begin() (o container.Origin, err error) {
	if _, err = c.previous(); c.Invalid != nil || err != nil {
		return o, cmp.Or(c.Invalid, err)
	}
	return c.Identify(c.Key(), c.Name, c.Netns)
}

// ValidAttachments returns the attachments that a GC is to keep, or nil if the runtime has sent no list and all must be kept.
func (c *Call) ValidAttachments() (map[container.Key]bool, error) {
	var valid map[container.Key]bool
	for _, key := range []string{"cni.dev/valid-attachments", "cni.dev/attachments"} {
		// Only an absent key is skipped, as the runtimes' CNI library sends an empty list as null.
		if c.Keys[key] == nil {
			continue
		}
		var list []types.GCAttachment
		if err := json.Unmarshal(c.Keys[key], &list); err != nil {
			return nil, Errorf(types.ErrDecodingFailure, "%s is not a list of attachments: %v", key, err)
		}
		if valid == nil {
			valid = map[container.Key]bool{}
		}
		for i, a := range list {
			if a.ContainerID == "" || a.IfName == "" {
				return nil, Invalidf("%s: entry %d lacks containerID or ifname", key, i+1)
			}
			valid[container.Key{Container: a.ContainerID, Interface: a.IfName}] = true
		}
	}
	return valid, nil
}

package attach

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// maxOptionSize is the kernel's limit on one argument of a command, so no option that can be typed is too long.
const maxOptionSize = 128 * bounded.KiB

// Options has the options of a podman or Docker network, which "network create" takes as -o KEY=VALUE.
type Options struct {
	// Wanted has the network, the ACL and the VLAN of each container's interface.
	Wanted config.Interface
	Dirs   store.Dirs
}

// ReadOptions parses a network's options, and refuses any unknown option. dirs has the defaults for persist and runtime.
func ReadOptions(options map[string]string, dirs store.Dirs) (o Options, err error) {
	if o.Dirs, err = ReadDirs(options, dirs); err != nil {
		return o, err
	}
	for _, key := range slices.Sorted(maps.Keys(options)) {
		var read config.Interface
		switch key {
		case "network", "persist", "runtime":
		case "acl":
			read, err = readInterfaceKey(key, options[key])
			o.Wanted.ACL = read.ACL
		case "vlan":
			read, err = readInterfaceKey(key, options[key])
			o.Wanted.VLAN = read.VLAN
		default:
			return o, errorf(Invalid, "unknown option %.80q; the options are network, acl, vlan, persist and runtime", key)
		}
		if err != nil {
			return o, errorf(Invalid, "option %s: %s", key, strings.TrimPrefix(err.Error(), key+": "))
		}
	}
	if o.Wanted.Network = options["network"]; o.Wanted.Network == "" {
		return o, errorf(Invalid, "the option network is missing; name one of the node's networks with -o network=NAME")
	}
	return o, nil
}

// ReadDirs parses only the options persist and runtime, which are all that detaching a container needs.
func ReadDirs(options map[string]string, dirs store.Dirs) (_ store.Dirs, err error) {
	read := func(key string, dir *string) {
		if value, given := options[key]; given && filepath.IsAbs(value) {
			*dir = filepath.Clean(value)
		} else if given {
			err = errorf(Invalid, "option %s: %.200q is not an absolute path", key, value)
		}
	}
	read("persist", &dirs.Persist)
	read("runtime", &dirs.Runtime)
	return dirs, err
}

// parseYAML parses the value of one option. It leaves YAML aliases for the reader of config files, which bounds their expansion.
func parseYAML(text string) (*yaml.Node, error) {
	if len(text) > int(maxOptionSize) {
		return nil, bounded.SizeError{Limit: maxOptionSize}
	}
	var document yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	switch err := decoder.Decode(&document); {
	case errors.Is(err, io.EOF):
		return nil, errors.New("the value is empty")
	case err != nil:
		return nil, fmt.Errorf("not valid YAML: %.200s", strings.TrimPrefix(err.Error(), "yaml: "))
	case !errors.Is(decoder.Decode(&yaml.Node{}), io.EOF):
		return nil, errors.New("not valid YAML: more text follows the value")
	}
	return document.Content[0], nil
}

// readInterfaceKey is [ReadInterface] for one key whose value is YAML.
func readInterfaceKey(key, value string) (config.Interface, error) {
	node, err := parseYAML(value)
	if err != nil {
		return config.Interface{}, err
	}
	type app struct {
		Name       string
		Interfaces []map[string]*yaml.Node
	}
	text, err := yaml.Marshal(struct {
		Version int
		Apps    []app
	}{1, []app{{"container", []map[string]*yaml.Node{{key: node}}}}})
	if err != nil {
		return config.Interface{}, err
	}
	document, err := config.Read(key, bytes.NewReader(text))
	if unusable, is := errors.AsType[*config.Error](err); is {
		// The problem's line is not a line of the option.
		err = errors.New(unusable.Problems[0].Cause)
	}
	if err != nil {
		return config.Interface{}, err
	}
	wanted := document.Config.Apps[0].Interfaces[0]
	if wanted.Invalid != "" {
		return wanted, errors.New(wanted.Invalid)
	}
	return wanted, nil
}

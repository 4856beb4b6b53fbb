// Package cdi writes a spec of the Container Device Interface (CDI) for each VF on vfio-pci. A container runtime reads the
// spec to give the VF to a container.
//
// A spec is replaced atomically, and only its owner can read it, because it may hold the VF token. The specs of other programs
// and of other nodes are never touched.
package cdi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/devicemgr/internal/access"
	"github.com/holdfast-edge/holdfast/internal/lazyregexp"
	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/persist"
)

const (
	vendor, class = "holdfast.io", "vf"
	// Kind is what precedes "=" in the full name of each CDI device.
	Kind = vendor + "/" + class
	// filePrefix begins the names of our files. CDI's convention for a file's name is VENDOR-CLASS_ID.
	filePrefix = vendor + "-" + class + "_"
	// version is the first that allows a name to begin with a digit, and the last that podman 4.3 reads.
	version = "0.5.0"
)

var (
	validName   = lazyregexp.New(`^[a-zA-Z0-9][a-zA-Z0-9_.-]*$`)
	addressName = lazyregexp.New(`^[0-9a-f]{4,}-[0-9a-f]{2}-[0-9a-f]{2}\.[0-7]$`)
	// specFile matches what follows filePrefix: the CDI device's name and the node's tag. A write that was interrupted leaves ".new".
	specFile = lazyregexp.New(`^(.+)\.([0-9a-f]+)\.json(\.new)?$`)
)

// Name returns the name of a VF's CDI device. The PF's PCI address replaces a device's name that is empty, that CDI does not
// allow, or that could stand for another card's address.
func Name(device, pf string, index int) string {
	if !validName().MatchString(device) || addressName().MatchString(device) {
		device = strings.ReplaceAll(pf, ":", "-")
	}
	return fmt.Sprint(device, "-", index)
}

type spec struct {
	Version string   `json:"cdiVersion"`
	Kind    string   `json:"kind"`
	Devices []device `json:"devices"`
}

type device struct {
	Name  string `json:"name"`
	Edits struct {
		Environment []string     `json:"env"`
		Nodes       []deviceNode `json:"deviceNodes"`
	} `json:"containerEdits"`
}

type deviceNode struct {
	Path        string `json:"path"`
	Permissions string `json:"permissions"`
}

func encode(name string, vf access.VF) []byte {
	d := device{Name: name}
	// Each VF has variables of its own, because a container may have several CDI devices. A shell drops a name with a hyphen.
	variables := access.Environment(vendor+"/"+strings.ReplaceAll(name, "-", "_"), vf)
	for _, variable := range slices.Sorted(maps.Keys(variables)) {
		d.Edits.Environment = append(d.Edits.Environment, variable+"="+variables[variable])
	}
	d.Edits.Nodes = lists.Map(access.Nodes(vf), func(path string) deviceNode { return deviceNode{path, "rw"} })
	data, _ := json.MarshalIndent(spec{version, Kind, []device{d}}, "", "  ")
	return append(data, '\n')
}

// Dir is a directory of specs.
type Dir struct {
	Path string
	// Tag is hexadecimal, and tells the node's specs from those of other nodes.
	Tag string
	// clean is true while the directory is known to have none of our specs.
	clean bool
}

// Sync makes our specs those of these VFs, which are keyed by [Name]. It goes on after an error, and returns the first.
// Without VFs it creates nothing, and reads the directory only once.
func (d *Dir) Sync(vfs map[string]access.VF) (err error) {
	if d.clean && len(vfs) == 0 {
		return nil
	}
	// A directory that cannot be listed matters only if a spec must be written, and that write reports the cause.
	entries, _ := os.ReadDir(d.Path)
	ofOtherNodes := map[string]string{}
	for _, entry := range entries {
		rest, isHoldfasts := strings.CutPrefix(entry.Name(), filePrefix)
		parts := specFile().FindStringSubmatch(rest)
		if !isHoldfasts || parts == nil {
			continue
		}
		name, tag, unfinished := parts[1], parts[2], parts[3] != ""
		switch _, wanted := vfs[name]; {
		case tag == d.Tag && (unfinished || !wanted):
			err = cmp.Or(err, os.Remove(filepath.Join(d.Path, entry.Name())))
		case tag != d.Tag && !unfinished:
			ofOtherNodes[name] = entry.Name()
		}
	}
	for _, name := range slices.Sorted(maps.Keys(vfs)) {
		if file, taken := ofOtherNodes[name]; taken {
			// A runtime refuses a name that two specs have, so a second spec would break the other node's device.
			err = cmp.Or(err, fmt.Errorf("%s is the spec of a node with another persist directory; remove the file if that node is gone", file))
		} else {
			err = cmp.Or(err, d.write(filepath.Join(d.Path, filePrefix+name+"."+d.Tag+".json"), encode(name, vfs[name])))
		}
	}
	if d.clean = len(vfs) == 0 && err == nil; err != nil {
		return fmt.Errorf("cannot update the CDI specs in %s: %w", d.Path, err)
	}
	return nil
}

// write replaces a file, unless the file has this content and is private.
func (d *Dir) write(path string, data []byte) error {
	if info, err := os.Lstat(path); err == nil && info.Mode() == 0o600 {
		if present, _ := bounded.ReadFile(path, bounded.MiB); bytes.Equal(present, data) {
			return nil
		}
	}
	if err := os.MkdirAll(d.Path, 0o755); err != nil {
		return err
	}
	return persist.WriteFileUnsynced(path, data)
}

// Package cdi writes a spec of the Container Device Interface (CDI) for each VF on vfio-pci. A container runtime reads the
// spec to give the VF to a container.
//
// A spec is replaced atomically, and only its owner can read it, because it may hold the VF token. Other programs' specs are never touched.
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

var validName = lazyregexp.New(`^[a-zA-Z0-9][a-zA-Z0-9_.-]*$`)

// Name returns the name of a VF's CDI device. If CDI does not allow the device's name, the PF's PCI address takes its place.
func Name(device, pf string, index int) string {
	if !validName().MatchString(device) {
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
	// clean is true while the directory is known to have none of our specs.
	clean bool
}

// Sync makes our specs those of these VFs, which are keyed by [Name]. It goes on after an error, and returns the first.
// Without VFs it creates nothing, and reads the directory only once.
func (d *Dir) Sync(vfs map[string]access.VF) (err error) {
	if d.clean && len(vfs) == 0 {
		return nil
	}
	files := map[string][]byte{}
	for name, vf := range vfs {
		files[filePrefix+name+".json"] = encode(name, vf)
	}
	// A directory that cannot be listed matters only if a spec must be written, and that write reports the cause.
	entries, _ := os.ReadDir(d.Path)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), filePrefix) && files[entry.Name()] == nil {
			err = cmp.Or(err, os.Remove(filepath.Join(d.Path, entry.Name())))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		err = cmp.Or(err, d.write(filepath.Join(d.Path, name), files[name]))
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

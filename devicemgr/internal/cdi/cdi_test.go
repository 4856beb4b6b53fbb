package cdi

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	library "tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/holdfast-edge/holdfast/devicemgr/internal/access"
)

func TestTheCDILibraryAcceptsTheSpecOfEveryDeviceName(t *testing.T) {
	vf := access.VF{PCI: "0000:4c:00.1", VFIO: "/dev/vfio/7", Token: "secret"}
	for device, want := range map[string]string{
		"fec0": "fec0-3", "5g.a_b-": "5g.a_b--3", strings.Repeat("x", 128): strings.Repeat("x", 128) + "-3",
		"my card": "0000-4c-00.0-3", "../up": "0000-4c-00.0-3", "-x": "0000-4c-00.0-3", "café": "0000-4c-00.0-3", "a=b": "0000-4c-00.0-3",
		"": "0000-4c-00.0-3", "0000-4d-00.0": "0000-4c-00.0-3",
	} {
		dir := Dir{Path: filepath.Join(t.TempDir(), "cdi"), Tag: "0a"}
		if err := dir.Sync(map[string]access.VF{Name(device, "0000:4c:00.0", 3): vf}); err != nil {
			t.Fatal(err)
		}
		cache, _ := library.NewCache(library.WithSpecDirs(dir.Path), library.WithAutoRefresh(false))
		found := cache.GetDevice("holdfast.io/vf=" + want)
		if found == nil || len(cache.GetErrors()) > 0 {
			t.Fatalf("%q: the library has %q, and errors %v", device, cache.ListDevices(), cache.GetErrors())
		}
		variable := "PCIDEVICE_HOLDFAST_IO_" + strings.ToUpper(strings.NewReplacer("-", "_", ".", "_").Replace(want))
		if edits := found.ContainerEdits; len(edits.DeviceNodes) != 2 || edits.DeviceNodes[0].Path != "/dev/vfio/vfio" || edits.DeviceNodes[1].Path != vf.VFIO ||
			!slices.Contains(edits.Env, variable+"="+vf.PCI) || !slices.Contains(edits.Env, "VFIO_TOKEN=secret") {
			t.Errorf("%q: %+v", device, edits)
		}
	}
}

func TestAnUnchangedSpecIsNotRewritten(t *testing.T) {
	dir, vfs := Dir{Path: t.TempDir(), Tag: "0a"}, map[string]access.VF{"fec0-0": {PCI: "0000:4c:00.1", VFIO: "/dev/vfio/7"}}
	sync := func() os.FileInfo {
		err := dir.Sync(vfs)
		info, statErr := os.Stat(filepath.Join(dir.Path, "holdfast.io-vf_fec0-0.0a.json"))
		if err != nil || statErr != nil {
			t.Fatal(err, statErr)
		}
		return info
	}
	if first := sync(); !os.SameFile(first, sync()) {
		t.Error("the spec was replaced")
	}
}

func TestANodeLeavesTheSpecsOfAnotherNodeAlone(t *testing.T) {
	path, vfs := t.TempDir(), map[string]access.VF{"fec0-0": {PCI: "0000:4c:00.1", VFIO: "/dev/vfio/7"}}
	first, second := Dir{Path: path, Tag: "0a"}, Dir{Path: path, Tag: "0b"}
	if err := first.Sync(vfs); err != nil {
		t.Fatal(err)
	}
	if err := second.Sync(vfs); err == nil || !strings.Contains(err.Error(), "fec0-0.0a.json is the spec of a node") {
		t.Errorf("a second spec for one name gives %v", err)
	}
	err := second.Sync(nil)
	if files, _ := os.ReadDir(path); err != nil || len(files) != 1 || files[0].Name() != "holdfast.io-vf_fec0-0.0a.json" {
		t.Error(files, err)
	}
}

package container

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pubsub"
)

func TestAContainerThatHasEndedKeepsOnlyAVFWithItsVLAN(t *testing.T) {
	dirs := store.Dirs{Persist: t.TempDir(), Runtime: t.TempDir()}
	editor := store.Editor{Store: dirs.State(store.CNI)}
	err := editor.Edit(t.Context(), func(_ *pubsub.Publisher, b *pubsub.Batch) error {
		for name, fields := range map[string]string{
			"plain":    `"vf": {"pci": "1"}`,
			"tagged":   `"vf": {"pci": "2", "vlan": {"id": 100}}`,
			"released": `"vf": {"pci": "3", "vlan": {"id": 100}}, "detached": true`,
			"rebooted": `"vf": {"pci": "4", "vlan": {"id": 100}}, "namespace": {"boot": "earlier"}`,
		} {
			pubsub.Topic[json.RawMessage](BridgeRecords).Put(b, name, json.RawMessage(`{"container": "`+name+`", "netns": "`+dirs.Runtime+`/gone", `+fields+`}`))
		}
		return nil
	})
	if held, readErr := FollowFunctions(dirs, false).Held(); err != nil || readErr != nil || !maps.Equal(held, map[string]string{"2": "tagged"}) {
		t.Error(held, err, readErr)
	}
}

func TestADamagedStoreDoesNotShowAVFAsFree(t *testing.T) {
	dirs := store.Dirs{Persist: t.TempDir(), Runtime: t.TempDir()}
	running := FollowFunctions(dirs, true)
	if _, err := running.Held(); err != nil {
		t.Fatal(err)
	}
	for _, publisher := range []string{store.Devicemgr, store.CNI} {
		dir := dirs.State(publisher).Dir
		if os.MkdirAll(dir, 0o700) != nil || os.WriteFile(filepath.Join(dir, "log.jsonl"), []byte("damaged\n"), 0o600) != nil {
			t.Fatal("cannot write to", dir)
		}
	}
	if _, _, err := AllocationOf(dirs, "1"); err == nil {
		t.Error("the damaged allocations read as empty")
	}
	for _, f := range []*Functions{running, FollowFunctions(dirs, false)} {
		if _, err := f.Held(); err == nil {
			t.Error("the damaged records of containers read as empty")
		}
	}
	if _, err := FollowFunctions(dirs, true).Held(); err != nil {
		t.Error("damage from before the boot holds the cards up:", err)
	}
}

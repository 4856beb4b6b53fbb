package container

import (
	"encoding/json"
	"maps"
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
	if held, readErr := FollowFunctions(dirs).Held(); err != nil || readErr != nil || !maps.Equal(held, map[string]string{"2": "tagged"}) {
		t.Error(held, err, readErr)
	}
}

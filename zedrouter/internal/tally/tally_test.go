package tally

import (
	"testing"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/counters"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

func TestCountsStayWithTheNetwork(t *testing.T) {
	dirs := store.Dirs{Runtime: t.TempDir()}
	type carried struct{ bytes, drops uint64 }
	for _, step := range []struct {
		name string
		// index and network describe the app's link, and bytes is what its former link has counted.
		index        int
		network      string
		bytes, drops uint64
		a, b         carried
	}{
		{"the app comes", 7, "a", 0, 2, carried{0, 2}, carried{}},
		{"nothing changes", 7, "a", 50, 2, carried{0, 2}, carried{}},
		{"the link moves", 7, "b", 100, 3, carried{100, 2}, carried{0, 1}},
		{"the link is deleted", 0, "b", 130, 3, carried{100, 2}, carried{30, 1}},
		{"the link is made again", 8, "b", 999, 3, carried{100, 2}, carried{30, 1}},
		{"the ACL's counters restart", 8, "b", 0, 1, carried{100, 2}, carried{30, 2}},
		{"the app leaves", 0, "", 5, 1, carried{100, 2}, carried{35, 2}},
	} {
		// Each step is made by a new process.
		tally, err := Open(t.Context(), dirs, func(int) kernel.LinkCounters { return kernel.LinkCounters{RxBytes: step.bytes} })
		if err != nil {
			t.Fatal(err)
		}
		var links []counters.Link
		if step.network != "" {
			links = []counters.Link{{Name: "hfv1", Index: step.index, NetworkID: step.network}}
		}
		tally.SetLinks("app", links)
		tally.SetDrops(map[string]store.ACLDrops{"hfv1": {FromApp: step.drops}})
		if err := tally.Commit(); err != nil {
			t.Fatal(err)
		}
		stored, _ := counters.Carried.Published(tally.Publisher)
		for network, want := range map[string]carried{"a": step.a, "b": step.b} {
			if got := (carried{stored[network].Sent.Bytes, stored[network].Sent.ACLDrops}); got != want {
				t.Errorf("%s: network %s has %+v, not %+v", step.name, network, got, want)
			}
		}
		if links == nil {
			tally.KeepNetworks(func(id string) bool { return id == "b" })
			err := tally.Commit()
			if stored, _ = counters.Carried.Published(tally.Publisher); err != nil || len(stored) != 1 || len(tally.Apps())+len(tally.appOf) != 0 {
				t.Errorf("what has gone is kept: %v, %v, %v; error %v", stored, tally.Apps(), tally.appOf, err)
			}
		}
		_ = tally.Close()
	}
}

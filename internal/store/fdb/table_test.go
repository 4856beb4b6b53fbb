package fdb

import (
	"net/netip"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

func TestAFeedKeepsNothingOfWhatItHasRemoved(t *testing.T) {
	table := loadTable("n", nil, map[string]bool{})
	for i := range byte(200) {
		l := line{Entry: Entry{Peer: netip.MustParseAddr("192.0.2.1"), MAC: config.MAC{2, 0, 0, 0, 0, i}, IP: netip.AddrFrom4([4]byte{10, 0, 0, i})}}
		if err := table.add(l); err != nil {
			t.Fatal(err)
		}
		table.remove(l)
	}
	if len(table.entries) != 1 || len(table.added) != 1 || table.held != 0 {
		t.Errorf("only the peer should be left: %d entries, %d keys, %d held", len(table.entries), len(table.added), table.held)
	}
}

package driver

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/intent"
)

type peerByMAC = map[config.MAC]site.IPv4

var (
	peerA, peerB = site.IPv4{192, 0, 2, 1}, site.IPv4{192, 0, 2, 2}
	mac1, mac2   = config.MAC{2, 0, 0, 0, 0, 1}, config.MAC{2, 0, 0, 0, 0, 2}
)

func fdbDifference(have, want intent.FDB) iter.Seq2[fdbEntry, bool] {
	want.Link = "hfx1"
	return (*fdbDriver)(nil).Difference(have, want)
}

func TestOnlyTheForwardingEntriesThatDifferAreChanged(t *testing.T) {
	a, b := []netip.Addr{peerA.Addr()}, []netip.Addr{peerB.Addr()}
	strays := map[config.MAC]netip.Addr{mac1: peerA.Addr()}
	for name, test := range map[string]struct {
		have, want intent.FDB
		changes    []string
	}{
		"the same": {intent.FDB{Peers: a, MACs: peerByMAC{mac1: peerA}}, intent.FDB{Peers: a, MACs: peerByMAC{mac1: peerA}}, nil},
		"a MAC moves": {intent.FDB{MACs: peerByMAC{mac1: peerA, mac2: peerA}}, intent.FDB{MACs: peerByMAC{mac1: peerA, mac2: peerB}},
			[]string{"true 02:00:00:00:00:02 192.0.2.2"}},
		"puts come first": {intent.FDB{Peers: a, MACs: peerByMAC{mac1: peerA}}, intent.FDB{Peers: b, MACs: peerByMAC{mac2: peerB}},
			[]string{"true 00:00:00:00:00:00 192.0.2.2", "true 02:00:00:00:00:02 192.0.2.2", "false 00:00:00:00:00:00 192.0.2.1", "false 02:00:00:00:00:01 192.0.2.1"}},
		"a stray is completed": {intent.FDB{Strays: strays}, intent.FDB{MACs: peerByMAC{mac1: peerA}}, []string{"true 02:00:00:00:00:01 192.0.2.1"}},
		"a stray is deleted":   {intent.FDB{Strays: strays}, intent.FDB{}, []string{"false 02:00:00:00:00:01 192.0.2.1"}},
	} {
		var changes []string
		for e, put := range fdbDifference(test.have, test.want) {
			changes = append(changes, fmt.Sprint(put, " ", e.mac, " ", e.peer))
		}
		if !slices.Equal(changes, test.changes) {
			t.Errorf("%s: got %q, want %q", name, changes, test.changes)
		}
	}
}

func TestForwardingEntriesAreListedOnlyAfterAChangeOfWhoIsHeard(t *testing.T) {
	g := &tunnelGuard{Driver: &nft.Driver{}}
	other := func() { g.Put(nft.Inet.Chain("input", nil)) }
	for _, step := range []struct {
		name   string
		change func()
		lists  bool
	}{
		{"another program's change", func() { g.Reset(nil) }, true},
		{"no change", func() {}, false},
		{"the repair", other, true},
		{"a change of an ACL", other, false},
		{"a change of a peer", func() { g.Put(nft.Set{Family: nft.Inet, Name: "heard_peers"}.Element(peerA[:])) }, true},
	} {
		step.change()
		if g.Changed(); g.changed != step.lists {
			t.Errorf("after %s: want %v", step.name, step.lists)
		}
		g.changed = false
	}
}

func TestARefusedEntryIsNamedAndHoldsUpNoOther(t *testing.T) {
	entries := fdbDifference(intent.FDB{}, intent.FDB{Peers: []netip.Addr{peerA.Addr()}, MACs: peerByMAC{mac1: peerA, mac2: peerA}})
	made := 0
	err := changeEach(t.Context(), entries, func(e fdbEntry, _ bool) error {
		if e.mac != mac2 {
			return unix.ENOSPC
		}
		made++
		return nil
	})
	const want = "set the forwarding entry for peer 192.0.2.1 on hfx1: no space left on device (and 1 more)"
	if fmt.Sprint(err) != want || made != 1 {
		t.Errorf("made %d entries, and got: %v", made, err)
	}

	ctx, cancel := context.WithCancel(t.Context())
	made = 0
	if err := changeEach(ctx, entries, func(fdbEntry, bool) error { made++; cancel(); return nil }); !errors.Is(err, context.Canceled) || made != 1 {
		t.Errorf("made %d entries though the service was stopping, and got: %v", made, err)
	}
}

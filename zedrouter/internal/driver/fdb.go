package driver

import (
	"errors"
	"maps"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/intent"
)

type fdbDriver struct {
	kernel.SerialDriver[intent.FDBEntry]
	nftables *nft.Driver
	// changes counts our own changes, since those to learnt entries cause no event.
	changes uint64
	tunnels kernel.LinkFollower
	kernel.Cache[map[string]intent.FDBEntry]
}

func newFDBDriver(host *kernel.Host, firewall *nft.Driver) *fdbDriver {
	d := &fdbDriver{nftables: firewall}
	d.SerialDriver = kernel.SerialDriver[intent.FDBEntry]{Host: host, Change: d.change}
	return d
}

// Observe also reads again after a change of the firewall: until then, MACs may have been learnt from a peer that was removed.
func (d *fdbDriver) Observe() (map[string]intent.FDBEntry, error) {
	links, err := d.Host.Links()
	if err != nil {
		return nil, err
	}
	version := d.Host.Version(kernel.ForwardingSubject) + d.tunnels.Version(links, isOwnTunnel) + uint64(d.nftables.Generation()) + d.changes
	return d.Get(version, func() (map[string]intent.FDBEntry, error) {
		observed := map[string]intent.FDBEntry{}
		for _, l := range links.ByIndex {
			if isOwnTunnel(l) && err == nil {
				err = d.read(l, observed)
			}
		}
		return observed, err
	})
}

func isOwnTunnel(l *kernel.Link) bool { return l.MadeByZedrouter() && l.Kind == kernel.VXLANKind }

// read reports a learnt entry only if its peer is gone.
func (d *fdbDriver) read(l *kernel.Link, observed map[string]intent.FDBEntry) error {
	entryOf := func(n kernel.Neighbour) intent.FDBEntry {
		return intent.FDBEntry{Ownership: kernel.Ownership{For: l.Name}, Link: l.Name, MAC: n.MAC, Peer: n.IP}
	}
	// Peers decide how many entries are learnt, so only the peer's address is kept of those.
	heard := map[netip.Addr]bool{}
	static, err := d.Host.FindForwardingEntries(l.Index, func(n kernel.Neighbour) bool {
		if n.Flags&unix.NTF_SELF != 0 && !n.Static() {
			heard[n.IP] = true
		}
		return n.Static()
	})
	bridged := map[config.MAC]bool{}
	for _, n := range static {
		if e := entryOf(n); n.Flags&unix.NTF_SELF == 0 {
			bridged[e.MAC] = n.State&unix.NUD_NOARP != 0
		} else {
			observed[e.Name()] = e
		}
	}
	for name, e := range observed {
		if e.Link == l.Name && !e.Floods() {
			e.Partial = !bridged[e.MAC]
			observed[name] = e
		}
	}
	for mac, static := range bridged {
		if e := (intent.FDBEntry{Ownership: kernel.Ownership{For: l.Name}, Link: l.Name, MAC: mac, Partial: true}); static && observed[e.Name()].Link == "" {
			observed[e.Name()] = e
		}
	}
	maps.DeleteFunc(heard, func(peer netip.Addr, _ bool) bool {
		return observed[intent.FDBEntry{Link: l.Name, Peer: peer}.Name()].Link != ""
	})
	if len(heard) == 0 || err != nil {
		return err
	}
	orphans, err := d.Host.FindForwardingEntries(l.Index, func(n kernel.Neighbour) bool { return n.Flags&unix.NTF_SELF != 0 && !n.Static() && heard[n.IP] })
	for _, n := range orphans {
		e := entryOf(n)
		e.Partial = true
		observed[e.Name()] = e
	}
	return err
}

func (*fdbDriver) Compare(have, want intent.FDBEntry) reconcile.Difference {
	return kernel.UpdateUnless(have.Peer == want.Peer && !have.Partial)
}

func (d *fdbDriver) change(links kernel.Links, change reconcile.Change[intent.FDBEntry]) error {
	d.changes++
	e, apply := change.Want, d.Host.NeighSet
	if e == nil {
		e, apply = change.Have, func(n *netlink.Neigh) error { return kernel.IgnoreAbsent(d.Host.NeighDel(n)) }
	} else if e.Floods() {
		apply = d.Host.NeighAppend
	}
	index, err := links.Index(e.Link)
	if err != nil {
		return err
	}
	entry := netlink.Neigh{LinkIndex: index, Family: unix.AF_BRIDGE, HardwareAddr: e.MAC[:], IP: e.Peer.AsSlice(), State: unix.NUD_PERMANENT, Flags: unix.NTF_SELF}
	if e.Peer.IsValid() {
		err = apply(&entry)
	}
	if e.Floods() {
		return err
	}
	const sticky = 0x40 // NTF_STICKY: an app that uses the MAC does not move the entry.
	entry.State, entry.Flags = unix.NUD_NOARP, unix.NTF_MASTER|sticky
	return errors.Join(err, apply(&entry))
}

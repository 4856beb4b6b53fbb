package driver

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/firewall"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/intent"
)

// tunnelGuard wraps the firewall's driver, and notes each change of the peers that the VXLAN links accept packets from. The FDB must then
// be read again: the links may have learnt MACs from a removed peer, or from anyone while the firewall was tampered with.
type tunnelGuard struct {
	*nft.Driver
	changed bool
	// reread is true from a reading of the whole firewall until our next transaction, which may be a repair.
	reread bool
}

func (g *tunnelGuard) Changed() (names []string, all bool) {
	names, all = g.Driver.Changed()
	if all || len(names) > 0 {
		g.changed, g.reread = g.changed || all || g.reread || slices.ContainsFunc(names, firewall.AdmitsPeer), all
	}
	return names, all
}

type fdbDriver struct {
	*linkTableDriver[intent.FDB, fdbEntry]
}

func newFDBDriver(host *kernel.Host, guard *tunnelGuard) *fdbDriver {
	d := &fdbDriver{}
	d.linkTableDriver = newLinkTableDriver(host, d, func() (map[int]bool, bool) {
		links, all := host.StaleTables(kernel.ForwardingSubject)
		all, guard.changed = all || guard.changed, false
		return links, all
	})
	return d
}

// fdbEntry sends a MAC's frames to a peer. An entry without a MAC names a peer to flood to.
type fdbEntry struct {
	link string
	mac  config.MAC
	peer netip.Addr
}

func (e fdbEntry) floods() bool { return e.mac == config.MAC{} }

func (e fdbEntry) String() string {
	if e.floods() {
		return "the forwarding entry for peer " + e.peer.String() + " on " + e.link
	}
	return "the forwarding entry for " + e.mac.String() + " on " + e.link
}

func (*fdbDriver) Covers(l *kernel.Link) bool {
	return l.MadeByZedrouter() && l.Kind == kernel.VXLANKind
}

func (*fdbDriver) LinkOf(f intent.FDB) string { return f.Link }

// List reads a VXLAN link's FDB. It includes a learnt entry only if that entry's peer is gone.
func (d *fdbDriver) List(l *kernel.Link) (intent.FDB, bool, error) {
	f := intent.FDB{Link: l.Name, MACs: map[config.MAC]site.IPv4{}, Strays: map[config.MAC]netip.Addr{}}
	// Peers can cause any number of learnt entries, so keep only the peer's address from each.
	heard, bridged := map[netip.Addr]bool{}, map[config.MAC]bool{}
	_, err := d.host.FindForwardingEntries(l.Index, func(n kernel.Neighbour) bool {
		switch {
		case n.Flags&unix.NTF_SELF == 0:
			if n.State&unix.NUD_NOARP != 0 {
				bridged[n.MAC] = true
			}
		case !n.Static():
			heard[n.IP] = true
		case n.MAC == config.MAC{}:
			f.Peers = append(f.Peers, n.IP)
		case n.IP.Is4():
			f.MACs[n.MAC] = n.IP.As4()
		default:
			f.Strays[n.MAC] = n.IP
		}
		return false
	})
	slices.SortFunc(f.Peers, netip.Addr.Compare)
	f.Peers = slices.Compact(f.Peers)
	setAsidePartial(f, bridged)
	for _, peer := range f.Peers {
		delete(heard, peer)
	}
	if len(heard) > 0 && err == nil {
		_, err = d.host.FindForwardingEntries(l.Index, func(n kernel.Neighbour) bool {
			if n.Flags&unix.NTF_SELF != 0 && !n.Static() && heard[n.IP] {
				f.Strays[n.MAC] = n.IP
			}
			return false
		})
	}
	return f, len(f.Peers)+len(f.MACs)+len(f.Strays) > 0, err
}

// setAsidePartial moves to f.Strays each MAC that has a static entry in only one of the VXLAN link and its bridge.
func setAsidePartial(f intent.FDB, bridged map[config.MAC]bool) {
	for mac, peer := range f.MACs {
		if !bridged[mac] {
			f.Strays[mac] = peer.Addr()
			delete(f.MACs, mac)
		}
	}
	for mac := range bridged {
		if _, whole := f.MACs[mac]; !whole && !f.Strays[mac].IsValid() {
			f.Strays[mac] = netip.Addr{}
		}
	}
}

func (*fdbDriver) Difference(have, want intent.FDB) iter.Seq2[fdbEntry, bool] {
	link := cmp.Or(want.Link, have.Link)
	return func(yield func(fdbEntry, bool) bool) {
		peers := func(of, notOf []netip.Addr, put bool) (goOn bool) {
			return !slices.ContainsFunc(of, func(peer netip.Addr) bool {
				_, inBoth := slices.BinarySearchFunc(notOf, peer, netip.Addr.Compare)
				return !inBoth && !yield(fdbEntry{link: link, peer: peer}, put)
			})
		}
		if !peers(want.Peers, have.Peers, true) {
			return
		}
		for mac, peer := range want.MACs {
			if have.MACs[mac] != peer && !yield(fdbEntry{link, mac, peer.Addr()}, true) {
				return
			}
		}
		if !peers(have.Peers, want.Peers, false) {
			return
		}
		for mac, peer := range have.MACs {
			if _, wanted := want.MACs[mac]; !wanted && !yield(fdbEntry{link, mac, peer.Addr()}, false) {
				return
			}
		}
		for mac, peer := range have.Strays {
			if _, wanted := want.MACs[mac]; !wanted && !yield(fdbEntry{link, mac, peer}, false) {
				return
			}
		}
	}
}

func (d *fdbDriver) Change(link int, e fdbEntry, put bool) (err error) {
	apply := d.host.NeighSet
	if !put {
		apply = func(n *netlink.Neigh) error { return kernel.IgnoreAbsent(d.host.NeighDel(n)) }
	} else if e.floods() {
		apply = d.host.NeighAppend
	}
	entry := netlink.Neigh{LinkIndex: link, Family: unix.AF_BRIDGE, HardwareAddr: e.mac[:], IP: e.peer.AsSlice(), State: unix.NUD_PERMANENT, Flags: unix.NTF_SELF}
	if e.peer.IsValid() {
		err = apply(&entry)
	}
	if e.floods() {
		return err
	}
	const sticky = 0x40 // NTF_STICKY: an app that uses the MAC does not move the entry.
	entry.State, entry.Flags = unix.NUD_NOARP, unix.NTF_MASTER|sticky
	return cmp.Or(err, apply(&entry))
}

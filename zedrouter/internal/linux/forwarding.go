package linux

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
)

const forwardingKind = "forwarding entry"

// forwardingEntry leads a MAC to a peer, in a VXLAN link and in its bridge. Those without a MAC
// list the peers to flood to.
type forwardingEntry struct {
	kernel.Ownership
	link string
	mac  config.MAC
	peer netip.Addr
	// partial is true of one that was only learnt, or is in only one of the two places.
	partial bool
}

func (e forwardingEntry) floods() bool { return e.mac == config.MAC{} }

func (e forwardingEntry) Name() string {
	if e.floods() {
		return "for peer " + e.peer.String() + " on " + e.link
	}
	return "for " + e.mac.String() + " on " + e.link
}

type forwardingDriver struct {
	kernel.SerialDriver[forwardingEntry]
	firewall *nft.Driver
	// changes counts our own, of which those to learnt entries make no event.
	changes  uint64
	observed kernel.Cache[map[string]forwardingEntry]
}

func newForwardingDriver(host *kernel.Host, firewall *nft.Driver) *forwardingDriver {
	d := &forwardingDriver{firewall: firewall}
	d.SerialDriver = kernel.SerialDriver[forwardingEntry]{Host: host, Change: d.change}
	return d
}

// Observe looks again after a change of the firewall too: until then, a peer that is gone may have been learnt.
func (d *forwardingDriver) Observe() (map[string]forwardingEntry, error) {
	return d.observed.Get(d.Host.Version(kernel.ForwardingSubject)+uint64(d.firewall.Generation())+d.changes, func() (map[string]forwardingEntry, error) {
		links, err := d.Host.Links()
		observed := map[string]forwardingEntry{}
		for _, l := range links.ByIndex {
			if l.MadeByZedrouter() && l.Kind == kernel.VXLANKind && err == nil {
				err = d.read(l, observed)
			}
		}
		return observed, err
	})
}

// read reports a learnt entry only if its peer is gone.
func (d *forwardingDriver) read(l *kernel.Link, observed map[string]forwardingEntry) error {
	entryOf := func(n kernel.Neighbour) forwardingEntry {
		return forwardingEntry{Ownership: kernel.Ownership{For: l.Name}, link: l.Name, mac: n.MAC, peer: n.IP}
	}
	// Peers decide how many entries are learnt, so of those only the peer is kept.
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
			bridged[e.mac] = n.State&unix.NUD_NOARP != 0
		} else {
			observed[e.Name()] = e
		}
	}
	for name, e := range observed {
		if e.link == l.Name && !e.floods() {
			e.partial = !bridged[e.mac]
			observed[name] = e
		}
	}
	for mac, static := range bridged {
		if e := (forwardingEntry{Ownership: kernel.Ownership{For: l.Name}, link: l.Name, mac: mac, partial: true}); static && observed[e.Name()].link == "" {
			observed[e.Name()] = e
		}
	}
	maps.DeleteFunc(heard, func(peer netip.Addr, _ bool) bool {
		return observed[forwardingEntry{link: l.Name, peer: peer}.Name()].link != ""
	})
	if len(heard) == 0 || err != nil {
		return err
	}
	orphans, err := d.Host.FindForwardingEntries(l.Index, func(n kernel.Neighbour) bool { return n.Flags&unix.NTF_SELF != 0 && !n.Static() && heard[n.IP] })
	for _, n := range orphans {
		e := entryOf(n)
		e.partial = true
		observed[e.Name()] = e
	}
	return err
}

func (*forwardingDriver) Compare(have, want forwardingEntry) reconcile.Difference {
	return kernel.UpdateUnless(have.peer == want.peer && !have.partial)
}

func (d *forwardingDriver) change(links kernel.Links, change reconcile.Change[forwardingEntry]) error {
	d.changes++
	e, apply := change.Want, d.Host.NeighSet
	if e == nil {
		e, apply = change.Have, func(n *netlink.Neigh) error { return kernel.IgnoreAbsent(d.Host.NeighDel(n)) }
	} else if e.floods() {
		apply = d.Host.NeighAppend
	}
	index, err := links.Index(e.link)
	if err != nil {
		return err
	}
	entry := netlink.Neigh{LinkIndex: index, Family: unix.AF_BRIDGE, HardwareAddr: e.mac[:], IP: e.peer.AsSlice(), State: unix.NUD_PERMANENT, Flags: unix.NTF_SELF}
	if e.peer.IsValid() {
		err = apply(&entry)
	}
	if e.floods() {
		return err
	}
	const sticky = 0x40 // NTF_STICKY: an app that uses the MAC does not move the entry.
	entry.State, entry.Flags = unix.NUD_NOARP, unix.NTF_MASTER|sticky
	return errors.Join(err, apply(&entry))
}

package linux

import (
	"errors"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/nft"
)

const forwardingKind = "forwarding entry"

// forwardingEntry leads a MAC to a peer, in a VXLAN link and in its bridge. Those without a MAC
// list the peers to flood to.
type forwardingEntry struct {
	kernel.Ties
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
	kernel.Serial[forwardingEntry]
	firewall *nft.Driver
	// changes counts our own, of which those to learnt entries make no event.
	changes  uint64
	observed kernel.Cache[map[string]forwardingEntry]
}

func newForwardingDriver(host *kernel.Host, firewall *nft.Driver) *forwardingDriver {
	d := &forwardingDriver{firewall: firewall}
	d.Serial = kernel.Serial[forwardingEntry]{Host: host, Change: d.change}
	return d
}

// Observe looks again after a change of the firewall too: until then, a peer that is gone may have been learnt.
func (d *forwardingDriver) Observe() (map[string]forwardingEntry, error) {
	return d.observed.Get(d.Host.Version(kernel.ForwardingSubject)+uint64(d.firewall.Generation())+d.changes, func() (map[string]forwardingEntry, error) {
		links, err := d.Host.Links()
		observed := map[string]forwardingEntry{}
		for _, l := range links.ByIndex {
			if l.Own() && l.Kind == kernel.VXLANKind && err == nil {
				err = d.read(l, observed)
			}
		}
		return observed, err
	})
}

// read reports a learnt entry only if its peer is gone.
func (d *forwardingDriver) read(l *kernel.Link, observed map[string]forwardingEntry) error {
	list, err := kernel.Dump(func() ([]netlink.Neigh, error) { return d.Host.NeighList(l.Index, unix.AF_BRIDGE) })
	var learnt []forwardingEntry
	bridged := map[config.MAC]bool{}
	for _, n := range list {
		if len(n.HardwareAddr) != len(config.MAC{}) {
			continue
		}
		e := forwardingEntry{Ties: kernel.Ties{For: l.Name}, link: l.Name, mac: config.MAC(n.HardwareAddr), peer: kernel.AddrOf(n.IP)}
		switch {
		case n.Flags&unix.NTF_SELF == 0:
			bridged[e.mac] = n.State&unix.NUD_NOARP != 0
		case n.State&(unix.NUD_PERMANENT|unix.NUD_NOARP) != 0:
			observed[e.Name()] = e
		default:
			learnt = append(learnt, e)
		}
	}
	for name, e := range observed {
		if e.link == l.Name && !e.floods() {
			e.partial = !bridged[e.mac]
			observed[name] = e
		}
	}
	for mac, static := range bridged {
		if e := (forwardingEntry{Ties: kernel.Ties{For: l.Name}, link: l.Name, mac: mac, partial: true}); static && observed[e.Name()].link == "" {
			observed[e.Name()] = e
		}
	}
	for _, e := range learnt {
		if e.partial = true; observed[forwardingEntry{link: l.Name, peer: e.peer}.Name()].link == "" {
			observed[e.Name()] = e
		}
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

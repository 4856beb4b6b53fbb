package driver

import (
	"errors"
	"maps"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/proto/advertise"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/intent"
)

// announcer sends gratuitous ARP and unsolicited neighbour advertisements when an address passes to another app or to the
// gateway. An announcement goes before its change, so that a crash between the two repeats it.
type announcer struct{ advertise.Announcer }

func newAnnouncer() announcer { return announcer{advertise.NewAnnouncer(true)} }

// announce sends to all apps of a bridge, or to the one app behind a link.
func (a announcer) announce(link int, entries ...intent.IPMAC) {
	for _, h := range entries {
		a.Announce(link, h.IP, h.MAC)
	}
}

// neighbourDriver reconciles the permanent ARP and NDP entries on all our bridges but those of overlays.
type neighbourDriver struct {
	kernel.SerialDriver[intent.Neighbour]
	announcer
	kernel.Observed[intent.Neighbour]
	overlays *overlayBridges
	bridges  kernel.LinkFollower
	// listedAt is the version of the bridges at the last listing. listed is false before the first listing, and after a failed read.
	listedAt uint64
	listed   bool
}

func newNeighbourDriver(host *kernel.Host, a announcer, overlays *overlayBridges) *neighbourDriver {
	d := &neighbourDriver{announcer: a, overlays: overlays}
	d.SerialDriver = kernel.SerialDriver[intent.Neighbour]{Host: host, Change: d.change}
	return d
}

func (d *neighbourDriver) Observe() (map[string]intent.Neighbour, error) {
	links, err := d.Host.Links()
	if err != nil {
		return nil, err
	}
	keys, all := d.Host.StaleNeighbours()
	maps.DeleteFunc(keys, func(key kernel.NeighbourKey, _ bool) bool { return d.overlays.has(links.ByIndex[key.Link]) })
	if version := d.bridges.Version(links, isOwnBridge) + d.overlays.version; all || !d.listed || version != d.listedAt || len(keys) > len(d.Items)/4+16 {
		keys, d.listedAt, err = nil, version, d.list(links)
	}
	for key := range keys {
		entry, readErr := d.Host.Neighbour(key)
		n := intent.NewNeighbour(links.Name(key.Link), intent.IPMAC{IP: key.IP, MAC: entry.MAC})
		if err = errors.Join(err, readErr); d.covers(links.ByIndex[entry.Link]) && isPermanent(entry) {
			d.Put(n)
		} else {
			d.Delete(n.Name())
		}
	}
	d.listed = err == nil
	return d.Items, err
}

func (d *neighbourDriver) list(links kernel.Links) error {
	observed := map[string]intent.Neighbour{}
	for _, index := range d.listings(links) {
		entries, err := d.Host.FindNeighbours(index, func(e kernel.Neighbour) bool { return d.covers(links.ByIndex[e.Link]) && isPermanent(e) })
		if err != nil {
			return err
		}
		for _, e := range entries {
			n := intent.NewNeighbour(links.Name(e.Link), intent.IPMAC{IP: e.IP, MAC: e.MAC})
			observed[n.Name()] = n
		}
	}
	d.Reset(observed)
	return nil
}

func (d *neighbourDriver) covers(l *kernel.Link) bool { return isOwnBridge(l) && !d.overlays.has(l) }

func isPermanent(e kernel.Neighbour) bool {
	return e.State&unix.NUD_PERMANENT != 0 && e.MAC != config.MAC{}
}

func isOwnBridge(l *kernel.Link) bool { return l.MadeByZedrouter() && l.Kind == intent.BridgeType }

// listings returns the indexes of the bridges whose neighbours must be listed. The kernel walks its whole table for each listing, so for
// many bridges the result is the single index zero, which stands for all links.
func (d *neighbourDriver) listings(links kernel.Links) (indexes []int) {
	const most = 16
	for index, l := range links.ByIndex {
		if d.covers(l) {
			indexes = append(indexes, index)
		}
	}
	if len(indexes) > most {
		return []int{0}
	}
	return indexes
}

func (*neighbourDriver) Compare(have, want intent.Neighbour) reconcile.Difference {
	return kernel.UpdateUnless(have.MAC == want.MAC)
}

func (d *neighbourDriver) change(links kernel.Links, change reconcile.Change[intent.Neighbour]) error {
	n, apply := change.Want, d.Host.NeighSet
	if n == nil {
		n, apply = change.Have, d.Host.NeighDel
	}
	index, err := links.Index(n.Bridge)
	if err != nil {
		return err
	}
	if change.Want != nil {
		d.announce(index, n.IPMAC)
	}
	return apply(permanentNeighbour(index, n.IPMAC))
}

func permanentNeighbour(link int, n intent.IPMAC) *netlink.Neigh {
	return &netlink.Neigh{LinkIndex: link, Family: kernel.FamilyOf(n.IP), State: unix.NUD_PERMANENT, IP: n.IP.AsSlice(), HardwareAddr: n.MAC[:]}
}

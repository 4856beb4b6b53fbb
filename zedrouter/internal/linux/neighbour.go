package linux

import (
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/ovs"
)

const neighbourKind = "neighbour"

// neighbour is the node's permanent entry for an app. With it, an address that passes to
// another app is reachable at once, and apps do not fill the kernel's table of learnt entries.
type neighbour struct {
	kernel.Ownership
	holding
	bridge string
}

func (n neighbour) Name() string { return n.ip.String() + " on " + n.bridge }

func newNeighbour(bridge string, h holding) neighbour {
	return neighbour{kernel.Ownership{Requires: []reconcile.Need{linkNeed(bridge, "the entry goes on that")}}, h, bridge}
}

// neighbourOf waits for the guard, after which the address's last holder can no longer claim it.
func neighbourOf(i *site.Interface, address netip.Addr, guard reconcile.Need) neighbour {
	n := newNeighbour(i.Net.Bridge, holding{address, i.Allocation.MAC})
	n.For, n.Requires = i.Allocation.Link(), append(n.Requires, guard)
	if near, far := i.Net.UplinkNames(); i.Net.Backend == config.OVS {
		const why = "the other apps must hear of it"
		n.Requires = append(append(n.Requires, linkNeed(far, why)), ovs.Reaches(near, why)...)
	}
	return n
}

type neighbourDriver struct {
	kernel.SerialDriver[neighbour]
	announcer
	observed kernel.Cache[map[string]neighbour]
}

func newNeighbourDriver(host *kernel.Host, a announcer) *neighbourDriver {
	d := &neighbourDriver{announcer: a}
	d.SerialDriver = kernel.SerialDriver[neighbour]{Host: host, Change: d.change}
	return d
}

func (d *neighbourDriver) Observe() (map[string]neighbour, error) {
	return d.observed.Get(d.Host.Version(kernel.NeighbourSubject), func() (map[string]neighbour, error) {
		links, err := d.Host.Links()
		if err != nil {
			return nil, err
		}
		observed := map[string]neighbour{}
		for _, index := range neighbourListings(links) {
			entries, err := d.Host.FindNeighbours(index, func(e kernel.Neighbour) bool {
				return isOwnBridge(links.ByIndex[e.Link]) && e.State&unix.NUD_PERMANENT != 0 && e.MAC != config.MAC{}
			})
			if err != nil {
				return nil, err
			}
			for _, e := range entries {
				n := newNeighbour(links.Name(e.Link), holding{e.IP, e.MAC})
				observed[n.Name()] = n
			}
		}
		return observed, nil
	})
}

func isOwnBridge(l *kernel.Link) bool { return l.MadeByZedrouter() && l.Kind == bridgeType }

// neighbourListings returns the indexes of our bridges. The kernel walks its whole table for each
// listing, so with many bridges it returns only zero, which stands for all links.
func neighbourListings(links kernel.Links) (indexes []int) {
	const most = 16
	for index, l := range links.ByIndex {
		if isOwnBridge(l) {
			indexes = append(indexes, index)
		}
	}
	if len(indexes) > most {
		return []int{0}
	}
	return indexes
}

func (*neighbourDriver) Compare(have, want neighbour) reconcile.Difference {
	return kernel.UpdateUnless(have.mac == want.mac)
}

func (d *neighbourDriver) change(links kernel.Links, change reconcile.Change[neighbour]) error {
	n, apply := change.Want, d.Host.NeighSet
	if n == nil {
		n, apply = change.Have, d.Host.NeighDel
	}
	index, err := links.Index(n.bridge)
	if err != nil {
		return err
	}
	if change.Want != nil {
		d.announce(index, n.holding)
	}
	return apply(&netlink.Neigh{LinkIndex: index, Family: kernel.FamilyOf(n.ip), State: unix.NUD_PERMANENT, IP: n.ip.AsSlice(), HardwareAddr: n.mac[:]})
}

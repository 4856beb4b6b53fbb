package driver

import (
	"iter"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/intent"
)

// overlayBridges names the bridges whose permanent neighbour entries are together one item, and not an item each. A bridge stays listed
// after its overlay has left the site, so that its entries are also removed as one item.
type overlayBridges struct {
	names map[string]bool
	// version rises with each change of names.
	version uint64
}

func (o *overlayBridges) setSite(s *site.Site) {
	if o.names == nil {
		o.names = map[string]bool{}
	}
	for _, n := range s.Networks {
		if overlay := n.Tunnelled() && n.Backend == config.Linux; (overlay || n.Routed()) && overlay != o.names[n.Bridge] {
			o.names[n.Bridge] = overlay
			o.version++
		}
	}
}

func (o *overlayBridges) has(l *kernel.Link) bool { return isOwnBridge(l) && o.names[l.Name] }

type fedNeighboursDriver struct {
	*linkTableDriver[intent.FedNeighbours, fedNeighbour]
	announcer
	overlays *overlayBridges
	// listedAt is the version of overlays at the last observation.
	listedAt uint64
}

func newFedNeighboursDriver(host *kernel.Host, a announcer, overlays *overlayBridges) *fedNeighboursDriver {
	d := &fedNeighboursDriver{announcer: a, overlays: overlays}
	d.linkTableDriver = newLinkTableDriver(host, d, func() (map[int]bool, bool) { return host.StaleTables(kernel.NeighbourSubject) })
	return d
}

func (d *fedNeighboursDriver) Observe() (map[string]intent.FedNeighbours, error) {
	if d.listedAt != d.overlays.version {
		d.listedAt = d.overlays.version
		for name, overlay := range d.overlays.names {
			if _, listed := d.listed[name]; listed != overlay {
				d.due[name] = true
			}
		}
	}
	return d.linkTableDriver.Observe()
}

// fedNeighbour is one entry on a bridge.
type fedNeighbour struct {
	intent.IPMAC
	bridge string
}

func (n fedNeighbour) String() string { return "the neighbour " + n.IP.String() + " on " + n.bridge }

func (d *fedNeighboursDriver) Covers(l *kernel.Link) bool { return d.overlays.has(l) }

func (*fedNeighboursDriver) LinkOf(f intent.FedNeighbours) string { return f.Bridge }

func (d *fedNeighboursDriver) List(l *kernel.Link) (intent.FedNeighbours, bool, error) {
	f := intent.FedNeighbours{Bridge: l.Name, MACs: map[site.IPv4]config.MAC{}}
	strays, err := d.host.FindNeighbours(l.Index, func(n kernel.Neighbour) bool {
		if isPermanent(n) && n.IP.Is4() {
			f.MACs[n.IP.As4()] = n.MAC
		}
		return isPermanent(n) && !n.IP.Is4()
	})
	for _, n := range strays {
		f.Strays = append(f.Strays, intent.IPMAC{IP: n.IP, MAC: n.MAC})
	}
	return f, len(f.MACs)+len(f.Strays) > 0, err
}

func (*fedNeighboursDriver) Difference(have, want intent.FedNeighbours) iter.Seq2[fedNeighbour, bool] {
	return func(yield func(fedNeighbour, bool) bool) {
		for address, mac := range want.MACs {
			if have.MACs[address] != mac && !yield(fedNeighbour{intent.IPMAC{IP: address.Addr(), MAC: mac}, want.Bridge}, true) {
				return
			}
		}
		for address, mac := range have.MACs {
			if _, wanted := want.MACs[address]; !wanted && !yield(fedNeighbour{intent.IPMAC{IP: address.Addr(), MAC: mac}, have.Bridge}, false) {
				return
			}
		}
		for _, stray := range have.Strays {
			if !yield(fedNeighbour{stray, have.Bridge}, false) {
				return
			}
		}
	}
}

func (d *fedNeighboursDriver) Change(link int, n fedNeighbour, put bool) error {
	if !put {
		return d.host.NeighDel(permanentNeighbour(link, n.IPMAC))
	}
	d.announce(link, n.IPMAC)
	return d.host.NeighSet(permanentNeighbour(link, n.IPMAC))
}

package linux

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/nft"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/site"
)

const neighbourKind = "neighbour"

// neighbour is the node's permanent ARP entry for an app. With it, an address that passes to
// another app is reachable at once, and apps do not fill the kernel's table of learnt entries.
type neighbour struct {
	owner, bridge string
	ip            netip.Addr
	mac           config.MAC
}

func (n neighbour) Name() string  { return n.ip.String() + " on " + n.bridge }
func (n neighbour) Owner() string { return n.owner }
func (n neighbour) Needs() []reconcile.Need {
	return []reconcile.Need{linkNeed(n.bridge, "the entry goes on that")}
}

func neighbourOf(i *site.Interface) neighbour {
	return neighbour{owner: i.Given.Link(), bridge: i.On.Bridge, ip: i.Given.IP, mac: i.Given.MAC}
}

type neighbourDriver struct {
	kernel.Serial[neighbour]
	observed kernel.Cache[map[string]neighbour]
	// announcer is a packet socket that hears nothing, or -1.
	announcer int
}

func newNeighbourDriver(host *kernel.Host) *neighbourDriver {
	d := &neighbourDriver{}
	d.Serial = kernel.Serial[neighbour]{Host: host, Change: d.change}
	d.announcer, _ = unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	return d
}

func (d *neighbourDriver) close() { _ = unix.Close(d.announcer) }

func (d *neighbourDriver) Observe() (map[string]neighbour, error) {
	return d.observed.Get(d.Host.Version(kernel.NeighbourSubject), func() (map[string]neighbour, error) {
		links, err := d.Host.Links()
		if err != nil {
			return nil, err
		}
		entries, err := kernel.Dump(func() ([]netlink.Neigh, error) { return d.Host.NeighList(0, unix.AF_INET) })
		observed := map[string]neighbour{}
		for _, e := range entries {
			if bridge := links.ByIndex[e.LinkIndex]; bridge.Own() && e.State&unix.NUD_PERMANENT != 0 && len(e.HardwareAddr) == len(config.MAC{}) {
				n := neighbour{bridge: bridge.Name, ip: kernel.AddrOf(e.IP), mac: config.MAC(e.HardwareAddr)}
				observed[n.Name()] = n
			}
		}
		return observed, err
	})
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
	if err == nil {
		err = apply(&netlink.Neigh{LinkIndex: index, Family: unix.AF_INET, State: unix.NUD_PERMANENT, IP: n.ip.AsSlice(), HardwareAddr: n.mac[:]})
	}
	if err == nil && change.Want != nil {
		d.announce(index, *n)
	}
	return err
}

// announce corrects the ARP entries that the other apps may have for the address.
func (d *neighbourDriver) announce(bridge int, n neighbour) {
	const request = 1
	arp := slices.Concat(nft.Short(unix.ARPHRD_ETHER), nft.Short(unix.ETH_P_IP), []byte{6, 4}, nft.Short(request),
		n.mac[:], n.ip.AsSlice(), make([]byte, 6), n.ip.AsSlice())
	// If it is lost, those entries time out.
	_ = unix.Sendto(d.announcer, arp, 0, &unix.SockaddrLinklayer{
		Protocol: binary.NativeEndian.Uint16(nft.Short(unix.ETH_P_ARP)), Ifindex: bridge,
		Halen: 6, Addr: [8]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff},
	})
}

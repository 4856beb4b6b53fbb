package lab

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"reflect"
	"slices"
	"strconv"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// peerMAC is the outside's MAC on every link, so that the node's neighbour entries stay valid.
var peerMAC = config.MAC{0x02, 0x1a, 0xb1, 0, 0, 1}

// cable connects one of the node's ports to the outside. It is a veth pair, whose outer end is called
// the peer, or a bond or VLAN on top of other cables' peers.
type cable struct {
	port   config.Port
	number int
	lower  []*cable
	// mac is the MAC of the node's end.
	mac config.MAC
	// lease is the address that the outside gives the port, unless it is static.
	lease netip.Prefix
	// apps has the addresses of the apps that a switch network puts on the cable.
	apps    []netip.Prefix
	servers map[string]io.Closer
	// connected is false for a bond or VLAN that the config no longer has.
	connected bool
	// host is the namespace of the peer. It is empty if the peer is in the outside.
	host Place
}

func (c *cable) peer() string { return "far" + strconv.Itoa(c.number) }

func (c *cable) nodeEnd() string { return cmp.Or(c.port.Interface, "nic"+strconv.Itoa(c.number)) }

func (c *cable) isBondOrVLAN() bool { return c.port.Bond != nil || c.port.VLAN != nil }

func (c *cable) close() {
	for _, server := range c.servers {
		_ = server.Close()
	}
	c.servers = map[string]io.Closer{}
}

// Plug gives the node an interface for each port of a config, and sets up the outside to match the ports'
// addresses. The first port with DHCP is given 192.0.2.10/24, unless the config uses that subnet. The lab has
// no PCI devices, so a port that is selected by PCI address stays absent.
func (l *Lab) Plug(c config.Config) error {
	if needsOVS(c) && !l.OVS.Used() {
		if err := l.OVS.Start(); err != nil {
			return err
		}
	}
	switchPorts, appAddresses := portsToApps(c)
	c.Ports = slices.Concat(c.Ports, switchPorts)
	var used []*cable
	for _, port := range c.Ports {
		if _, err := l.prepareCable(c, port, &used, 0); err != nil {
			return err
		}
	}
	for _, stale := range l.cables {
		if slices.Contains(used, stale) {
			continue
		}
		// Forget an unused cable's addresses, as another cable may have them by the next reboot.
		if stale.port.Addresses, stale.apps = nil, nil; stale.isBondOrVLAN() {
			if err := l.disconnect(stale); err != nil {
				return err
			}
		}
	}
	for _, plugged := range used {
		plugged.apps = appAddresses[plugged.port.ID]
		if err := l.connect(plugged); err != nil {
			return err
		}
	}
	return nil
}

// prepareCable finds or makes the cable of a port, without creating links. It appends the cable to
// used, after the cables of the lower ports.
func (l *Lab) prepareCable(c config.Config, port config.Port, used *[]*cable, depth int) (*cable, error) {
	i := slices.IndexFunc(l.cables, func(other *cable) bool { return other.port.Selector() == port.Selector() })
	if i < 0 {
		i = len(l.cables)
		n := l.FirstCable + i
		l.cables = append(l.cables, &cable{number: n, port: port, mac: config.MAC{0x02, 0x1a, 0xb0, 0, byte(n >> 8), byte(n)}})
		l.cables[i].close()
	}
	current := l.cables[i]
	if slices.Contains(*used, current) || depth > len(c.Ports) {
		return current, nil
	}
	var lower []*cable
	for _, lowerPort := range c.Beneath(port) {
		cable, err := l.prepareCable(c, lowerPort, used, depth+1)
		if lower = append(lower, cable); err != nil {
			return nil, err
		}
	}
	rebuilt := slices.ContainsFunc(lower, func(c *cable) bool { return c.isBondOrVLAN() && !c.connected })
	if current.isBondOrVLAN() && (rebuilt || !slices.Equal(lower, current.lower) || !reflect.DeepEqual(port.Bond, current.port.Bond) || !reflect.DeepEqual(port.VLAN, current.port.VLAN)) {
		if err := l.disconnect(current); err != nil {
			return nil, err
		}
	}
	if current.port, current.lower = port, lower; len(lower) > 0 {
		current.mac = lower[0].mac
	} else if port.MAC != (config.MAC{}) {
		current.mac = port.MAC
	}
	if (port.DHCP || port.Unmanaged) && !current.lease.IsValid() {
		current.lease = l.freeSubnet(c)
	}
	*used = append(*used, current)
	return current, nil
}

func (l *Lab) freeSubnet(c config.Config) netip.Prefix {
	taken := lists.Map(l.cables, func(other *cable) netip.Prefix { return other.lease })
	for _, n := range c.Networks {
		if n.Type == config.Local {
			taken = append(taken, n.Subnet)
		}
	}
	for _, port := range c.Ports {
		taken = append(taken, port.Addresses...)
	}
	candidate := netip.MustParsePrefix("192.0.2.10/24")
	for n := 0; slices.ContainsFunc(taken, candidate.Overlaps) && n < 1<<16; n++ {
		candidate = netip.PrefixFrom(netip.AddrFrom4([4]byte{100, byte(64 + n>>8), byte(n), 10}), 24)
	}
	return candidate
}

// connect creates a cable's links if they are missing, and configures its peer.
func (l *Lab) connect(c *cable) error {
	if c.port.PCI != "" || slices.ContainsFunc(c.lower, func(lower *cable) bool { return !lower.connected || lower.host != "" }) {
		return nil
	}
	if !c.connected {
		create := l.createPair
		if c.isBondOrVLAN() {
			create = func(c *cable) error { return l.Outside.Netlink(c.createBondOrVLAN) }
		}
		err := create(c)
		if _, lacking := errors.AsType[kernel.MissingOption](err); lacking {
			return nil // The node's status reports the missing kernel option.
		}
		if c.connected = err == nil; err != nil {
			return fmt.Errorf("plug in %s: %w", c.port.Selector(), err)
		}
	}
	if err := l.disableChecksumOffload(c); err != nil {
		return err
	}
	if c.host != "" {
		return c.host.Netlink(func(conn *kernel.Conn) error { return conn.SetLinkUp(c.peer(), true) })
	}
	return l.configurePeer(c)
}

func (l *Lab) createPair(c *cable) error {
	mac := peerMAC[:]
	if c.host != "" {
		mac = nil
	}
	other, err := kernel.OpenNamespace(string(l.peerPlace(c)))
	if err != nil {
		return err
	}
	defer other.Close()
	return l.Node.Netlink(func(conn *kernel.Conn) error {
		// If both ends have the same link index, the kernel takes up to a second to notice a carrier.
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.HardwareAddr, attrs.Index = c.nodeEnd(), c.mac[:], 100_000+100*c.number
		return conn.LinkAdd(&netlink.Veth{
			LinkAttrs: attrs, PeerName: c.peer(), PeerHardwareAddr: mac, PeerNamespace: netlink.NsFd(other.Fd()), PeerTxQLen: -1, PeerMTU: peerMTU,
		})
	})
}

// createBondOrVLAN makes the outside's side of a bond or VLAN. For an active-backup bond, that side is a plain bridge.
func (c *cable) createBondOrVLAN(conn *kernel.Conn) error {
	links, err := conn.Links()
	if err != nil {
		return err
	}
	mac, mtu := kernel.Bytes(unix.IFLA_ADDRESS, peerMAC[:]...), kernel.Uint32(unix.IFLA_MTU, peerMTU)
	if vlan := c.port.VLAN; vlan != nil {
		return kernel.NeedsOption("CONFIG_VLAN_8021Q", conn.AddLink(c.peer(), mac, kernel.Uint32(unix.IFLA_LINK, links.ByName[c.lower[0].peer()].Index),
			kernel.KindAttr(kernel.VLANKind, kernel.Uint16(unix.IFLA_VLAN_ID, vlan.ID))))
	}
	kind := kernel.BondAttr(*c.port.Bond)
	if c.port.Bond.Mode == config.ActiveBackup {
		kind = kernel.KindAttr(kernel.BridgeKind, kernel.Flag(unix.IFLA_BR_MCAST_SNOOPING, false))
	}
	if err := kernel.NeedsOption("CONFIG_BONDING", conn.AddLink(c.peer(), mac, mtu, kind)); err != nil {
		return err
	}
	links, err = conn.Links()
	for _, member := range c.lower {
		if err == nil {
			err = errors.Join(conn.SetLinkUp(member.peer(), false), conn.SetLink(member.peer(), kernel.Uint32(unix.IFLA_MASTER, links.ByName[c.peer()].Index)),
				conn.SetLinkUp(member.peer(), true))
		}
	}
	return err
}

func (l *Lab) disconnect(c *cable) error {
	if c.close(); !c.connected {
		return nil
	}
	c.connected = false
	return l.peerPlace(c).Netlink(func(conn *kernel.Conn) error { return kernel.IgnoreAbsent(conn.DeleteLink(c.peer())) })
}

func (l *Lab) peerPlace(c *cable) Place { return cmp.Or(c.host, l.Outside) }

// Connect gives the node an interface whose peer is in the namespace host, and returns the peer's
// name. If the node already has a cable of that name, the cable is replaced.
func (l *Lab) Connect(name string, host Place) (peer string, err error) {
	c, err := l.prepareCable(config.Config{}, config.Port{Interface: name}, new([]*cable), 0)
	if err == nil {
		err = l.disconnect(c)
	}
	if err != nil {
		return "", err
	}
	c.host = host
	return c.peer(), l.connect(c)
}

// unplug deletes all cables, and returns those that were connected. Removing the namespace would
// delete them too, but asynchronously.
func (l *Lab) unplug() (cables []*cable, err error) {
	const unplugged = 1
	err = l.Outside.Netlink(func(conn *kernel.Conn) (err error) {
		for _, c := range l.cables {
			if c.connected && c.host != "" {
				cables, err = append(cables, c), errors.Join(err, l.disconnect(c))
			} else if c.connected {
				cables, err = append(cables, c), errors.Join(err, kernel.IgnoreAbsent(conn.SetLink(c.peer(), kernel.Uint32(unix.IFLA_GROUP, unplugged))))
			}
			c.close()
			c.connected = false
		}
		return errors.Join(err, conn.DeleteLinkGroup(unplugged))
	})
	return cables, err
}

// replug connects cables, each after its lower cables.
func (l *Lab) replug(cables []*cable) (err error) {
	for _, c := range cables {
		if !c.connected {
			err = errors.Join(err, l.replug(c.lower), l.connect(c))
		}
	}
	return err
}

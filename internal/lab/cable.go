package lab

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"reflect"
	"slices"
	"strconv"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// farMAC is that of the outside on every link, so that the node's neighbour entries stay true.
var farMAC = config.MAC{0x02, 0x1a, 0xb1, 0, 0, 1}

// cable is the outside's counterpart of a port: the other end of a veth pair, or a bond or VLAN
// on such ends.
type cable struct {
	port   config.Port
	number int
	lower  []*cable
	// mac is that of the node's end.
	mac config.MAC
	// lease is the address that the outside gives the port, unless it is static.
	lease netip.Prefix
	// apps has the addresses of the apps that a switch network puts on the cable.
	apps    []netip.Prefix
	servers map[string]io.Closer
	// connected is false for a bond or VLAN that the config no longer has.
	connected bool
	// host is where the far end is, if not in the outside.
	host Place
}

func (c *cable) far() string { return "far" + strconv.Itoa(c.number) }

func (c *cable) near() string {
	if c.port.Interface == "" {
		return "nic" + strconv.Itoa(c.number)
	}
	return c.port.Interface
}

func (c *cable) stacked() bool { return c.port.Bond != nil || c.port.VLAN != nil }

func (c *cable) close() {
	for _, server := range c.servers {
		_ = server.Close()
	}
	c.servers = map[string]io.Closer{}
}

// Plug gives the node an interface for each port of a config, and makes the outside fit their
// addresses. The first port with DHCP is given 192.0.2.10/24 if the config leaves that free.
// There is no PCI device, so a port that is selected by one stays absent.
func (l *Lab) Plug(c config.Config) error {
	if needsOVS(c) && !l.OVS.Used() {
		if err := l.OVS.Start(); err != nil {
			return err
		}
	}
	c.Ports = append(slices.Clone(c.Ports), switchVLANs(c)...)
	var used []*cable
	for _, port := range c.Ports {
		if _, err := l.lay(c, port, &used, 0); err != nil {
			return err
		}
	}
	for _, stale := range l.cables {
		if slices.Contains(used, stale) {
			continue
		}
		// Its addresses may be another cable's by the next reboot.
		if stale.port.Addresses, stale.apps = nil, nil; stale.stacked() {
			if err := l.disconnect(stale); err != nil {
				return err
			}
		}
	}
	for _, plugged := range used {
		plugged.apps = appsOn(c, plugged.port)
		if err := l.connect(plugged); err != nil {
			return err
		}
	}
	return nil
}

// lay adds a port's cable to used, after those beneath it.
func (l *Lab) lay(c config.Config, port config.Port, used *[]*cable, depth int) (*cable, error) {
	i := slices.IndexFunc(l.cables, func(other *cable) bool { return other.port.Selector() == port.Selector() })
	if i < 0 {
		i = len(l.cables)
		n := l.FirstCable + i
		l.cables = append(l.cables, &cable{number: n, port: port, mac: config.MAC{0x02, 0x1a, 0xb0, 0, byte(n >> 8), byte(n)}})
		l.cables[i].close()
	}
	laid := l.cables[i]
	if slices.Contains(*used, laid) || depth > len(c.Ports) {
		return laid, nil
	}
	var lower []*cable
	for _, beneath := range c.Beneath(port) {
		cable, err := l.lay(c, beneath, used, depth+1)
		if lower = append(lower, cable); err != nil {
			return nil, err
		}
	}
	rebuilt := slices.ContainsFunc(lower, func(c *cable) bool { return c.stacked() && !c.connected })
	if laid.stacked() && (rebuilt || !slices.Equal(lower, laid.lower) || !reflect.DeepEqual(port.Bond, laid.port.Bond) || !reflect.DeepEqual(port.VLAN, laid.port.VLAN)) {
		if err := l.disconnect(laid); err != nil {
			return nil, err
		}
	}
	if laid.port, laid.lower = port, lower; len(lower) > 0 {
		laid.mac = lower[0].mac
	} else if port.MAC != (config.MAC{}) {
		laid.mac = port.MAC
	}
	if (port.DHCP || port.Unmanaged) && !laid.lease.IsValid() {
		laid.lease = l.freeSubnet(c)
	}
	*used = append(*used, laid)
	return laid, nil
}

func (l *Lab) freeSubnet(c config.Config) netip.Prefix {
	var taken []netip.Prefix
	for _, n := range c.Networks {
		if n.Type == config.Local {
			taken = append(taken, n.Subnet)
		}
	}
	for _, port := range c.Ports {
		taken = append(taken, port.Addresses...)
	}
	for _, other := range l.cables {
		taken = append(taken, other.lease)
	}
	candidate := netip.MustParsePrefix("192.0.2.10/24")
	for n := 0; slices.ContainsFunc(taken, candidate.Overlaps) && n < 1<<16; n++ {
		candidate = netip.PrefixFrom(netip.AddrFrom4([4]byte{100, byte(64 + n>>8), byte(n), 10}), 24)
	}
	return candidate
}

// connect makes what is missing of a cable, and sets up its far end.
func (l *Lab) connect(c *cable) error {
	if c.port.PCI != "" || slices.ContainsFunc(c.lower, func(lower *cable) bool { return !lower.connected || lower.host != "" }) {
		return nil
	}
	if !c.connected {
		create := l.createPair
		if c.stacked() {
			create = func(c *cable) error { return l.Outside.Netlink(c.stack) }
		}
		err := create(c)
		if _, lacking := errors.AsType[kernel.MissingOption](err); lacking {
			return nil // The node says so.
		}
		if c.connected = err == nil; err != nil {
			return fmt.Errorf("plug in %s: %w", c.port.Selector(), err)
		}
	}
	if err := l.completeChecksums(c); err != nil {
		return err
	}
	if c.host != "" {
		return c.host.Netlink(func(conn *kernel.Conn) error { return conn.SetLinkUp(c.far(), true) })
	}
	return l.serve(c)
}

func (l *Lab) createPair(c *cable) error {
	place, mac := l.Outside, farMAC[:]
	if c.host != "" {
		place, mac = c.host, nil
	}
	other, err := kernel.OpenNamespace(string(place))
	if err != nil {
		return err
	}
	defer other.Close()
	return l.Node.Netlink(func(conn *kernel.Conn) error {
		// Where the two ends have one index, the kernel takes up to a second to notice a carrier.
		near := netlink.NewLinkAttrs()
		near.Name, near.HardwareAddr, near.Index = c.near(), c.mac[:], 100_000+100*c.number
		return conn.LinkAdd(&netlink.Veth{
			LinkAttrs: near, PeerName: c.far(), PeerHardwareAddr: mac, PeerNamespace: netlink.NsFd(other.Fd()), PeerTxQLen: -1, PeerMTU: farMTU,
		})
	})
}

// stack makes the outside's side of a bond or VLAN. For active-backup that is a plain switch.
func (c *cable) stack(conn *kernel.Conn) error {
	links, err := conn.Links()
	if err != nil {
		return err
	}
	mac, mtu := kernel.Bytes(unix.IFLA_ADDRESS, farMAC[:]...), kernel.Uint32(unix.IFLA_MTU, farMTU)
	if vlan := c.port.VLAN; vlan != nil {
		return kernel.NeedsOption("CONFIG_VLAN_8021Q", conn.AddLink(c.far(), mac, kernel.Uint32(unix.IFLA_LINK, links.ByName[c.lower[0].far()].Index),
			kernel.KindAttr(kernel.VLANKind, kernel.Uint16(unix.IFLA_VLAN_ID, vlan.ID))))
	}
	kind := kernel.BondAttr(*c.port.Bond)
	if c.port.Bond.Mode == config.ActiveBackup {
		kind = kernel.KindAttr(kernel.BridgeKind, kernel.Flag(unix.IFLA_BR_MCAST_SNOOPING, false))
	}
	if err := kernel.NeedsOption("CONFIG_BONDING", conn.AddLink(c.far(), mac, mtu, kind)); err != nil {
		return err
	}
	links, err = conn.Links()
	for _, member := range c.lower {
		if err == nil {
			err = errors.Join(conn.SetLinkUp(member.far(), false), conn.SetLink(member.far(), kernel.Uint32(unix.IFLA_MASTER, links.ByName[c.far()].Index)),
				conn.SetLinkUp(member.far(), true))
		}
	}
	return err
}

func (l *Lab) disconnect(c *cable) error {
	if c.close(); !c.connected {
		return nil
	}
	c.connected = false
	return l.farPlace(c).Netlink(func(conn *kernel.Conn) error { return kernel.IgnoreAbsent(conn.DeleteLink(c.far())) })
}

func (l *Lab) farPlace(c *cable) Place {
	if c.host != "" {
		return c.host
	}
	return l.Outside
}

// Connect gives the node an interface that leads to a place of the caller's, and returns the name
// of its end there. One that the node has already is replaced.
func (l *Lab) Connect(name string, host Place) (far string, err error) {
	c, err := l.lay(config.Config{}, config.Port{Interface: name}, new([]*cable), 0)
	if err == nil {
		err = l.disconnect(c)
	}
	if err != nil {
		return "", err
	}
	c.host = host
	return c.far(), l.connect(c)
}

// unplug deletes all cables, and returns those that were connected. A namespace that ends would
// delete them too, but in its own time.
func (l *Lab) unplug() (cables []*cable, err error) {
	const unplugged = 1
	err = l.Outside.Netlink(func(conn *kernel.Conn) (err error) {
		for _, c := range l.cables {
			if c.connected && c.host != "" {
				cables, err = append(cables, c), errors.Join(err, l.disconnect(c))
			} else if c.connected {
				cables, err = append(cables, c), errors.Join(err, kernel.IgnoreAbsent(conn.SetLink(c.far(), kernel.Uint32(unix.IFLA_GROUP, unplugged))))
			}
			c.close()
			c.connected = false
		}
		return errors.Join(err, conn.DeleteLinkGroup(unplugged))
	})
	return cables, err
}

// replug connects cables, each after those beneath it.
func (l *Lab) replug(cables []*cable) (err error) {
	for _, c := range cables {
		if !c.connected {
			err = errors.Join(err, l.replug(c.lower), l.connect(c))
		}
	}
	return err
}

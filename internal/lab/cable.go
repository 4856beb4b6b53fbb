package lab

import (
	"errors"
	"io"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/dhcp"
	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// cable is a veth pair from one of the node's interfaces to the outside.
type cable struct {
	port config.Port
	// far is the outside's end.
	far string
	mac config.MAC
	// lease is the address that the outside gives the port, unless it is static.
	lease netip.Prefix
	dhcp  io.Closer
}

func (c *cable) gateway() netip.Addr { return c.lease.Masked().Addr().Next() }

func (c *cable) close() {
	if c.dhcp != nil {
		_ = c.dhcp.Close()
		c.dhcp = nil
	}
}

// Plug gives the node an interface for each port of a config, and makes the outside fit their
// addresses. The first port with DHCP is given 192.0.2.10/24 if the config leaves that free.
func (l *Lab) Plug(c config.Config) error {
	for _, port := range c.Ports {
		i := slices.IndexFunc(l.cables, func(other *cable) bool { return other.port.Interface == port.Interface })
		isNew := i < 0
		if isNew {
			i = len(l.cables)
			l.cables = append(l.cables, &cable{far: "far" + strconv.Itoa(i), mac: config.MAC{0x02, 0x1a, 0xb0, 0, byte(i >> 8), byte(i)}})
		}
		plugged := l.cables[i]
		if plugged.port = port; (port.DHCP || port.Unmanaged) && !plugged.lease.IsValid() {
			plugged.lease = l.freeSubnet(c)
		}
		connect := l.serve
		if isNew {
			connect = l.connect
		}
		if err := connect(plugged); err != nil {
			return err
		}
	}
	return nil
}

func (l *Lab) freeSubnet(c config.Config) netip.Prefix {
	var taken []netip.Prefix
	for _, n := range c.Networks {
		taken = append(taken, n.Subnet)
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

func (l *Lab) connect(c *cable) error {
	outside, err := kernel.OpenNamespace(string(l.Outside))
	if err != nil {
		return err
	}
	defer outside.Close()
	err = l.Node.Netlink(func(conn *kernel.Conn) error {
		// Where the two ends have one index, the kernel takes up to a second to notice a carrier.
		near := netlink.NewLinkAttrs()
		near.Name, near.HardwareAddr, near.Index = c.port.Interface, c.mac[:], 100_000+slices.Index(l.cables, c)
		return conn.LinkAdd(&netlink.Veth{LinkAttrs: near, PeerName: c.far, PeerNamespace: netlink.NsFd(outside.Fd()), PeerTxQLen: -1})
	})
	if err != nil {
		return err
	}
	return l.serve(c)
}

// unplug deletes all cables. A namespace that ends would too, but in its own time.
func (l *Lab) unplug() error {
	return l.Outside.Netlink(func(conn *kernel.Conn) (err error) {
		const unplugged = 1
		for _, c := range l.cables {
			c.close()
			err = errors.Join(err, kernel.IgnoreAbsent(conn.SetLink(c.far, kernel.Uint32(unix.IFLA_GROUP, unplugged))))
		}
		return errors.Join(err, conn.DeleteLinkGroup(unplugged))
	})
}

// serve sets up the outside's end for the port as it is now configured.
func (l *Lab) serve(c *cable) error {
	addresses := c.port.Addresses
	if c.port.DHCP || c.port.Unmanaged {
		addresses = append(slices.Clone(addresses), c.lease)
	}
	err := l.Outside.Netlink(func(conn *kernel.Conn) error { return c.leadTo(conn, addresses) })
	if err == nil && c.port.DHCP && c.dhcp == nil {
		err = l.Outside.Do(func() error { return c.serveDHCP(l.LeaseTime) })
	}
	if err == nil && c.port.Unmanaged {
		err = l.Node.Netlink(c.manage)
	}
	return err
}

// leadTo makes these addresses, and no others, the node's on this cable.
func (c *cable) leadTo(conn *kernel.Conn, addresses []netip.Prefix) error {
	if err := conn.SetLinkUp(c.far, true); err != nil {
		return err
	}
	far, err := conn.LinkByName(c.far)
	if err != nil {
		return err
	}
	route := netlink.Route{Table: unix.RT_TABLE_LOCAL, LinkIndex: far.Attrs().Index, Scope: netlink.SCOPE_LINK}
	present, err := kernel.Dump(func() ([]netlink.Route, error) {
		return conn.RouteListFiltered(unix.AF_INET, &route, netlink.RT_FILTER_TABLE|netlink.RT_FILTER_OIF)
	})
	for _, old := range present {
		if !slices.ContainsFunc(addresses, func(a netip.Prefix) bool { return a.Addr() == kernel.AddrOf(old.Dst.IP) }) {
			old.Flags = 0
			err = errors.Join(err, conn.RouteDel(&old))
		}
	}
	for _, address := range addresses {
		route.Dst = netlink.NewIPNet(address.Addr().AsSlice())
		err = errors.Join(err, conn.RouteReplace(&route))
	}
	return err
}

func (c *cable) serveDHCP(lease time.Duration) error {
	conn, err := kernel.ListenUDP(c.far, ":67")
	if err != nil {
		return err
	}
	terms := &dhcp.Terms{
		Server: netip.PrefixFrom(c.gateway(), c.lease.Bits()), Lease: lease, Router: c.gateway(), DNS: []netip.Addr{c.gateway()},
		Clients: map[config.MAC]dhcp.Client{c.mac: {Address: c.lease.Addr()}},
	}
	c.dhcp = conn
	go dhcp.Serve(conn, func() *dhcp.Terms { return terms })
	return nil
}

// manage plays the other program that sets up a port with "managed: false".
func (c *cable) manage(conn *kernel.Conn) error {
	name := c.port.Interface
	links, err := conn.Links()
	if err := errors.Join(err, conn.SetLinkUp(name, true), conn.PutAddress(links, kernel.Address{Link: name, Prefix: c.lease})); err != nil {
		return err
	}
	route := &kernel.Route{Protocol: unix.RTPROT_STATIC, To: kernel.Anywhere, Metric: links.ByName[name].Index, Link: name, Via: c.gateway()}
	return conn.ChangeRoute(links, reconcile.Change[kernel.Route]{Have: route, Want: route})
}

package lab

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/proto/advertise"
	"github.com/holdfast-edge/holdfast/internal/proto/dhcp"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// This file configures the peer, which is the outside's end of a cable.

// peerMTU is large, so that only the node's MTU limits a packet.
const peerMTU = 9000

// portToInterface returns the port through which the outside reaches an app's interface on a switch network:
// the network's first suitable port, or a VLAN on that port.
func portToInterface(c config.Config, n config.Network, i config.Interface) (config.Port, bool) {
	ports := c.SelectPorts(n.Port)
	if n.Type != config.Switch || n.ID != i.Network || len(ports) == 0 {
		return config.Port{}, false
	}
	tag := max(n.VLAN, i.VLAN)
	for _, port := range ports {
		switch access := slices.IndexFunc(n.AccessPorts, func(a config.AccessPort) bool { return port.Matches(a.Port) }); {
		case access >= 0 && n.AccessPorts[access].VLAN == tag, access < 0 && tag == 0:
			return port, true
		case access < 0:
			name := fmt.Sprint(port.Name, " with tag ", tag)
			return config.Port{Object: config.Object{ID: name, Name: name}, Interface: name, VLAN: &config.VLAN{Parent: port.Name, ID: tag}}, true
		}
	}
	return config.Port{}, false
}

// portsToApps returns the ports and VLANs through which the outside reaches apps with static addresses
// on switch networks. It also returns those addresses, by the port's ID.
func portsToApps(c config.Config) (ports []config.Port, addresses map[string][]netip.Prefix) {
	addresses = map[string][]netip.Prefix{}
	for _, n := range c.Networks {
		for _, app := range c.Apps {
			for _, i := range app.Interfaces {
				port, found := portToInterface(c, n, i)
				if !found || !i.IP.IsValid() && !i.IP6.IsValid() {
					continue
				}
				ports = append(ports, port)
				own := []netip.Prefix{netip.PrefixFrom(i.IP, n.Subnet.Bits()), netip.PrefixFrom(i.IP6, n.Subnet6.Bits())}
				addresses[port.ID] = append(addresses[port.ID], lists.Filter(own, netip.Prefix.IsValid)...)
			}
		}
	}
	return ports, addresses
}

func firstHost(subnet netip.Prefix) netip.Addr { return subnet.Masked().Addr().Next() }

// slaacAddress is the address that SLAAC and DHCPv6 give the port.
func (c *cable) slaacAddress() netip.Prefix {
	subnet := netip.PrefixFrom(netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, 0, 0xaa, byte(c.number >> 8), byte(c.number)}), 64)
	return netip.PrefixFrom(ipam.AutoAddress(subnet, c.mac), subnet.Bits())
}

// hasRouter reports whether the outside sends router advertisements. It sends none to a port that can
// come up with IPv4 alone, like most LANs.
func (c *cable) hasRouter() bool {
	return (c.port.SLAAC || c.port.DHCP6) && (!c.port.WaitForAny || !c.port.DHCP && len(c.port.Addresses) == 0)
}

// configurePeer sets up the outside's end for the port as it is now configured.
func (l *Lab) configurePeer(c *cable) error {
	addresses := slices.Concat(c.port.Addresses, c.apps)
	if c.port.DHCP || c.port.Unmanaged {
		addresses = append(addresses, c.lease)
	}
	if c.hasRouter() {
		addresses = append(addresses, c.slaacAddress())
	}
	err := l.Outside.Netlink(func(conn *kernel.Conn) error {
		links, err := conn.Links()
		if err := errors.Join(err, conn.SetLinkUp(c.peer(), true)); err != nil {
			return err
		}
		peerIndex := links.ByName[c.peer()].Index
		return errors.Join(c.routeToNode(conn, peerIndex, addresses), c.addGatewayAddresses(conn, links, addresses),
			c.startServer("dhcp", c.port.DHCP, func() (io.Closer, error) { return c.serveDHCP(l) }),
			c.startServer("slaac", c.hasRouter(), func() (io.Closer, error) { return c.serveSLAAC(peerIndex) }))
	})
	if err == nil && c.port.Unmanaged {
		err = l.Node.Netlink(c.configureUnmanaged)
	}
	return err
}

// startServer starts a server if it is needed and does not run yet.
func (c *cable) startServer(name string, needed bool, start func() (io.Closer, error)) error {
	if !needed || c.servers[name] != nil {
		return nil
	}
	server, err := start()
	if err == nil {
		c.servers[name] = server
	}
	return err
}

// routeToNode routes these addresses, and no others, to the node through this cable.
func (c *cable) routeToNode(conn *kernel.Conn, peerIndex int, addresses []netip.Prefix) error {
	route := netlink.Route{Table: unix.RT_TABLE_LOCAL, LinkIndex: peerIndex, Scope: netlink.SCOPE_LINK, Protocol: unix.RTPROT_STATIC}
	present, err := kernel.Dump(func() ([]netlink.Route, error) {
		return conn.RouteListFiltered(unix.AF_UNSPEC, &route, netlink.RT_FILTER_TABLE|netlink.RT_FILTER_OIF|netlink.RT_FILTER_PROTOCOL)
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

// addGatewayAddresses gives the peer the port's IPv6 gateway and the first address of each IPv6 subnet.
// IPv4 needs no such addresses, as the outside answers ARP for every address.
func (c *cable) addGatewayAddresses(conn *kernel.Conn, links kernel.Links, addresses []netip.Prefix) (err error) {
	own := []netip.Addr{c.port.Gateway6}
	for _, address := range addresses {
		if first := firstHost(address); first.Is6() && !slices.ContainsFunc(addresses, func(a netip.Prefix) bool { return a.Addr() == first }) {
			own = append(own, first, advertise.Router)
		}
	}
	for _, address := range own {
		if address.IsValid() {
			err = errors.Join(err, conn.PutAddress(links, kernel.Address{Link: c.peer(), Prefix: kernel.HostPrefix(address), NoPrefixRoute: true}))
		}
	}
	return err
}

func (c *cable) serveDHCP(l *Lab) (io.Closer, error) {
	conn, err := kernel.ListenUDP(c.peer(), ":67")
	if err != nil {
		return nil, err
	}
	gateway := firstHost(c.lease)
	terms := &dhcp.Terms{
		Server: netip.PrefixFrom(gateway, c.lease.Bits()), Lease: l.LeaseTime, DNS: []netip.Addr{gateway},
		Clients: map[config.MAC]dhcp.Client{c.mac: {Address: c.lease.Addr(), Router: gateway}},
	}
	go dhcp.Serve(conn, func() *dhcp.Terms { return terms })
	return conn, nil
}

func (c *cable) serveSLAAC(peerIndex int) (io.Closer, error) {
	address := c.slaacAddress()
	terms := &advertise.Terms{
		MAC: peerMAC, Subnet: address.Masked(), DNS: []netip.Addr{firstHost(address)},
		Clients: map[config.MAC]advertise.Client{c.mac: {Address: address.Addr(), Routes: []netip.Prefix{kernel.AnyIPv6}, Quiet: true}},
	}
	// Without forwarding, the kernel's neighbour advertisements would say that the peer is not a router.
	if err := kernel.WriteSysctl(kernel.SysctlPath("ipv6", c.peer(), "forwarding"), "1"); err != nil {
		return nil, err
	}
	return advertise.Serve(peerIndex, func() *advertise.Terms { return terms }, new(advertise.History))
}

// configureUnmanaged sets up a port with "managed: false", as another program would on a real node.
func (c *cable) configureUnmanaged(conn *kernel.Conn) error {
	name := c.nodeEnd()
	links, err := conn.Links()
	if err := errors.Join(err, conn.SetLinkUp(name, true), conn.PutAddress(links, kernel.Address{Link: name, Prefix: c.lease})); err != nil {
		return err
	}
	route := &kernel.Route{Protocol: unix.RTPROT_STATIC, To: kernel.AnyIPv4, Metric: links.ByName[name].Index, Link: name, Via: firstHost(c.lease)}
	return conn.ChangeRoute(links, reconcile.Change[kernel.Route]{Have: route, Want: route})
}

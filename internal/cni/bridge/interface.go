package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/advertise"
	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// linkAttrs leaves out what is zero.
func linkAttrs(mac config.MAC, mtu int) (attrs []kernel.Attr) {
	if mac != (config.MAC{}) {
		attrs = append(attrs, kernel.Bytes(unix.IFLA_ADDRESS, mac[:]...))
	}
	if mtu != 0 {
		attrs = append(attrs, kernel.Uint32(unix.IFLA_MTU, mtu))
	}
	return attrs
}

func aliasAttr(alias string) kernel.Attr { return kernel.Bytes(unix.IFLA_IFALIAS, []byte(alias)...) }

// addVeth makes the pair, on whose near end the node itself is silent.
func addVeth(r record, mac config.MAC, mtu int) error {
	namespace, err := kernel.OpenNamespace(r.Netns)
	if err != nil {
		return err
	}
	defer namespace.Close()
	return kernel.WithConn(func(conn *kernel.Conn) error {
		inner := append(linkAttrs(mac, mtu), kernel.Text(unix.IFLA_IFNAME, r.Interface), kernel.Uint32(unix.IFLA_NET_NS_FD, int(namespace.Fd())))
		err := conn.AddLink(r.Link, append(linkAttrs(config.MAC{}, mtu), kernel.Uint32(unix.IFLA_GROUP, kernel.ContainerGroup), kernel.VethAttr(inner...))...)
		if err != nil {
			return fmt.Errorf("make a veth pair: %w", kernel.NeedsOption("CONFIG_VETH", err))
		}
		const neverAnswer = "8"
		_ = kernel.WriteSysctl(kernel.SysctlPath("ipv6", r.Link, "disable_ipv6"), "1")
		_ = kernel.WriteSysctl(kernel.SysctlPath("ipv4", r.Link, "arp_ignore"), neverAnswer)
		return conn.SetLinkUp(r.Link, true, aliasAttr(r.alias()))
	})
}

// raise brings the container's end up. The userspace datapath passes a frame on as it gets it, so
// there its checksum must be complete.
func raise(r record, userspaceDatapath bool) error {
	return call.Inside(r.Netns, func(conn *kernel.Conn, _ kernel.Links) error {
		if userspaceDatapath {
			if err := kernel.SetChecksumOffload(r.Interface, false); err != nil && r.VF.PCI == "" {
				return err
			}
		}
		return conn.SetLinkUp(r.Interface, true)
	})
}

// macFor is the MAC that ovs-cni gives an address, so that neighbours' entries stay right.
func macFor(ips []*types100.IPConfig) config.MAC {
	for _, ip := range ips {
		if four := ip.Address.IP.To4(); four != nil {
			return config.MAC(append([]byte{0x0a, 0x58}, four...))
		}
	}
	return config.MAC{}
}

// configure gives the container's end what IPAM has chosen, and any MAC, and returns it as it is then.
func configure(r record, given *types100.Result, mac config.MAC) (link *kernel.Link, err error) {
	err = call.Inside(r.Netns, func(conn *kernel.Conn, links kernel.Links) error {
		if link = links.ByName[r.Interface]; link == nil {
			return fmt.Errorf("%s has left the container", r.Interface)
		}
		if link.MAC = cmp.Or(mac, link.MAC); mac != (config.MAC{}) {
			if err := conn.SetLink(r.Interface, linkAttrs(mac, 0)...); err != nil {
				return err
			}
		}
		announcer := advertise.NewAnnouncer(false)
		defer announcer.Close()
		for _, ip := range given.IPs {
			prefix := call.Prefix(ip.Address)
			if prefix.Addr().Is6() {
				_ = kernel.WriteSysctl(kernel.SysctlPath("ipv6", r.Interface, "disable_ipv6"), "0")
			}
			if err := conn.PutAddress(links, kernel.Address{Link: r.Interface, Prefix: prefix}); err != nil {
				return fmt.Errorf("add address %s: %w", &ip.Address, err)
			}
			announcer.Announce(link.Index, prefix.Addr(), link.MAC)
		}
		for _, route := range given.Routes {
			// A second interface's route goes behind the first one's to the same destination.
			if err := conn.RouteAppend(routeOf(route, link.Index, given.IPs)); err != nil && !errors.Is(err, unix.EEXIST) {
				return fmt.Errorf("add a route to %s: %w", &route.Dst, err)
			}
		}
		return nil
	})
	return link, err
}

func routeOf(r *types.Route, link int, ips []*types100.IPConfig) *netlink.Route {
	to := call.IPNet(call.Prefix(r.Dst).Masked())
	route := &netlink.Route{LinkIndex: link, Dst: &to, Gw: r.GW, MTU: r.MTU, AdvMSS: r.AdvMSS, Priority: r.Priority}
	if r.Table != nil {
		route.Table = *r.Table
	}
	if r.Scope != nil {
		route.Scope = netlink.Scope(*r.Scope)
	}
	sameVersion := func(address netip.Addr) bool {
		return address.IsValid() && address.Is4() == call.Prefix(r.Dst).Addr().Is4()
	}
	if i := slices.IndexFunc(ips, func(ip *types100.IPConfig) bool { return sameVersion(kernel.AddrOf(ip.Gateway)) }); i >= 0 && r.GW == nil && route.Scope == 0 {
		route.Gw = ips[i].Gateway
	}
	return route
}

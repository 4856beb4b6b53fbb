package bridge

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/attach"
	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/cni/ipamplugin"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/proto/advertise"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ovsdb"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// attach connects the container to the bridge and configures its addresses. It creates the OVS port before it
// moves a VF or takes an address, as the port's external_ids can replace a lost record.
func (m *Mode) attach(ctx context.Context, s *snapshot, undo *record, bridge ovsdb.Bridge, mac config.MAC) (*types100.Result, error) {
	r := *undo
	undo.IPAM = ipamplugin.Plugin{}
	inner, err := m.connect(ctx, s, r, bridge, mac)
	// IPAM runs while ovs-vswitchd opens the port, unless the IPAM plugin may need the port, as DHCP does.
	inParallel := r.IPAM.WorksOffline()
	if err == nil && !inParallel && m.waitsForPort(r) {
		err = awaitPort(ctx, m.settings, r.Link, r.IPAM.Exists())
	}
	allocated := &types100.Result{}
	if err == nil && r.IPAM.Exists() {
		// An IPAM plugin that refuses a config in ADD also refuses it in DEL. So the undo record names the plugin
		// only after a successful ADD. Otherwise the record could never be released.
		if allocated, err = m.ipam.Reserve(ctx, r.Origin); err == nil {
			undo.IPAM = r.IPAM
		} else {
			call.Warn(r.IPAM.Release(ctx, r.Origin))
		}
	}
	if err == nil && inParallel && m.waitsForPort(r) {
		err = awaitPort(ctx, m.settings, r.Link, true)
	}
	if err == nil && r.IPAM.Exists() {
		if r.VF.PCI == "" && mac == (config.MAC{}) {
			inner.MAC = macFor(allocated.IPs[0].Address.IP)
		}
		err = configure(r, inner, allocated)
	}
	if err != nil {
		return nil, err
	}
	result := m.result(r, types100.Interface{Mac: inner.MAC.String(), Mtu: inner.MTU, PciID: r.VF.PCI})
	if result.IPs, result.Routes, result.DNS = allocated.IPs, allocated.Routes, allocated.DNS; allocated.DNS.IsEmpty() {
		result.DNS = m.DNS
	}
	return result, nil
}

// result returns the interfaces of an attachment. A VF in legacy mode has none on the node.
func (m *Mode) result(r record, inner types100.Interface) *types100.Result {
	result := m.Result(r.Link, inner)
	if r.isLegacy() {
		result.Interfaces = result.Interfaces[1:]
	}
	return result
}

// connect adds the port to the bridge and the interface to the container, and returns that interface.
// For a VF on a userspace driver, the returned link has only a MAC.
func (m *Mode) connect(ctx context.Context, s *snapshot, r record, bridge ovsdb.Bridge, mac config.MAC) (inner *kernel.Link, err error) {
	if r.isLegacy() {
		return m.connectLegacy(s, r)
	}
	externalIDs, userspaceDatapath := r.externalIDs(m.Arg("K8S_POD_UID")), bridge.Datapath == "netdev"
	if r.VF.PCI == "" {
		// Bring both ends up before adding the port, so that ovs-vswitchd has no later link change to process.
		if err = addVeth(r, mac, m.MTU); err == nil {
			inner, err = setContainerLinkUp(r, userspaceDatapath)
		}
		if err == nil {
			err = addPort(ctx, m.settings, bridge.Name, r, externalIDs)
		}
		return inner, err
	}
	if err = addPort(ctx, m.settings, bridge.Name, r, externalIDs); err != nil {
		return nil, err
	}
	return s.connectVF(r, m.MTU, userspaceDatapath)
}

func (s *snapshot) connectVF(r record, mtu int, userspaceDatapath bool) (*kernel.Link, error) {
	if err := s.moveVFToContainer(r, mtu); err != nil || r.VF.Userspace {
		return &kernel.Link{MAC: cmp.Or(r.VF.RequestedMAC, r.VF.OriginalPFMAC)}, err
	}
	return setContainerLinkUp(r, userspaceDatapath)
}

// waitsForPort reports whether ADD waits for ovs-vswitchd to open the port. As in ovs-cni, ADD does not wait for a plain veth without IPAM,
// unless the config sets a timeout. Such a veth has no address to announce, and the wait grows with the number of OVS ports.
func (m *Mode) waitsForPort(r record) bool {
	return !r.isLegacy() && (r.IPAM.Exists() || r.VF.PCI != "" || m.timeoutGiven || cmp.Or(m.InterfaceType, "system") != "system")
}

// linkAttrs returns the netlink attributes for a MAC and an MTU, leaving out either if it is zero.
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

// addVeth creates the veth pair. On the node's end it disables IPv6 and ARP replies, so that the node sends nothing there.
func addVeth(r record, mac config.MAC, mtu int) error {
	namespace, err := kernel.OpenNamespace(r.Netns)
	if err != nil {
		return err
	}
	defer namespace.Close()
	return kernel.WithConn(func(conn *kernel.Conn) error {
		inner := append(linkAttrs(mac, mtu), kernel.Text(unix.IFLA_IFNAME, r.Interface), kernel.Uint32(unix.IFLA_NET_NS_FD, int(namespace.Fd())))
		err := conn.AddLink(r.Link, append(linkAttrs(config.MAC{}, mtu), kernel.Uint32(unix.IFLA_GROUP, reserved.ContainerGroup), kernel.VethAttr(inner...))...)
		if err != nil {
			return fmt.Errorf("make a veth pair: %w", kernel.NeedsOption("CONFIG_VETH", err))
		}
		const neverAnswer = "8"
		_ = kernel.WriteSysctl(kernel.SysctlPath("ipv6", r.Link, "disable_ipv6"), "1")
		_ = kernel.WriteSysctl(kernel.SysctlPath("ipv4", r.Link, "arp_ignore"), neverAnswer)
		return conn.SetLinkUp(r.Link, true, aliasAttr(r.alias()))
	})
}

// setContainerLinkUp brings the container's interface up, and returns it. For OVS's userspace datapath it turns checksum
// offload off, because that datapath forwards frames without completing their checksums.
func setContainerLinkUp(r record, userspaceDatapath bool) (link *kernel.Link, err error) {
	err = attach.InNamespace(r.Netns, func(conn *kernel.Conn, links kernel.Links) error {
		index, err := links.Index(r.Interface)
		if err != nil {
			return err
		}
		if userspaceDatapath {
			if err := kernel.SetChecksumOffload(r.Interface, false); err != nil && r.VF.PCI == "" {
				return err
			}
		}
		if err := conn.SetLinkUp(r.Interface, true); err != nil {
			return err
		}
		link, err = conn.Link(index)
		return err
	})
	return link, err
}

// macFor derives a MAC from a container's first address as ovs-cni does, so that neighbours' ARP entries stay valid.
func macFor(address net.IP) config.MAC {
	tail := address.To4()
	if tail == nil {
		sum := sha256.Sum256([]byte(address.String()))
		tail = sum[:4]
	}
	return config.MAC(append([]byte{0x0a, 0x58}, tail...))
}

// configure gives the container's interface the addresses and routes from IPAM. On a veth it also applies link.MAC.
func configure(r record, link *kernel.Link, allocated *types100.Result) error {
	return attach.InNamespace(r.Netns, func(conn *kernel.Conn, links kernel.Links) error {
		if err := addAddresses(conn, links, link, allocated.IPs, r.VF.PCI == ""); err != nil {
			return err
		}
		for _, route := range allocated.Routes {
			// As with ovs-cni, a new IPv4 route takes precedence over an earlier interface's route to the same destination.
			if err := conn.RouteAddEcmp(routeOf(route, link.Index, allocated.IPs)); err != nil && !errors.Is(err, unix.EEXIST) {
				return fmt.Errorf("add a route to %s: %w", &route.Dst, err)
			}
		}
		return nil
	})
}

// addAddresses sets the addresses of a link, and a veth's MAC, and announces them to the neighbours.
func addAddresses(conn *kernel.Conn, links kernel.Links, link *kernel.Link, ips []*types100.IPConfig, isVeth bool) error {
	hasIPv6 := slices.ContainsFunc(ips, func(ip *types100.IPConfig) bool { return ip.Address.IP.To4() == nil })
	if hasIPv6 {
		_ = kernel.WriteSysctl(kernel.SysctlPath("ipv6", "lo", "disable_ipv6"), "0")
		_ = kernel.WriteSysctl(kernel.SysctlPath("ipv6", link.Name, "disable_ipv6"), "0")
		_ = kernel.WriteSysctl(kernel.SysctlPath("ipv6", link.Name, "keep_addr_on_down"), "1")
	}
	for _, ip := range ips {
		if err := conn.PutAddress(links, kernel.Address{Link: link.Name, Prefix: call.Prefix(ip.Address)}); err != nil {
			return err
		}
	}
	// Avoid a packet socket where possible, as closing one takes some ten milliseconds. With arp_notify, the kernel
	// sends the gratuitous ARP itself whenever the MAC is set, even to the same value.
	kernelAnnounces := isVeth && !hasIPv6 && kernel.WriteSysctl(kernel.SysctlPath("ipv4", link.Name, "arp_notify"), "1") == nil
	if isVeth {
		if err := conn.SetLink(link.Name, linkAttrs(link.MAC, 0)...); err != nil {
			return err
		}
	}
	if !kernelAnnounces {
		announcer := advertise.NewAnnouncer(false)
		defer announcer.Close()
		for _, ip := range ips {
			announcer.Announce(link.Index, kernel.AddrOf(ip.Address.IP), link.MAC)
		}
	}
	return nil
}

func routeOf(r *types.Route, link int, ips []*types100.IPConfig) *netlink.Route {
	to := kernel.IPNet(call.Prefix(r.Dst).Masked())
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

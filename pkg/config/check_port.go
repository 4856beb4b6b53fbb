package config

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lazyregexp"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
)

// This file has the checks of one port that look at no other object.

const (
	// maxARPTargets is the kernel's limit.
	maxARPTargets    = 16
	maxPortRoutes    = 256
	maxSearchDomains = 16
	// maxVendorClass is the number of bytes that fit in one DHCP option.
	maxVendorClass = 255
)

var errDefaultPortRoute = errors.New("a port's default route is given by gateway or gateway6")

// alwaysReservedName matches the reserved names that every release has refused. The first release accepted the
// other reserved names, such as hfx1, so those are refused only in a file, and a stored config keeps working.
var alwaysReservedName = lazyregexp.New(`^hf([uvw]?\d+|[st][0-9a-f]{10})$`)

func (f *checker) checkPort(p Port) {
	f.checkObject(p.Object)
	f.checkSelector(p)
	for _, label := range p.Labels {
		f.addError("labels", checkName(label))
		if label == "all" || label == "uplink" || label == "freeuplink" {
			f.add("labels", "label %q is implied by management and cost, and cannot be given", label)
		}
	}
	if p.Unmanaged && (p.DHCP || p.DHCP6 || p.SLAAC || len(p.Addresses)+len(p.Routes) > 0 || p.Gateway.IsValid() || p.Gateway6.IsValid() || p.MTU != 0) {
		f.add("managed", "with managed: false, another program sets dhcp, slaac, addresses, gateways, routes and mtu")
	}
	if p.WaitForAny && !p.DHCP && !p.DHCP6 && !p.SLAAC {
		f.add("wait_for", "wait_for goes with dhcp, dhcp6 or slaac")
	}
	f.checkDHCPOptions(p)
	f.checkPortRoutes(p)
	f.checkHealthTest(p)
	if len(p.Search) > maxSearchDomains {
		f.add("search", "%d search domains is past the limit of %d", len(p.Search), maxSearchDomains)
	}
	f.checkAddresses(p)
	f.checkGateway("gateway", p.Gateway, p)
	f.checkGateway("gateway6", p.Gateway6, p)
	f.checkMTU(p.MTU)
	if p.Bond != nil {
		f.checkBond(*p.Bond)
	}
	if p.VLAN != nil && (p.VLAN.Parent == "" || p.VLAN.ID == 0) {
		f.add("vlan", "vlan needs a parent and an id")
	}
}

func (f *checker) checkSelector(p Port) {
	byMAC, byPCI, made := p.MAC != MAC{}, p.PCI != "", p.Bond != nil || p.VLAN != nil
	switch {
	case p.Bond != nil && p.VLAN != nil:
		f.add("vlan", "a port is a bond or a VLAN; for a VLAN on a bond, give two ports")
	case made && (byMAC || byPCI || p.Unmanaged):
		f.add("", "holdfast makes a bond or VLAN itself, so mac, pci and managed: false do not go with one")
	case p.Adopt && p.Unmanaged:
		f.add("adopt", "adopt takes a port from another program, so managed: false does not go with it")
	case byMAC && byPCI || (byMAC || byPCI) && p.Interface != "":
		f.add("", "give only one of interface, mac and pci")
	case byMAC && p.MAC[0]&1 != 0:
		f.add("mac", "%s is a multicast address, which no interface has", p.MAC)
	case !byMAC && !byPCI:
		f.checkLinkName("interface", p.Interface, "give the kernel's name in interface")
	}
}

func (f *checker) checkLinkName(field, name, cure string) {
	if name == "" || len(name) > 15 || slices.Contains([]string{".", "..", "lo", "all", "default"}, name) ||
		strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' || r == '/' || r == ':' || r == '%' }) {
		f.add(field, "%.80q cannot be a network interface; %s", name, cure)
	}
	if alwaysReservedName().MatchString(name) || f.fromFile && reserved.IsLinkName(name) {
		f.add(field, "%q is the name of a link that holdfast makes for a network or an app", name)
	}
}

func (f *checker) checkAddresses(p Port) {
	for i, address := range p.Addresses {
		switch ip := address.Addr(); {
		case !isUnicast4(ip) && !isUnicast6(ip) || address.Bits() == 0:
			f.add("addresses", "%s is not an address for a port", address)
		case ip.Is4() && address.Bits() < 31 && !(Network{Subnet: address}).Usable().Contains(ip):
			f.add("addresses", "%s names a subnet or its broadcast address, not a host in it", address)
		case ip.Is6() && address.Bits() < 127 && address == address.Masked():
			f.add("addresses", "%s names a subnet, not a host in it", address)
		case slices.ContainsFunc(p.Addresses[:i], func(a netip.Prefix) bool { return a.Addr() == ip }):
			f.add("addresses", "address %s is repeated", ip)
		}
	}
}

// learnsAddress reports whether DHCP or SLAAC gives the port an address of the same IP version as the given address.
func (p Port) learnsAddress(like netip.Addr) bool {
	leased := !p.DHCPOptions.Ignores(LeaseAddress)
	if like.Is6() {
		return p.SLAAC || p.DHCP6 && leased
	}
	return p.DHCP && leased
}

// mayHaveOnLink reports whether a router can be on the port's link, as far as the config tells.
func (p Port) mayHaveOnLink(router netip.Addr) bool {
	return p.learnsAddress(router) || slices.ContainsFunc(p.Addresses, func(a netip.Prefix) bool {
		return a.Contains(router) || a.Addr().Is6() && router.Is6() && router.IsLinkLocalUnicast()
	})
}

func (p Port) hasAddress(address netip.Addr) bool {
	return slices.ContainsFunc(p.Addresses, func(a netip.Prefix) bool { return a.Addr() == address })
}

func isRouterAddress(a netip.Addr) bool { return a.IsGlobalUnicast() || a.IsLinkLocalUnicast() }

func (f *checker) checkDHCPOptions(p Port) {
	o := p.DHCPOptions
	switch {
	case o.isSet() && !p.DHCP && !p.DHCP6:
		f.add("dhcp_options", "dhcp_options goes with dhcp or dhcp6")
	case len(o.VendorClass) > maxVendorClass || strings.ContainsFunc(o.VendorClass, func(r rune) bool { return r < ' ' || r > '~' }):
		f.add("dhcp_options.vendor_class", "vendor_class is up to %d printable ASCII characters", maxVendorClass)
	case o.Ignores(LeaseAddress) && !p.SLAAC && len(p.Addresses) == 0:
		f.add("dhcp_options.ignore", "a port that ignores its lease's address needs addresses or slaac")
	}
}

func (f *checker) checkPortRoutes(p Port) {
	if len(p.Routes) > maxPortRoutes {
		f.add("routes", "%d routes is past the limit of %d", len(p.Routes), maxPortRoutes)
		return
	}
	for i, r := range p.Routes {
		field, to := fmt.Sprint("routes.", i), r.To.Addr()
		switch {
		case r.To.Bits() == 0:
			f.add(field, "%v", errDefaultPortRoute)
		case !r.To.IsValid() || r.To != r.To.Masked():
			f.add(field, "%s is not a subnet; its subnet is %s", r.To, r.To.Masked())
		case to.IsLoopback() || to.Is4In6():
			f.add(field, "no route can lead to %s", r.To)
		case slices.ContainsFunc(p.Routes[:i], func(o PortRoute) bool { return o.To == r.To }):
			f.add(field, "the route to %s is repeated", r.To)
		case !p.learnsAddress(to) && !slices.ContainsFunc(p.Addresses, func(a netip.Prefix) bool { return a.Addr().Is4() == to.Is4() }):
			f.add(field, "the port has no address of the IP version of %s", r.To)
		case !r.Via.IsValid():
		case r.Via.Is4() != to.Is4():
			f.add(field, "to and via must be of one IP version")
		case p.hasAddress(r.Via):
			f.add(field, "via %s is the port's own address", r.Via)
		case !isRouterAddress(r.Via) || !p.mayHaveOnLink(r.Via):
			f.add(field, "via %s is not in the subnet of any of the port's addresses", r.Via)
		}
	}
}

func (f *checker) checkHealthTest(p Port) {
	targets := slices.DeleteFunc([]string{p.Health.TCP, p.Health.ICMP, p.Health.URL}, func(target string) bool { return target == "" })
	switch {
	case p.Health == HealthTest{}:
	case len(targets) != 1:
		f.add("health", "health needs one of tcp, icmp and url")
	case p.Health.Interval < time.Second:
		f.add("health.interval", "interval must be at least 1s")
	case !p.Addressed():
		f.add("health", "a port without addresses cannot be tested")
	}
}

func (f *checker) checkGateway(field string, gateway netip.Addr, p Port) {
	switch {
	case !gateway.IsValid():
	case gateway.Is6() != (field == "gateway6"):
		f.add(field, "an IPv4 gateway goes in gateway, and an IPv6 one in gateway6")
	case gateway.Is4() && p.DHCP && !p.DHCPOptions.Ignores(LeaseGateway):
		f.add(field, "with dhcp, the gateway comes from the server, unless dhcp_options has ignore: [gateway]")
	case gateway.Is6() && (p.SLAAC || p.DHCP6):
		f.add(field, "with slaac or dhcp6, the gateway comes from the router")
	case p.hasAddress(gateway):
		f.add(field, "gateway %s is the port's own address", gateway)
	case !isRouterAddress(gateway) || !p.mayHaveOnLink(gateway):
		f.add(field, "gateway %s is not in the subnet of any of the port's addresses", gateway)
	}
}

func (f *checker) checkBond(b Bond) {
	switch targets := slices.Compact(slices.SortedFunc(slices.Values(b.ARP.Targets), netip.Addr.Compare)); {
	case !slices.Contains(bondModes, b.Mode):
		f.add("bond", "bond needs a mode, such as active-backup or 802.3ad")
	case len(b.Members) == 0:
		f.add("bond", "bond needs members")
	case b.FastLACP && b.Mode != LACP:
		f.add("bond.lacp_rate", "lacp_rate goes with mode 802.3ad")
	case (b.MII.Interval > 0) == (b.ARP.Interval > 0):
		f.add("bond", "a bond has either mii or arp")
	case b.MII.Interval > 0:
		if b.MII.Interval%time.Millisecond+b.MII.UpDelay%b.MII.Interval+b.MII.DownDelay%b.MII.Interval != 0 {
			f.add("bond.mii", "interval must be whole milliseconds, and up_delay and down_delay multiples of it")
		}
	case b.Mode == LACP || b.Mode == BalanceTLB || b.Mode == BalanceALB:
		f.add("bond.arp", "mode %s works only with mii", b.Mode)
	case b.ARP.Interval%time.Millisecond != 0:
		f.add("bond.arp", "interval must be whole milliseconds")
	case len(targets) == 0 || len(targets) > maxARPTargets || len(targets) < len(b.ARP.Targets) || slices.ContainsFunc(targets, notUnicast4):
		f.add("bond.arp", "arp needs 1 to %d different IPv4 targets", maxARPTargets)
	}
}

package config

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"
)

// What is wrong with one port, whatever other objects there are.

// maxARPTargets is the kernel's limit.
const maxARPTargets = 16

var ownLinkName = regexp.MustCompile(`^hf([uvw]?\d+|[st][0-9a-f]{10})$`)

func (f *findings) checkPort(p Port) {
	f.checkObject(p.Object)
	f.checkSelector(p)
	for _, label := range p.Labels {
		f.addError("labels", checkName(label))
		if label == "all" || label == "uplink" || label == "freeuplink" {
			f.add("labels", "label %q is implied by management and cost, and cannot be given", label)
		}
	}
	if p.Unmanaged && (p.DHCP || p.SLAAC || len(p.Addresses) > 0 || p.Gateway.IsValid() || p.Gateway6.IsValid() || p.MTU != 0) {
		f.add("managed", "with managed: false, another program sets dhcp, slaac, addresses, gateways and mtu")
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

func (f *findings) checkSelector(p Port) {
	byMAC, byPCI, made := p.MAC != MAC{}, p.PCI != "", p.Bond != nil || p.VLAN != nil
	switch {
	case p.Bond != nil && p.VLAN != nil:
		f.add("vlan", "a port is a bond or a VLAN; for a VLAN on a bond, give two ports")
	case made && (byMAC || byPCI || p.Unmanaged):
		f.add("", "holdfast makes a bond or VLAN itself, so mac, pci and managed: false do not go with one")
	case byMAC && byPCI || (byMAC || byPCI) && p.Interface != "":
		f.add("", "give only one of interface, mac and pci")
	case byMAC && p.MAC[0]&1 != 0:
		f.add("mac", "%s is a multicast address, which no interface has", p.MAC)
	case !byMAC && !byPCI:
		f.checkLinkName("interface", p.Interface, "give the kernel's name in interface")
	}
}

func (f *findings) checkLinkName(field, name, cure string) {
	if name == "" || len(name) > 15 || slices.Contains([]string{".", "..", "lo", "all", "default"}, name) ||
		strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' || r == '/' || r == ':' || r == '%' }) {
		f.add(field, "%.80q cannot be a network interface; %s", name, cure)
	}
	if ownLinkName.MatchString(name) {
		f.add(field, "%q is the name of a link that holdfast makes for a network or an app", name)
	}
}

func (f *findings) checkAddresses(p Port) {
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

func (f *findings) checkGateway(field string, gateway netip.Addr, p Port) {
	reaches := func(a netip.Prefix) bool {
		return a.Contains(gateway) || a.Addr().Is6() && gateway.Is6() && gateway.IsLinkLocalUnicast()
	}
	switch {
	case !gateway.IsValid():
	case gateway.Is6() != (field == "gateway6"):
		f.add(field, "an IPv4 gateway goes in gateway, and an IPv6 one in gateway6")
	case gateway.Is4() && p.DHCP:
		f.add(field, "with dhcp, the gateway comes from the server")
	case gateway.Is6() && p.SLAAC:
		f.add(field, "with slaac, the gateway comes from the router")
	case slices.ContainsFunc(p.Addresses, func(a netip.Prefix) bool { return a.Addr() == gateway }):
		f.add(field, "gateway %s is the port's own address", gateway)
	case !slices.ContainsFunc(p.Addresses, reaches):
		f.add(field, "gateway %s is not in the subnet of any of the port's addresses", gateway)
	}
}

func (f *findings) checkBond(b Bond) {
	switch {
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
	default:
		f.checkARPMonitor(b.ARP, b.Mode)
	}
}

func (f *findings) checkARPMonitor(m ARPMonitor, mode BondMode) {
	distinct := slices.Compact(slices.SortedFunc(slices.Values(m.Targets), netip.Addr.Compare))
	switch {
	case mode == LACP || mode == BalanceTLB || mode == BalanceALB:
		f.add("bond.arp", "mode %s works only with mii", mode)
	case m.Interval%time.Millisecond != 0:
		f.add("bond.arp", "interval must be whole milliseconds")
	case len(distinct) == 0 || len(distinct) > maxARPTargets || len(distinct) < len(m.Targets) ||
		slices.ContainsFunc(distinct, func(a netip.Addr) bool { return !isUnicast4(a) }):
		f.add("bond.arp", "arp needs 1 to %d different IPv4 targets", maxARPTargets)
	}
}

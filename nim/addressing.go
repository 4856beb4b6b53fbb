package nim

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ledger"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

const (
	promoteSecondaries = "promote_secondaries"
	disableIPv6        = kernel.IPv6Setting + "disable_ipv6"
	autoconf           = kernel.IPv6Setting + "autoconf"
	advertisedDefault  = kernel.IPv6Setting + "accept_ra_defrtr"
	advertisedMetric   = kernel.IPv6Setting + "ra_defrtr_metric"
)

func addressOwnership(a kernel.Address) kernel.Ownership {
	if a.Prefix.Addr().Is6() {
		return kernel.Ownership{For: a.Link}
	}
	return kernel.Ownership{For: a.Link, Requires: []reconcile.Need{
		settingNeed(a.Link, promoteSecondaries, "removing an address must not take others of its subnet along"),
	}}
}

// needsL3Link returns the dependencies of anything that is set on the link with the port's addresses.
func (p *port) needsL3Link(why string) []reconcile.Need {
	switch {
	case p.l3Link != p.name:
		return []reconcile.Need{linkNeed(p.l3Link, why), memberNeed(p.name, why)}
	case p.isVirtual() || p.Unmanaged:
		return p.needsLink(why)
	}
	return []reconcile.Need{settingNeed(p.name, kernel.UpSetting, why)}
}

// prepareForBridge handles the addresses of a port that is to join a bridge, since an address left on the port
// would stop working. nim takes over each address that the config names, whoever set it, and moves it to the
// bridge. Any other address that another program has set keeps the port out of the bridge.
func (b *builder) prepareForBridge(p *port) {
	member := p.untaggedBridgePort()
	if member == nil || p.link == nil {
		return
	}
	var named []ledger.Key
	for _, a := range b.now.addresses {
		_, ours := b.recorded(a.LedgerKey())
		switch ip := a.Prefix.Addr(); {
		case a.Link != p.name || ours || ip.Is6() && ip.IsLinkLocalUnicast():
		case a.FromSLAAC:
			named = append(named, slaacEntry(p.name))
		case slices.ContainsFunc(p.wantedAddresses(), func(own kernel.Address) bool { return own.Prefix == a.Prefix }):
			named = append(named, a.LedgerKey())
		case p.l3Link == p.name:
			member.refusal = fmt.Sprintf("another program has put %s on %s, which a bridge would cut off; add it to the port's addresses", a.Prefix, p.name)
			return
		}
	}
	b.record = append(b.record, named...)
}

func (b *builder) wantAddressing(p *port) {
	gateways := []netip.Addr{p.wantedGateway(), p.Gateway6}
	ready := p.needsL3Link("it goes on that")
	if p.DHCP || slices.ContainsFunc(p.Addresses, func(a netip.Prefix) bool { return a.Addr().Is4() }) {
		b.set(p.l3Link, promoteSecondaries, "1", ready...)
	}
	if b.ipv6 && (p.acceptsRA() || slices.ContainsFunc(p.Addresses, func(a netip.Prefix) bool { return a.Addr().Is6() })) {
		b.set(p.l3Link, disableIPv6, "0", ready...)
	}
	var sources []sourceAddress
	for _, a := range p.wantedAddresses() {
		a.Link = p.l3Link
		if a.Ownership = addressOwnership(a); a.Prefix.Addr().Is6() && b.ipv6 {
			a.Requires = []reconcile.Need{settingNeed(a.Link, disableIPv6, "it is an IPv6 address")}
		}
		b.wanted[a.LedgerKey()] = true
		if !slices.ContainsFunc(b.now.addresses, func(o kernel.Address) bool { return o.Name() == a.Name() }) {
			b.record = append(b.record, a.LedgerKey())
		}
		b.addresses = append(b.addresses, a)
		sources = append(sources, sourceAddress{a.Prefix, []reconcile.Need{kernel.Need(kernel.AddressKind, a.Name(), "the route's packets come from that")}})
	}
	if p.acceptsRA() && b.ipv6 {
		sources, gateways[1] = append(sources, b.wantRouterAdvertisements(p, ready)...), b.now.gatewayOn(p.l3Link, kernel.AnyIPv6)
	}
	b.wantRoutes(p, sources, gateways)
}

// wantUnmanagedRoutes gives an unmanaged port its routing table, from the addresses and gateways that another program has set.
func (b *builder) wantUnmanagedRoutes(p *port) {
	sources := lists.Map(b.now.addressesOn(p.name), func(prefix netip.Prefix) sourceAddress { return sourceAddress{Prefix: prefix} })
	if p.link.Up {
		b.wantRoutes(p, sources, []netip.Addr{b.now.gatewayOn(p.name, kernel.AnyIPv4), b.now.gatewayOn(p.name, kernel.AnyIPv6)})
	}
}

// sourceAddress is an address of a port, with the dependencies of a route from it.
type sourceAddress struct {
	netip.Prefix
	needs []reconcile.Need
}

// wantRouterAdvertisements sets the sysctls by which the kernel takes the default route from router advertisements, and with
// slaac the addresses too. It returns the SLAAC addresses that the port has.
func (b *builder) wantRouterAdvertisements(p *port, ready []reconcile.Need) (sources []sourceAddress) {
	b.set(p.l3Link, autoconf, map[bool]string{false: "0", true: "1"}[p.SLAAC], ready...)
	prepared := append(slices.Clone(ready), settingNeed(p.l3Link, autoconf, "it says whether routers give addresses"))
	noGateway := !site.LearnsGateway(p.Port, kernel.AnyIPv6.Addr())
	if noGateway {
		b.set(p.l3Link, advertisedDefault, "0", ready...)
		prepared = append(prepared, settingNeed(p.l3Link, advertisedDefault, "the port is to take no default route from a router"))
	}
	b.set(p.l3Link, acceptRA, "2", prepared...)
	if b.raMetric {
		b.set(p.l3Link, advertisedMetric, strconv.Itoa(b.metric(p)), ready...)
	}
	if b.wanted[slaacEntry(p.l3Link)] = true; !b.now.hasSLAACAddress(p.l3Link) {
		b.record = append(b.record, slaacEntry(p.l3Link))
	}
	b.keepRoutes = append(b.keepRoutes, func(r kernel.Route) bool {
		return r.Link == p.l3Link && r.Protocol != reserved.PortProtocol && (!noGateway || r.To != kernel.AnyIPv6)
	})
	if !p.SLAAC {
		return nil
	}
	b.keepAddresses = append(b.keepAddresses, func(a kernel.Address) bool { return a.Link == p.l3Link && a.FromSLAAC })
	for _, a := range b.now.addresses {
		if a.Link == p.l3Link && a.FromSLAAC {
			sources = append(sources, sourceAddress{Prefix: a.Prefix})
		}
	}
	return sources
}

// wantRoutes adds a port's routes and its policy routing rules. Packets from one of the port's addresses leave by that port,
// unless the main table has a route for them other than the default.
func (b *builder) wantRoutes(p *port, sources []sourceAddress, gateways []netip.Addr) {
	ready := p.needsL3Link("a link that is down takes no route")
	want := func(table int, to netip.Prefix, metric int, via netip.Addr, needs []reconcile.Need) {
		ownership := kernel.Ownership{For: p.l3Link, Requires: slices.Concat(ready, needs)}
		b.routes = append(b.routes, kernel.Route{Ownership: ownership, Protocol: reserved.PortProtocol, Table: table, To: to, Metric: metric, Link: p.l3Link, Via: via})
	}
	for _, s := range sources {
		want(p.table, s.Masked(), 1, netip.Addr{}, s.needs)
		for i, match := range []kernel.Match{{Table: p.table, NoDefault: true}, {Table: unix.RT_TABLE_MAIN, NoDefault: true}, {Table: p.table}} {
			match.Priority, match.IPv6, match.From = reserved.PortPriority+i, s.Addr().Is6(), kernel.HostPrefix(s.Addr())
			b.rules = append(b.rules, kernel.Rule{Ownership: kernel.Ownership{For: p.l3Link, Requires: s.needs}, Protocol: reserved.PortProtocol, Match: match})
		}
	}
	metric := b.metric(p)
	if !p.carrier(b.now.links) {
		metric += reserved.NoCarrierMetric
	}
	// via adds a route once the port has an address of its IP version.
	via := func(table int, to netip.Prefix, metric int, gateway netip.Addr) {
		var needs []reconcile.Need
		own := slices.DeleteFunc(slices.Clone(sources), func(s sourceAddress) bool { return s.Addr().Is4() != to.Addr().Is4() })
		for _, s := range own {
			needs = append(needs, s.needs...)
		}
		if len(own) > 0 && b.now.isOnLink(gateway, p.l3Link, own) {
			want(table, to, metric, gateway, needs)
		}
	}
	for _, gateway := range gateways {
		if !gateway.IsValid() {
			continue
		}
		via(p.table, kernel.DefaultPrefixFor(gateway), 1, kernel.NextHop(gateway))
		if !p.Unmanaged && (gateway.Is4() || !p.acceptsRA()) {
			via(unix.RT_TABLE_MAIN, kernel.DefaultPrefixFor(gateway), metric, gateway)
		}
	}
	for _, r := range p.wantedRoutes() {
		via(p.table, r.To, 2, r.Via)
		via(unix.RT_TABLE_MAIN, r.To, metric, r.Via)
	}
	for _, e := range b.egress {
		if e.port == p && e.failedOver {
			via(unix.RT_TABLE_MAIN, kernel.DefaultPrefixFor(e.gateway), reserved.FailoverMetric, kernel.NextHop(e.gateway))
		}
	}
	for _, server := range b.resolvers.servers {
		if server.port == p && server.via.IsValid() {
			via(unix.RT_TABLE_MAIN, kernel.HostPrefix(server.Addr), reserved.FailoverMetric, kernel.NextHop(server.via))
		}
	}
}

// isOnLink reports whether the kernel accepts a route through a gateway. An IPv4 gateway may lie outside the port's
// subnets, as with a /32 lease. An IPv6 gateway must be link-local or covered by an on-link route.
func (h hostState) isOnLink(gateway netip.Addr, link string, own []sourceAddress) bool {
	return !gateway.Is6() || gateway.IsLinkLocalUnicast() ||
		slices.ContainsFunc(own, func(s sourceAddress) bool { return s.Contains(gateway) }) ||
		slices.ContainsFunc(h.routes, func(r kernel.Route) bool {
			return r.Link == link && r.Protocol != reserved.PortProtocol && !r.Via.IsValid() && r.To.Contains(gateway)
		})
}

package nim

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/wayout"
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

func addressTies(a kernel.Address) kernel.Ownership {
	if a.Prefix.Addr().Is6() {
		return kernel.Ownership{For: a.Link}
	}
	return kernel.Ownership{For: a.Link, Requires: []reconcile.Need{
		settingNeed(a.Link, promoteSecondaries, "removing an address must not take others of its subnet along"),
	}}
}

// holding lists what must be there before the port's addresses can be used.
func (p *port) holding(why string) []reconcile.Need {
	switch {
	case p.holder != p.name:
		return []reconcile.Need{linkNeed(p.holder, why), memberNeed(p.name, why)}
	case p.made() || p.Unmanaged:
		return p.exists(why)
	}
	return []reconcile.Need{settingNeed(p.name, kernel.UpSetting, why)}
}

// takeAlong readies a port that is to join a bridge, where an address that stayed on it would lead
// nowhere. One that the config names becomes ours, whoever set it; any other keeps the port out.
func (b *builder) takeAlong(p *port) {
	seat := p.untagged()
	if seat == nil || p.link == nil {
		return
	}
	var named []ledger.Key
	for _, a := range b.now.addresses {
		switch ip := a.Prefix.Addr(); {
		case a.Link != p.name || b.noted(a.LedgerKey()) || ip.Is6() && ip.IsLinkLocalUnicast():
		case a.FromSLAAC:
			named = append(named, slaacEntry(p.name))
		case slices.ContainsFunc(p.wantedAddresses(), func(own kernel.Address) bool { return own.Prefix == a.Prefix }):
			named = append(named, a.LedgerKey())
		case p.holder == p.name:
			seat.refusal = fmt.Sprintf("another program has put %s on %s, which a bridge would cut off; add it to the port's addresses", a.Prefix, p.name)
			return
		}
	}
	for _, key := range named {
		b.ledger.Note(key, "")
	}
}

func (b *builder) wantAddressing(p *port) {
	gateways := []netip.Addr{p.wantedGateway(), p.Gateway6}
	ready := p.holding("it goes on that")
	if p.DHCP || slices.ContainsFunc(p.Addresses, func(a netip.Prefix) bool { return a.Addr().Is4() }) {
		b.set(p.holder, promoteSecondaries, "1", ready...)
	}
	if b.ipv6 && (p.hearsRouters() || slices.ContainsFunc(p.Addresses, func(a netip.Prefix) bool { return a.Addr().Is6() })) {
		b.set(p.holder, disableIPv6, "0", ready...)
	}
	var sources []source
	for _, a := range p.wantedAddresses() {
		a.Link = p.holder
		if a.Ownership = addressTies(a); a.Prefix.Addr().Is6() && b.ipv6 {
			a.Requires = []reconcile.Need{settingNeed(a.Link, disableIPv6, "it is an IPv6 address")}
		}
		b.wanted[a.LedgerKey()] = true
		if !slices.ContainsFunc(b.now.addresses, func(o kernel.Address) bool { return o.Name() == a.Name() }) {
			b.ledger.Note(a.LedgerKey(), "")
		}
		b.addresses.Want(b.intent, a)
		sources = append(sources, source{a.Prefix, []reconcile.Need{kernel.Need(kernel.AddressKind, a.Name(), "the route's packets come from that")}})
	}
	if p.hearsRouters() && b.ipv6 {
		sources, gateways[1] = append(sources, b.wantAdvertised(p, ready)...), b.now.gatewayOn(p.holder, kernel.AnyIPv6)
	}
	b.wantRoutes(p, sources, gateways)
}

// followAddressing gives a route table to a port that another program sets up.
func (b *builder) followAddressing(p *port) {
	var sources []source
	for _, prefix := range b.now.addressesOn(p.name) {
		sources = append(sources, source{Prefix: prefix})
	}
	if p.link.Up {
		b.wantRoutes(p, sources, []netip.Addr{b.now.gatewayOn(p.name, kernel.AnyIPv4), b.now.gatewayOn(p.name, kernel.AnyIPv6)})
	}
}

// source is an address of a port, with what a route from it waits for.
type source struct {
	netip.Prefix
	needs []reconcile.Need
}

// wantAdvertised leaves the default route to the kernel, and with slaac the addresses too. It returns those addresses.
func (b *builder) wantAdvertised(p *port, ready []reconcile.Need) (sources []source) {
	b.set(p.holder, autoconf, map[bool]string{false: "0", true: "1"}[p.SLAAC], ready...)
	prepared := append(slices.Clone(ready), settingNeed(p.holder, autoconf, "it says whether routers give addresses"))
	noGateway := !wayout.Learnt(p.Port, kernel.AnyIPv6.Addr())
	if noGateway {
		b.set(p.holder, advertisedDefault, "0", ready...)
		prepared = append(prepared, settingNeed(p.holder, advertisedDefault, "the port is to take no default route from a router"))
	}
	b.set(p.holder, acceptRA, "2", prepared...)
	if (kernel.Setting{Link: kernel.AllLinks, Key: advertisedMetric}).Read(b.now.links) != "" {
		b.set(p.holder, advertisedMetric, strconv.Itoa(b.metric(p)), ready...)
	}
	if b.wanted[slaacEntry(p.holder)] = true; !b.now.advertisedOn(p.holder) {
		b.ledger.Note(slaacEntry(p.holder), "")
	}
	b.routes.Hold(b.intent, func(r kernel.Route) bool {
		return r.Link == p.holder && r.Protocol != reserved.PortProtocol && (!noGateway || r.To != kernel.AnyIPv6)
	})
	if !p.SLAAC {
		return nil
	}
	b.addresses.Hold(b.intent, func(a kernel.Address) bool { return a.Link == p.holder && a.FromSLAAC })
	for _, a := range b.now.addresses {
		if a.Link == p.holder && a.FromSLAAC {
			sources = append(sources, source{Prefix: a.Prefix})
		}
	}
	return sources
}

// wantRoutes makes what the node sends from a port's address leave by that port, unless the main
// table has a route for it other than the default.
func (b *builder) wantRoutes(p *port, sources []source, gateways []netip.Addr) {
	ready := p.holding("a link that is down takes no route")
	want := func(table int, to netip.Prefix, metric int, via netip.Addr, needs []reconcile.Need) {
		ties := kernel.Ownership{For: p.holder, Requires: slices.Concat(ready, needs)}
		b.routes.Want(b.intent, kernel.Route{Ownership: ties, Protocol: reserved.PortProtocol, Table: table, To: to, Metric: metric, Link: p.holder, Via: via})
	}
	for _, s := range sources {
		want(p.table, s.Masked(), 1, netip.Addr{}, s.needs)
		for i, match := range []kernel.Match{{Table: p.table, NoDefault: true}, {Table: unix.RT_TABLE_MAIN, NoDefault: true}, {Table: p.table}} {
			match.Priority, match.IPv6, match.From = reserved.PortPriority+i, s.Addr().Is6(), kernel.HostPrefix(s.Addr())
			b.rules.Want(b.intent, kernel.Rule{Ownership: kernel.Ownership{For: p.holder, Requires: s.needs}, Protocol: reserved.PortProtocol, Match: match})
		}
	}
	metric := b.metric(p)
	if !p.carrier(b.now.links) {
		metric += reserved.NoCarrierMetric
	}
	// via adds a route once the port has an address of its IP version.
	via := func(table int, to netip.Prefix, metric int, gateway netip.Addr) {
		var needs []reconcile.Need
		own := slices.DeleteFunc(slices.Clone(sources), func(s source) bool { return s.Addr().Is4() != to.Addr().Is4() })
		for _, s := range own {
			needs = append(needs, s.needs...)
		}
		if len(own) > 0 && b.now.isOnLink(gateway, p.holder, own) {
			want(table, to, metric, gateway, needs)
		}
	}
	for _, gateway := range gateways {
		if !gateway.IsValid() {
			continue
		}
		via(p.table, kernel.DefaultPrefixFor(gateway), 1, kernel.NextHop(gateway))
		if !p.Unmanaged && (gateway.Is4() || !p.hearsRouters()) {
			via(unix.RT_TABLE_MAIN, kernel.DefaultPrefixFor(gateway), metric, gateway)
		}
	}
	routes := p.wantedRoutes()
	for _, r := range routes {
		via(p.table, r.To, 2, r.Via)
		via(unix.RT_TABLE_MAIN, r.To, metric, r.Via)
	}
	inMain := func(to netip.Prefix, metric int, gateway netip.Addr) { via(unix.RT_TABLE_MAIN, to, metric, gateway) }
	b.wantFailover(p, inMain)
	for _, server := range b.resolvers.servers {
		if server.port == p && server.via.IsValid() {
			inMain(kernel.HostPrefix(server.Addr), reserved.FailoverMetric, kernel.NextHop(server.via))
		}
	}
}

// isOnLink reports whether the kernel takes a route through a gateway. An IPv4 one may lie outside
// the port's subnets, as that of a /32 lease does; an IPv6 one needs a route to it.
func (v view) isOnLink(gateway netip.Addr, link string, own []source) bool {
	return !gateway.Is6() || gateway.IsLinkLocalUnicast() ||
		slices.ContainsFunc(own, func(s source) bool { return s.Contains(gateway) }) ||
		slices.ContainsFunc(v.routes, func(r kernel.Route) bool {
			return r.Link == link && r.Protocol != reserved.PortProtocol && !r.Via.IsValid() && r.To.Contains(gateway)
		})
}

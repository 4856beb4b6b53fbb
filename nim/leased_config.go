package nim

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// This file decides what a port takes from its DHCP leases. The config overrides a lease, and dhcp_options can ignore parts of
// one.

// leastLeasedMTU is the smallest MTU that a port takes from a lease, and the minimum for IPv6. Some servers hand out 576 by mistake.
const leastLeasedMTU = 1280

func (p *port) usesLease(part config.LeasePart) bool {
	return p.lease.Valid() && !p.DHCPOptions.Ignores(part)
}
func (p *port) usesLease6(part config.LeasePart) bool {
	return p.lease6.Valid() && !p.DHCPOptions.Ignores(part)
}

// wantedAddresses returns the port's leased and static addresses, without a link.
func (p *port) wantedAddresses() (addresses []kernel.Address) {
	if p.usesLease(config.LeaseAddress) && !slices.Contains(p.Addresses, p.lease.Address) {
		addresses = append(addresses, kernel.Address{Prefix: p.lease.Address, Expires: p.lease.Expires})
	}
	alsoStatic := slices.ContainsFunc(p.Addresses, func(own netip.Prefix) bool { return own.Addr() == p.lease6.Address })
	if p.usesLease6(config.LeaseAddress) && p.lease6.Address.IsValid() && !alsoStatic && !p.leftToSLAAC {
		addresses = append(addresses, kernel.Address{Prefix: kernel.HostPrefix(p.lease6.Address), Expires: p.lease6.Expires})
	}
	for _, prefix := range p.Addresses {
		addresses = append(addresses, kernel.Address{Prefix: prefix})
	}
	return addresses
}

func (p *port) wantedGateway() netip.Addr {
	if p.usesLease(config.LeaseGateway) {
		return p.lease.Gateway
	}
	return p.Gateway
}

// acceptsRA reports whether the port takes its IPv6 default route from router advertisements.
func (p *port) acceptsRA() bool { return p.SLAAC || p.DHCP6 }

// wantedRoutes returns the port's routes other than the default. A route of the config hides every
// leased route that lies within it.
func (p *port) wantedRoutes() []status.PortRoute {
	routes := lists.Map(p.Routes, func(r config.PortRoute) status.PortRoute { return status.PortRoute{To: r.To, Via: r.Via} })
	if !p.usesLease(config.LeaseRoutes) {
		return routes
	}
	for _, r := range p.lease.Routes {
		if r.Via == p.lease.Address.Addr() {
			r.Via = netip.Addr{} // Some servers name a route on the link in this way.
		}
		hidden := slices.ContainsFunc(routes, func(o status.PortRoute) bool {
			return o.To == r.To || !o.Leased && o.To.Bits() < r.To.Bits() && o.To.Overlaps(r.To)
		})
		if !hidden && r.To != p.lease.Address.Masked() {
			routes = append(routes, status.PortRoute{To: r.To, Via: r.Via, Leased: true})
		}
	}
	return routes
}

// wantedMTU returns the MTU of the config, or else of the lease, or zero.
func (p *port) wantedMTU() int {
	if p.MTU != 0 || !p.usesLease(config.LeaseMTU) || p.lease.MTU < leastLeasedMTU {
		return int(p.MTU)
	}
	return min(p.lease.MTU, p.largestMTU())
}

// largestMTU is what the port's hardware, and the config of the ports that it is stacked on, allow.
func (p *port) largestMTU() int {
	largest := 1<<16 - 1
	if p.link != nil {
		largest = cmp.Or(p.link.MaxMTU, largest)
	}
	for _, lower := range p.lower {
		largest = min(largest, lower.largestMTU(), cmp.Or(int(lower.MTU), largest))
	}
	return largest
}

// resolvers returns the DNS servers and search domains of the config, the leases and router advertisements, in that order.
func (p *port) resolvers() (servers []netip.Addr, search []string) {
	servers = slices.Clone(p.DNS)
	if p.usesLease(config.LeaseDNS) {
		servers, search = append(servers, p.lease.DNS...), append(search, p.lease.Search...)
	}
	if p.usesLease6(config.LeaseDNS) {
		servers, search = append(servers, p.lease6.DNS...), append(search, p.lease6.Search...)
	}
	if !p.DHCPOptions.Ignores(config.LeaseDNS) {
		servers, search = append(servers, p.advertisedDNS...), append(search, p.advertisedSearch...)
	}
	if p.DHCPOptions.Ignores(config.LeaseSearch) {
		search = nil
	}
	return lists.AppendNew(nil, servers...), lists.AppendNew(nil, slices.Concat(p.Search, search)...)
}

func (p *port) timeServers() []string {
	servers := slices.Clone(p.NTP)
	if p.usesLease(config.LeaseNTP) {
		servers = append(servers, lists.Map(p.lease.NTP, netip.Addr.String)...)
	}
	return servers
}

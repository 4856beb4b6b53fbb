package site

import (
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// timeServers returns the addresses and names of the time servers that a network on these ports gives its apps.
func timeServers(n config.Network, ports []status.Port) (addresses []netip.Addr, names []string) {
	addresses, names = slices.Clone(n.NTP), slices.Clone(n.NTPNames)
	if !n.PropagateServers {
		return addresses, names
	}
	for _, port := range ports {
		for _, server := range port.NTP {
			if address, err := netip.ParseAddr(server); err != nil && !slices.Contains(names, server) {
				names = append(names, server)
			} else if address.Is4() && address.IsGlobalUnicast() && !slices.Contains(addresses, address) {
				addresses = append(addresses, address)
			}
		}
	}
	return addresses, names
}

// serverRoutes returns a host route for each of a network's resolvers and time servers that is in a
// port's subnet or behind one of its leased routes. Apps then reach those without a default route.
func serverRoutes(n config.Network, ports []status.Port) (routes []netip.Prefix) {
	if !n.PropagateServers {
		return nil
	}
	addresses, _ := timeServers(n, ports)
	for _, server := range slices.Concat(n.DNS, addresses) {
		if slices.ContainsFunc(ports, func(p status.Port) bool {
			return slices.ContainsFunc(p.Addresses, func(a netip.Prefix) bool { return a.Contains(server) }) ||
				slices.ContainsFunc(p.Routes, func(r status.PortRoute) bool { return r.Leased && r.To.Contains(server) })
		}) {
			routes = append(routes, netip.PrefixFrom(server, server.BitLen()))
		}
	}
	return routes
}

package live

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/command/importers/draft"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

func describeRoute(r kernel.Route) string {
	text := "route to " + r.To.String()
	if r.Via.IsValid() && !r.Multipath {
		text += " via " + r.Via.String()
	}
	if r.Link != "" && !r.Multipath {
		text += " on " + r.Link
	}
	return fmt.Sprintf("%s, metric %d", text, r.Metric)
}

// importRoutes gives the ports their gateways and routes, and returns the static routes that it has carried over.
func (in *importer) importRoutes() (carried []kernel.Route) {
	tables, protocols := map[int]int{}, map[int]int{}
	for _, r := range slices.SortedStableFunc(slices.Values(in.Routes), func(a, b kernel.RouteDetails) int { return cmp.Compare(a.Metric, b.Metric) }) {
		switch p := in.port(r.Link); {
		case r.Table != unix.RT_TABLE_MAIN:
			tables[r.Table]++
		case !slices.Contains([]int{unix.RTPROT_UNSPEC, unix.RTPROT_BOOT, unix.RTPROT_STATIC, unix.RTPROT_DHCP, unix.RTPROT_RA}, r.Protocol):
			protocols[r.Protocol]++
		case r.Multipath:
			in.omit(describeRoute(r.Route), "it has several next hops; holdfast uses one port at a time, by cost")
		case !r.Simple():
			in.omit(describeRoute(r.Route), "a port's route is a plain unicast route, with no type, source prefix, TOS, encapsulation or nexthop object")
		case in.untouched[r.Link] && !r.Via.IsValid():
		case p == nil:
			in.omit(describeRoute(r.Route), "its link is not a port")
		case in.importRoute(p, r) && r.To.Bits() > 0:
			carried = append(carried, r.Route)
		}
	}
	for _, table := range slices.Sorted(maps.Keys(tables)) {
		in.omit(fmt.Sprintf("routing table %d", table), fmt.Sprintf("holdfast has no key for other tables (routes: %d)", tables[table]))
	}
	for _, protocol := range slices.Sorted(maps.Keys(protocols)) {
		in.omit(fmt.Sprintf("the routes of protocol %d", protocol), fmt.Sprintf("a routing daemon keeps them (routes: %d)", protocols[protocol]))
	}
	if in.UnreadRoutes > 0 {
		in.omit(fmt.Sprintf("%d more routes", in.UnreadRoutes), fmt.Sprintf("only %d routes of each table and protocol are read", maxRoutesOfAKind))
	}
	for _, p := range in.ports {
		if _, hasGateway := p.Metrics[kernel.AnyIPv4]; p.DHCP && !hasGateway && !p.Optional {
			draft.Ignore(&p.Port, config.LeaseGateway)
		}
	}
	return carried
}

// importRoute reports whether it has added the route to the port's config. A learnt route will be learnt again, and is not added.
func (in *importer) importRoute(p *draft.Port, r kernel.RouteDetails) bool {
	subject := describeRoute(r.Route)
	if r.Metrics && r.Protocol != unix.RTPROT_RA {
		in.omit("the attributes of the "+subject, "a port's route has no mtu, advmss, initcwnd or the like")
	}
	if r.Source.IsValid() && r.Source != in.usualSource(r.Route) {
		in.omit(fmt.Sprintf("source %s of the %s", r.Source, subject), "a port's route has no preferred source")
	}
	if r.Protocol == unix.RTPROT_RA && !p.SLAAC && !p.DHCP6 {
		// The routers have given a route but no address, so the port must not wait for an address from them.
		if err := p.Try(func(p *config.Port) { p.SLAAC, p.WaitForAny = true, true }); err != nil {
			in.omit(subject, err.Error())
			return false
		}
	}
	if !in.isLearnt(p, r.Route) {
		err := p.AddRoute(r.To, r.Via, r.Metric)
		in.omitOnError(subject, err)
		return err == nil
	}
	if _, taken := p.Metrics[r.To]; r.To.Bits() == 0 && !taken {
		p.Metrics[r.To] = r.Metric
	} else if r.To == kernel.AnyIPv4 {
		in.omit(subject, "a port has one default route of each IP version")
	}
	return false
}

// isLearnt reports whether a route comes from DHCP or from a router advertisement. dhclient and udhcpc add their routes as `ip`
// does, so a default route of theirs is known only by a gateway that lies in no static subnet.
func (in *importer) isLearnt(p *draft.Port, r kernel.Route) bool {
	if r.Protocol == unix.RTPROT_RA || r.Protocol == unix.RTPROT_DHCP && p.DHCP {
		return true
	}
	inLease := slices.ContainsFunc(in.addressesOn(r.Link), func(a kernel.Address) bool {
		return a.Prefix.Contains(r.Via) && !slices.Contains(p.Addresses, a.Prefix)
	})
	inStatic := slices.ContainsFunc(p.Addresses, func(a netip.Prefix) bool { return a.Contains(r.Via) })
	return p.DHCP && r.To == kernel.AnyIPv4 && r.Protocol != unix.RTPROT_STATIC && (inLease || !inStatic)
}

// usualSource returns the address that the kernel would choose for a route without a preferred source.
func (in *importer) usualSource(r kernel.Route) netip.Addr {
	own := lists.Filter(in.addressesOn(r.Link), func(a kernel.Address) bool { return a.Prefix.Addr().Is4() == r.To.Addr().Is4() })
	nearest := lists.First(own, func(a kernel.Address) bool { return a.Prefix.Contains(r.Via) })
	return cmp.Or(nearest.Prefix, lists.First(own, func(kernel.Address) bool { return true }).Prefix).Addr()
}

// checkRanks lists each preference between two ports' routes that the ports' costs do not keep. The routes are in order of metric.
func (in *importer) checkRanks(routes []kernel.Route) {
	for i, r := range routes {
		overtakes := func(o kernel.Route) bool { return o.To == r.To && in.port(o.Link).Cost <= in.port(r.Link).Cost }
		if other, found := lists.Find(routes[i+1:], overtakes); found {
			in.omit(fmt.Sprintf("the preference for %s over %s towards %s", r.Link, other.Link, r.To), "a port's routes rank by the port's cost")
		}
	}
}

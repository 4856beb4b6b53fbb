package explain

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// noRoute refuses a connection for which the app has no route, and names the networks that lack a gateway.
func (t *tracer) noRoute(own []*site.Interface) bool {
	causes := []string{fmt.Sprint("the app has no route to ", t.Remote)}
	for _, i := range own {
		if slices.ContainsFunc(i.Net.Routes, func(r *site.Route) bool { return r.Withheld && r.To.Contains(t.Remote) }) {
			causes = append(causes, fmt.Sprintf("no port of network %q has a gateway", i.Net.Name))
		}
	}
	return t.refuse("%s", strings.Join(slices.Compact(causes), ": "))
}

// routeFrom returns the most specific of a local network's routes to the remote address.
// It reads the status, as only that says which port failover has chosen.
func (t *tracer) routeFrom(n *site.Network) (best status.Route) {
	for _, route := range t.networks[n.ID].Routes {
		if route.To.Contains(t.Remote) && route.To.Bits() > best.To.Bits() {
			best = route
		}
	}
	return best
}

// egress returns the interface that the app's routes choose, by longest prefix match, or nil. The node does not know the app's routes on
// a switch network, so egress assumes an interface on a switch network if no other interface has a route.
func (t *tracer) egress(own []*site.Interface) *site.Interface {
	onLink := lists.First(own, func(i *site.Interface) bool { return i.Net.Contains(t.Remote) && t.address(i).IsValid() })
	var best *site.Interface
	longest := -1
	for _, i := range own {
		for _, route := range i.AppRoutes() {
			if route.To.Contains(t.Remote) && route.To.Bits() > longest && i.Allocation.AddressFor(t.Remote).IsValid() {
				best, longest = i, route.To.Bits()
			}
		}
	}
	return cmp.Or(onLink, best, lists.First(own, func(i *site.Interface) bool { return i.Net.Bridged() }))
}

// egressBySource returns the outgoing interface of an app that has no matching route, or nil. For IPv6 the app's kernel picks
// the source address that shares the longest prefix with the remote address, and repeats the route lookup. If the app has
// several interfaces, policy routing then finds the routes for that source address.
func (t *tracer) egressBySource(own []*site.Interface) *site.Interface {
	app := own[0].App
	if t.Remote.Is4() || len(app.Members) < 2 || app.Attach != config.AttachNetns {
		return nil
	}
	commonBits := func(i *site.Interface) int {
		bits := i.Net.Subnet6.Bits()
		for bits > 0 && !netip.PrefixFrom(i.Allocation.IP6, bits).Contains(t.Remote) {
			bits--
		}
		return bits
	}
	most := commonBits(slices.MaxFunc(own, func(a, b *site.Interface) int { return cmp.Compare(commonBits(a), commonBits(b)) }))
	// Among equally near addresses, the kernel picks by the order in which their links were added.
	nearest := slices.DeleteFunc(slices.Clone(own), func(i *site.Interface) bool { return !i.Allocation.IP6.IsValid() || commonBits(i) < most })
	chosen := lists.First(nearest, func(i *site.Interface) bool { return !app.Router || len(i.Publish) > 0 })
	if chosen != nil && len(nearest) > 1 {
		t.pass("may have the source address of another interface, which decides its way")
	}
	return chosen
}

func describeRoute(r status.Route) string {
	text := r.To.String()
	if r.To.Bits() == 0 {
		text = "default"
	}
	if r.Via.IsValid() {
		text += " via " + r.Via.String()
	}
	return text
}

// route follows a connection out of a network, through its route and port.
func (t *tracer) route(n *site.Network) bool {
	route := t.routeFrom(n)
	if route.Port == "" {
		return t.refuse("network %q has no route to %s%s", n.Name, t.Remote, afterColon(strings.Join(route.Problems, ": ")))
	}
	t.Route, t.Trace.Port = describeRoute(route), route.Port
	if port := lists.First(n.Ports, func(p *site.Port) bool { return p.Name == route.Port }); port != nil && port.Usable() && !port.Status.Carrier {
		return t.refuse("uses route %s on port %q, which has no carrier", t.Route, port.Name)
	}
	return t.pass("uses route %s on port %q, with NAT", t.Route, t.Trace.Port)
}

// routeBack follows the replies from a published port, which leave by the port on which the request came in.
func (t *tracer) routeBack(n *site.Network, port *site.Port) bool {
	if !port.Status.Carrier {
		return t.refuse("port %q has no carrier", port.Name)
	} else if t.routeFrom(n).Port == port.Name || !port.Status.GatewayFor(t.Remote).IsValid() && !port.InSubnet(t.Remote) {
		return t.route(n)
	}
	t.Trace.Port = port.Name
	return t.pass("replies leave by port %q", port.Name)
}

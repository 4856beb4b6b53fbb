package explain

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/model/wayout"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

func (t *tracer) routesOf(n config.Network) []status.Route {
	if i := slices.IndexFunc(t.Status.Networks, func(s status.Network) bool { return s.ID == n.ID }); i >= 0 {
		return t.Status.Networks[i].Routes
	}
	return nil
}

// withheldDefault returns the network's default route for the remote address, if its apps are not told that.
func (t *tracer) withheldDefault(n config.Network) (status.Route, bool) {
	for _, route := range t.routesOf(n) {
		if route.Withheld && route.To.Contains(t.Remote) {
			return route, true
		}
	}
	return status.Route{}, false
}

// noRoute refuses a connection for which the app has no route, and names the networks that lack a gateway.
func (t *tracer) noRoute(own []member) bool {
	causes := []string{fmt.Sprint("the app has no route to ", t.Remote)}
	for _, m := range own {
		if _, withheld := t.withheldDefault(m.network); withheld {
			causes = append(causes, fmt.Sprintf("no port of network %q has a gateway", m.network.Name))
		}
	}
	return t.refuse("%s", strings.Join(slices.Compact(causes), ": "))
}

// routeFrom returns the most specific of a local network's routes to the remote address.
func (t *tracer) routeFrom(n config.Network) (best status.Route) {
	for _, route := range t.routesOf(n) {
		if route.To.Contains(t.Remote) && route.To.Bits() > best.To.Bits() {
			best = route
		}
	}
	return best
}

// pull is the length of the app's longest route to the remote address on an interface, or -1.
func (t *tracer) pull(m member) int {
	length := -1
	note := func(to netip.Prefix) {
		if to.Contains(t.Remote) && m.given.AddressFor(t.Remote).IsValid() {
			length = max(length, to.Bits())
		}
	}
	implied, withheld := t.withheldDefault(m.network)
	if m.leadsOut(t.Remote, !withheld) {
		length = 0
	}
	for _, to := range implied.Instead {
		note(to)
	}
	for _, route := range m.network.Routes {
		if !m.isNextHop(route) {
			note(route.To)
		}
	}
	for _, to := range wayout.ServerRoutes(m.network, t.portsOf(m.network)) {
		note(to)
	}
	for _, port := range t.portsOf(m.network) {
		for _, address := range port.Addresses {
			if m.network.PropagateRoutes {
				note(address)
			}
		}
	}
	return length
}

// wayOut returns the interface that the app would use. One on a switch network gets its routes
// from others, so it is taken for what no other one leads to.
func (t *tracer) wayOut(own []member) (member, bool) {
	i := slices.IndexFunc(own, func(m member) bool { return m.network.Contains(t.Remote) && t.address(m).IsValid() })
	if best := slices.MaxFunc(own, func(a, b member) int { return cmp.Compare(t.pull(a), t.pull(b)) }); i < 0 && t.pull(best) >= 0 {
		return best, true
	}
	if i < 0 {
		i = slices.IndexFunc(own, func(m member) bool { return m.network.Type != config.Local })
	}
	if i < 0 {
		return t.bySource(own)
	}
	return own[i], true
}

// bySource is for an app with no route. For IPv6 its kernel then picks the source address most like the
// remote one, and looks again. With several interfaces that finds the routes that each address has.
func (t *tracer) bySource(own []member) (member, bool) {
	if app := own[0].app; t.Remote.Is4() || len(app.Interfaces) < 2 || app.Attach != config.AttachNetns {
		return own[0], false
	}
	likeness := func(m member) int {
		bits := m.network.Subnet6.Bits()
		for bits > 0 && !netip.PrefixFrom(m.given.IP6, bits).Contains(t.Remote) {
			bits--
		}
		return bits
	}
	best := slices.MaxFunc(own, func(a, b member) int { return cmp.Compare(likeness(a), likeness(b)) })
	isRouter := slices.ContainsFunc(own, func(m member) bool { return slices.ContainsFunc(m.network.Routes, m.isNextHop) })
	return best, best.given.IP6.IsValid() && (!isRouter || len(best.Publish) > 0)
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

// route finds the way from a network to the outside.
func (t *tracer) route(n config.Network) bool {
	route := t.routeFrom(n)
	if route.Port == "" {
		return t.refuse("%s", strings.Join(append([]string{fmt.Sprintf("network %q has no route to %s", n.Name, t.Remote)}, route.Problems...), ": "))
	}
	t.Route, t.Trace.Port = describeRoute(route), route.Port
	return t.pass("uses route %s on port %q, with NAT", t.Route, t.Trace.Port)
}

// routeBack finds the way for replies from a published port, which leave where the request came in.
func (t *tracer) routeBack(n config.Network, port status.Port) bool {
	if t.routeFrom(n).Port == port.Name || !port.GatewayFor(t.Remote).IsValid() && !slices.ContainsFunc(port.Addresses, func(a netip.Prefix) bool { return a.Contains(t.Remote) }) {
		return t.route(n)
	}
	t.Trace.Port = port.Name
	return t.pass("replies leave by port %q", port.Name)
}

package site

import (
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// Offer says whether apps get a network's implied default route, and which routes they get if they do not.
type Offer struct {
	// Withheld is true if no port has a gateway. The route would then only draw traffic away from
	// an app's other interfaces.
	Withheld bool
	// Instead has the destinations that the ports still reach. Apps get routes to these in place of the default route.
	Instead []netip.Prefix
}

// DefaultRoutes decides which networks give their apps an implied default route (see [Route.Implied]). While a port has no
// lease, no carrier or no status, the last decision stands.
type DefaultRoutes struct {
	last map[defaultRouteKey]pastOffer
}

type defaultRouteKey struct {
	network string
	to      netip.Prefix
}

type pastOffer struct {
	Offer
	// learners has the selectors of the ports that could have learnt a gateway. If that list changes, the decision no longer applies.
	learners []string
	// inherited is true of an earlier process's decision, whose ports are not known.
	inherited bool
}

// NewDefaultRoutes starts with the decisions in the networks' last status, so that a restart or a reboot changes no app's routes.
func NewDefaultRoutes(last map[string]status.Network) *DefaultRoutes {
	d := &DefaultRoutes{last: map[defaultRouteKey]pastOffer{}}
	for id, n := range last {
		for _, r := range n.Routes {
			if r.To.Bits() == 0 {
				d.last[defaultRouteKey{id, r.To}] = pastOffer{Offer: Offer{r.Withheld, r.Instead}, inherited: true}
			}
		}
	}
	return d
}

// Decide fills in the offer of each implied route of a site.
func (d *DefaultRoutes) Decide(s *Site) {
	next := map[defaultRouteKey]pastOffer{}
	for _, n := range s.Networks {
		for _, r := range n.Routes {
			if !r.Implied {
				continue
			}
			key, learners := defaultRouteKey{n.ID, r.To}, gatewayLearners(n.Ports, r.To.Addr())
			var before *Offer
			if past, known := d.last[key]; known && (past.inherited || slices.Equal(past.learners, learners)) {
				before = &past.Offer
			}
			r.Offer = n.offer(r.To.Addr(), before)
			next[key] = pastOffer{Offer: r.Offer, learners: learners}
		}
	}
	d.last = next
}

func gatewayLearners(ports []*Port, version netip.Addr) []string {
	learners := lists.Filter(ports, func(p *Port) bool { return LearnsGateway(p.Port, version) })
	return slices.Sorted(slices.Values(lists.Map(learners, (*Port).Selector)))
}

// offer decides whether apps get the default route of one IP version. before is the last decision, or nil. If it is nil, a
// port that waits for its lease is expected to get a gateway.
func (n *Network) offer(version netip.Addr, before *Offer) Offer {
	if slices.ContainsFunc(n.Ports, func(p *Port) bool { return p.leadsOut(version) }) {
		return Offer{}
	}
	var remembered []netip.Prefix
	switch undecided := slices.DeleteFunc(slices.Clone(n.Ports), func(p *Port) bool { return p.gatewayKnown(version) }); {
	case len(undecided) == 0:
	case before != nil && before.Withheld:
		remembered = before.Instead
	case before != nil || len(gatewayLearners(undecided, version)) > 0:
		return Offer{}
	}
	if n.NoLANRoutes {
		return Offer{Withheld: true}
	}
	return Offer{Withheld: true, Instead: n.lanRoutes(version, remembered)}
}

func (p *Port) leadsOut(version netip.Addr) bool {
	return isConfiguredWayOut(p.Port, version) || p.Status != nil && p.Status.GatewayFor(version).IsValid()
}

// gatewayKnown reports whether the port's status is conclusive: if the status shows no gateway, the port has none.
func (p *Port) gatewayKnown(version netip.Addr) bool {
	if p.Status == nil || !LearnsGateway(p.Port, version) {
		return p.Status != nil
	}
	learntAddress := slices.ContainsFunc(p.Status.Addresses, func(a netip.Prefix) bool {
		return a.Addr().Is4() == version.Is4() && !slices.Contains(p.Addresses, a)
	})
	// A port that ignores its lease's address shows the lease only by being online.
	return p.Status.Carrier && p.Carries(version) && (learntAddress || version.Is4() && p.Status.Done())
}

// lanRoutes returns the remembered prefixes, the ports' subnets and their leased routes, for one IP version. It leaves out
// the prefixes that a route in the network's config covers.
func (n *Network) lanRoutes(version netip.Addr, remembered []netip.Prefix) []netip.Prefix {
	routes := slices.Concat(remembered, lists.Map(n.Connected(), func(c Connected) netip.Prefix { return c.To }),
		lists.Map(n.Leased(), func(l Leased) netip.Prefix { return l.To }))
	for _, port := range n.Ports {
		routes = append(routes, lists.Map(port.Addresses, netip.Prefix.Masked)...)
	}
	routes = slices.DeleteFunc(routes, func(to netip.Prefix) bool {
		return to.Addr().Is4() != version.Is4() || to.Bits() == 0 || n.routesCover(to)
	})
	slices.SortFunc(routes, netip.Prefix.Compare)
	return slices.Compact(routes)
}

// routesCover reports whether a destination lies within a route in the network's config.
func (n *Network) routesCover(to netip.Prefix) bool {
	return slices.ContainsFunc(n.Network.Routes, func(own config.Route) bool {
		return !n.onlyForApps(own) && own.To.Bits() <= to.Bits() && own.To.Overlaps(to)
	})
}

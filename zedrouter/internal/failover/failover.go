// Package failover chooses the port for each route, by carrier, probes and cost.
package failover

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/holdfast-edge/holdfast/internal/reach"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/site"
)

// The weights of what can be wrong with a port. The one with the least is used.
const (
	silentGateway = 1
	silentTarget  = 2
	noCarrier     = 4
)

type routeKey struct {
	network string
	to      netip.Prefix
}

// memory is how a route was last decided.
type memory struct {
	port       string
	failedOver bool
	// asked is zero for a route that an earlier process decided.
	asked config.Route
}

// Selector runs the probes, and remembers each route's port.
type Selector struct {
	wake     func()
	changed  atomic.Bool
	watchers map[check]*watcher
	routes   map[routeKey]memory
}

// New returns a selector that goes on from the networks' last status, so that a restart moves no
// route. It calls wake when a probe's verdict changes.
func New(last map[string]status.Network, wake func()) *Selector {
	s := &Selector{wake: wake, routes: map[routeKey]memory{}}
	for id, n := range last {
		for _, r := range slices.Backward(n.Routes) {
			s.routes[routeKey{id, r.To}] = memory{port: r.Port, failedOver: r.FailedOver}
		}
	}
	return s
}

// Changed reports whether a verdict has changed since it was last asked.
func (s *Selector) Changed() bool { return s.changed.Swap(false) }

// Choose fills in the choice of each route of a site. Probes run until ctx ends.
func (s *Selector) Choose(ctx context.Context, resolved *site.Site) {
	watchers, routes := map[check]*watcher{}, map[routeKey]memory{}
	verdict := func(c check, way reach.Way) health {
		if watchers[c] == nil {
			if watchers[c] = s.watchers[c]; watchers[c] == nil {
				watchers[c] = watch(ctx, c, way, func() { s.changed.Store(true); s.wake() })
			}
		}
		return watchers[c].read(way)
	}
	for _, n := range resolved.Networks {
		for _, r := range n.Routes {
			key := routeKey{n.ID, r.To}
			last := s.routes[key]
			if routes[key] = last; len(r.Hops) == 0 || !n.Exists() || !site.Known(n.Ports) {
				continue
			}
			last.failedOver = last.failedOver && (last.asked == r.Route || last.asked == config.Route{})
			r.Choice = choose(r, grade(r, verdict), last)
			routes[key] = memory{r.Hop.Port.Name, r.FailedOver, r.Route}
		}
	}
	for c, w := range s.watchers {
		if watchers[c] == nil {
			w.stop()
		}
	}
	s.watchers, s.routes = watchers, routes
}

// mark is what is known against one hop.
type mark struct {
	weight  int
	unknown bool
}

func grade(r *site.Route, verdict func(check, reach.Way) health) []mark {
	marks := make([]mark, len(r.Hops))
	for i, hop := range r.Hops {
		note := func(weight int, h health) {
			if marks[i].unknown = marks[i].unknown || !h.known; h.problem != "" {
				marks[i].weight += weight
				r.Problems = append(r.Problems, fmt.Sprintf("port %q: %s", hop.Port.Name, h.problem))
			}
		}
		way := reach.Way{Port: *hop.Port.Status}
		if !way.Carrier {
			note(noCarrier, health{true, "it has no carrier"})
		}
		if !way.Carrier || len(r.Hops) == 1 {
			continue
		}
		if r.Probe.Gateway && hop.Via.IsValid() && hop.Port.Cost <= r.Probe.MaxCost {
			note(silentGateway, verdict(check{link: way.Link(), ping: hop.Via.String()}, way))
		}
		if r.Probe.TCP+r.Probe.ICMP != "" {
			note(silentTarget, verdict(check{way.Link(), r.Probe.ICMP, r.Probe.TCP}, way))
		}
	}
	return marks
}

// choose leaves a port only for one that is known to be better: one with less against it, or a
// cheaper one unless the route has failed over from there.
func choose(r *site.Route, marks []mark, last memory) site.Choice {
	chosen := slices.IndexFunc(r.Hops, func(h site.Hop) bool { return h.Port.Name == last.port })
	hadPort := chosen >= 0
	chosen = max(chosen, 0)
	failedOver := hadPort && last.failedOver && !r.PreferLowerCost
	for i, m := range marks {
		present := marks[chosen]
		switch {
		case m.unknown && present.weight < noCarrier:
		case m.weight < present.weight:
			chosen, failedOver = i, hadPort && !r.PreferLowerCost
		case m.weight == present.weight && i < chosen && !failedOver:
			chosen = i
		}
	}
	choice := site.Choice{Hop: &r.Hops[chosen], FailedOver: failedOver && chosen > 0}
	if i := slices.IndexFunc(marks, func(m mark) bool { return m.unknown }); i >= 0 && (i <= chosen || marks[chosen].weight > 0) {
		choice.Probing = r.Hops[i].Port.Name
	}
	return choice
}

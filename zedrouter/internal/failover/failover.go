// Package failover chooses the port for each route, by carrier, health, probes and cost.
package failover

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/proto/health"
	"github.com/holdfast-edge/holdfast/internal/proto/reach"
	"github.com/holdfast-edge/holdfast/internal/store/journal"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// The penalties for what can be wrong with a port. The port with the lowest sum wins. An implied default
// route takes the penalty from the port's health, which is at most 4, and probes only healthy ports.
const (
	gatewayFails = 1
	targetFails  = 2
	noCarrier    = 4
)

const (
	defaultInterval = time.Second
	longestTimeout  = 4 * time.Second
	longestRetry    = 10 * time.Second
	// holdDown is slightly shorter than three probes that are a second apart.
	holdDown = 1900 * time.Millisecond
)

func timingOf(probe config.RouteProbe) health.Timing {
	interval := cmp.Or(probe.Interval, defaultInterval)
	return health.Timing{Interval: interval, Retry: min(interval, longestRetry), Timeout: min(interval, longestTimeout), Hold: holdDown}
}

type routeKey struct {
	network string
	to      netip.Prefix
}

// lastChoice is the port that was last chosen for a route, with the route's config at that time.
type lastChoice struct {
	port       string
	failedOver bool
	// onBackup is true if the route has come to the port because another port has failed. Unlike failedOver, it does not keep the route there.
	onBackup bool
	// config is zero for a route that an earlier process decided.
	config config.Route
}

// Selector runs the probes, and remembers each route's port.
type Selector struct {
	changed atomic.Bool
	monitor *health.Monitor
	routes  map[routeKey]lastChoice
}

// New returns a selector that resumes from the networks' last status, so that a restart moves no
// route. It calls wake when a probe's verdict changes.
func New(last map[string]status.Network, wake func()) *Selector {
	s := &Selector{routes: map[routeKey]lastChoice{}}
	s.monitor = health.NewMonitor(func() { s.changed.Store(true); wake() })
	for id, n := range last {
		for _, r := range slices.Backward(n.Routes) {
			s.routes[routeKey{id, r.To}] = lastChoice{port: r.Port, failedOver: r.FailedOver, onBackup: r.FailedOver || len(r.Problems) > 0}
		}
	}
	return s
}

// Changed reports whether a probe's verdict has changed since the last call.
func (s *Selector) Changed() bool { return s.changed.Swap(false) }

// Choose fills in the choice of each route of a site, and logs each move and returns its event. Probes run until ctx ends.
func (s *Selector) Choose(ctx context.Context, log logrus.FieldLogger, resolved *site.Site) (moves []journal.Entry) {
	routes := map[routeKey]lastChoice{}
	verdict := func(c health.Check, path health.Path) health.Verdict { return s.monitor.Watch(ctx, c, path) }
	for _, n := range resolved.Networks {
		for _, r := range n.Routes {
			key := routeKey{n.ID, r.To}
			last := s.routes[key]
			if routes[key] = last; len(r.Hops) == 0 || !n.Exists() || !site.Known(n.Ports) {
				continue
			}
			last.failedOver = last.failedOver && (last.config == r.Route || last.config == config.Route{})
			hops := checkHops(r, last.port, verdict)
			r.Choice = choose(r, hops, last)
			if now := r.Hop.Port.Name; last.port != "" && last.port != now {
				log.WithFields(logrus.Fields{"network": n.Name, "to": r.To, "problems": strings.Join(r.Problems, "; ")}).
					Infof("a route moves from port %q to port %q", last.port, now)
				move := moveEvent(n, r, hops, last)
				moves, last.onBackup = append(moves, move), move.Code == journal.Failover || move.Code == journal.Failback && r.Hop != &r.Hops[0]
			}
			routes[key] = lastChoice{r.Hop.Port.Name, r.FailedOver, last.onBackup, r.Route}
		}
	}
	s.monitor.Sweep()
	s.routes = routes
	return moves
}

// moveEvent describes why a route has left the port of its last choice.
func moveEvent(n *site.Network, r *site.Route, hops []hopHealth, last lastChoice) journal.Entry {
	object, move := journal.Object(config.KindNetwork, n.Name), fmt.Sprintf("from port %q to port %q", last.port, r.Hop.Port.Name)
	left := slices.IndexFunc(r.Hops, func(h site.Hop) bool { return h.Port.Name == last.port })
	edited := last.config != r.Route && last.config != config.Route{}
	switch {
	case edited:
	case left >= 0 && hops[left].penalty > 0 && !hops[left].standby:
		return journal.Entryf(object, journal.Failover, "the route to %s moves %s: %s", r.To, move, strings.Join(r.Problems, "; "))
	case left < 0 && slices.ContainsFunc(n.Ports, func(p *site.Port) bool { return p.Name == last.port && !p.Status.Done() }):
		return journal.Entryf(object, journal.Failover, "the route to %s moves %s: port %q is not online", r.To, move, last.port)
	case left >= 0 && last.onBackup:
		return journal.Entryf(object, journal.Failback, "the route to %s moves back %s", r.To, move)
	}
	return journal.Entryf(object, journal.RouteMoved, "the route to %s moves %s", r.To, move)
}

// hopHealth is the health of one next hop.
type hopHealth struct {
	penalty int
	unknown bool
	// standby is true of a metered port while a cheaper port works. A standby port is not probed, and no route moves to it.
	standby bool
}

// checkHops returns the health of each next hop of a route that now uses the named port.
func checkHops(r *site.Route, current string, verdict func(health.Check, health.Path) health.Verdict) []hopHealth {
	hops, cheaperWorks := make([]hopHealth, len(r.Hops)), false
	for i, hop := range r.Hops {
		h, path := &hops[i], health.Path{Sender: reach.Sender{Port: *hop.Port.Status}}
		penalize := func(penalty int, problem string) {
			h.penalty += penalty
			r.Problems = append(r.Problems, fmt.Sprintf("port %q: %s", hop.Port.Name, problem))
		}
		probe := func(penalty int, target health.Target) {
			v := verdict(health.Check{Link: path.Link(), Target: target, Timing: timingOf(r.Probe)}, path)
			if h.unknown = h.unknown || !v.Known; v.Failing() {
				penalize(penalty, v.Failure.Error())
			}
		}
		switch portPenalty := path.Health.Penalty(r.To.Addr()); {
		case !path.Carrier:
			penalize(noCarrier, "it has no carrier")
		case r.Implied && portPenalty > 0:
			penalize(portPenalty, cmp.Or(path.Health.Reason, "it is back, and is being tested"))
		case len(r.Hops) == 1:
		case hop.Port.Metered && cheaperWorks:
			// A standby port is not probed, so its failure would go unnoticed. A route that uses it therefore moves back to a cheaper port.
			if h.standby = true; hop.Port.Name == current {
				h.penalty = gatewayFails
			}
		default:
			// A port that passes a connectivity test works, even if its gateway ignores pings.
			if r.Probe.Gateway && hop.Via.IsValid() && hop.Port.Cost <= r.Probe.MaxCost && (!r.Implied || !hop.Port.Tested) {
				probe(gatewayFails, health.Target{Ping: hop.Via.String()})
			}
			if r.Probe.TCP+r.Probe.ICMP != "" {
				probe(targetFails, health.Target{Ping: r.Probe.ICMP, Connect: r.Probe.TCP})
			}
		}
		cheaperWorks = cheaperWorks || h.penalty == 0 && !h.standby && (!h.unknown || current == "" || current == hop.Port.Name)
	}
	return hops
}

// choose picks a route's next hop. The route leaves its port only for a port that is known to be better: one with a lower penalty, or a
// cheaper one with the same penalty unless the route has failed over.
func choose(r *site.Route, hops []hopHealth, last lastChoice) site.Choice {
	chosen := slices.IndexFunc(r.Hops, func(h site.Hop) bool { return h.Port.Name == last.port })
	hadPort := chosen >= 0
	chosen = max(chosen, 0)
	failedOver := hadPort && last.failedOver && !r.PreferLowerCost
	for i, h := range hops {
		current := hops[chosen]
		switch {
		case h.standby, h.unknown && current.penalty < noCarrier:
		case h.penalty < current.penalty:
			chosen, failedOver = i, hadPort && !r.PreferLowerCost
		case h.penalty == current.penalty && i < chosen && !failedOver:
			chosen = i
		}
	}
	choice := site.Choice{Hop: &r.Hops[chosen], FailedOver: failedOver && chosen > 0}
	if i := slices.IndexFunc(hops, func(h hopHealth) bool { return h.unknown }); i >= 0 && (i <= chosen || hops[chosen].penalty > 0) {
		choice.Probing = r.Hops[i].Port.Name
	}
	return choice
}

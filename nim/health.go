package nim

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/internal/proto/health"
	"github.com/holdfast-edge/holdfast/internal/proto/reach"
	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/nim/internal/porthealth"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Traffic leaves a dead uplink 2 s and one timeout after the first attempt that fails has begun, as two
// more follow, a second apart. With a port's own test at its default interval, that is within 10 s of the outage.
var (
	gatewayTiming = health.Timing{Interval: 2 * time.Second, Retry: time.Second, Timeout: time.Second, Hold: time.Second}
	// controllerTiming is for the test against the config's probe, which a whole fleet may share.
	controllerTiming = health.Timing{Interval: 5 * time.Minute, Retry: 10 * time.Second, Timeout: probePatience, Hold: 4 * time.Second}
	resolverTiming   = health.Timing{Interval: 5 * time.Second, Retry: 5 * time.Second, Timeout: probePatience, Hold: 4 * time.Second}
)

// startingTime is how long a new port may take to get its carrier and lease before it counts as failed.
const startingTime = 10 * time.Second

// testTiming is for a port's check beyond its gateway. A long outage of the server must not use up a metered port's data.
func testTiming(p config.Port) health.Timing {
	timing := controllerTiming
	if timing.BackOff = p.Metered; p.Health != (config.HealthTest{}) {
		timing.Interval, timing.Retry, timing.Timeout = p.Health.Interval, min(p.Health.Interval, timing.Retry), 3*time.Second
	}
	return timing
}

// healthWatch runs the checks of the ports, and remembers their health.
type healthWatch struct {
	service *service.Service
	monitor *health.Monitor
	// ports is keyed by selector, so that health stays with the interface when its port is renamed.
	ports map[string]watchedPort

	zedagent       *pubsub.Subscriber
	failedContacts *pubsub.Table[time.Duration]
}

type watchedPort struct {
	status.Health
	// appeared is when the port came into the config. It is zero once the port has worked.
	appeared time.Time
	// resumedFor has the gateways that an earlier process has judged, until this one has a verdict.
	resumedFor [2]netip.Addr
}

// newHealthWatch goes on from nim's last status for each port that still has its addresses, so that a
// restart moves no route and a reboot forgets all.
func newHealthWatch(s *service.Service, now view) *healthWatch {
	h := &healthWatch{service: s, monitor: health.NewMonitor(s.Wake), ports: map[string]watchedPort{}}
	h.zedagent = pubsub.NewSubscriber(s.Dirs.Health(store.Zedagent))
	h.failedContacts = reach.FailedContacts.Table(h.zedagent)
	own := pubsub.NewSubscriber(s.Dirs.Status(store.Nim))
	last := status.Ports.Table(own)
	own.Update()
	for _, p := range last.Items() {
		if p.Health.State != "" && len(now.addressesOn(p.Link())) > 0 {
			h.ports[cmp.Or(p.Selector, p.Interface)] = watchedPort{Health: p.Health, resumedFor: [2]netip.Addr{p.Gateway, p.Gateway6}}
		}
	}
	return h
}

// watched is a port with the checks that run on it in this round.
type watched struct {
	*port
	path health.Path
	test health.Check
	seen porthealth.Port
}

// follow starts and stops checks to match the ports, and gives each port its health.
func (h *healthWatch) follow(ctx context.Context, w *wiring, now outcome, probe config.Probe) {
	h.zedagent.Update()
	var ports []*watched
	next := map[string]watchedPort{}
	for _, p := range w.byPreference() {
		path := health.Path{Sender: reach.Sender{Port: now.facts(p)}, Proxy: p.Proxy}
		if !leadsOut(p, path, probe) {
			continue
		}
		last, known := h.ports[p.Selector()]
		if path.Down() == nil {
			last.appeared = time.Time{}
		} else if !known {
			last.appeared = time.Now()
		}
		// A short trial must get to try a metered port.
		p.starting = time.Since(last.appeared) < min(startingTime, cmp.Or(probe.Timeout/2, startingTime))
		next[p.Selector()] = last
		ports = append(ports, &watched{port: p, path: path, seen: porthealth.Port{
			Down: path.Down(), Starting: p.starting, Last: last.Health, Resumed: last.resumedFor == [2]netip.Addr{path.Gateway, path.Gateway6},
		}})
	}
	h.watchGatewaysAndTests(ctx, ports, probe)
	h.watchResolvers(ctx, ports)
	h.monitor.Sweep()

	seen := make([]porthealth.Port, len(ports))
	for i, p := range ports {
		seen[i], p.undecided = p.seen, p.seen.Undecided()
	}
	for i, assessed := range porthealth.Assess(seen, time.Now()) {
		ports[i].health = assessed
	}
	w.chooseUplinks(ports, now.view)
	for _, p := range ports {
		h.logChange(p.port, p.seen.Last)
		kept := next[p.Selector()]
		if kept.Health = p.health; !p.undecided {
			kept.resumedFor = [2]netip.Addr{}
		}
		next[p.Selector()] = kept
	}
	h.ports = next
}

// leadsOut reports whether a port has a health: it has a gateway or a test, or may get a gateway when it comes up.
func leadsOut(p *port, path health.Path, probe config.Probe) bool {
	learns := p.DHCP || p.DHCP6 || p.SLAAC || p.Unmanaged
	return p.Gateway.IsValid() || p.Gateway6.IsValid() || path.Gateway.IsValid() || path.Gateway6.IsValid() ||
		p.Health != config.HealthTest{} || p.Management && probe.URL != "" || learns && path.Down() != nil
}

func (h *healthWatch) watch(ctx context.Context, p *watched, c health.Check) *health.Verdict {
	return new(h.monitor.Watch(ctx, c, p.path))
}

func (h *healthWatch) watchGatewaysAndTests(ctx context.Context, ports []*watched, probe config.Probe) {
	var doubt time.Time
	cheaperWorks := false
	for _, p := range ports {
		p.seen.Gateway4, p.seen.Gateway6 = h.watchGateway(ctx, p, p.path.Gateway), h.watchGateway(ctx, p, p.path.Gateway6)
		if p.test = testOf(p, probe); p.test.Link != "" && p.seen.Down == nil && (!p.Metered || !cheaperWorks) {
			p.seen.Test, p.seen.OwnTest = h.watch(ctx, p, p.test), p.Health != config.HealthTest{}
		}
		if cheaperWorks = cheaperWorks || p.seen.Works(); p.seen.Doubt().After(doubt) {
			doubt = p.seen.Doubt()
		}
	}
	for _, p := range ports {
		if p.seen.Test == nil || !p.seen.Test.FailingSince.IsZero() {
			continue
		}
		h.monitor.Refresh(p.test, doubt)
		if failedAt, failed := h.failedContacts.Items()[p.Name]; failed {
			h.monitor.Refresh(p.test, time.Now().Add(failedAt-store.SinceBoot()))
		}
	}
}

func (h *healthWatch) watchGateway(ctx context.Context, p *watched, gateway netip.Addr) *health.Verdict {
	switch {
	case !gateway.IsValid() || gateway.Is6() && !slices.ContainsFunc(p.path.Addresses, func(a netip.Prefix) bool { return a.Addr().Is6() }):
		return nil
	case gateway.IsUnspecified():
		return &health.Verdict{Known: true} // A point-to-point link has no neighbour to ask.
	}
	return h.watch(ctx, p, health.Check{Link: p.path.Link(), Target: health.Target{Neighbour: gateway}, Timing: gatewayTiming})
}

// testOf returns the check beyond a port's gateway, or the zero check if it has none.
func testOf(p *watched, probe config.Probe) health.Check {
	switch own := p.Health; {
	case own != config.HealthTest{}:
		target := health.Target{Ping: own.ICMP, Connect: own.TCP}
		if own.URL != "" {
			target.Fetch = config.Probe{URL: own.URL, CA: probe.CA}
		}
		return health.Check{Link: p.path.Link(), Target: target, Timing: testTiming(p.Port)}
	case p.Management && probe.URL != "":
		probe = config.Probe{URL: probe.URL, CA: probe.CA, Controller: probe.Controller}
		return health.Check{Link: p.path.Link(), Target: health.Target{Fetch: probe}, Timing: testTiming(p.Port)}
	}
	return health.Check{}
}

// watchResolvers asks the resolvers that the node uses, as long as a later port has others to offer.
// So nothing is asked on a node with one uplink, nor through a backup that is not needed.
func (h *healthWatch) watchResolvers(ctx context.Context, ports []*watched) {
	ports = slices.DeleteFunc(slices.Clone(ports), func(p *watched) bool { return p.seen.Down != nil || !p.seen.Works() || len(p.path.DNS) == 0 })
	for _, p := range ports[:max(len(ports)-1, 0)] {
		p.seen.Resolvers = h.watch(ctx, p, health.Check{Link: p.path.Link(), Target: health.Target{Resolvers: true}, Timing: resolverTiming})
		if !p.seen.Resolvers.Failing() {
			return
		}
	}
}

func (h *healthWatch) logChange(p *port, last status.Health) {
	log := h.service.Log.WithField("port", p.Name)
	switch now := p.health; {
	case now.State == last.State && now.Stage == last.Stage, now.State == status.HealthUnknown:
	case now.State == status.Healthy:
		log.Info("the port is healthy")
	default:
		log.WithField("stage", now.Stage).Warnf("the port is %s: %s", now.State, now.Reason)
	}
}

// healthWarnings describes the ports that are set up as asked and still lead nowhere, and the use of a backup.
func healthWarnings(w *wiring) (unhealthy, onBackup []string) {
	for _, p := range w.byPreference() {
		// A port without a carrier or an address is pending, which says so already.
		if h := p.health; h.Reason != "" && h.Stage != status.StageLink && h.Stage != status.StageAddress {
			unhealthy = append(unhealthy, fmt.Sprintf("port %q is %s at stage %s: %s", p.Name, h.State, h.Stage, h.Reason))
		}
		if p.health.Backup {
			onBackup = append(onBackup, fmt.Sprintf("the node runs on backup port %q, as the ports that it prefers are unhealthy", p.Name))
		}
	}
	return unhealthy, onBackup
}

// awaitedHealth says which port's first test keeps the node from converging, as in [store.ServiceProgress].
func awaitedHealth(w *wiring) string {
	if i := slices.IndexFunc(w.ports, func(p *port) bool { return p.undecided && !p.Optional && p.health.State != status.Healthy }); i >= 0 {
		return fmt.Sprintf("is testing the health of port %q", w.ports[i].Name)
	}
	return ""
}

package nim

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/proto/health"
	"github.com/holdfast-edge/holdfast/internal/proto/reach"
	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/nim/internal/porthealth"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Failover takes 2 s plus one timeout from the start of the first failed attempt, because two more attempts follow, a second
// apart. With a port's own test at its default interval, that is within 10 s of the outage.
var (
	gatewayTiming = health.Timing{Interval: 2 * time.Second, Retry: time.Second, Timeout: time.Second, Hold: time.Second}
	// controllerTiming is for the test against the config's probe, which a whole fleet may share.
	controllerTiming = health.Timing{Interval: 5 * time.Minute, Retry: 10 * time.Second, Timeout: probeTimeout, Hold: 4 * time.Second}
	resolverTiming   = health.Timing{Interval: 5 * time.Second, Retry: 5 * time.Second, Timeout: probeTimeout, Hold: 4 * time.Second}
)

// startupGrace is how long a new port may take to get its carrier and lease before it counts as failed.
const startupGrace = 10 * time.Second

// testTiming returns the timing of a port's test beyond its gateway. On a metered port it backs off, so that a long outage of
// the server does not use up the data allowance.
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
	ports map[string]*watchedPort

	zedagent       *pubsub.Subscriber
	failedContacts *pubsub.Table[time.Duration]
}

type watchedPort struct {
	status.Health
	// appeared is when the port came into the config. It is zero once the port has worked.
	appeared time.Time
	// resumedFor has the port's gateways at the time when an earlier nim process found the inherited health. It is
	// cleared once this process has a result.
	resumedFor [2]netip.Addr
}

// newHealthWatch resumes the health in nim's last status, for each port that still has its addresses. So a restart moves no
// route, while a reboot starts afresh.
func newHealthWatch(s *service.Service, now hostState) *healthWatch {
	h := &healthWatch{service: s, monitor: health.NewMonitor(s.Wake), ports: map[string]*watchedPort{}}
	h.zedagent = pubsub.NewSubscriber(s.Dirs.Health(store.Zedagent))
	h.failedContacts = reach.FailedContacts.Table(h.zedagent)
	own := pubsub.NewSubscriber(s.Dirs.Status(store.Nim))
	last := status.Ports.Table(own)
	own.Update()
	for _, p := range last.Items() {
		if p.Health.State != "" && len(now.addressesOn(p.Link())) > 0 {
			h.ports[cmp.Or(p.Selector, p.Interface)] = &watchedPort{Health: p.Health, resumedFor: [2]netip.Addr{p.Gateway, p.Gateway6}}
		}
	}
	return h
}

// checkedPort is a port with the health checks that run on it in this round.
type checkedPort struct {
	*port
	path              health.Path
	connectivityCheck health.Check
	checks            porthealth.Port
}

// update starts and stops checks to match the ports, and gives each port its health.
func (h *healthWatch) update(ctx context.Context, topo *topology, now roundResult, probe config.Probe) {
	h.zedagent.Update()
	var ports []*checkedPort
	next := map[string]*watchedPort{}
	for _, p := range topo.byPreference() {
		path := health.Path{Sender: reach.Sender{Port: now.observedStatus(p)}, Proxy: p.Proxy}
		if !isUplink(p, path, probe) {
			continue
		}
		last := cmp.Or(h.ports[p.Selector()], &watchedPort{appeared: time.Now()})
		if path.Down() == nil {
			last.appeared = time.Time{}
		}
		// Limit the grace to half of the trial, so that even a short trial has time left to try a metered port.
		p.starting = time.Since(last.appeared) < min(startupGrace, cmp.Or(probe.Timeout/2, startupGrace))
		next[p.Selector()] = last
		ports = append(ports, &checkedPort{port: p, path: path, checks: porthealth.Port{
			Down: path.Down(), Starting: p.starting, Last: last.Health, Resumed: last.resumedFor == [2]netip.Addr{path.Gateway, path.Gateway6},
		}})
	}
	h.watchGatewaysAndTests(ctx, ports, probe)
	h.watchResolvers(ctx, ports)
	h.monitor.Sweep()

	seen := make([]porthealth.Port, len(ports))
	for i, p := range ports {
		seen[i], p.undecided = p.checks, p.checks.Undecided()
	}
	for i, assessed := range porthealth.Assess(seen, time.Now()) {
		ports[i].health = assessed
	}
	topo.chooseEgress(ports, now.hostState)
	for _, p := range ports {
		h.logChange(p.port, p.checks.Last)
		kept := next[p.Selector()]
		if kept.Health = p.health; !p.undecided {
			kept.resumedFor = [2]netip.Addr{}
		}
	}
	h.ports = next
}

// isUplink reports whether a port's health is checked: it has a gateway or a test, or may get a gateway when it comes up.
func isUplink(p *port, path health.Path, probe config.Probe) bool {
	learns := p.DHCP || p.DHCP6 || p.SLAAC || p.Unmanaged
	return p.Gateway.IsValid() || p.Gateway6.IsValid() || path.Gateway.IsValid() || path.Gateway6.IsValid() ||
		p.Health != config.HealthTest{} || p.Management && probe.URL != "" || learns && path.Down() != nil
}

func (h *healthWatch) watch(ctx context.Context, p *checkedPort, c health.Check) *health.Verdict {
	return new(h.monitor.Watch(ctx, c, p.path))
}

func (h *healthWatch) watchGatewaysAndTests(ctx context.Context, ports []*checkedPort, probe config.Probe) {
	var suspectSince time.Time
	cheaperWorks := false
	for _, p := range ports {
		p.checks.Gateway4, p.checks.Gateway6 = h.watchGateway(ctx, p, p.path.Gateway), h.watchGateway(ctx, p, p.path.Gateway6)
		if p.connectivityCheck = testOf(p, probe); p.connectivityCheck.Link != "" && p.checks.Down == nil && (!p.Metered || !cheaperWorks) {
			p.checks.Test, p.checks.OwnTest = h.watch(ctx, p, p.connectivityCheck), p.Health != config.HealthTest{}
		}
		if cheaperWorks = cheaperWorks || p.checks.PresumedWorking(); p.checks.SuspectSince().After(suspectSince) {
			suspectSince = p.checks.SuspectSince()
		}
	}
	for _, p := range ports {
		if p.checks.Test == nil || !p.checks.Test.FailingSince.IsZero() {
			continue
		}
		h.monitor.Refresh(p.connectivityCheck, suspectSince)
		if failedAt, failed := h.failedContacts.Items()[p.Name]; failed {
			h.monitor.Refresh(p.connectivityCheck, time.Now().Add(failedAt-store.SinceBoot()))
		}
	}
}

func (h *healthWatch) watchGateway(ctx context.Context, p *checkedPort, gateway netip.Addr) *health.Verdict {
	switch {
	case !gateway.IsValid() || gateway.Is6() && !slices.ContainsFunc(p.path.Addresses, func(a netip.Prefix) bool { return a.Addr().Is6() }):
		return nil
	case gateway.IsUnspecified():
		return &health.Verdict{Known: true} // A point-to-point link has no neighbour to ask.
	}
	return h.watch(ctx, p, health.Check{Link: p.path.Link(), Target: health.Target{Neighbour: gateway}, Timing: gatewayTiming})
}

// testOf returns the check beyond a port's gateway, or the zero check if it has none.
func testOf(p *checkedPort, probe config.Probe) health.Check {
	target := health.Target{Ping: p.Health.ICMP, Connect: p.Health.TCP}
	switch {
	case p.Health.URL != "":
		target.Fetch = config.Probe{URL: p.Health.URL, CA: probe.CA}
	case p.Health != config.HealthTest{}:
	case p.Management && probe.URL != "":
		target.Fetch = config.Probe{URL: probe.URL, CA: probe.CA, Controller: probe.Controller}
	default:
		return health.Check{}
	}
	return health.Check{Link: p.path.Link(), Target: target, Timing: testTiming(p.Port)}
}

// watchResolvers queries the resolvers that the node uses, but only while a less preferred port has resolvers to
// switch to. So no query is sent on a node with one uplink, nor through a backup that is not needed.
func (h *healthWatch) watchResolvers(ctx context.Context, ports []*checkedPort) {
	ports = slices.DeleteFunc(slices.Clone(ports), func(p *checkedPort) bool {
		return p.checks.Down != nil || !p.checks.PresumedWorking() || len(p.path.DNS) == 0
	})
	for _, p := range ports[:max(len(ports)-1, 0)] {
		p.checks.Resolvers = h.watch(ctx, p, health.Check{Link: p.path.Link(), Target: health.Target{Resolvers: true}, Timing: resolverTiming})
		if !p.checks.Resolvers.Failing() {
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

// healthWarnings warns of the ports that are configured correctly but have no connectivity, and of the use of a backup port.
func healthWarnings(topo *topology) (unhealthy, onBackup []string) {
	for _, p := range topo.byPreference() {
		// A port without a carrier or an address needs no warning, as its pending status gives the reason.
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
func awaitedHealth(topo *topology) string {
	if p := lists.First(topo.ports, func(p *port) bool { return p.undecided && !p.Optional && p.health.State != status.Healthy }); p != nil {
		return fmt.Sprintf("is testing the health of port %q", p.Name)
	}
	return ""
}

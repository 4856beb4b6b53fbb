package nim

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/internal/store/journal"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// egress is the port by which the node's own traffic of one IP version leaves.
type egress struct {
	port    *port
	gateway netip.Addr
	// failedOver is true if the metrics of the ports' own routes would choose another port, so that a failover route is
	// needed.
	failedOver bool
	// overruled is true if another program's route keeps the traffic on an unhealthy port.
	overruled bool
	// passedOver has the ports that are preferred to port, and unhealthy.
	passedOver []*port
}

func (e egress) route() string {
	if e.gateway.Is6() {
		return "the node's IPv6 default route"
	}
	return "the node's default route"
}

// moveEvent describes the move of the node's default route from an earlier egress. The object of a failover and of its
// failback is the backup port.
func (e egress) moveEvent(last egress) journal.Entry {
	route, move := e.route(), fmt.Sprintf("from port %q to port %q", last.port.Name, e.port.Name)
	if failed := lists.First(e.passedOver, func(p *port) bool { return p.ID == last.port.ID }); failed != nil {
		return journal.Entryf(journal.Object(config.KindPort, e.port.Name), journal.Failover, "%s moves %s: %s", route, move, cmp.Or(failed.health.Reason, "it is being tested"))
	}
	if slices.ContainsFunc(last.passedOver, func(p *port) bool { return p.ID == e.port.ID }) {
		return journal.Entryf(journal.Object(config.KindPort, last.port.Name), journal.Failback, "%s moves back %s", route, move)
	}
	return journal.Entryf(journal.Object(config.KindPort, e.port.Name), journal.RouteMoved, "%s moves %s", route, move)
}

// costClass orders ports for the node's own traffic: management ports first, then by cost.
func (p *port) costClass() int {
	if p.Management {
		return int(p.Cost)
	}
	return 256 + int(p.Cost)
}

// compareCost orders ports by cost class, and puts a metered port behind the others of its class.
func compareCost(a, b *port) int {
	return cmp.Or(cmp.Compare(a.costClass(), b.costClass()), site.CompareCost(a.Port, b.Port))
}

func comparePreference(a, b *port) int {
	return cmp.Or(compareCost(a, b), cmp.Compare(a.Selector(), b.Selector()))
}

// byPreference returns the ports that are to have addresses, the preferred one first.
func (topo *topology) byPreference() []*port {
	ports := slices.DeleteFunc(slices.Clone(topo.ports), func(p *port) bool { return !p.Addressed() })
	slices.SortFunc(ports, comparePreference)
	return ports
}

// metric returns the metric of a port's routes in the main table, in the order of [topology.byPreference].
func (topo *topology) metric(p *port) int {
	metric := reserved.FirstPortMetric + reserved.MetricsPerCost*p.costClass()
	for _, other := range topo.ports {
		if other.Addressed() && other.costClass() == p.costClass() && comparePreference(other, p) < 0 {
			metric++
		}
	}
	return metric
}

// chooseEgress picks the egress port for each IP version. The ports must be in order of preference, with their health set. The
// healthiest port wins, and the most preferred among equals, so there is an egress even if no port is healthy.
func (topo *topology) chooseEgress(ports []*checkedPort, now hostState) {
	for _, version := range []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		candidates := slices.DeleteFunc(slices.Clone(ports), func(p *checkedPort) bool { return p.checks.Down != nil || !p.path.GatewayFor(version).IsValid() })
		if len(candidates) == 0 {
			continue
		}
		best := slices.MinFunc(candidates, func(a, b *checkedPort) int { return cmp.Compare(a.health.Penalty(version), b.health.Penalty(version)) })
		// A port can lose its address and keep its route for a moment, so every unhealthy port ahead of the best one counts.
		passedOver := slices.DeleteFunc(slices.Clone(ports[:slices.Index(ports, best)]), func(p *checkedPort) bool { return p.health.Penalty(version) == 0 })
		e, used := egress{port: best.port, gateway: best.path.GatewayFor(version)}, now.defaultRoute(kernel.DefaultPrefixFor(version))
		for _, p := range passedOver {
			e.passedOver = append(e.passedOver, p.port)
			// Only the routes that nim makes itself get a higher metric when the carrier is lost.
			demoted := !p.path.Carrier && !p.Unmanaged && (version.Is4() || !p.acceptsRA())
			e.failedOver = e.failedOver || !demoted && p.path.GatewayFor(version).IsValid()
			e.overruled = e.overruled || used.Link == p.path.Link() && used.Metric < reserved.FailoverMetric
		}
		topo.egress = append(topo.egress, e)
		if !e.overruled && slices.ContainsFunc(passedOver, func(p *checkedPort) bool { return compareCost(p.port, best.port) < 0 }) {
			best.health.Backup = true
		}
	}
}

// changeLog logs what an operator needs to reconstruct an outage: carriers, and moves of the default route.
type changeLog struct {
	carriers map[string]bool
	// lastEgress has the last egress of each IP version. The key is true for IPv6.
	lastEgress map[bool]egress
	// moves has the events of the moves that have not been recorded yet.
	moves []journal.Entry
	// backups has, for each IP version, the name of the port whose failover is in the journal and still in force.
	backups map[bool]string
}

// resume takes over the failover that an earlier process has recorded in this boot.
func (c *changeLog) resume(s *service.Service) {
	c.backups = map[bool]string{}
	if last, thisBoot := s.LastEvent(journal.Failover, journal.Failback, journal.RouteMoved); thisBoot && last.Code == journal.Failover {
		c.backups[false], c.backups[true] = last.Name(), last.Name()
	}
}

// noteBackup adds a failover for a route that uses a backup port without having moved there, as after a boot during an outage.
func (c *changeLog) noteBackup(e egress, moved bool) {
	failed := lists.First(e.passedOver, func(p *port) bool { return p.health.Reason != "" })
	switch is6 := e.gateway.Is6(); {
	case failed == nil:
		delete(c.backups, is6)
	case !moved && c.backups[is6] != e.port.Name:
		c.moves = append(c.moves, journal.Entryf(journal.Object(config.KindPort, e.port.Name), journal.Failover,
			"%s uses port %q in place of port %q: %s", e.route(), e.port.Name, failed.Name, failed.health.Reason))
		fallthrough
	default:
		c.backups[is6] = e.port.Name
	}
}

func (c *changeLog) update(log logrus.FieldLogger, topo *topology, statuses map[string]status.Port) {
	carriers := map[string]bool{}
	for _, p := range topo.ports {
		s, shown := statuses[p.ID]
		had, known := c.carriers[p.Selector()]
		carriers[p.Selector()] = s.Carrier
		switch log := log.WithField("port", p.Name); {
		case !shown || !known || had == s.Carrier:
		case s.Carrier:
			log.Info("the carrier is up")
		default:
			log.Warn("the carrier is lost")
		}
	}
	if c.carriers = carriers; c.lastEgress == nil {
		c.lastEgress = map[bool]egress{}
	}
	for _, e := range topo.egress {
		if e.overruled {
			continue
		}
		last := c.lastEgress[e.gateway.Is6()]
		moved := last.port != nil && last.port.Name != e.port.Name
		if c.noteBackup(e, moved); moved {
			log.WithField("to", kernel.DefaultPrefixFor(e.gateway)).Infof("the node's default route moves from port %q to port %q", last.port.Name, e.port.Name)
			c.moves = append(c.moves, e.moveEvent(last))
		}
		c.lastEgress[e.gateway.Is6()] = e
	}
}

package metrics

import (
	"strconv"

	"github.com/holdfast-edge/holdfast/internal/command/usage"
	"github.com/holdfast-edge/holdfast/internal/store/counters"
	"github.com/holdfast-edge/holdfast/internal/store/flowlog"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// The numbers of objects that get time series of their own. The first objects by name get them, so the choice changes only with the config.
// Containers get none, as each new container would add series for as long as Prometheus keeps them. Their networks' series count them.
const maxPorts, maxNetworks, maxInterfaces, maxRules = 100, 250, 250, 500

// first returns the beginning of a list, and puts the number of the objects that it leaves out.
func first[T any](o output, kind string, list []T, limit int) []T {
	o.put(omitted, float64(max(len(list)-limit, 0)), kind)
	return list[:min(len(list), limit)]
}

func (o output) counters(m trafficMetrics, c counters.Counters, labels ...string) {
	for direction, t := range map[string]counters.Traffic{"sent": c.Sent, "received": c.Received} {
		o.put(m.bytes, float64(t.Bytes), append(labels, direction)...)
		o.put(m.packets, float64(t.Packets), append(labels, direction)...)
		drops := map[string]uint64{"link": t.LinkDrops, "acl": t.ACLDrops, "limit": t.LimitDrops}
		if m == portTraffic {
			drops = map[string]uint64{"link": t.LinkDrops}
			o.put(portErrors, float64(t.Errors), append(labels, direction)...)
		}
		for cause, packets := range drops {
			o.put(m.drops, float64(packets), append(labels, direction, cause)...)
		}
	}
}

func (o output) ports(ports []status.Port, sample counters.Sample) {
	for _, p := range first(o, "port", ports, maxPorts) {
		o.put(portCarrier, boolValue(p.Carrier), p.ID, p.Name)
		o.put(portOptional, boolValue(p.Optional), p.ID, p.Name)
		o.put(portBackup, boolValue(p.Health.Backup), p.ID, p.Name)
		for _, state := range []status.HealthState{status.HealthUnknown, status.Healthy, status.Degraded, status.Unhealthy} {
			if p.Health.State != "" {
				o.put(portHealth, boolValue(p.Health.State == state), p.ID, p.Name, string(state))
			}
		}
		if counted, exists := sample.Ports[p.ID]; exists {
			o.counters(portTraffic, counted, p.ID, p.Name)
		}
	}
}

func (o output) networks(networks []status.Network, sample counters.Sample) {
	for _, n := range first(o, "network", networks, maxNetworks) {
		if counted, exists := sample.Networks[n.ID]; exists {
			o.counters(networkTraffic, counted, n.ID, n.Name)
		}
	}
}

// appInterface is an interface with the values of its labels.
type appInterface struct {
	counters.Interface
	labels [3]string
}

func (o output) apps(apps []status.App, sample counters.Sample, rules []flowlog.RuleCounters) {
	var interfaces []appInterface
	containers := 0.0
	for _, app := range apps {
		if app.Container != nil {
			containers++
			continue
		}
		for index, i := range app.Interfaces {
			interfaces = append(interfaces, appInterface{counters.Interface{AppID: app.ID, Link: i.HostInterface}, [3]string{app.ID, app.Name, strconv.Itoa(index)}})
		}
	}
	o.put(omitted, containers, "container")
	shown := map[counters.Interface][3]string{}
	for _, i := range first(o, "interface", interfaces, maxInterfaces) {
		if counted, exists := sample.Interfaces[i.Interface]; exists {
			shown[i.Interface] = i.labels
			o.counters(appTraffic, counted, i.labels[:]...)
		}
	}
	shownRules := 0
	for _, r := range rules {
		if of, exists := shown[counters.Interface{AppID: r.AppID, Link: r.Link}]; exists && shownRules < maxRules {
			shownRules++
			labels := append(of[:], usage.RuleName(r.RuleID))
			o.put(ruleConnections, float64(r.Connections), labels...)
			o.put(rulePackets, float64(r.Packets), labels...)
			o.put(ruleBytes, float64(r.Bytes), labels...)
			o.put(ruleDrops, float64(r.Drops), labels...)
		}
	}
	o.put(omitted, float64(len(rules)-shownRules), "rule")
}

// lossTotals adds up the flow log's losses over all interfaces, including the interfaces that have gone since an earlier scrape.
type lossTotals struct {
	last  map[counters.Interface][3]uint64
	total [3]uint64
}

func (l *lossTotals) update(losses []flowlog.Losses) {
	earlier := l.last
	l.last = make(map[counters.Interface][3]uint64, len(losses))
	for _, lost := range losses {
		key := counters.Interface{AppID: lost.AppID, Link: lost.Link}
		l.last[key] = [3]uint64{lost.Connections, lost.Drops, lost.Answers}
		for kind, now := range l.last[key] {
			if before := earlier[key][kind]; now >= before {
				now -= before
			}
			l.total[kind] += now
		}
	}
}

func (o output) losses(l lossTotals) {
	for i, kind := range [3]string{"connection", "drop", "dns_answer"} {
		o.put(flowLogLosses, float64(l.total[i]), kind)
	}
}

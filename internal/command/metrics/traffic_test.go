package metrics

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/counters"
	"github.com/holdfast-edge/holdfast/internal/store/flowlog"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// site is the objects and counters that a test puts in place of those of a stored node.
type site struct {
	status.Node
	sample counters.Sample
	flows  flowlog.Counters
	err    error
}

func object(kind string, number int) status.Object {
	name := fmt.Sprintf("%s%04d", kind, number)
	return status.Object{ID: name, Name: name, Condition: status.Condition{State: status.Online}}
}

var someTraffic = counters.Counters{
	Sent:     counters.Traffic{Bytes: 1000, Packets: 10, Errors: 1, LinkDrops: 2, ACLDrops: 3, LimitDrops: 4},
	Received: counters.Traffic{Bytes: 2000, Packets: 20},
}

func siteOf(ports, networks, apps, rulesOfEach int) *site {
	s := &site{sample: counters.Sample{
		Ports: map[string]counters.Counters{}, Networks: map[string]counters.Counters{}, Interfaces: map[counters.Interface]counters.Counters{},
	}}
	for i := range ports {
		s.Ports = append(s.Ports, status.Port{Object: object("port", i), Carrier: true, Health: status.Health{State: status.Degraded, Backup: true}})
		s.sample.Ports[s.Ports[i].ID] = someTraffic
	}
	for i := range networks {
		s.Networks = append(s.Networks, status.Network{Object: object("network", i)})
		s.sample.Networks[s.Networks[i].ID] = someTraffic
	}
	for i := range apps {
		s.addApp(status.App{Object: object("app", i)}, rulesOfEach)
	}
	return s
}

func (s *site) addApp(app status.App, rules int) {
	end := flowlog.Endpoint{App: app.Name, AppID: app.ID, Link: fmt.Sprint("hfv", len(s.Apps))}
	app.Interfaces = []status.Interface{{HostInterface: end.Link}}
	s.Apps, s.sample.Interfaces[counters.Interface{AppID: app.ID, Link: end.Link}] = append(s.Apps, app), someTraffic
	for rule := 1; rule <= rules; rule++ {
		s.flows.Rules = append(s.flows.Rules, flowlog.RuleCounters{Endpoint: end, Rule: rule, RuleID: acl.ID(rule), Connections: 5, Packets: 6, Bytes: 7, Drops: 8})
	}
}

func (s *site) collector() *collector {
	const sample = "../../../tests/samples/stored/format1-controller"
	c := newCollector(store.Dirs{Persist: sample + "/persist", Runtime: sample + "/run"})
	stored := c.readStatus()
	c.readStatus = func() status.Node {
		stored.Ports, stored.Networks, stored.Apps = s.Ports, s.Networks, s.Apps
		return stored
	}
	c.readCounters = func(status.Node) (counters.Sample, error) { return s.sample, nil }
	c.readRules = func(store.Dirs) (flowlog.Counters, error) { return s.flows, s.err }
	return c
}

func registryOf(c *collector) *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(c)
	return registry
}

// scrape returns the collector's page, and checks that the page has each of the wanted lines.
func scrape(t *testing.T, c *collector, wanted ...string) string {
	t.Helper()
	response := httptest.NewRecorder()
	promhttp.HandlerFor(registryOf(c), promhttp.HandlerOpts{}).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
	if response.Code != http.StatusOK {
		t.Fatal(response.Body)
	}
	for _, line := range wanted {
		if !strings.Contains(response.Body.String(), "\nholdfast_"+line+"\n") {
			t.Errorf("the page lacks %s", line)
		}
	}
	return response.Body.String()
}

func TestEachCounterHasItsSeries(t *testing.T) {
	scrape(t, siteOf(1, 1, 1, 2).collector(),
		`port_bytes_total{direction="sent",name="port0000",port="port0000"} 1000`,
		`port_errors_total{direction="sent",name="port0000",port="port0000"} 1`,
		`port_drops_total{cause="link",direction="sent",name="port0000",port="port0000"} 2`,
		`port_health{name="port0000",port="port0000",state="degraded"} 1`,
		`port_health{name="port0000",port="port0000",state="healthy"} 0`,
		`port_backup{name="port0000",port="port0000"} 1`,
		`network_packets_total{direction="received",name="network0000",network="network0000"} 20`,
		`network_drops_total{cause="acl",direction="sent",name="network0000",network="network0000"} 3`,
		`app_drops_total{app="app0000",cause="limit",direction="sent",interface="0",name="app0000"} 4`,
		`rule_connections_total{app="app0000",interface="0",name="app0000",rule="2"} 5`,
		`rule_packets_total{app="app0000",interface="0",name="app0000",rule="2"} 6`,
		`rule_bytes_total{app="app0000",interface="0",name="app0000",rule="2"} 7`,
		`rule_drops_total{app="app0000",interface="0",name="app0000",rule="2"} 8`,
		`counters_unreadable 0`)
}

func TestTheLargestNodeHasABoundedNumberOfSeries(t *testing.T) {
	page := scrape(t, siteOf(1000, 1000, 5000, 20).collector(),
		`omitted_objects{kind="port"} 900`, `omitted_objects{kind="network"} 750`,
		`omitted_objects{kind="interface"} 4750`, `omitted_objects{kind="rule"} 99500`)
	// The stored node has few networks, so it lacks most of the series of free_addresses.
	const documented, freeAddresses = 10_000, 1000
	if series := strings.Count(page, "\nholdfast_") + freeAddresses; series > documented {
		t.Errorf("there are %d series", series)
	}
}

func TestContainersAddNoSeries(t *testing.T) {
	s := siteOf(1, 1, 1, 1)
	before := scrape(t, s.collector())
	s.addApp(status.App{Object: object("pod", 1), Container: &status.Container{}}, 1)
	after := scrape(t, s.collector(), `omitted_objects{kind="container"} 1`, `omitted_objects{kind="rule"} 1`)
	if strings.Count(after, "\n") != strings.Count(before, "\n") {
		t.Errorf("a container has added series:\n%s", after)
	}
}

func TestLossesDoNotFallWhenAnAppLeaves(t *testing.T) {
	s := siteOf(0, 0, 0, 0)
	c, a, b := s.collector(), flowlog.Endpoint{AppID: "a"}, flowlog.Endpoint{AppID: "b"}
	for _, step := range []struct {
		losses []flowlog.Losses
		err    error
		want   int
	}{
		{[]flowlog.Losses{{Endpoint: a, Drops: 10}, {Endpoint: b, Drops: 5}}, nil, 15},
		{[]flowlog.Losses{{Endpoint: b, Drops: 7}}, nil, 17},
		{nil, errors.New("unreadable"), 17},
		{[]flowlog.Losses{{Endpoint: b, Drops: 7}}, nil, 17},
		{[]flowlog.Losses{{Endpoint: b, Drops: 1}}, nil, 18},
	} {
		s.flows.Losses, s.err = step.losses, step.err
		scrape(t, c, fmt.Sprint(`flow_log_losses_total{kind="drop"} `, step.want), fmt.Sprint("counters_unreadable ", boolValue(step.err != nil)))
	}
}

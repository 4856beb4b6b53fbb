// Package metrics shows a node's status to Prometheus. It reads the stores and the links' counters at each scrape, and needs no service.
package metrics

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/counters"
	"github.com/holdfast-edge/holdfast/internal/store/flowlog"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Serve listens at once, and answers in the background until ctx ends.
func Serve(ctx context.Context, address string, dirs store.Dirs) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("serve metrics: %w", err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(newCollector(dirs))
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	go serve(ctx, listener, routes)
	return nil
}

type collector struct {
	dirs         store.Dirs
	mutex        sync.Mutex
	readStatus   func() status.Node
	readCounters func(status.Node) (counters.Sample, error)
	readRules    func(store.Dirs) (flowlog.Counters, error)
	losses       lossTotals
}

func newCollector(dirs store.Dirs) *collector {
	return &collector{
		dirs: dirs, readStatus: status.NewReader(dirs.Persist, dirs.Runtime).Read,
		readCounters: counters.NewReader(dirs).Read, readRules: flowlog.ReadCounters,
	}
}

func (*collector) Describe(chan<- *prometheus.Desc) {}

func (c *collector) Collect(samples chan<- prometheus.Metric) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	n, out := c.readStatus(), output(samples)
	out.put(converged, boolValue(n.Converged))
	out.put(generation, float64(n.Generation))
	out.put(warnings, float64(len(n.Warnings)))
	out.put(fallback, boolValue(n.Probe != nil && n.Probe.State == status.ProbeFallback))
	if n.Controller != nil {
		out.put(lastContact, float64(max(n.Controller.LastContact.Unix(), 0)))
	}
	out.objects(n)
	out.health(n.Ports)
	c.collectTraffic(out, n)
	for _, service := range n.Services {
		health := pubsub.NewSubscriber(c.dirs.Health(service.Name))
		healths, usages := store.Healths.Table(health), store.Usages.Table(health)
		health.Update()
		out.service(service, healths.Items()[store.Only], n.Generation)
		out.usage(usages.Items()[store.Only])
	}
}

func (c *collector) collectTraffic(out output, n status.Node) {
	sample, countersErr := c.readCounters(n)
	flows, flowsErr := c.readRules(c.dirs)
	out.put(countersUnreadable, boolValue(countersErr != nil || flowsErr != nil))
	out.ports(n.Ports, sample)
	out.networks(n.Networks, sample)
	out.apps(n.Apps, sample, flows.Rules)
	if flowsErr == nil {
		c.losses.update(flows.Losses)
	}
	out.losses(c.losses)
}

type output chan<- prometheus.Metric

func (o output) put(m metric, value float64, labels ...string) {
	if sample, err := prometheus.NewConstMetric(m.desc, m.kind, value, labels...); err == nil {
		o <- sample
	}
}

func boolValue(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

func (o output) health(ports []status.Port) {
	backup, unhealthy := false, 0.0
	for _, p := range ports {
		backup = backup || p.Health.Backup
		unhealthy += boolValue(p.Health.State == status.Unhealthy && (!p.Optional || p.Done()))
	}
	o.put(onBackup, boolValue(backup))
	o.put(unhealthyPorts, unhealthy)
}

func (o output) service(s status.Service, health store.Health, newest uint64) {
	o.put(running, boolValue(s.Running), s.Name)
	o.put(stale, boolValue(s.Stale), s.Name)
	o.put(lag, float64(newest-min(s.Generation, newest)), s.Name)
	o.put(repairs, float64(s.Repairs), s.Name)
	o.put(restarts, float64(max(health.Starts, 1)-1), s.Name)
	o <- prometheus.MustNewConstSummary(reconciling, health.Configs, health.Reconciling.Seconds(), nil, s.Name)
}

func (o output) usage(u store.Usage) {
	for id, free := range u.FreeAddresses {
		o.put(freeAddresses, float64(free), id)
	}
	for backend, packets := range u.Denied {
		o.put(aclDrops, float64(packets), string(backend))
	}
}

func (o output) objects(n status.Node) {
	for kind, only := range map[config.Kind]status.Node{
		config.KindPort: {Ports: n.Ports}, config.KindNetwork: {Networks: n.Networks},
		config.KindApp: {Apps: n.Apps}, config.KindDevice: {Devices: n.Devices},
	} {
		counts := map[status.State]int{status.Online: 0, status.Pending: 0, status.Error: 0, status.Deleting: 0, status.Inactive: 0}
		for _, object := range only.Objects() {
			counts[object.State]++
		}
		for state, count := range counts {
			o.put(objects, float64(count), string(kind), string(state))
		}
	}
	differing := 0.0
	for _, device := range n.Devices {
		differing += boolValue(len(device.Differences) > 0)
	}
	o.put(mismatches, differing)
}

package ovs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

const (
	flowsKind = "OVS flows"
	// feedBundleSize is the size in bytes of a bundle of feeds' entries, which is some thousands of flows.
	feedBundleSize = 1 << 20
	// timeoutPerFlow is several times what comparing one flow takes.
	timeoutPerFlow = 200 * time.Microsecond
)

var flowsNeed = kernel.Need(flowsKind, flows{}.Name(), "its number may have been another's")

// flows is all flows as one item, because every change must be one OpenFlow bundle. An observed item says how the bridge differed from the
// item's pipeline when the flow monitor's version was asOf.
type flows struct {
	pipeline *Pipeline
	difference
	asOf uint64
}

func (flows) Name() string            { return "of " + reserved.OVSBridge }
func (flows) Owner() string           { return reserved.OVSBridge }
func (flows) Needs() []reconcile.Need { return []reconcile.Need{bridgeNeed} }

// flowsDriver reconciles the bridge's flows. It asks OVS for a comparison only after a change that it did not make itself.
type flowsDriver struct {
	*Switch
	observed timedCache[flows]
	bundles  uint64
	// installed has the pipeline that the bridge was known to have at the monitor's version asOf, if any.
	installed flows
}

func (d *flowsDriver) Observe() (map[string]flows, error) {
	db, err := d.observe()
	if err != nil || !db.hasOurBridge() {
		return nil, err
	}
	if err := d.flowMonitor.err(); err != nil && d.wanted {
		return nil, err
	} else if err != nil {
		return nil, nil
	}
	version := d.flowMonitor.version.Load() + d.bundles + d.pipeline.version()
	have, err := d.observed.get(version, time.Duration(len(d.pipeline.flows))*timeoutPerFlow, func(ctx context.Context) (flows, error) {
		if d.dropFlows {
			if _, err := d.ofctl(ctx, nil, "del-flows", ourFlows); err != nil {
				return flows{}, err
			}
			d.dropFlows = false
		}
		return d.differenceFrom(ctx, d.pipeline)
	})
	if err != nil {
		d.flowMonitor.reconnect()
	}
	if err != nil || len(have.pipeline.flows)+len(have.stale) == 0 {
		return nil, err
	}
	return map[string]flows{have.Name(): have}, nil
}

func (d *flowsDriver) differenceFrom(ctx context.Context, p *Pipeline) (f flows, err error) {
	f = flows{pipeline: p, asOf: d.flowMonitor.version.Load()}
	switch known := d.installed.pipeline; {
	case known == nil || d.installed.asOf != f.asOf || known.keepsUnderlay || p.keepsUnderlay:
		f.difference, err = d.compare(ctx, p)
	case known.version() != p.version():
		f.difference = known.differenceTo(p)
	}
	if err == nil && f.none() {
		d.installed = f
	}
	return f, err
}

func (*flowsDriver) Compare(have, want flows) reconcile.Difference {
	return kernel.UpdateUnless(have.pipeline.version() == want.pipeline.version() && have.none())
}

func (*flowsDriver) Atomic() bool { return false }

// ApplyBatch makes the driver a [reconcile.Batcher], so that the reconciler does not call Observe during a change.
func (d *flowsDriver) ApplyBatch(ctx context.Context, changes []reconcile.Change[flows]) []error {
	return []error{d.Apply(ctx, changes[0])}
}

func (d *flowsDriver) Apply(ctx context.Context, change reconcile.Change[flows]) (err error) {
	want, have := new(Pipeline), change.Have
	if change.Want != nil {
		want = change.Want.pipeline
	}
	if have == nil || have.pipeline.version() != want.version() {
		have = new(flows)
		*have, err = d.differenceFrom(ctx, want)
	}
	if err != nil || want.err != nil {
		return errors.Join(err, want.err)
	}
	d.bundles, d.installed = d.bundles+1, flows{}
	main, fromFeed, events := have.bundles()
	timeout := time.Second + time.Duration(len(events))*timeoutPerFlow
	// The next network with a zone's number must not inherit its conntrack entries. Flush them before the bundle as well as after: if we
	// are killed after the bundle, no flow names the zone any more.
	if err := d.flush(ctx, have.zones); err != nil {
		return err
	}
	d.ownEvents.expect(events)
	defer d.ownEvents.expect(nil)
	if err := d.send(ctx, main); err != nil {
		return err
	}
	if err := d.send(ctx, fromFeed...); err != nil {
		return err
	}
	if d.ownEvents.await(ctx, timeout) {
		d.installed = flows{pipeline: want, asOf: have.asOf}
	}
	return d.flush(ctx, have.zones)
}

// send keeps two bundles in flight, so that ovs-ofctl parses one while OVS commits the other.
func (t tools) send(ctx context.Context, bundles ...[]byte) error {
	var two errgroup.Group
	two.SetLimit(2)
	for _, bundle := range bundles {
		two.Go(func() error {
			_, err := t.ofctl(ctx, bytes.NewReader(bundle), "-O OpenFlow14 --bundle add-flows", "-")
			return err
		})
	}
	return two.Wait()
}

func (t tools) flush(ctx context.Context, zones map[int]bool) error {
	for zone := range zones {
		if _, err := t.ofctl(ctx, nil, "ct-flush-zone", fmt.Sprint(zone)); err != nil {
			return err
		}
	}
	return nil
}

// bundles returns the commands that remove the difference, and the events that they will cause. On a bridge without flows, the
// entries from feeds go in later bundles: traffic need not wait for them, as it can be flooded.
func (f flows) bundles() (main []byte, fromFeed [][]byte, events map[flowChange]bool) {
	events = make(map[flowChange]bool, len(f.stale)+len(f.missing))
	wanted := maps.Clone(f.missing)
	for cookie := range f.stale {
		if main = fmt.Appendf(main, "delete cookie=%#x/-1\n", cookie); cookie&learntBit == 0 {
			events[flowChange{cookie, true}] = true
		}
		if f.pipeline.flows[cookie] != nil {
			wanted[cookie] = true
		}
	}
	later := func(flow *flow) bool { return f.emptyBridge && flow.fromFeed }
	size := 0
	for cookie := range wanted {
		if flow := f.pipeline.flows[cookie]; !later(flow) {
			size += flow.lineSize()
		}
	}
	main = slices.Grow(main, size)
	for cookie := range wanted {
		flow, into := f.pipeline.flows[cookie], &main
		if later(flow) {
			if len(fromFeed) == 0 || len(fromFeed[len(fromFeed)-1]) > feedBundleSize {
				fromFeed = append(fromFeed, nil)
			}
			into = &fromFeed[len(fromFeed)-1]
		}
		*into, events[flowChange{cookie, false}] = flow.appendLine(*into), true
	}
	return main, fromFeed, events
}

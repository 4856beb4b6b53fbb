package ovs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

const (
	flowsKind = "OVS flows"
	// fedBundleSize is in bytes, and makes some thousands of flows.
	fedBundleSize = 1 << 20
	// timeoutPerFlow is several times what comparing one flow takes.
	timeoutPerFlow = 200 * time.Microsecond
)

var flowsNeed = kernel.Need(flowsKind, flows{}.Name(), "its number may have been another's")

// flows is all flows as one item, because every change must be one bundle. An observed item says how the bridge differed from
// its pipeline at one version of the monitor.
type flows struct {
	pipeline *Pipeline
	difference
	asOf uint64
}

func (flows) Name() string            { return "of " + reserved.OVSBridge }
func (flows) Owner() string           { return reserved.OVSBridge }
func (flows) Needs() []reconcile.Need { return []reconcile.Need{bridgeNeed} }

// flowsDriver asks OVS for a comparison only after a change that was not its own.
type flowsDriver struct {
	*Switch
	observed kernel.Cache[flows]
	timeout  growingTimeout
	bundles  uint64
	// installed has a pipeline if the bridge had exactly that pipeline at the version asOf.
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
	have, err := d.observed.Get(d.flowMonitor.version.Load()+d.bundles+d.pipeline.version(), func() (have flows, err error) {
		err = d.timeout.read(time.Duration(len(d.pipeline.flows))*timeoutPerFlow, func(ctx context.Context) (err error) {
			if d.dropFlows {
				if _, err := d.ofctl(ctx, nil, "del-flows", ourFlows); err != nil {
					return err
				}
				d.dropFlows = false
			}
			have, err = d.differenceFrom(ctx, d.pipeline)
			return err
		})
		return have, err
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

// ApplyBatch keeps the bridge from being observed while it changes.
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
	main, fed, echoes := have.bundles()
	timeout := time.Second + time.Duration(len(echoes))*timeoutPerFlow
	// The next network with that number must not inherit the conntrack entries. Flush them before the bundle too: if we are killed
	// after it, no flow names the zone any more.
	err = d.flush(ctx, have.zones)
	d.echo.expect(echoes)
	if err == nil {
		err = d.send(ctx, main)
	}
	if err == nil {
		err = d.send(ctx, fed...)
	}
	if err != nil {
		timeout = 0
	}
	if d.echo.await(ctx, timeout) && err == nil {
		d.installed = flows{pipeline: want, asOf: have.asOf}
	}
	if err != nil {
		return err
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

func (t tools) flush(ctx context.Context, zones map[string]bool) error {
	for zone := range zones {
		if _, err := t.ofctl(ctx, nil, "ct-flush-zone", zone); err != nil {
			return err
		}
	}
	return nil
}

// bundles returns the commands that remove the difference, and the events that they will cause. On a bridge without flows, the
// entries from feeds go in later bundles: traffic need not wait for them, as it can be flooded.
func (f flows) bundles() (main []byte, fed [][]byte, echoes map[flowChange]bool) {
	echoes = make(map[flowChange]bool, len(f.stale)+len(f.missing))
	wanted := maps.Clone(f.missing)
	for cookie := range f.stale {
		if main = fmt.Appendf(main, "delete cookie=%#x/-1\n", cookie); cookie&learntBit == 0 {
			echoes[flowChange{cookie, true}] = true
		}
		if f.pipeline.flows[cookie] != nil {
			wanted[cookie] = true
		}
	}
	for cookie := range wanted {
		flow, into := f.pipeline.flows[cookie], &main
		if f.bare && flow.fed {
			if len(fed) == 0 || len(fed[len(fed)-1]) > fedBundleSize {
				fed = append(fed, nil)
			}
			into = &fed[len(fed)-1]
		}
		*into, echoes[flowChange{cookie, false}] = flow.appendLine(*into), true
	}
	return main, fed, echoes
}

package ovs

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	of "github.com/digitalocean/go-openvswitch/ovs"

	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

const (
	flowsKind = "OVS flows"
	// patiencePerFlow is some times what a comparison takes.
	patiencePerFlow = 200 * time.Microsecond
)

var (
	flowsNeed  = kernel.Need(flowsKind, flows{}.Name(), "its number may have been another's")
	zoneText   = regexp.MustCompile(`\bzone=(\d+)`)
	cookieText = regexp.MustCompile(`\bcookie=(0x[[:xdigit:]]+)`)
)

// flows is one item, as a change of any must be one bundle. An observed one says how the bridge
// differs from its pipeline.
type flows struct {
	pipeline *Pipeline
	// missing and stale have cookies. That of a flow which was tampered with is in both.
	missing, stale map[uint64]bool
	// zones has those of connection tracking that only stale flows use.
	zones []string
}

func (flows) Name() string            { return "of " + Bridge }
func (flows) Owner() string           { return Bridge }
func (flows) Needs() []reconcile.Need { return []reconcile.Need{bridgeNeed} }

// cookieOf returns the first in a line, if that has our mark.
func cookieOf(line string) (cookie uint64, ours bool) {
	own, _, _ := strings.Cut(line, "actions=")
	if parts := cookieText.FindStringSubmatch(own); parts != nil {
		cookie, _ = strconv.ParseUint(parts[1], 0, 64)
	}
	return cookie, cookie&markMask == cookieMark
}

// flowEvent passes over what is learnt, which never rests.
func (s *Switch) flowEvent(line string) bool {
	if cookie, ours := cookieOf(line); ours && cookie&learntBit != 0 {
		if strings.Contains(line, fmt.Sprintf(" table=%d ", seen)) {
			s.addressesLearnt.Add(1)
		}
		return false
	}
	isAnswer := strings.Contains(line, "FLOW_MONITOR reply") && !strings.Contains(line, "(xid=0x0)")
	return isAnswer || strings.HasPrefix(line, " event=") || strings.Contains(line, "MONITOR_RESUMED")
}

type flowsDriver struct {
	*Switch
	observed kernel.Cache[flows]
	patience patience
}

func (d *flowsDriver) Observe() (map[string]flows, error) {
	db, err := d.observe()
	if err != nil || !db.bridge.ours() {
		return nil, err
	}
	if err := d.ofFlows.err(); err != nil && d.wanted {
		return nil, err
	} else if err != nil {
		return nil, nil
	}
	have, err := d.observed.Get(d.ofFlows.version.Load()+d.changes.Load()+d.pipeline.version(), func() (have flows, err error) {
		err = d.patience.read(time.Duration(len(d.pipeline.flows))*patiencePerFlow, func(ctx context.Context) (err error) {
			if d.dropFlows {
				if _, err := d.run(ctx, nil, "ovs-ofctl", "del-flows", "unix:"+d.openFlow(), fmt.Sprintf("cookie=%#x/%#x", cookieMark, uint64(markMask))); err != nil {
					return err
				}
				d.dropFlows = false
			}
			have, err = d.compare(ctx, d.pipeline)
			return err
		})
		return have, err
	})
	if err != nil {
		d.ofFlows.distrust()
	}
	if err != nil || len(have.pipeline.flows)+len(have.stale) == 0 {
		return nil, err
	}
	return map[string]flows{have.Name(): have}, nil
}

func (p *Pipeline) version() uint64 {
	if p.holdsUnderlay {
		return p.digest + 1<<40
	}
	return p.digest
}

var inPortText = regexp.MustCompile(`\bin_port=(\d+)`)

func fromUnderlay(line string) bool {
	parts := inPortText.FindStringSubmatch(line)
	if parts == nil {
		return false
	}
	number, _ := strconv.Atoi(parts[1])
	return isUnderlay(number)
}

// compare leaves it to OVS to say what is the same, since it does not print a flow as it was given.
func (t tools) compare(ctx context.Context, p *Pipeline) (flows, error) {
	output, err := t.run(ctx, bytes.NewReader(p.text.Bytes()), "ovs-ofctl", "-O", of.ProtocolOpenFlow14, "--no-names", "diff-flows", "unix:"+t.openFlow(), "/dev/stdin")
	const differs = 2
	if exit, ended := errors.AsType[*exec.ExitError](err); err != nil && (!ended || exit.ExitCode() != differs) {
		return flows{}, err
	}
	f := flows{pipeline: p, missing: map[uint64]bool{}, stale: map[uint64]bool{}}
	for line := range strings.Lines(string(output)) {
		switch cookie, ours := cookieOf(line); {
		case !ours:
		case line[0] == '+':
			f.missing[cookie] = true
		case !p.learning[cookie] && (!p.holdsUnderlay || !fromUnderlay(line)):
			f.stale[cookie] = true
			if zone := zoneText.FindStringSubmatch(line); zone != nil && !p.zones[zone[1]] && !slices.Contains(f.zones, zone[1]) {
				f.zones = append(f.zones, zone[1])
			}
		}
	}
	return f, nil
}

func (*flowsDriver) Compare(have, want flows) reconcile.Difference {
	return kernel.UpdateUnless(have.pipeline.version() == want.pipeline.version() && len(have.missing)+len(have.stale) == 0)
}

func (d *flowsDriver) Apply(ctx context.Context, change reconcile.Change[flows]) (err error) {
	defer d.changes.Add(1)
	want, have := newPipeline(), change.Have
	if change.Want != nil {
		want = change.Want.pipeline
	}
	if have == nil || have.pipeline.version() != want.version() {
		have = new(flows)
		*have, err = d.compare(ctx, want)
	}
	if err := errors.Join(err, want.err); err != nil {
		return err
	}
	client := of.New(of.Protocols([]string{of.ProtocolOpenFlow14}), of.Pipe(func(stdin io.Reader, program string, args ...string) ([]byte, error) {
		_, err = d.run(ctx, stdin, program, args...)
		return nil, err
	}))
	failure := client.OpenFlow.AddFlowBundle("unix:"+d.openFlow(), func(bundle *of.FlowTransaction) error {
		for cookie := range have.stale {
			bundle.Delete(&of.MatchFlow{Cookie: cookie, Table: of.AnyTable})
		}
		for cookie, flow := range want.flows {
			if have.missing[cookie] || have.stale[cookie] {
				bundle.Add(flow)
			}
		}
		return bundle.Commit()
	})
	// The next network with that number must not inherit its connections.
	for _, zone := range have.zones {
		if err == nil && failure == nil {
			_, err = d.run(ctx, nil, "ovs-ofctl", "ct-flush-zone", "unix:"+d.openFlow(), zone)
		}
	}
	return cmp.Or(err, failure)
}

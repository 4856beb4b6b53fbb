package ovs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
)

var ourFlows = fmt.Sprintf("cookie=%#x/%#x", reserved.FlowCookie, uint64(reserved.FlowCookieMask))

// difference lists the flows of a pipeline that the bridge lacks, and the flows of ours that it should not have.
type difference struct {
	// missing and stale are sets of cookies. The cookie of a flow that someone has edited is in both.
	missing, stale map[uint64]bool
	// zones has the conntrack zones that only stale flows use.
	zones map[int]bool
	// emptyBridge is true if the bridge has no flow of ours.
	emptyBridge bool
}

func (d difference) none() bool { return len(d.missing)+len(d.stale) == 0 }

// cookieOf returns a listed flow's cookie, not that of its learn action, and whether the flow is ours.
func cookieOf(line string) (cookie uint64, ours bool) {
	own, _, _ := strings.Cut(line, "actions=")
	cookie = numberAfter(own, "cookie=")
	return cookie, isOurs(cookie)
}

func isOurs(cookie uint64) bool { return cookie&reserved.FlowCookieMask == reserved.FlowCookie }

func keysOnlyIn[K comparable, V any](a, b map[K]V) map[K]bool {
	only := map[K]bool{}
	for key := range a {
		if _, both := b[key]; !both {
			only[key] = true
		}
	}
	return only
}

// differenceTo compares two pipelines, for a bridge that is known to have exactly p. It leaves out learnt flows, which OVS
// deletes with the flow that made them.
func (p *Pipeline) differenceTo(next *Pipeline) difference {
	return difference{keysOnlyIn(next.flows, p.flows), keysOnlyIn(p.flows, next.flows), keysOnlyIn(p.zones, next.zones), len(p.flows) == 0}
}

// compare lets ovs-ofctl find the difference, since OVS does not print a flow as it was written.
func (t tools) compare(ctx context.Context, p *Pipeline) (difference, error) {
	if count, err := t.aggregate(ctx, ourFlows, "flow_count="); err != nil || count == 0 {
		return new(Pipeline).differenceTo(p), err
	}
	size := 0
	for _, flow := range p.flows {
		size += flow.lineSize()
	}
	text := make([]byte, 0, size)
	for _, flow := range p.flows {
		text = flow.appendLine(text)
	}
	output, err := t.ofctl(ctx, bytes.NewReader(text), "-O OpenFlow14 diff-flows", "/dev/stdin")
	const differs = 2
	if exit, ended := errors.AsType[*exec.ExitError](err); err != nil && (!ended || exit.ExitCode() != differs) {
		return difference{}, err
	}
	d := difference{missing: map[uint64]bool{}, stale: map[uint64]bool{}, zones: map[int]bool{}}
	for line := range strings.Lines(string(output)) {
		switch cookie, ours := cookieOf(line); {
		case !ours:
		case line[0] == '+':
			d.missing[cookie] = true
		case !p.learntCookies[cookie] && (!p.keepsUnderlay || !isUnderlay(int(numberAfter(line, "in_port=")))):
			d.stale[cookie] = true
			_, actions, _ := strings.Cut(line, "actions=")
			if zone := int(numberAfter(actions, "zone=")); zone != 0 && !p.zones[zone] {
				d.zones[zone] = true
			}
		}
	}
	return d, nil
}

package firewall

import (
	"bytes"
	"maps"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/testkit/golden"
)

func TestAKernelWithoutFlowLoggingGetsThePlainRuleset(t *testing.T) {
	golden.Each(t, func(t *testing.T, sample golden.Sample) {
		logging := compileSite(sample.Site(), Host{}, &whole{})
		lacking, switchedOff := digests(compileSite(sample.Site(), Host{LacksFlowLog: true}, logging)), sample.Site()
		for _, n := range switchedOff.Networks {
			n.NoFlowLog = true
		}
		if !maps.Equal(lacking, digests(compileSite(switchedOff, Host{}, &whole{}))) {
			t.Error("the ruleset differs from that with flow_log: false")
		}
		for name := range lacking {
			if strings.Contains(name, " recent_") || strings.Contains(name, " log_") {
				t.Errorf("the ruleset has %s", name)
			}
		}
	})
}

// A kernel such as 6.1 validates a chain once for each path to it, at each commit.
func TestNoACLLeadsToTheChainsOfTheLog(t *testing.T) {
	ofACL, allowed := regexp.MustCompile(`^inet chain hfv\d+_(in|out)`), regexp.MustCompile(`^inet chain (hfv\d+_out_hairpin|refused)$`)
	var checked atomic.Int64
	t.Cleanup(func() {
		if checked.Load() == 0 {
			t.Error("no ACL leads to any chain")
		}
	})
	golden.Each(t, func(t *testing.T, sample golden.Sample) {
		for name, o := range byName(compile(sample, &whole{})) {
			for _, need := range o.Needs() {
				if (ofACL.MatchString(name) || name == "inet chain refused") && strings.Contains(need.Key.Name, " chain ") {
					if checked.Add(1); !allowed.MatchString(need.Key.Name) {
						t.Errorf("%s leads to %s", name, need.Key.Name)
					}
				}
			}
		}
	})
}

// Another program can put a set with any key in place of ours, until the next repair.
func FuzzFlowKey(f *testing.F) {
	for _, size := range []int{0, 16, 20, 40, 44} {
		f.Add(bytes.Repeat([]byte{0xff}, size))
	}
	f.Fuzz(func(t *testing.T, key []byte) {
		for _, set := range FlowSets() {
			if flow, ok := set.Parse(key); ok && (!flow.Client.IsValid() || flow.Client.Addr().Is6() != (set.version == ipv6) || !flow.Destination.IsValid()) {
				t.Errorf("%s parses %x as %v", set.Name, key, flow)
			}
		}
	})
}

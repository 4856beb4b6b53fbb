package firewall

import (
	"bytes"
	"maps"
	"strings"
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

package failover

import (
	"testing"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

func TestARouteMovesOnlyToAPortThatIsKnownToBeBetter(t *testing.T) {
	good, unknown, silent, pulled := hopHealth{}, hopHealth{unknown: true}, hopHealth{penalty: targetFails}, hopHealth{penalty: noCarrier}
	standby := hopHealth{standby: true}
	for name, test := range map[string]struct {
		prefer bool
		hops   [][]hopHealth
		want   string
	}{
		"stays where it has failed over": {false, [][]hopHealth{{good, good}, {silent, good}, {good, good}, {good, silent}}, "abba"},
		"returns to the cheaper port":    {true, [][]hopHealth{{good, good}, {silent, good}, {unknown, good}, {good, good}}, "abba"},
		"stays while all fail":           {true, [][]hopHealth{{good, good}, {silent, silent}, {silent, unknown}}, "aaa"},
		"leaves a pulled cable at once":  {true, [][]hopHealth{{good, good}, {pulled, unknown}, {pulled, silent}}, "abb"},
		"never moves to a standby port":  {true, [][]hopHealth{{good, standby}, {unknown, standby}, {silent, unknown}, {silent, good}}, "aaab"},
		"a late port is no failure":      {false, [][]hopHealth{{pulled, good}, {good, good}}, "ba"},
	} {
		r := &site.Route{Route: config.Route{PreferLowerCost: test.prefer}}
		for _, name := range []string{"a", "b"} {
			r.Hops = append(r.Hops, site.Hop{Port: &site.Port{Port: config.Port{Object: config.Object{Name: name}}}})
		}
		got, last := "", lastChoice{}
		for _, hops := range test.hops {
			choice := choose(r, hops, last)
			last = lastChoice{port: choice.Hop.Port.Name, failedOver: choice.FailedOver}
			got += last.port
		}
		if got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

package failover

import (
	"testing"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

func TestARouteMovesOnlyToAPortThatIsKnownToBeBetter(t *testing.T) {
	good, unknown, silent, pulled := mark{}, mark{unknown: true}, mark{weight: silentTarget}, mark{weight: noCarrier}
	resting := mark{resting: true}
	for name, test := range map[string]struct {
		prefer bool
		marks  [][]mark
		want   string
	}{
		"stays where it has failed over": {false, [][]mark{{good, good}, {silent, good}, {good, good}, {good, silent}}, "abba"},
		"returns to the cheaper port":    {true, [][]mark{{good, good}, {silent, good}, {unknown, good}, {good, good}}, "abba"},
		"stays while all fail":           {true, [][]mark{{good, good}, {silent, silent}, {silent, unknown}}, "aaa"},
		"leaves a pulled cable at once":  {true, [][]mark{{good, good}, {pulled, unknown}, {pulled, silent}}, "abb"},
		"never moves to a resting port":  {true, [][]mark{{good, resting}, {unknown, resting}, {silent, unknown}, {silent, good}}, "aaab"},
		"a late port is no failure":      {false, [][]mark{{pulled, good}, {good, good}}, "ba"},
	} {
		r := &site.Route{Route: config.Route{PreferLowerCost: test.prefer}}
		for _, name := range []string{"a", "b"} {
			r.Hops = append(r.Hops, site.Hop{Port: &site.Port{Port: config.Port{Object: config.Object{Name: name}}}})
		}
		got, last := "", memory{}
		for _, marks := range test.marks {
			choice := choose(r, marks, last)
			last = memory{port: choice.Hop.Port.Name, failedOver: choice.FailedOver}
			got += last.port
		}
		if got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

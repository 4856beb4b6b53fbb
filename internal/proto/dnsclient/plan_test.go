package dnsclient

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestPlan(t *testing.T) {
	metered := candidate{server: Server{LastResort: true}}
	for name, test := range map[string]struct {
		candidates []candidate
		want       string
	}{
		"unknown resolvers": {[]candidate{{}, {}}, "0s udp0, 300ms udp1, 1.3s again0, 1.3s again1, 2.3s tcp0, 2.3s tcp1"},
		"no wait for a silent one": {
			[]candidate{{history: history{silent: true}}, {}}, "0s udp0, 0s udp1, 1s again0, 1s again1, 2s tcp0, 2s tcp1"},
		"one that takes only TCP": {[]candidate{{history: history{tcpSince: time.Now()}}}, "0s tcp0, 1s again0, 2s udp0"},
		"a last resort":           {[]candidate{{}, metered}, "0s udp0, 1s again0, 1s ping0, 2s tcp0, 3s udp1, 4s again1"},
		"later behind a slow one": {
			[]candidate{{history: history{roundTrip: 2 * time.Second}}, metered}, "0s udp0, 3s again0, 3s ping0, 4s tcp0, 5s udp1, 6s again1"},
		"sooner behind a silent one": {
			[]candidate{{history: history{silent: true}}, metered}, "0s udp0, 300ms udp1, 1.3s again1, 1.3s again0, 2.3s tcp1, 2.3s tcp0"},
	} {
		for rank := range test.candidates {
			test.candidates[rank].rank = rank
		}
		var steps []string
		var at time.Duration
		for _, s := range plan(test.candidates) {
			steps, at = append(steps, fmt.Sprintf("%s %s%d", at, []string{"udp", "tcp", "again", "ping"}[s.kind], s.rank)), at+s.pause
		}
		if got := strings.Join(steps, ", "); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

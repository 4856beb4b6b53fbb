package flows

import (
	"net/netip"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/store/flowlog"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

func TestARecordReadsAsOneLine(t *testing.T) {
	start := time.Date(2026, 3, 4, 2, 10, 0, 0, time.Local)
	for want, r := range map[string]flowlog.Record{
		"02:10:00  web  allow: rule 2  tcp/443 to 2001:db8::1, sent 999B, received 1.0MB, example.com, open": {
			Direction: config.Out, Protocol: config.TCP, Verdict: config.Allow, Rule: 2, RuleID: 2, Host: "example.com", Open: true, Start: start,
			Traffic: flowlog.Traffic{SentBytes: 999, ReceivedBytes: 999_700},
		},
		"Mar  3 02:10:00  web  drop: no rule  icmp from 2001:db8::1, sent 0B, received 18EB": {
			Direction: config.In, Protocol: config.ICMP, Verdict: config.Drop, RuleID: acl.NoMatch, Open: true, Start: start.AddDate(0, 0, -1),
			Traffic: flowlog.Traffic{ReceivedBytes: 1<<64 - 1},
		},
	} {
		r.App, r.Remote = "web", netip.MustParseAddrPort("[2001:db8::1]:443")
		if got := Line(r, start); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

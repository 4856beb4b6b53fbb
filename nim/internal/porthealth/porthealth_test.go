package porthealth_test

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/internal/proto/health"
	"github.com/holdfast-edge/holdfast/internal/proto/reach"
	"github.com/holdfast-edge/holdfast/nim/internal/porthealth"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

func at(second int64) time.Time { return time.Unix(1000+second, 0).UTC() }

func failure(stage status.Stage) *reach.Failure {
	return &reach.Failure{Stage: stage, Err: errors.New("no answer")}
}

// failed is a check whose attempts from second 10 to second 12 have failed.
func failed(stage status.Stage) *health.Verdict {
	return &health.Verdict{Known: true, Failure: failure(stage), FailingSince: at(10), LastFailure: at(12)}
}

func passed(second int64) *health.Verdict { return &health.Verdict{Known: true, LastPass: at(second)} }

func TestWhichPortsTrafficAvoids(t *testing.T) {
	type port = porthealth.Port
	answers, begun := passed(0), &health.Verdict{}
	deadISP := port{Gateway4: answers, Test: failed(status.StageServer)}
	heldDown := &health.Verdict{Known: true, Failure: failure(status.StageLink), Recovering: true}
	healthy := status.Health{State: status.Healthy}
	avoided := status.Health{State: status.Unhealthy, Stage: status.StageServer, Avoided: true}
	for name, test := range map[string]struct {
		port, other port
		// want has the state, the stage, and the penalties for IPv4 and IPv6.
		want string
	}{
		"all checks pass":           {port{Gateway4: answers, Test: answers, Resolvers: answers}, port{}, "healthy  0 0"},
		"no verdict yet":            {port{Gateway4: begun}, port{}, "unknown  0 0"},
		"a new port awaits a lease": {port{Down: failure(status.StageAddress), Starting: true}, port{}, "unknown  0 0"},
		"no carrier":                {port{Down: failure(status.StageLink)}, port{}, "unhealthy link 4 4"},
		"a silent gateway":          {port{Gateway4: failed(status.StageGateway)}, port{}, "unhealthy gateway 3 3"},
		"only IPv6's gateway":       {port{Gateway4: answers, Gateway6: failed(status.StageGateway)}, port{}, "unhealthy gateway 0 3"},
		"only the resolvers":        {port{Gateway4: answers, Resolvers: failed(status.StageDNS)}, port{}, "degraded dns 0 0"},

		"the other port has reached the server meanwhile": {deadISP, port{Gateway4: answers, Test: passed(11)}, "unhealthy server 2 2"},
		"the other port's pass is older than the outage":  {deadISP, port{Gateway4: answers, Test: passed(9)}, "unhealthy server 0 0"},
		"the server is down for both":                     {deadISP, deadISP, "unhealthy server 0 0"},
		"the server is back, and the other port saw it first": {
			deadISP, port{Gateway4: answers, Test: &health.Verdict{Known: true, LastPass: at(13), PassingSince: at(13)}}, "unhealthy server 0 0",
		},
		"the other port has no gateway":                   {deadISP, port{Test: passed(11)}, "unhealthy server 0 0"},
		"the controller is silent, and no other is tried": {deadISP, port{Gateway4: answers}, "unhealthy server 0 0"},
		"its own test fails, and the other port has none": {
			port{Gateway4: answers, Test: failed(status.StageServer), OwnTest: true}, port{Gateway4: answers}, "unhealthy server 2 2",
		},
		"it stays avoided when the other fails too":           {port{Gateway4: answers, Test: failed(status.StageServer), Last: avoided}, deadISP, "unhealthy server 2 2"},
		"a restart does not forgive it":                       {port{Gateway4: begun, Test: begun, Last: avoided}, port{}, "unhealthy server 2 2"},
		"a restart keeps it healthy":                          {port{Gateway4: begun, Last: healthy, Resumed: true}, port{}, "healthy  0 0"},
		"a new gateway must answer first":                     {port{Gateway4: begun, Last: healthy}, port{}, "unknown  0 0"},
		"in its hold-down it goes before any port that fails": {port{Gateway4: heldDown}, port{}, "unhealthy link 1 1"},
		"a port in its hold-down can take over":               {deadISP, port{Gateway4: heldDown, Test: passed(11)}, "unhealthy server 2 2"},
		"a dead ISP counts during the hold-down":              {port{Gateway4: heldDown, Test: deadISP.Test}, port{Gateway4: answers, Test: passed(11)}, "unhealthy server 2 2"},
		"a dead server leaves IPv4 on a port whose IPv6 router is silent": {
			port{Gateway4: answers, Gateway6: failed(status.StageGateway), Test: deadISP.Test}, deadISP, "unhealthy gateway 0 3",
		},
		"a carrier alone does not bring it back": {
			port{Gateway4: begun, Last: status.Health{State: status.Unhealthy, Stage: status.StageLink, Avoided: true}}, port{}, "unknown  1 1",
		},
	} {
		h := porthealth.Assess([]port{test.port, test.other}, at(20))[0]
		if got := fmt.Sprintf("%s %s %d %d", h.State, h.Stage, h.Penalty(netip.IPv4Unspecified()), h.Penalty(netip.IPv6Unspecified())); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestSinceMovesOnlyWithTheState(t *testing.T) {
	last := status.Health{State: status.Healthy, Since: at(1)}
	got := porthealth.Assess([]porthealth.Port{{Gateway4: passed(19), Last: last}, {Gateway4: failed(status.StageGateway), Last: last}}, at(20))
	if got[0] != last || !got[1].Since.Equal(at(20)) {
		t.Errorf("%+v", got)
	}
}

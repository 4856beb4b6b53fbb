package trial_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/nim/internal/trial"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// usual is the probe of a config that gives nothing but the URL.
func usual(t *testing.T) config.Probe {
	document, err := config.Read("f", strings.NewReader(`{version: 1, probe: {url: "http://x"}}`))
	if err != nil {
		t.Fatal(err)
	}
	return document.Config.Probe
}

// course probes once a second, and lists when the trial enters which state.
func course(probe config.Probe, length time.Duration, works func(onFallback bool, since time.Duration) bool) string {
	r := trial.Begin(2, 1, probe, trial.BootTime{})
	var steps []string
	for now := (trial.BootTime{}); now.Since < length && !r.Good(); now.Since += time.Second {
		before := r.State
		switch {
		case r.State == status.ProbeFallback:
			r = r.Wait(probe, now)
		case works(r.OnFallback(), now.Since):
			r = r.Reached(probe, now)
		default:
			r = r.Missed(status.StageServer, "silence", probe, now)
		}
		if r.State != before {
			steps = append(steps, fmt.Sprint(now.Since, " ", r.State))
		}
	}
	return strings.Join(steps, ", ")
}

func TestCoursesOfATrial(t *testing.T) {
	for name, test := range map[string]struct {
		length time.Duration
		works  func(bool, time.Duration) bool
		want   string
	}{
		"only the earlier config works": {
			17 * time.Minute, func(earlier bool, _ time.Duration) bool { return earlier },
			"40s checking, 41s fallback, 5m41s trial, 6m21s checking, 6m22s fallback, 16m22s trial",
		},
		"neither works": {
			3 * time.Hour, func(bool, time.Duration) bool { return false },
			"40s checking, 1m20s failed, 1h1m20s checking, 1h2m0s failed",
		},
		"the server was down, and the new config is good": {
			time.Hour, func(_ bool, since time.Duration) bool { return since >= 10*time.Minute },
			"40s checking, 1m20s failed, 10m0s passed",
		},
		"the server was down, and the new config is bad": {
			65 * time.Minute, func(earlier bool, since time.Duration) bool { return earlier && since >= 10*time.Minute },
			"40s checking, 1m20s failed, 1h1m20s checking, 1h1m21s fallback",
		},
	} {
		if got := course(usual(t), test.length, test.works); got != test.want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, test.want)
		}
	}
}

func TestRestartsDoNotProlongATrialForEver(t *testing.T) {
	probe := usual(t)
	r := trial.Begin(2, 1, probe, trial.BootTime{Boot: "first"})
	if killed := r.Resume(probe, trial.BootTime{Boot: "first", Since: 20 * time.Second}); killed != r {
		t.Errorf("a kill has changed %+v to %+v", r, killed)
	}
	var states []status.ProbeState
	for boot := range 3 {
		r = r.Resume(probe, trial.BootTime{Boot: fmt.Sprint(boot)})
		states = append(states, r.State)
	}
	if got := fmt.Sprint(states); got != "[trial trial checking]" {
		t.Errorf("after each reboot: %s", got)
	}
}

func TestARebootLooksAtTheEarlierConfigSoon(t *testing.T) {
	probe := usual(t)
	r := trial.Record{Probe: status.Probe{State: status.ProbeFailed, Fallback: 1}, Rounds: 9}.Resume(probe, trial.BootTime{Boot: "next"})
	if r = r.Missed(status.StageGateway, "silence", probe, trial.BootTime{Boot: "next", Since: probe.Timeout}); r.State != status.ProbeChecking {
		t.Errorf("%+v", r)
	}
}

func TestAStrandedNodeTriesEveryWayThatItHas(t *testing.T) {
	for name, test := range map[string]struct {
		earlier    uint64
		lastResort bool
		// works names the only ports that reach the probe.
		works, want string
	}{
		"the earlier config works":   {1, true, "earlier", "earlier new earlier"},
		"only DHCP works":            {1, true, "dhcp", "earlier dhcp new earlier dhcp"},
		"there is no earlier config": {0, true, "dhcp", "dhcp new dhcp"},
		"DHCP is not allowed":        {1, false, "dhcp", "earlier new"},
		"nothing works":              {1, true, "", "earlier dhcp new"},
	} {
		probe := usual(t)
		probe.LastResort = test.lastResort
		passed := trial.Begin(2, test.earlier, probe, trial.BootTime{}).Reached(probe, trial.BootTime{})
		r := passed.LostProbe(test.earlier, status.StageGateway, "silence", probe, trial.BootTime{})
		var tried []string
		for now := (trial.BootTime{}); now.Since < 10*time.Minute; now.Since += time.Second {
			inForce := "new"
			if r.LastResort {
				inForce = "dhcp"
			} else if r.OnFallback() {
				inForce = "earlier"
			}
			switch tried = append(tried, inForce); {
			case r.State == status.ProbeFallback:
				r = r.Wait(probe, now)
			case inForce == test.works:
				r = r.Reached(probe, now)
			default:
				r = r.Missed(status.StageGateway, "silence", probe, now)
			}
		}
		if got := strings.Join(slices.Compact(tried), " "); got != test.want {
			t.Errorf("%s: the ports ran on %q, want %q", name, got, test.want)
		}
	}
}

package health

import (
	"errors"
	"strings"
	"testing"
	"time"
)

var (
	usual   = Timing{Interval: 5 * time.Second, Retry: 10 * time.Second, Timeout: 4 * time.Second, Hold: 2 * time.Second}
	epoch   = time.Unix(1000, 0)
	errLost = errors.New("no answer")
)

// verdicts notes one attempt a second: + passes, - fails, and ! is a lost carrier. It returns the
// verdict after each: ? while there is none, P for passing, F for failing and r for recovering.
func verdicts(attempts string) string {
	var t damper
	var got strings.Builder
	for i, attempt := range attempts {
		r := result{began: epoch.Add(time.Duration(i) * time.Second), certain: attempt == '!'}
		if attempt != '+' {
			r.err = errLost
		}
		switch t.record(r, usual); {
		case !t.Known:
			got.WriteByte('?')
		case t.Recovering:
			got.WriteByte('r')
		case t.Failing():
			got.WriteByte('F')
		default:
			got.WriteByte('P')
		}
	}
	return got.String()
}

func TestVerdictsAreSteady(t *testing.T) {
	stable := strings.Repeat("+", int(stableAfter/time.Second))
	for name, test := range map[string][2]string{
		"two losses change nothing":               {"+--+--+", "PPPPPPP"},
		"three in a row fail":                     {"+---", "PPPF"},
		"a lost carrier needs no confirmation":    {"+!", "PF"},
		"a port that comes late is used at once":  {"---+", "??FP"},
		"a return waits for the hold-down":        {"+!+++", "PFrrP"},
		"a loss during the hold-down restarts it": {"+!++-+++", "PFrrrrrP"},
		"three losses end it":                     {"+!+---", "PFrrrF"},
		"flapping doubles the hold-down":          {"+!+++!+++++!+++++++++", "PFrrPFrrrrPFrrrrrrrrP"},
		"a stable time resets it":                 {"+!+++" + stable + "!+++", "PFrrP" + strings.Repeat("P", len(stable)) + "FrrP"},
	} {
		if got := verdicts(test[0]); got != test[1] {
			t.Errorf("%s:\n got %s\nwant %s", name, got, test[1])
		}
	}
}

func TestTheHoldDownHasALimit(t *testing.T) {
	var check damper
	now := epoch
	for range 20 {
		for check.record(result{began: now}, usual); check.Failing(); check.record(result{began: now}, usual) {
			now = now.Add(time.Second)
		}
		check.record(result{began: now, err: errLost, certain: true}, usual)
	}
	if check.hold != 5*time.Minute {
		t.Errorf("the hold-down is %s", check.hold)
	}
}

func TestSlowFailuresDoNotOverruleALaterPass(t *testing.T) {
	var check damper
	check.record(result{began: epoch.Add(time.Minute)}, usual)
	for i := range failuresToFail {
		check.record(result{began: epoch.Add(time.Duration(i) * time.Second), err: errLost}, usual)
	}
	if check.Failing() || !check.FailingSince.IsZero() {
		t.Errorf("%+v", check.Verdict)
	}
}

func TestDoubtHurriesTheNextAttempt(t *testing.T) {
	var check damper
	for i, step := range []struct {
		err      error
		underWay bool
		want     time.Duration
	}{
		{nil, false, usual.Interval},
		{nil, true, time.Second},
		{errLost, false, time.Second},
		{errLost, false, time.Second},
		{errLost, false, usual.Retry},
		{nil, false, time.Second},
	} {
		check.record(result{began: epoch.Add(time.Duration(i) * time.Second), err: step.err}, usual)
		if got := check.pause(usual, step.underWay); got != step.want {
			t.Errorf("after attempt %d: a pause of %s, want %s", i, got, step.want)
		}
	}
}

func TestALongOutageSlowsACheckThatBacksOff(t *testing.T) {
	timing := Timing{Interval: 5 * time.Minute, Retry: 10 * time.Second, BackOff: true}
	for outage, want := range map[time.Duration]time.Duration{time.Minute: 10 * time.Second, 10 * time.Minute: time.Minute, 24 * time.Hour: 5 * time.Minute} {
		var check damper
		check.record(result{began: epoch, err: errLost, certain: true}, timing)
		check.record(result{began: epoch.Add(outage), err: errLost}, timing)
		if got := check.pause(timing, false); got != want {
			t.Errorf("after %s: a pause of %s, want %s", outage, got, want)
		}
	}
}

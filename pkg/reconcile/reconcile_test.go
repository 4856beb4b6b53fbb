package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-edge/holdfast/internal/testkit/seeded"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

var errInjected = errors.New("injected")

func randomThings(random *rand.Rand) []thing {
	var things []thing
	for _, name := range []string{"t1", "s1", "b1", "t2", "s2", "t3", "b2", "s3", "b3", "s4"} {
		t := thing{name: name, colour: random.IntN(2), shape: random.IntN(4) / 3, claim: random.IntN(3)}
		if random.IntN(4) == 0 || slices.ContainsFunc(things, func(other thing) bool { return conflict(other, t) }) {
			continue
		}
		for _, earlier := range things {
			if random.IntN(4) == 0 {
				t.needs = append(t.needs, earlier.name)
			}
		}
		things = append(things, t)
	}
	return things
}

// plodder takes a second for each change of a batch.
type plodder struct {
	single
	things map[string]thing
}

func (p plodder) Observe() (map[string]thing, error) { return maps.Clone(p.things), nil }
func (plodder) Changed() ([]string, bool)            { return nil, true }
func (plodder) Atomic() bool                         { return false }

func (p plodder) ApplyBatch(ctx context.Context, changes []reconcile.Change[thing]) (errs []error) {
	for _, change := range changes {
		if errs = append(errs, ctx.Err()); ctx.Err() == nil {
			time.Sleep(time.Second)
			p.things[change.Want.name] = *change.Want
		}
	}
	return errs
}

func TestABatchThatOutlastsItsDeadlineGoesOnWithoutFailing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, intent := reconcile.New(reconcile.Options{Deadline: 1500 * time.Millisecond}), &reconcile.Intent{}
		kind := reconcile.Register[thing](r, "b", plodder{things: map[string]thing{}}).InBackground()
		kind.Want(intent, thing{name: "b1"}, thing{name: "b2"}, thing{name: "b3"})
		if began := time.Now(); r.Reconcile(t.Context(), intent).Running != 3 || time.Since(began) > 0 {
			t.Error("the pass has waited for a kind in the background")
		}
		if report := r.Settle(t.Context(), intent); !report.Settled() {
			t.Errorf("left: %v", report.Unsettled)
		}
	})
}

func TestConvergesOnceFailuresAndDelaysStop(t *testing.T) {
	for round := range uint64(500) {
		synctest.Test(t, func(t *testing.T) {
			random, troubles := rand.New(rand.NewPCG(seeded.Seed(t), round)), rand.New(rand.NewPCG(round, 1))
			w := newWorld()
			w.disturb(func(string) (time.Duration, error) {
				delays := []time.Duration{0, 0, 0, time.Millisecond, time.Second, time.Hour}
				return delays[troubles.IntN(len(delays))], []error{errInjected, nil, nil, nil, nil}[troubles.IntN(5)]
			})
			var things []thing
			for range 5 {
				things = randomThings(random)
				w.run(t.Context(), w.intent(things...), []time.Duration{0, time.Second, 6 * time.Second}[random.IntN(3)])
			}
			w.calm()
			report := w.run(t.Context(), w.intent(things...), 10*time.Minute)
			differs := slices.ContainsFunc(things, func(want thing) bool {
				have, exists := w.things[want.name]
				return !exists || compare(have, want) != reconcile.Same
			})
			if !report.Settled() || differs || len(w.things) != len(things) || w.breaches != nil {
				t.Fatalf("round %d: have %v\nwant %v\nunsettled %v\n%v", round, w.things, things, report.Unsettled, w.breaches)
			}
		})
	}
}

func failing(name string, delay time.Duration, err error) func(string) (time.Duration, error) {
	return func(subject string) (time.Duration, error) {
		if subject == name {
			return delay, err
		}
		return 0, nil
	}
}

func TestTroubleHoldsUpOnlyWhatWaitsForIt(t *testing.T) {
	for want, trouble := range map[string]func(string) (time.Duration, error){
		"s s1 failed: injected":    failing("s1", 0, errInjected),
		"s s1 is under way":        failing("s1", 2*time.Second, nil),
		"but does not show it":     failing("s1", 0, errIgnored),
		"t t1 failed: injected":    failing("t1", 0, errInjected),
		"s s1 failed: context dea": failing("s1", time.Hour, nil),
	} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld()
			w.disturb(trouble)
			intent := w.intent(thing{name: "t1"}, thing{name: "s1", needs: []string{"t1"}}, thing{name: "b1", needs: []string{"s1"}},
				thing{name: "t2"}, thing{name: "s2", needs: []string{"t2"}}, thing{name: "b2", needs: []string{"s2"}})
			duration := time.Second
			if strings.Contains(want, "context") {
				duration = 10 * time.Second
			}
			report := w.run(t.Context(), intent, duration)
			got := strings.Join(report.Explain("b1").Steps, "; ")
			if _, made := w.things["b2"]; !made || report.Explain("b2").Steps != nil ||
				!strings.HasPrefix(got, "b b1 waits for s s1, because it stands on that; ") || !strings.Contains(got, want) {
				t.Errorf("have %v; explained as %q, want %q", w.things, got, want)
			}
			w.calm()
			if !w.run(t.Context(), intent, 2*time.Minute).Settled() {
				t.Error("not settled after the trouble")
			}
		})
	}
}

func TestOrderOfOperations(t *testing.T) {
	on := func(name string, needs ...string) thing { return thing{name: name, needs: needs} }
	for name, test := range map[string]struct {
		before, after []thing
		want          string
	}{
		"nothing changed":         {[]thing{on("s1")}, []thing{on("s1")}, "[]"},
		"add before remove":       {[]thing{on("s1")}, []thing{on("s2")}, "[+s2 -s1]"},
		"a conflict goes first":   {[]thing{{name: "s1", claim: 1}}, []thing{{name: "s2", claim: 1}}, "[-s1 +s2]"},
		"a user moves, and stays": {[]thing{on("s1"), on("b1", "s1")}, []thing{on("s2"), on("b1", "s2")}, "[+s2 +b1 -s1]"},
		"users follow a replacement": {
			[]thing{on("s1"), on("b1", "s1")}, []thing{{name: "s1", shape: 1}, on("b1", "s1")}, "[-b1 -s1 +s1 +b1]",
		},
	} {
		w := newWorld()
		w.reconciler.Settle(t.Context(), w.intent(test.before...))
		w.log = nil
		if report := w.reconciler.Settle(t.Context(), w.intent(test.after...)); fmt.Sprint(w.log) != test.want || report.Drifted != nil {
			t.Errorf("%s: did %v, want %s; drifted %v", name, w.log, test.want, report.Drifted)
		}
	}
}

func TestUnknownIsNotDeletedAndDriftIsReported(t *testing.T) {
	w := newWorld()
	w.things["s1"], w.things["s2"] = thing{name: "s1"}, thing{name: "s2"}
	intent := w.intent(thing{name: "b1"})
	w.kinds["s"].Hold(intent, func(t thing) bool { return t.name == "s1" })

	w.disturb(failing("", 0, errInjected))
	if w.reconciler.Settle(t.Context(), intent).Settled() || w.log != nil {
		t.Errorf("while blind it did %v", w.log)
	}
	w.calm()
	w.reconciler.Settle(t.Context(), intent)
	delete(w.things, "b1")
	drifted := w.reconciler.Settle(t.Context(), intent).Drifted
	if got := fmt.Sprint(w.log, drifted); got != "[+b1 -s2 +b1] [b b1]" {
		t.Errorf("did and found %s", got)
	}
}

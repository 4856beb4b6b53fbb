package reconcile_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-edge/holdfast/internal/testkit/seeded"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// randomScope wants and holds some things. Several scopes may want one thing, each in its own way.
func (w *world) randomScope(random *rand.Rand) (*reconcile.Intent, []thing) {
	if random.IntN(5) == 0 {
		return nil, nil
	}
	things := slices.DeleteFunc(randomThings(random), func(thing) bool { return random.IntN(2) == 0 })
	intent := w.intent(things...)
	for _, held := range randomThings(random) {
		switch kind := w.kinds[held.name[:1]]; random.IntN(12) {
		case 0:
			kind.HoldNamed(intent, held.name, nil)
		case 1:
			kind.HoldNamed(intent, held.name, func(t thing) bool { return t.colour == held.colour })
		case 2:
			kind.Hold(intent, func(t thing) bool { return t.colour == held.colour })
		}
	}
	return intent, things
}

// tamper changes or deletes a thing as another program would. The driver may lose the event, and then says only that.
func (w *world) tamper(random *rand.Rand) {
	w.Lock()
	defer w.Unlock()
	for _, t := range randomThings(random) {
		if random.IntN(6) > 0 {
			continue
		}
		if t.needs, w.things[t.name] = nil, t; random.IntN(2) == 0 {
			delete(w.things, t.name)
		}
		if random.IntN(4) == 0 {
			w.changed[t.name[:1]] = append(w.changed[t.name[:1]], "")
		} else {
			w.noteChange(t.name)
		}
	}
}

func TestAFullPassFindsNothingThatIncrementalOnesHaveMissed(t *testing.T) {
	for round := range uint64(300) {
		synctest.Test(t, func(t *testing.T) {
			random, w := rand.New(rand.NewPCG(seeded.Seed(t), round)), newWorld()
			scopes := map[string][]thing{}
			for step := range 12 {
				name := fmt.Sprint("scope ", random.IntN(3))
				intent, things := w.randomScope(random)
				scopes[name] = things
				w.reconciler.SetScope(name, intent)
				w.tamper(random)
				if random.IntN(3) == 0 {
					trouble := []string{"", "s1", "b1", "t1"}[random.IntN(4)]
					w.disturb(failing(trouble, time.Duration(random.IntN(2))*time.Second, errInjected))
					w.reconciler.ReconcileChanges(t.Context())
					w.calm()
					w.tamper(random)
				}
				var last *reconcile.Report
				for range 4 {
					time.Sleep(3 * time.Second) // Past every backoff.
					last = w.reconciler.ReconcileChanges(t.Context())
				}
				// Random scopes can contradict each other so that the work never ends. A full pass then has the same items left.
				full := w.reconciler.Reconcile(t.Context(), nil)
				owners := func(r *reconcile.Report) []string { return slices.Sorted(maps.Keys(r.Unsettled)) }
				if last.Changes == 0 && (full.Changes > 0 || len(full.Drifted) > 0 || !reflect.DeepEqual(owners(full), owners(last))) {
					t.Fatalf("round %d, step %d: a full pass has made %d changes and left %v, after %v", round, step, full.Changes, full.Unsettled, last.Unsettled)
				}
				if full.Settled() {
					w.checkWanted(t, scopes)
				}
			}
			w.reconciler.Wait()
		})
	}
}

// checkWanted expects each thing as the scope whose name sorts last wants it.
func (w *world) checkWanted(t *testing.T, scopes map[string][]thing) {
	t.Helper()
	wanted := map[string]thing{}
	for _, name := range slices.Sorted(maps.Keys(scopes)) {
		for _, want := range scopes[name] {
			wanted[want.name] = want
		}
	}
	for name, want := range wanted {
		if have, exists := w.things[name]; !exists || compare(have, want) != reconcile.Same {
			t.Fatalf("have %v, want %v", have, want)
		}
	}
}

// counter counts the comparisons of a driver whose things never change.
type counter struct {
	single
	things   map[string]thing
	compared *int
}

func (c counter) Observe() (map[string]thing, error) { return c.things, nil }
func (counter) Changed() ([]string, bool)            { return nil, false }

func (c counter) Compare(have, want thing) reconcile.Difference {
	*c.compared++
	return compare(have, want)
}

func TestAPassLooksOnlyAtWhatHasChanged(t *testing.T) {
	const count = 1000
	r, looks, things := reconcile.New(reconcile.Options{}), 0, map[string]thing{}
	kind := reconcile.Register[thing](r, "s", counter{things: things, compared: &looks})
	set := func(i int) {
		intent, wanted, held := &reconcile.Intent{}, fmt.Sprint("s", i), fmt.Sprint("s held ", i)
		things[wanted], things[held] = thing{name: wanted}, thing{name: held}
		kind.Want(intent, things[wanted])
		kind.HoldNamed(intent, held, func(thing) bool { looks++; return true })
		r.SetScope(wanted, intent)
	}
	for i := range count {
		set(i)
	}
	for _, test := range []struct {
		name   string
		change func()
		want   int
	}{{"the first pass", func() {}, 2 * count}, {"an idle pass", func() {}, 0}, {"a new version of a scope", func() { set(7) }, 2}} {
		looks = 0
		if test.change(); !r.ReconcileChanges(t.Context()).Settled() || looks != test.want {
			t.Errorf("%s has looked at %d items, want %d", test.name, looks, test.want)
		}
	}
}

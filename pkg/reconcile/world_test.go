package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/internal/wakeup"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// thing is an item of a simulated system. Its first letter is its kind: s is applied singly,
// b in batches and t in transactions.
type thing struct {
	name string
	// A new colour is an update, and a new shape or claim a replacement.
	colour, shape, claim int
	needs                []string
}

func keyOf(name string) reconcile.Key { return reconcile.Key{Kind: name[:1], Name: name} }

func (t thing) Name() string  { return t.name }
func (t thing) Owner() string { return t.name }
func (t thing) Needs() (needs []reconcile.Need) {
	for _, name := range t.needs {
		needs = append(needs, reconcile.Need{Key: keyOf(name), Why: "it stands on that"})
	}
	return needs
}

// world is the simulated system. It notes each breach of the reconciler's guarantees.
type world struct {
	sync.Mutex
	things   map[string]thing
	log      []string
	breaches []string
	// trouble gives the delay and the result of an operation, or with "" of an observation.
	trouble func(name string) (time.Duration, error)

	// changed has, by kind, the names that a tracking driver has yet to report. An empty one stands for lost events.
	changed map[string][]string

	reconciler *reconcile.Reconciler
	kinds      map[string]*reconcile.Kind[thing]
	woken      wakeup.Signal
}

func newWorld() *world {
	w := &world{things: map[string]thing{}, changed: map[string][]string{}, woken: wakeup.New()}
	w.calm()
	w.reconciler = reconcile.New(reconcile.Options{Deadline: 3 * time.Second, Wake: w.woken.Notify})
	w.kinds = map[string]*reconcile.Kind[thing]{
		"s": reconcile.Register[thing](w.reconciler, "s", single{w, "s", new([]string)}),
		"b": reconcile.Register[thing](w.reconciler, "b", batched{single{w, "b", new([]string)}}),
		"t": reconcile.Register[thing](w.reconciler, "t", batched{single{w, "t", new([]string)}}),
	}
	return w
}

func (w *world) disturb(trouble func(name string) (time.Duration, error)) {
	w.Lock()
	defer w.Unlock()
	w.trouble = trouble
}

func (w *world) calm() { w.disturb(func(string) (time.Duration, error) { return 0, nil }) }

func (w *world) intent(things ...thing) *reconcile.Intent {
	intent := &reconcile.Intent{}
	for _, t := range things {
		w.kinds[t.name[:1]].Want(intent, t)
	}
	return intent
}

// run makes a pass whenever the reconciler asks for one, for as long as given.
func (w *world) run(ctx context.Context, intent *reconcile.Intent, duration time.Duration) *reconcile.Report {
	for end := time.After(duration); ; {
		report := w.reconciler.Reconcile(ctx, intent)
		select {
		case <-w.woken:
		case <-end:
			return report
		}
	}
}

func (w *world) suffer(ctx context.Context, name string) error {
	w.Lock()
	delay, err := w.trouble(name)
	w.Unlock()
	select {
	case <-time.After(delay):
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (w *world) commit(changes ...reconcile.Change[thing]) {
	w.Lock()
	defer w.Unlock()
	for _, c := range changes {
		if w.noteChange(subject(c)); c.Want == nil {
			w.log = append(w.log, "-"+c.Have.name)
			delete(w.things, c.Have.name)
			continue
		}
		if old, exists := w.things[c.Want.name]; exists && compare(old, *c.Want) != reconcile.Update {
			w.breaches = append(w.breaches, fmt.Sprintf("%v was put over %v", *c.Want, old))
		}
		w.log = append(w.log, "+"+c.Want.name)
		w.things[c.Want.name] = *c.Want
	}
	for _, t := range w.things {
		for _, need := range t.needs {
			if _, exists := w.things[need]; !exists {
				w.breaches = append(w.breaches, fmt.Sprintf("%s exists without %s after %v", t.name, need, w.log))
			}
		}
		for _, other := range w.things {
			if other.name != t.name && conflict(other, t) {
				w.breaches = append(w.breaches, fmt.Sprintf("%s conflicts with %s after %v", t.name, other.name, w.log))
			}
		}
	}
}

func conflict(a, b thing) bool { return a.claim != 0 && a.claim == b.claim && a.name[0] == b.name[0] }

func compare(have, want thing) reconcile.Difference {
	switch {
	case have.shape != want.shape || have.claim != want.claim:
		return reconcile.Replace
	case have.colour != want.colour || !slices.Equal(have.needs, want.needs):
		return reconcile.Update
	}
	return reconcile.Same
}

type single struct {
	*world
	kind string
	// reported has the changes that observations have taken in since the last call of Changed.
	reported *[]string
}

func (single) Compare(have, want thing) reconcile.Difference { return compare(have, want) }
func (single) Conflicts(leaving, want thing) bool            { return conflict(leaving, want) }

func (d single) Observe() (map[string]thing, error) {
	d.Lock()
	defer d.Unlock()
	things := maps.Clone(d.things)
	*d.reported = append(*d.reported, d.changed[d.kind]...)
	delete(d.changed, d.kind)
	maps.DeleteFunc(things, func(name string, _ thing) bool { return name[:1] != d.kind })
	_, err := d.trouble("")
	return things, err
}

func (w *world) noteChange(name string) { w.changed[name[:1]] = append(w.changed[name[:1]], name) }

func (d single) Changed() (names []string, all bool) {
	names, *d.reported = *d.reported, nil
	return names, slices.Contains(names, "")
}

func subject(c reconcile.Change[thing]) string {
	if c.Want != nil {
		return c.Want.name
	}
	return c.Have.name
}

func (d single) Apply(ctx context.Context, change reconcile.Change[thing]) error {
	err := d.suffer(ctx, subject(change))
	if err == nil {
		d.commit(change)
	}
	if errors.Is(err, errIgnored) {
		return nil
	}
	return err
}

var errIgnored = errors.New("the operation reports success and does nothing")

type batched struct{ single }

func (d batched) Atomic() bool { return d.kind == "t" }

func (d batched) ApplyBatch(ctx context.Context, changes []reconcile.Change[thing]) []error {
	errs := make([]error, len(changes))
	for i, change := range changes {
		if !d.Atomic() {
			errs[i] = d.Apply(ctx, change)
		} else if err := d.suffer(ctx, subject(change)); err != nil {
			errs = slices.Repeat([]error{reconcile.ErrAborted}, len(changes))
			errs[i] = err
			return errs
		}
	}
	if d.Atomic() {
		d.commit(changes...)
	}
	return errs
}

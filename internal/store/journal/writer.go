package journal

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pubsub"
)

const (
	// An event is a repeat if an equal event has happened within foldWindow. The first unfolded equal events stay as they are.
	foldWindow, unfolded = 15 * time.Minute, 3
	// A longer object or message is cut to this many bytes.
	longestObject, longestMessage = 160, 400
)

// budgets is in the store of unsaved events.
const budgets pubsub.Topic[budget] = "save-budget"

// Writer records the events of one service. Only the process that holds the service's lock may have a Writer, and only one
// goroutine may use it. No failure of a store stops a Writer: it keeps the events in memory, and tries again.
type Writer struct {
	dirs    store.Dirs
	service string
	now     clock
	// boot is the number of this boot, or zero while the number is unknown.
	boot uint64
	// A publisher is nil while its store cannot be opened.
	saved, unsaved *pubsub.Publisher
	// all has the service's records, oldest first.
	all []record
	// unsavedKeys and unshownKeys have the keys of the records that were added, changed or dropped since the last commit
	// to persist, and since the last commit to either store. dropped has the keys that must be deleted under persist.
	unsavedKeys, unshownKeys, dropped map[string]bool
	// urgency is that of the most urgent unsaved event.
	urgency urgency
	budget  budget
	// failure is why the last save has failed.
	failure error
}

// NewWriter opens a service's event stores. dirs must come from [store.Dirs.WithBoot].
func NewWriter(dirs store.Dirs, service string) *Writer { return newWriter(dirs, service, systemClock) }

func newWriter(dirs store.Dirs, service string, now clock) *Writer {
	w := &Writer{dirs: dirs, service: service, now: now, unsavedKeys: map[string]bool{}, unshownKeys: map[string]bool{}, dropped: map[string]bool{}}
	if w.unsaved, _ = openPublisher(dirs.UnsavedEvents(service)); w.unsaved != nil {
		found, _ := records.Published(w.unsaved) // Records that cannot be decoded are lost, as if the store were damaged.
		for key, r := range found {
			w.all, w.unsavedKeys[key] = append(w.all, r), true
		}
		stored, _ := budgets.Published(w.unsaved)
		w.budget = stored[store.Only]
	}
	w.sort()
	w.failure = w.openSaved()
	return w
}

func openPublisher(s pubsub.Store) (*pubsub.Publisher, error) {
	// An earlier process of the service may hold the lock while it exits.
	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	return pubsub.OpenPublisher(ctx, s)
}

// openSaved opens the store under persist and numbers the boot, unless both have been done.
func (w *Writer) openSaved() (err error) {
	if w.saved == nil {
		if w.saved, err = openPublisher(w.dirs.Events(w.service)); err == nil {
			w.mergeSaved()
		}
	}
	if w.boot == 0 {
		if w.numberBoot(); w.boot == 0 && err == nil {
			return errors.New("the number of this boot is unknown, as the journal cannot be read")
		}
	}
	return err
}

func (w *Writer) mergeSaved() {
	found, _ := records.Published(w.saved)
	for _, r := range w.all {
		if saved, exists := found[r.key()]; !exists || saved.Uptime < r.Uptime {
			found[r.key()], w.unsavedKeys[r.key()] = r, true
		}
	}
	w.all = slices.Collect(maps.Values(found))
	w.sort()
}

func (w *Writer) sort() {
	rank := func(r record) uint64 {
		if r.BootID == w.dirs.Boot() {
			return ^uint64(0)
		}
		return r.Boot
	}
	slices.SortFunc(w.all, func(a, b record) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Uptime, b.Uptime)) })
}

// Last returns the service's last entry in this boot that satisfies match.
func (w *Writer) Last(match func(Entry) bool) (Entry, bool) {
	for _, r := range slices.Backward(w.all) {
		if r.BootID == w.dirs.Boot() && match(r.Entry) {
			return r.Entry, true
		}
	}
	return Entry{}, false
}

// LastEver is [Writer.Last] for all boots.
func (w *Writer) LastEver(match func(Entry) bool) (Entry, bool) {
	for _, r := range slices.Backward(w.all) {
		if match(r.Entry) {
			return r.Entry, true
		}
	}
	return Entry{}, false
}

// Add stages an event for the next [Writer.Commit]. The first few of a series of equal events get a record each. All later ones share
// one record, which moves to the end of the journal at each repeat. Other events may come between the repeats.
func (w *Writer) Add(e Entry) {
	e.Object, e.Message = cut(e.Object, longestObject), cut(e.Message, longestMessage)
	next := w.stamp(e)
	for i, r := range slices.Backward(w.all) {
		if r.BootID != next.BootID || next.Uptime-r.Uptime > foldWindow {
			break
		}
		if r.Entry != e {
			continue
		}
		if next.Earlier = min(r.Earlier+1, unfolded); r.Earlier == unfolded {
			next.Repeats, next.Span = r.Repeats+1, r.Span+next.Uptime-r.Uptime
			w.all = slices.Delete(w.all, i, i+1)
		}
		break
	}
	w.append(next)
}

func cut(text string, size int) string {
	if len(text) > size {
		text = text[:size-len("...")] + "..."
	}
	return strings.ToValidUTF8(text, "?")
}

func (w *Writer) stamp(e Entry) record {
	now, uptime := w.now()
	if last := len(w.all) - 1; last >= 0 && w.all[last].BootID == w.dirs.Boot() {
		uptime = max(uptime, w.all[last].Uptime+1)
	}
	return record{Entry: e, Position: Position{w.boot, w.dirs.Boot(), uptime}, Time: now}
}

func (w *Writer) append(r record) {
	w.all, w.unsavedKeys[r.key()], w.unshownKeys[r.key()] = append(w.all, r), true, true
	// A series of repeats must not use up the budget for important events.
	if u := urgencyOf(r.Code); r.Repeats == 0 || u == essential {
		w.urgency = max(w.urgency, u)
	}
	for len(w.all) > capacity {
		i := victim(w.all[:len(w.all)-1])
		key := w.all[i].key()
		// A record that is unsaved and has no repeats has never been under persist.
		if !w.unsavedKeys[key] || w.all[i].Repeats > 0 {
			w.dropped[key] = true
		}
		delete(w.unsavedKeys, key)
		if w.unshownKeys[key] = true; w.unsaved == nil {
			delete(w.unshownKeys, key)
		}
		w.all = slices.Delete(w.all, i, i+1)
	}
}

// NoteClock records an event if the wall clock has been stepped since the service's last event. Readers then correct the earlier times.
func (w *Writer) NoteClock() {
	last, now := len(w.all)-1, w.stamp(Entry{})
	if last < 0 || w.all[last].BootID != now.BootID {
		return
	}
	if step := now.bootTime().Sub(w.all[last].bootTime()).Round(time.Second); step > clockTolerance {
		w.Add(Entryf(Node, ClockSet, "the clock was set forward by %v", step))
	} else if step < -clockTolerance {
		w.Add(Entryf(Node, ClockSet, "the clock was set back by %v", -step))
	}
}

// Commit shows the staged events to readers. It syncs a file only if an event must be saved at once. It costs nothing if no event is staged.
func (w *Writer) Commit() {
	if w.urgency > routine && len(w.unshownKeys) > 0 {
		w.save()
	}
	w.show()
}

// Sweep repairs the stores, and saves the unsaved events if the budget allows it. It returns the error that keeps events from being saved.
func (w *Writer) Sweep() error {
	if w.saved != nil {
		if w.failure = w.saved.Repair(); errors.Is(w.failure, pubsub.ErrOutdated) {
			_ = w.saved.Close()
			w.saved = nil
		}
	}
	if w.unsaved != nil {
		_ = w.unsaved.Repair() // The status reports a full runtime directory.
	}
	if len(w.unsavedKeys) > 0 || w.saved == nil {
		w.save()
	}
	w.show()
	return w.failure
}

// save commits the unsaved events to persist, if the budget allows it.
func (w *Writer) save() {
	_, uptime := w.now()
	spent, allowed := w.budget.spend(w.urgency, uptime)
	if !allowed {
		if spent, allowed = w.budget.spend(routine, uptime); !allowed {
			return
		}
	}
	if w.failure = w.openSaved(); w.failure != nil {
		return
	}
	var b pubsub.Batch
	for key := range w.dropped {
		records.Delete(&b, key)
	}
	for i := range w.all {
		if r := &w.all[i]; w.unsavedKeys[r.key()] {
			r.Boot = cmp.Or(r.Boot, w.boot)
			records.Put(&b, r.key(), *r)
		}
	}
	if w.failure = w.saved.Commit(&b); w.failure != nil {
		return
	}
	w.budget, w.urgency = spent, routine
	clear(w.unsavedKeys)
	clear(w.unshownKeys)
	clear(w.dropped)
	if w.unsaved != nil {
		var b pubsub.Batch
		records.Replace(&b, nil)
		budgets.Put(&b, store.Only, w.budget)
		_ = w.unsaved.Commit(&b) // If this fails, readers prefer the saved records anyway.
	}
}

// show commits the staged events to the runtime directory.
func (w *Writer) show() {
	if len(w.unshownKeys) == 0 || w.unsaved == nil {
		return
	}
	var b pubsub.Batch
	for key := range w.unshownKeys {
		records.Delete(&b, key)
	}
	for _, r := range w.all {
		if key := r.key(); w.unshownKeys[key] {
			records.Put(&b, key, r)
		}
	}
	if w.unsaved.Commit(&b) == nil {
		clear(w.unshownKeys)
	}
}

// Damage lists the damage that was found under persist since the last [Writer.ForgetDamage].
func (w *Writer) Damage() []error {
	if w.saved == nil {
		return nil
	}
	return w.saved.State().Damage
}

// ForgetDamage empties the list of damage.
func (w *Writer) ForgetDamage() {
	if w.saved != nil {
		w.saved.ForgetDamage()
	}
}

// Close commits the staged events, and releases the stores.
func (w *Writer) Close() {
	w.Commit()
	for _, p := range []*pubsub.Publisher{w.saved, w.unsaved} {
		if p != nil {
			_ = p.Close()
		}
	}
}

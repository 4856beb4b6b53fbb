package journal

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

const (
	// An event is a repeat if an equal event has happened within foldWindow. The first unfolded equal events stay as they are.
	foldWindow, unfolded = 15 * time.Minute, 3
	// A longer object or message is cut to this many bytes.
	longestObject, longestMessage = 300, 400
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
	// all has the service's records, oldest first. saved is under persist, and unsaved has the records that saved lacks.
	all            []record
	saved, unsaved replica
	// unshown is true while unsaved is out of date.
	unshown bool
	// urgency is that of the most urgent unsaved event, and staged that of the most urgent event since the last commit.
	urgency, staged urgency
	budget          budget
	// failure is why the last save has failed.
	failure error
}

// NewWriter opens a service's event stores. dirs must come from [store.Dirs.WithBoot].
func NewWriter(dirs store.Dirs, service string) *Writer { return newWriter(dirs, service, systemClock) }

func newWriter(dirs store.Dirs, service string, now clock) *Writer {
	w := &Writer{dirs: dirs, service: service, now: now}
	w.openUnsaved()
	w.failure = w.openSaved()
	return w
}

func (w *Writer) openUnsaved() {
	if found, err := w.unsaved.open(w.dirs.UnsavedEvents(w.service)); err == nil {
		stored, _ := budgets.Published(w.unsaved.publisher) // A budget that is lost is full.
		w.budget = stored[store.Only]
		w.merge(found)
	}
}

// openSaved opens the store under persist and numbers the boot, unless both have been done.
func (w *Writer) openSaved() (err error) {
	if !w.saved.isOpen() {
		var found []record
		found, err = w.saved.open(w.dirs.Events(w.service))
		w.merge(found)
	}
	if w.boot == 0 {
		if w.numberBoot(); w.boot == 0 && err == nil {
			return errors.New("the number of this boot is unknown, as the journal cannot be read")
		}
	}
	return err
}

// merge adds the records of a store. Of two records with the same key, the later record stays.
func (w *Writer) merge(found []record) {
	rank := func(r record) uint64 {
		if r.BootID == w.dirs.Boot() {
			return math.MaxUint64
		}
		return r.Boot
	}
	w.all = append(w.all, found...)
	slices.SortFunc(w.all, func(a, b record) int { return cmp.Or(cmp.Compare(a.key, b.key), cmp.Compare(b.Uptime, a.Uptime)) })
	w.all = slices.CompactFunc(w.all, func(a, b record) bool { return a.key == b.key })
	slices.SortFunc(w.all, func(a, b record) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Uptime, b.Uptime)) })
}

// Last returns the service's last entry that has one of these codes, and whether the entry is from this boot.
func (w *Writer) Last(codes ...status.Code) (e Entry, thisBoot bool) {
	for _, r := range slices.Backward(w.all) {
		if slices.Contains(codes, r.Code) {
			return r.Entry, r.BootID == w.dirs.Boot()
		}
	}
	return Entry{}, false
}

// Add stages an event for the next [Writer.Commit]. The first few of a series of equal events get a record each. All later events of the
// series share one record, which moves to the end of the journal at each repeat. Other events may come between the repeats.
func (w *Writer) Add(e Entry) { w.add(w.stamp(e)) }

// AddIfDone calls do, and then [Writer.Add] unless do fails. The event has the time before the call. do must add no event.
func (w *Writer) AddIfDone(e Entry, do func() error) error {
	next := w.stamp(e)
	err := do()
	if err == nil {
		w.add(next)
	}
	return err
}

func (w *Writer) stamp(e Entry) record {
	e.Object, e.Message = cut(e.Object, longestObject), cut(e.Message, longestMessage)
	now, uptime := w.now()
	if last := len(w.all) - 1; last >= 0 && w.all[last].BootID == w.dirs.Boot() {
		uptime = max(uptime, w.all[last].Uptime+1)
	}
	return record{Entry: e, Position: Position{w.boot, w.dirs.Boot(), uptime}, Time: now, key: fmt.Sprintf("%.8s-%d", w.dirs.Boot(), uptime)}
}

func cut(text string, size int) string {
	if len(text) > size {
		text = text[:size-len("...")] + "..."
	}
	return strings.ToValidUTF8(text, "?")
}

func (w *Writer) add(next record) {
	for i, r := range slices.Backward(w.all) {
		if r.BootID != next.BootID || next.Uptime-r.Uptime > foldWindow {
			break
		}
		if r.Entry != next.Entry {
			continue
		}
		if next.Earlier = min(r.Earlier+1, unfolded); r.Earlier == unfolded {
			next.key, next.Repeats, next.Span = r.key, r.Repeats+1, r.Span+next.Uptime-r.Uptime
			w.all = slices.Delete(w.all, i, i+1)
		}
		break
	}
	for len(w.all) >= capacity {
		i := victim(w.all)
		w.all = slices.Delete(w.all, i, i+1)
	}
	u := urgencyOf(next.Entry)
	if u == important && next.Earlier == unfolded {
		u = routine // A series of repeats must not use up the budget for important events.
	}
	w.all, w.unshown, w.urgency, w.staged = append(w.all, next), true, max(w.urgency, u), max(w.staged, u)
}

// NoteClock records an event if the wall clock has been stepped since the service's last event. Readers then correct the earlier times.
func (w *Writer) NoteClock() {
	last := len(w.all) - 1
	if last < 0 || w.all[last].BootID != w.dirs.Boot() {
		return
	}
	now, uptime := w.now()
	if step := now.Add(-uptime).Sub(w.all[last].bootTime()).Round(time.Second); step > clockTolerance {
		w.Add(Entryf(Node, ClockSet, "the clock was set forward by %v", step))
	} else if step < -clockTolerance {
		w.Add(Entryf(Node, ClockSet, "the clock was set back by %v", -step))
	}
}

// Commit shows the staged events to readers, and saves them if the budget allows it. If all staged events are about apps,
// Commit writes only to the runtime directory. It costs nothing if no event is staged.
func (w *Writer) Commit() {
	if w.staged > background {
		w.save()
	}
	w.staged = background
	w.show()
}

// Hurry makes the next [Writer.Commit] save the events about apps too.
func (w *Writer) Hurry() {
	if w.unshown {
		w.staged = max(w.staged, routine)
	}
}

// Sweep repairs the stores, and saves the unsaved events if the budget allows it. It returns the error that keeps events from being saved.
func (w *Writer) Sweep() error {
	if w.saved.isOpen() {
		if w.failure = w.saved.publisher.Repair(); errors.Is(w.failure, pubsub.ErrOutdated) {
			w.saved.close()
		}
	}
	if w.unsaved.isOpen() {
		_ = w.unsaved.publisher.Repair() // The status reports a full runtime directory.
	} else {
		w.openUnsaved()
	}
	if !w.saved.isOpen() || slices.ContainsFunc(w.all, w.saved.lacks) {
		w.save()
	}
	w.show()
	return w.failure
}

// save commits all events to persist, if the budget allows it.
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
	for i := range w.all {
		w.all[i].Boot = cmp.Or(w.all[i].Boot, w.boot)
	}
	if w.failure = w.saved.commit(&pubsub.Batch{}, w.all); w.failure == nil {
		w.budget, w.urgency, w.unshown = spent, background, true
	}
}

// show commits the unsaved events to the runtime directory.
func (w *Writer) show() {
	if w.unshown && w.unsaved.isOpen() {
		var b pubsub.Batch
		budgets.Put(&b, store.Only, w.budget)
		w.unshown = w.unsaved.commit(&b, lists.Filter(w.all, w.saved.lacks)) != nil
	}
}

// Damage lists the damage that was found under persist since the last [Writer.ForgetDamage]. The writer may be nil.
func (w *Writer) Damage() []error {
	if w == nil || !w.saved.isOpen() {
		return nil
	}
	return w.saved.publisher.State().Damage
}

// ForgetDamage empties the list of damage.
func (w *Writer) ForgetDamage() {
	if w.saved.isOpen() {
		w.saved.publisher.ForgetDamage()
	}
}

// Close commits the staged events, and releases the stores.
func (w *Writer) Close() {
	w.Commit()
	w.saved.close()
	w.unsaved.close()
}

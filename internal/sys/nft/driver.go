package nft

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// readAttempts bounds the rereading while another program keeps changing our tables.
const readAttempts = 3

// Driver reconciles our tables. It reads them again only after another program has changed them.
type Driver struct {
	events *kernel.Listener
	watch  watch

	mutex  sync.Mutex
	socket *socket
	// known is true while Items and committed describe our tables, apart from the changes that the watch has seen.
	known bool
	kernel.Observed[*Object]
	// committed has the changes since the last Observe. They are not applied to Items yet, as the reconciler is still using that map.
	committed []reconcile.Change[*Object]
	prints    fingerprints
	// rereads limits how often our tables are read after lost events.
	rereads    kernel.EventLimiter
	generation uint32
	tampered   uint64
	learnt     map[string]learntSet
}

// NewDriver returns a driver for the inet and bridge tables with this name. It calls wake after each
// transaction of another program that concerns it.
func NewDriver(table string, wake func()) (*Driver, error) {
	s, err := dial(table)
	if err != nil {
		return nil, err
	}
	d := &Driver{socket: s, learnt: map[string]learntSet{}, watch: watch{socket: s}}
	if d.events, err = kernel.Listen(unix.NETLINK_NETFILTER, []int{unix.NFNLGRP_NFTABLES}, false, d.watch.note, wake); err != nil {
		return nil, errors.Join(err, unix.Close(s.fd))
	}
	_ = d.events.Attach(kernel.NotFrom(s.port)) // Without the filter, a large transaction of ours overflows the queue and causes a reread.
	return d, nil
}

// KeepFingerprints sets the file that stores the chains' fingerprints across restarts. Without the file,
// the first pass writes every chain again. Call it before the first pass.
func (d *Driver) KeepFingerprints(path string) { d.prints.load(path) }

// Close releases the driver. The tables stay.
func (d *Driver) Close() {
	d.events.Close()
	d.mutex.Lock()
	defer d.mutex.Unlock()
	_ = unix.Close(d.socket.fd)
	d.socket.fd = -1
}

// Reread makes the next observation list the tables.
func (d *Driver) Reread() { d.watch.touched.Store(true) }

// CatchUp handles the events that the kernel has queued.
func (d *Driver) CatchUp() { d.events.CatchUp() }

// OnForeignEvent makes the driver call note for each event in another program's table, and with a zero event after events were lost. If note
// returns true, the driver calls wake.
func (d *Driver) OnForeignEvent(note func(kernel.Event) bool) { d.watch.foreign.Store(&note) }

// Tampered counts the times that the tables were found changed by someone else.
func (d *Driver) Tampered() uint64 {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return d.tampered
}

// Has reports whether the last observation found the object with this name.
func (d *Driver) Has(name string) bool {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return d.Items[name] != nil
}

// Generation returns a number that changes whenever our tables may have changed.
func (d *Driver) Generation() uint32 {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return d.generation
}

// Observe implements [reconcile.Driver].
func (d *Driver) Observe() (map[string]*Object, error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	for _, change := range d.committed {
		if change.Want != nil {
			d.Put((*change.Want).asRead())
		} else {
			d.Delete((*change.Have).name)
		}
	}
	d.committed = nil

	d.events.CatchUp()
	// A program whose transactions overflow our queue of events hardly ever touches our tables.
	eventsLost := d.rereads.Ready(time.Now()) && d.watch.lost.Swap(false)
	if d.known && !eventsLost && !d.watch.touched.Load() {
		return d.Items, nil
	}
	began := time.Now()
	r, err := d.read()
	if eventsLost {
		d.rereads.ChargeRead(time.Now(), time.Since(began))
	}
	if d.known = err == nil; d.known {
		d.adopt(r)
	}
	return d.Items, err
}

// read lists our tables, and lists them again if another program has changed them meanwhile. After readAttempts tries it returns
// the last listing, so that our own changes are not held up forever; the next Observe reads again.
func (d *Driver) read() (r *ruleset, err error) {
	for range readAttempts {
		d.watch.touched.Store(false)
		r, err = d.socket.read(d.Items)
		if d.awaitEvents(); !d.watch.touched.Load() {
			break
		}
	}
	return r, err
}

// awaitEvents returns once the watch has seen every transaction that a listing could have shown.
func (d *Driver) awaitEvents() {
	// A transaction is visible before its events are sent, but keeps the kernel's lock until then. An empty transaction waits for that lock.
	d.begin(0).commit(0)
	d.events.CatchUp()
}

func (d *Driver) adopt(r *ruleset) {
	d.prints.verify(r)
	d.adoptLearnt(r)
	if !maps.EqualFunc(d.Items, r.objects, func(a, b *Object) bool { return d.Compare(a, b) == reconcile.Same }) {
		d.tampered++
	}
	d.Reset(r.objects)
	d.generation++
}

// Compare implements [reconcile.Driver].
func (*Driver) Compare(have, want *Object) reconcile.Difference {
	if have == want {
		return reconcile.Same
	}
	if have.shape != want.shape {
		return reconcile.Replace
	}
	return kernel.UpdateUnless(have.content == want.content)
}

// Atomic implements [reconcile.Batcher].
func (*Driver) Atomic() bool { return true }

// Apply implements [reconcile.Driver].
func (d *Driver) Apply(ctx context.Context, change reconcile.Change[*Object]) error {
	return errors.Join(d.ApplyBatch(ctx, []reconcile.Change[*Object]{change})...)
}

// ApplyBatch implements [reconcile.Batcher].
func (d *Driver) ApplyBatch(_ context.Context, changes []reconcile.Change[*Object]) []error {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	t := d.begin(0)
	for _, change := range changes {
		var have *Object
		if t.current++; change.Have != nil {
			have = *change.Have
		}
		if change.Want == nil {
			t.delete(have)
			continue
		}
		t.put(have, *change.Want)
		d.refill(t, *change.Want)
	}
	d.events.CatchUp()
	edits := d.watch.ruleEdits.Load()
	errs := d.commit(t, len(changes))
	if errs == nil {
		d.committed = append(d.committed, changes...)
		d.trackLearnt(changes)
		d.takeFingerprints(changes, edits)
	}
	for i, err := range errs {
		if want := changes[i].Want; want != nil {
			errs[i] = withKernelOptions(err, *want)
		}
	}
	return errs
}

// takeFingerprints reads back the chains that a transaction has just written. edits is watch.ruleEdits from before the
// transaction. A chain that gets no fingerprint is written again after the next reading.
func (d *Driver) takeFingerprints(changes []reconcile.Change[*Object], edits uint64) {
	var written []*Object
	for _, change := range changes {
		if change.Want != nil && (*change.Want).kind == chainObject {
			written = append(written, *change.Want)
		} else if change.Want == nil {
			delete(d.prints.byChain, (*change.Have).name)
		}
	}
	if len(written) == 0 {
		return
	}
	listed, err := d.socket.readBack(written)
	if d.awaitEvents(); err == nil && d.watch.ruleEdits.Load() == edits {
		d.prints.record(written, listed)
	}
}

func (d *Driver) commit(t *transaction, count int) []error {
	errs := t.commit(count)
	d.known = d.known && errs == nil
	d.generation++
	return errs
}

package nft

import (
	"context"
	"errors"
	"maps"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// readAttempts bounds the rereading while other programs keep changing their own tables.
const readAttempts = 5

// Driver reconciles our tables. It reads them again only after a transaction that was not its own.
type Driver struct {
	events *kernel.Listener

	mutex  sync.Mutex
	socket *socket
	// generation is that of the kernel when objects and committed last told all about it.
	generation uint32
	known      bool
	objects    map[string]*Object
	// committed is kept apart because objects is in the reconciler's hands between observations.
	committed []reconcile.Change[*Object]
	blockers  []string
	tampered  uint64
	learnt    map[string]learntSet
}

// NewDriver returns a driver that calls wake after each transaction, whoever made it.
func NewDriver(wake func()) (*Driver, error) {
	s, err := dial()
	if err != nil {
		return nil, err
	}
	events, err := kernel.Listen(unix.NETLINK_NETFILTER, []int{unix.NFNLGRP_NFTABLES}, false, func(kernel.Event) bool { return true }, wake)
	if err != nil {
		return nil, errors.Join(err, unix.Close(s.fd))
	}
	return &Driver{events: events, socket: s, learnt: map[string]learntSet{}}, nil
}

// Close releases the driver. The tables stay.
func (d *Driver) Close() {
	d.events.Close()
	d.mutex.Lock()
	defer d.mutex.Unlock()
	_ = unix.Close(d.socket.fd)
	d.socket.fd = -1
}

// CatchUp is that of its [kernel.Listener].
func (d *Driver) CatchUp() { d.events.CatchUp() }

// Blockers names the chains of other programs that drop forwarded packets by default.
func (d *Driver) Blockers() []string {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return d.blockers
}

// Tampered counts the times that the tables were found changed by someone else.
func (d *Driver) Tampered() uint64 {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return d.tampered
}

// Generation changes with every transaction that the driver has made or seen.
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
			d.objects[(*change.Want).name] = (*change.Want).asRead()
		} else {
			delete(d.objects, (*change.Have).name)
		}
	}
	d.committed = nil

	now, err := d.socket.generation()
	for attempt := 1; err == nil && (!d.known || now != d.generation); attempt++ {
		before := now
		r, readErr := d.socket.read()
		// A listing is many requests, and true only if no transaction fell between them.
		if now, err = d.socket.generation(); err == nil && now == before {
			if err = readErr; err == nil {
				d.adopt(r, now)
			}
		} else if attempt == readAttempts {
			err = errors.New("the ruleset changes faster than it can be read")
		}
	}
	return d.objects, err
}

func (d *Driver) adopt(r *ruleset, generation uint32) {
	d.adoptLearnt(r)
	if !maps.EqualFunc(d.objects, r.objects, func(a, b *Object) bool { return d.Compare(a, b) == reconcile.Same }) {
		d.tampered++
	}
	d.objects, d.blockers, d.generation, d.known = r.objects, r.blockers, generation, true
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
	var t transaction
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
		d.refill(&t, *change.Want)
	}
	errs := d.commit(&t, len(changes))
	if errs == nil {
		d.committed = append(d.committed, changes...)
		d.trackLearnt(changes)
	}
	return errs
}

func (d *Driver) commit(t *transaction, count int) []error {
	errs := t.commit(d.socket, count)
	now, err := d.socket.generation()
	// If ours is the only transaction since the last, there is nothing new to read.
	d.known = d.known && errs == nil && err == nil && now == d.generation+1
	d.generation = now
	return errs
}

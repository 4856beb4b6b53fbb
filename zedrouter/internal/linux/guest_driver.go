package linux

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// guestDriver reads an app's namespace again only after an event from it.
type guestDriver struct {
	host       *kernel.Host
	namespaces *namespaceDriver
	events     *kernel.Listener
	watch      guestWatch
	observed   kernel.Cache[map[string]guest]

	mutex sync.Mutex
	// readings is by the index of the node's end.
	readings map[int]guest
	// raised has, by the same index, what has been brought up since the last reading.
	raised map[int]guest

	// ran has the indexes of our veths that a pass has left running. It belongs to [guestDriver.deferred].
	ran map[int]bool
}

func newGuestDriver(host *kernel.Host, namespaces *namespaceDriver, wake func()) (*guestDriver, error) {
	d := &guestDriver{host: host, namespaces: namespaces, readings: map[int]guest{}, raised: map[int]guest{}}
	groups := []int{
		unix.RTNLGRP_LINK, unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV4_RULE,
		unix.RTNLGRP_IPV6_IFADDR, unix.RTNLGRP_IPV6_ROUTE, unix.RTNLGRP_IPV6_RULE,
	}
	var err error
	d.events, err = kernel.Listen(unix.NETLINK_ROUTE, groups, true, func(event kernel.Event) bool { return d.watch.note(event, time.Now()) }, wake)
	if err == nil {
		_ = d.events.Attach(kernel.ZedrouterInterest.Filter()) // Without it, such events cost a paced reading.
	}
	return d, err
}

func (d *guestDriver) Observe() (map[string]guest, error) {
	d.events.CatchUp()
	return d.observed.Get(d.watch.version(time.Now())+d.host.Version(kernel.LinkSubject)+d.namespaces.version(), d.read)
}

func (d *guestDriver) read() (map[string]guest, error) {
	links, paths, err := d.namespaces.linksAndPaths()
	if err != nil {
		return nil, err
	}
	var veths, unread []*kernel.Link
	for _, l := range links.ByIndex {
		if l.MadeByZedrouter() && l.Kind == vethType && paths[l.PeerNamespace] != "" {
			veths = append(veths, l)
		}
	}
	due := d.watch.begin(veths)
	d.mutex.Lock()
	earlier, raised := d.readings, d.raised
	d.raised = map[int]guest{}
	d.mutex.Unlock()

	readings := make(map[int]guest, len(veths))
	for _, l := range veths {
		if g, known := earlier[l.Index]; known && g.link == l.Name && !due[l.PeerNamespace] && !due[everywhere] {
			readings[l.Index] = g
		} else {
			unread = append(unread, l)
		}
	}
	var mutex sync.Mutex
	took, began := map[int]time.Duration{}, time.Now()
	// One that cannot be read counts as absent; setting it up then says what is wrong.
	inParallel(context.Background(), unread, func(_ context.Context, l *kernel.Link) error {
		g, read := earlier[l.Index]
		began := time.Now()
		err := visit(paths[l.PeerNamespace], l, func(_ inside, now guest) error { g = now; return nil })
		if want, repaired := raised[l.Index]; repaired && err == nil && !g.up {
			// The app has taken it down again at once. That is its next change, and no failure of ours.
			g = want
			d.watch.putOff(l.PeerNamespace)
		}
		mutex.Lock()
		defer mutex.Unlock()
		// An app that never stops changing its addresses has not lost ours by that.
		if took[l.PeerNamespace] += time.Since(began); err == nil || read && errors.Is(err, nl.ErrDumpInterrupted) {
			readings[l.Index] = g
		}
		return err
	})
	took[everywhere] = time.Since(began)
	d.watch.charge(due, took, time.Now())
	d.mutex.Lock()
	d.readings = readings
	d.mutex.Unlock()
	observed := make(map[string]guest, len(readings))
	for _, g := range readings {
		observed[g.Name()] = g
	}
	return observed, nil
}

// deferred returns the names of our veths that have run before, and whose repair, if they need one, waits for their pace.
func (d *guestDriver) deferred(links kernel.Links) map[string]bool {
	d.events.CatchUp()
	names, ran, now := map[string]bool{}, make(map[int]bool, len(d.ran)), time.Now()
	for _, l := range links.ByIndex {
		if !l.MadeByZedrouter() || l.Kind != vethType {
			continue
		}
		if d.ran[l.Index] && d.watch.behind(l.PeerNamespace, now) {
			names[l.Name] = true
		}
		ran[l.Index] = d.ran[l.Index] || l.Running
	}
	d.ran = ran
	return names
}

// release takes out of an app's namespace what would outlast a veth: its routing rules.
func (d *guestDriver) release(namespace string, outer *kernel.Link) error {
	d.mutex.Lock()
	rules := d.readings[outer.Index].rules
	d.mutex.Unlock()
	if len(rules) == 0 || namespace == "" {
		return nil
	}
	return visit(namespace, outer, func(in inside, have guest) error { return in.setRules(have.rules, nil) })
}

// visit hands work the other end of one of our veths, as it is now.
func visit(namespace string, outer *kernel.Link, work func(inside, guest) error) error {
	in, err := enter(namespace, outer.Peer)
	if err != nil {
		return err
	}
	defer in.Close()
	g, err := in.read(outer)
	if err != nil {
		return err
	}
	return work(in, g)
}

func (*guestDriver) Atomic() bool { return false }

func (d *guestDriver) Apply(ctx context.Context, change reconcile.Change[guest]) error {
	return d.ApplyBatch(ctx, []reconcile.Change[guest]{change})[0]
}

func (d *guestDriver) ApplyBatch(ctx context.Context, changes []reconcile.Change[guest]) []error {
	links, paths, err := d.namespaces.linksAndPaths()
	return inParallel(ctx, changes, func(_ context.Context, change reconcile.Change[guest]) error {
		if err != nil || change.Want == nil {
			return err
		}
		outer := links.ByName[change.Want.link]
		if outer == nil {
			return unix.ENODEV
		}
		defer d.watch.touch(outer.PeerNamespace)
		return visit(paths[outer.PeerNamespace], outer, func(in inside, have guest) error {
			if err := in.bringUp(have, *change.Want); err != nil {
				return err
			}
			d.mutex.Lock()
			d.raised[outer.Index] = *change.Want
			d.mutex.Unlock()
			// Asking makes the kernel act on the new carrier now, and not up to a second later.
			_, innerErr := in.Link(outer.Peer)
			_, outerErr := d.host.Link(outer.Index)
			_, bridgeErr := d.host.Link(cmp.Or(outer.Master, outer.Index))
			if err := errors.Join(innerErr, outerErr, bridgeErr); err != nil {
				return err
			}
			return in.configure(have, *change.Want)
		})
	})
}

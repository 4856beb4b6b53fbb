package driver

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
	"github.com/holdfast-edge/holdfast/zedrouter/internal/intent"
)

// appSideDriver configures the apps' ends of veths. It reads an app's namespace again only after an event from it.
type appSideDriver struct {
	host       *kernel.Host
	namespaces *namespaceDriver
	events     *kernel.Listener
	watch      namespaceWatch
	observed   kernel.Cache[map[string]intent.AppSide]

	mutex sync.Mutex
	// readings is by the index of the node's end.
	readings map[int]intent.AppSide
	// broughtUp has, by the same index, what has been brought up since the last reading.
	broughtUp map[int]intent.AppSide

	// ran has the indexes of our veths that a pass has left running. Only [appSideDriver.Deferred] uses it.
	ran map[int]bool
}

func newAppSideDriver(host *kernel.Host, namespaces *namespaceDriver, wake func()) (*appSideDriver, error) {
	d := &appSideDriver{host: host, namespaces: namespaces, readings: map[int]intent.AppSide{}, broughtUp: map[int]intent.AppSide{}}
	groups := []int{
		unix.RTNLGRP_LINK, unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV4_RULE,
		unix.RTNLGRP_IPV6_IFADDR, unix.RTNLGRP_IPV6_ROUTE, unix.RTNLGRP_IPV6_RULE,
	}
	var err error
	d.events, err = kernel.Listen(unix.NETLINK_ROUTE, groups, true, func(event kernel.Event) bool { return d.watch.note(event, time.Now()) }, wake)
	if err == nil {
		_ = d.events.Attach(kernel.ZedrouterInterest.Filter()) // Without the filter, other events cost a rate-limited read.
	}
	return d, err
}

func (d *appSideDriver) Observe() (map[string]intent.AppSide, error) {
	d.events.CatchUp()
	return d.observed.Get(d.watch.version(time.Now())+d.host.Version(kernel.LinkSubject)+d.namespaces.version(), d.read)
}

func (d *appSideDriver) read() (map[string]intent.AppSide, error) {
	links, paths, err := d.namespaces.linksAndPaths()
	if err != nil {
		return nil, err
	}
	var veths, unread []*kernel.Link
	for _, l := range links.ByIndex {
		if l.MadeByZedrouter() && l.Kind == intent.VethType && paths[l.PeerNamespace] != "" {
			veths = append(veths, l)
		}
	}
	due := d.watch.begin(veths)
	d.mutex.Lock()
	earlier, broughtUp := d.readings, d.broughtUp
	d.broughtUp = map[int]intent.AppSide{}
	d.mutex.Unlock()

	readings := make(map[int]intent.AppSide, len(veths))
	for _, l := range veths {
		if g, known := earlier[l.Index]; known && g.Link == l.Name && !due[l.PeerNamespace] && !due[allNamespaces] {
			readings[l.Index] = g
		} else {
			unread = append(unread, l)
		}
	}
	var mutex sync.Mutex
	took, began := map[int]time.Duration{}, time.Now()
	// An end that cannot be read counts as absent; configuring it then reports what is wrong.
	inParallel(context.Background(), unread, func(_ context.Context, l *kernel.Link) error {
		g, read := earlier[l.Index]
		began := time.Now()
		err := withAppSide(paths[l.PeerNamespace], l, func(_ appNamespace, now intent.AppSide) error { g = now; return nil })
		if want, repaired := broughtUp[l.Index]; repaired && err == nil && !g.Up {
			// The app has taken it down again at once. That is its next change, and no failure of ours.
			g = want
			d.watch.postpone(l.PeerNamespace)
		}
		mutex.Lock()
		defer mutex.Unlock()
		// An interrupted dump means that the app keeps changing its addresses, not that it has lost ours.
		if took[l.PeerNamespace] += time.Since(began); err == nil || read && errors.Is(err, nl.ErrDumpInterrupted) {
			readings[l.Index] = g
		}
		return err
	})
	took[allNamespaces] = time.Since(began)
	d.watch.charge(due, took, time.Now())
	d.mutex.Lock()
	d.readings = readings
	d.mutex.Unlock()
	observed := make(map[string]intent.AppSide, len(readings))
	for _, g := range readings {
		observed[g.Name()] = g
	}
	return observed, nil
}

// Deferred returns the names of our veths that have run before, and whose repair, if they need one, waits for their rate limit.
func (d *appSideDriver) Deferred(links kernel.Links) map[string]bool {
	d.events.CatchUp()
	names, ran, now := map[string]bool{}, make(map[int]bool, len(d.ran)), time.Now()
	for _, l := range links.ByIndex {
		if !l.MadeByZedrouter() || l.Kind != intent.VethType {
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

// removeRules deletes from an app's namespace what would outlast a veth: its routing rules.
func (d *appSideDriver) removeRules(namespace string, outer *kernel.Link) error {
	d.mutex.Lock()
	rules := d.readings[outer.Index].Rules
	d.mutex.Unlock()
	if len(rules) == 0 || namespace == "" {
		return nil
	}
	return withAppSide(namespace, outer, func(in appNamespace, have intent.AppSide) error { return in.setRules(have.Rules, nil) })
}

// withAppSide calls work with the present state of the app's end of one of our veths.
func withAppSide(namespace string, outer *kernel.Link, work func(appNamespace, intent.AppSide) error) error {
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

func (*appSideDriver) Atomic() bool { return false }

func (d *appSideDriver) Apply(ctx context.Context, change reconcile.Change[intent.AppSide]) error {
	return d.ApplyBatch(ctx, []reconcile.Change[intent.AppSide]{change})[0]
}

func (d *appSideDriver) ApplyBatch(ctx context.Context, changes []reconcile.Change[intent.AppSide]) []error {
	links, paths, err := d.namespaces.linksAndPaths()
	return inParallel(ctx, changes, func(_ context.Context, change reconcile.Change[intent.AppSide]) error {
		if err != nil || change.Want == nil {
			return err
		}
		outer := links.ByName[change.Want.Link]
		if outer == nil {
			return unix.ENODEV
		}
		defer d.watch.touch(outer.PeerNamespace)
		return withAppSide(paths[outer.PeerNamespace], outer, func(in appNamespace, have intent.AppSide) error {
			if err := in.bringUp(have, *change.Want); err != nil {
				return err
			}
			d.mutex.Lock()
			d.broughtUp[outer.Index] = *change.Want
			d.mutex.Unlock()
			// Reading a link makes the kernel act on its new carrier now, and not up to a second later.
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

func (*appSideDriver) Compare(have, want intent.AppSide) reconcile.Difference {
	return kernel.UpdateUnless(have.Up && have.MAC == want.MAC && keepsMTU(have, want) &&
		len(lacking(want.Addresses, have.Addresses, samePrefix)) == 0 && len(surplus(have, want)) == 0 &&
		sameItems(have.Routes, want.Routes, kernel.Route.SameAs) && sameItems(have.Rules, want.Rules, kernel.Rule.SameAs))
}

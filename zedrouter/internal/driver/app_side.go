package driver

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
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
	kernel.Observed[intent.AppSide]
	host   *kernel.Host
	paths  *namespacePaths
	events *kernel.Listener
	watch  *namespaceWatch
	// changedLinks comes from [namespacePaths.follow]. veths has, by name, our veths whose app's namespace is known.
	changedLinks func() (kernel.Links, map[string]bool, error)
	veths        map[string]*kernel.Link
	sysctls      kernel.SysctlWriter

	// mutex guards changes of Items, and the next two fields.
	mutex sync.Mutex
	// broughtUp has the app ends that we have brought up since they were last read, by the name of the node's end.
	broughtUp map[string]intent.AppSide
	// largeBatches counts the running batches for which beginBatch has turned events off.
	largeBatches int

	// ran has the index of each of our veths that a pass has left running.
	ran       map[string]int
	afterPass kernel.LinkFollower
}

func newAppSideDriver(host *kernel.Host, paths *namespacePaths, wake func()) (*appSideDriver, error) {
	d := &appSideDriver{
		host: host, paths: paths, watch: newNamespaceWatch(), changedLinks: paths.follow(),
		veths: map[string]*kernel.Link{}, broughtUp: map[string]intent.AppSide{}, ran: map[string]int{},
	}
	groups := []int{
		unix.RTNLGRP_LINK, unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV4_RULE,
		unix.RTNLGRP_IPV6_IFADDR, unix.RTNLGRP_IPV6_ROUTE, unix.RTNLGRP_IPV6_RULE,
	}
	var err error
	d.events, err = kernel.Listen(unix.NETLINK_ROUTE, groups, true, func(event kernel.Event) bool { return d.watch.note(event, time.Now()) }, wake)
	if err == nil {
		_ = d.events.Attach(kernel.ZedrouterSubscription.Filter()) // Without the filter, other events cost a rate-limited read.
	}
	return d, err
}

func (d *appSideDriver) Observe() (map[string]intent.AppSide, error) {
	d.events.CatchUp()
	links, names, err := d.changedLinks()
	if err != nil {
		return nil, err
	}
	unread := map[string]*kernel.Link{}
	for name := range names {
		if l := links.ByName[name]; d.follow(name, l) {
			unread[name] = l
		}
	}
	due := d.watch.takeDue(time.Now())
	for id := range due {
		if id == allNamespaces {
			maps.Copy(unread, d.veths)
		}
		for _, name := range d.paths.vethsTo(id) {
			if l := d.veths[name]; l != nil {
				unread[name] = l
			}
		}
	}
	if len(unread) > 0 {
		d.watch.charge(due, d.read(slices.Collect(maps.Values(unread))), time.Now())
	}
	return d.Items, nil
}

// follow records a change of one of the node's links. It reports whether the link is a veth whose app's end must be read.
func (d *appSideDriver) follow(name string, l *kernel.Link) bool {
	old, leadsToApp := d.veths[name], namespaceOf(l) != noID && d.paths.pathOf(l) != ""
	if old != nil && (!leadsToApp || old.Index != l.Index || endOf(old) != endOf(l)) {
		d.watch.remove(endOf(old))
		delete(d.veths, name)
		d.mutex.Lock()
		d.Delete(intent.AppSide{Link: name}.Name())
		delete(d.broughtUp, name)
		d.mutex.Unlock()
	}
	if !leadsToApp {
		return false
	}
	old, d.veths[name] = d.veths[name], l
	d.watch.add(endOf(l))
	// The alias says which address and rules are ours.
	return old == nil || old.Alias != l.Alias
}

// read reads the apps' ends of these veths, and returns how long each namespace took. An end that cannot be read counts
// as absent; configuring it then reports what is wrong.
func (d *appSideDriver) read(veths []*kernel.Link) map[int]time.Duration {
	took, began := map[int]time.Duration{}, time.Now()
	inParallel(context.Background(), veths, func(_ context.Context, l *kernel.Link) error {
		g, began := intent.AppSide{Link: l.Name}, time.Now()
		err := d.withAppSide(d.paths.pathOf(l), l, func(_ appNamespace, now intent.AppSide) error { g = now; return nil })
		d.mutex.Lock()
		defer d.mutex.Unlock()
		if want, repaired := d.broughtUp[l.Name]; repaired && err == nil && !g.Up {
			// The app has taken the link down again at once. Treat that as a new change by the app, and not as a failed repair.
			g = want
			d.watch.postpone(l.PeerNamespace)
		}
		delete(d.broughtUp, l.Name)
		switch took[l.PeerNamespace] += time.Since(began); {
		case err == nil:
			d.Put(g)
		case errors.Is(err, nl.ErrDumpInterrupted): // The app keeps changing its addresses. It has not lost ours.
		default:
			d.Delete(g.Name())
			d.host.RereadLink(l.Index) // An end that is down moves to another namespace without an event here.
		}
		return err
	})
	took[allNamespaces] = time.Since(began)
	return took
}

// beginBatch turns off the events from apps' namespaces during a batch that changes many of them, because reading all namespaces afterwards
// costs less than handling the events. Call the returned function when the batch ends.
func (d *appSideDriver) beginBatch(size int, links kernel.Links) (end func()) {
	const smallest = 128
	if size < max(smallest, len(links.ByIndex)/4) {
		return func() {}
	}
	count := func(delta int) {
		d.mutex.Lock()
		defer d.mutex.Unlock()
		d.largeBatches += delta
		d.events.HearOtherNamespaces(d.largeBatches == 0)
	}
	count(1)
	return func() {
		count(-1)
		d.watch.touch(allNamespaces)
	}
}

// NoteRunning records which of our veths are running, for [appSideDriver.Deferred]. It is called after each pass.
func (d *appSideDriver) NoteRunning(links kernel.Links) {
	d.events.CatchUp()
	names, _ := d.afterPass.Update(links)
	for _, name := range names {
		if l := links.ByName[name]; namespaceOf(l) != noID && l.Running {
			d.ran[name] = l.Index
		} else if l == nil || l.Index != d.ran[name] {
			delete(d.ran, name)
		}
	}
}

// Deferred reports whether a link is a veth of ours that has been running before, and whose repair, if it needs one,
// waits for its namespace's rate limit.
func (d *appSideDriver) Deferred(l *kernel.Link) bool {
	return l != nil && d.ran[l.Name] == l.Index && d.watch.behind(l.PeerNamespace, time.Now())
}

// removeRules deletes from an app's namespace what would outlast a veth: its routing rules.
func (d *appSideDriver) removeRules(namespace string, outer *kernel.Link) error {
	d.mutex.Lock()
	rules := d.Items[intent.AppSide{Link: outer.Name}.Name()].Rules
	d.mutex.Unlock()
	if len(rules) == 0 || namespace == "" {
		return nil
	}
	return d.withAppSide(namespace, outer, func(in appNamespace, have intent.AppSide) error { return in.setRules(have.Rules, nil) })
}

// withAppSide calls work with the present state of the app's end of one of our veths.
func (d *appSideDriver) withAppSide(namespace string, outer *kernel.Link, work func(appNamespace, intent.AppSide) error) error {
	in, err := enter(namespace, outer.Peer)
	if err != nil {
		return err
	}
	defer in.Close()
	in.sysctls = &d.sysctls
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
	links, err := d.host.Links()
	defer d.beginBatch(len(changes), links)()
	return inParallel(ctx, changes, func(_ context.Context, change reconcile.Change[intent.AppSide]) error {
		if err != nil || change.Want == nil {
			return err
		}
		outer := links.ByName[change.Want.Link]
		if outer == nil {
			return unix.ENODEV
		}
		defer d.watch.touch(outer.PeerNamespace)
		return d.withAppSide(d.paths.pathOf(outer), outer, func(in appNamespace, have intent.AppSide) error {
			if err := in.bringUp(have, *change.Want); err != nil {
				return err
			}
			d.mutex.Lock()
			d.broughtUp[outer.Name] = *change.Want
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
		keepsRoutes(have, want) && sameItems(have.Rules, want.Rules, kernel.Rule.SameAs))
}

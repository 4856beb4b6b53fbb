package linux

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// guestDriver reads an app's namespace again only after an event from it.
type guestDriver struct {
	host       *kernel.Host
	namespaces *namespaceDriver
	events     *kernel.Listener
	observed   kernel.Cache[map[string]guest]

	mutex sync.Mutex
	// readings is by the index of the node's end.
	readings map[int]guest
	// touched has the IDs of the namespaces to read again; everywhere stands for all.
	touched map[int]bool
	changes uint64
}

const everywhere = -1

func newGuestDriver(host *kernel.Host, namespaces *namespaceDriver, wake func()) (*guestDriver, error) {
	d := &guestDriver{host: host, namespaces: namespaces, readings: map[int]guest{}, touched: map[int]bool{}}
	groups := []int{
		unix.RTNLGRP_LINK, unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV4_RULE,
		unix.RTNLGRP_IPV6_IFADDR, unix.RTNLGRP_IPV6_ROUTE, unix.RTNLGRP_IPV6_RULE,
	}
	var err error
	d.events, err = kernel.Listen(unix.NETLINK_ROUTE, groups, true, func(event kernel.Event) bool {
		matters := event.Namespace >= 0 && !isIPv6Chatter(event) || event.Type == 0
		if matters {
			d.touch(event.Namespace)
		}
		return matters
	}, wake)
	return d, err
}

// isIPv6Chatter is true of the link-local address and the routes that the kernel gives every link.
func isIPv6Chatter(event kernel.Event) bool {
	if len(event.Data) < unix.SizeofIfAddrmsg || event.Data[0] != unix.AF_INET6 {
		return false
	}
	const scopeAt, protocolAt = 3, 5
	switch event.Type {
	case unix.RTM_NEWADDR, unix.RTM_DELADDR:
		return event.Data[scopeAt] == unix.RT_SCOPE_LINK
	case unix.RTM_NEWROUTE, unix.RTM_DELROUTE:
		return event.Data[protocolAt] == unix.RTPROT_KERNEL
	}
	return false
}

func (d *guestDriver) touch(namespace int) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.touched[namespace] = true
	d.changes++
}

func (d *guestDriver) Observe() (map[string]guest, error) {
	d.events.CatchUp()
	d.mutex.Lock()
	version := d.changes
	d.mutex.Unlock()
	return d.observed.Get(version+d.host.Version(kernel.LinkSubject)+d.namespaces.version(), d.read)
}

func (d *guestDriver) read() (map[string]guest, error) {
	links, paths, err := d.namespaces.linksAndPaths()
	if err != nil {
		return nil, err
	}
	d.mutex.Lock()
	touched, earlier := d.touched, d.readings
	d.touched = map[int]bool{}
	d.mutex.Unlock()

	readings := map[int]guest{}
	var unread []*kernel.Link
	for index, l := range links.ByIndex {
		if !l.Own() || l.Kind != vethType || paths[l.PeerNamespace] == "" {
			continue
		}
		if g, known := earlier[index]; known && g.link == l.Name && !touched[l.PeerNamespace] && !touched[everywhere] {
			readings[index] = g
		} else {
			unread = append(unread, l)
		}
	}
	var mutex sync.Mutex
	// One that cannot be read counts as absent; setting it up then says what is wrong.
	inParallel(context.Background(), unread, func(_ context.Context, l *kernel.Link) error {
		return visit(paths[l.PeerNamespace], l, func(_ inside, g guest) error {
			mutex.Lock()
			defer mutex.Unlock()
			readings[l.Index] = g
			return nil
		})
	})
	d.mutex.Lock()
	d.readings = readings
	d.mutex.Unlock()
	observed := make(map[string]guest, len(readings))
	for _, g := range readings {
		observed[g.Name()] = g
	}
	return observed, nil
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
		defer d.touch(outer.PeerNamespace)
		return visit(paths[outer.PeerNamespace], outer, func(in inside, have guest) error {
			if err := in.bringUp(have, *change.Want); err != nil {
				return err
			}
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

// Package linux is the back end that makes a site of kernel bridges, veths, taps and nftables.
// For a network on OVS it makes the links and the gateway, and leaves the switching to package ovs.
//
// Its items are owned by the name of a network's bridge, of an interface's link, or of an app's
// namespace.
package linux

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/internal/sys/oplog"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/ovs"
)

// Backend holds the node's kernel to a site.
type Backend struct {
	host       *kernel.Host
	ledger     *kernel.Ledger
	reconciler *reconcile.Reconciler

	firewall   *nft.Driver
	ovs        *ovs.Switch
	namespaces *namespaceDriver
	guests     *guestDriver
	announcer  announcer
	servers    *serverDriver
	settings   *kernel.SettingDriver
	kinds      kinds
	closers    []func()

	// intended is the last intent, with all that it was made from.
	intended     *builder
	failedChains []string
	learntAt     uint32
	shown        map[shownKey]*shownAddresses
	drops        dropReadings

	wake func()
	// busy is true during a pass, and while its operations run on. noticed is true after an event that no observation has followed.
	busy, noticed atomic.Bool
}

type kinds struct {
	namespaces  *reconcile.Kind[namespace]
	firewall    *reconcile.Kind[*nft.Object]
	links       *reconcile.Kind[link]
	vlans       *reconcile.Kind[kernel.VLANs]
	addresses   *reconcile.Kind[kernel.Address]
	neighbours  *reconcile.Kind[neighbour]
	entries     *reconcile.Kind[forwardingEntry]
	guests      *reconcile.Kind[guest]
	routes      *reconcile.Kind[kernel.Route]
	rules       *reconcile.Kind[kernel.Rule]
	settings    *reconcile.Kind[kernel.Setting]
	servers     *reconcile.Kind[server]
	connections *reconcile.Kind[translations]
	tenancies   *reconcile.Kind[tenancy]
}

// Options say where the back end finds its node.
type Options struct {
	// NamespaceDir is where apps' namespaces are pinned, and OVSDir where Open vSwitch has its sockets.
	NamespaceDir, OVSDir string
	// RuntimeDir is for what must outlast a kill, and no reboot.
	RuntimeDir string
	// DropFlows removes all our flows at the start.
	DropFlows bool
}

// Open connects to the kernel, and calls wake when another pass is due.
func Open(options Options, ledger *kernel.Ledger, wake func()) (*Backend, error) {
	forwarder, err := kernel.OpenIPv6Forwarder(filepath.Join(options.RuntimeDir, "ipv6-forwarding"))
	if err != nil {
		return nil, fmt.Errorf("finish setting IPv6 forwarding: %w", err)
	}
	b := &Backend{ledger: ledger, intended: &builder{}, wake: wake}
	b.reconciler = reconcile.New(reconcile.Options{Wake: wake, Observing: b.beginRound, Applied: oplog.Item})
	if err := b.connect(options.NamespaceDir, b.notice); err != nil {
		b.disconnect()
		return nil, err
	}
	b.firewall.KeepFingerprints(filepath.Join(options.RuntimeDir, "firewall-fingerprints"))
	b.announcer, b.servers = newAnnouncer(), newServerDriver(b.host, options.RuntimeDir)
	b.settings = kernel.NewSettingDriver(b.host, ledger, forwardingNeed)
	b.settings.Forwarder = forwarder
	r := b.reconciler
	b.kinds = kinds{
		// Namespaces come first, as links and guests are observed in their light.
		namespaces:  reconcile.Register[namespace](r, namespaceKind, b.namespaces),
		firewall:    reconcile.Register[*nft.Object](r, nft.Kind, b.firewall),
		links:       reconcile.Register[link](r, linkKind, &linkDriver{announcer: b.announcer, host: b.host, namespaces: b.namespaces, guests: b.guests, forwarder: forwarder}),
		vlans:       reconcile.Register(r, kernel.VLANsKind, kernel.NewVLANsDriver(b.host, func(l, _ *kernel.Link) bool { return l.MadeByZedrouter() })),
		addresses:   reconcile.Register[kernel.Address](r, kernel.AddressKind, newGatewayDriver(b.host, b.announcer)),
		neighbours:  reconcile.Register[neighbour](r, neighbourKind, newNeighbourDriver(b.host, b.announcer)),
		entries:     reconcile.Register[forwardingEntry](r, forwardingKind, newForwardingDriver(b.host, b.firewall)),
		guests:      reconcile.Register[guest](r, guestKind, b.guests),
		routes:      reconcile.Register[kernel.Route](r, kernel.RouteKind, kernel.NewRouteDriver(b.host, claimRoute)),
		rules:       reconcile.Register[kernel.Rule](r, kernel.RuleKind, kernel.NewRuleDriver(b.host, claimRule)),
		settings:    reconcile.Register[kernel.Setting](r, kernel.SettingKind, b.settings),
		servers:     reconcile.Register[server](r, serverKind, b.servers),
		connections: reconcile.Register[translations](r, connectionsKind, &connectionDriver{host: b.host, firewall: b.firewall}),
		tenancies:   reconcile.Register[tenancy](r, tenancyKind, &tenancyDriver{}).InBackground(),
	}
	b.ovs = ovs.Open(r, b.host, options.OVSDir, options.DropFlows, wake)
	return b, nil
}

// notice is for events, of which running operations make a stream. Their end brings a pass, and so does the next sweep.
func (b *Backend) notice() {
	if b.noticed.Store(true); !b.busy.Load() {
		b.wake()
	}
}

func (b *Backend) beginRound() {
	b.host.CatchUp()
	b.guests.events.CatchUp()
	b.firewall.CatchUp()
	b.noticed.Store(false)
	b.host.Snapshot()
}

// links returns the present ones.
func (b *Backend) links() (kernel.Links, error) {
	b.host.Snapshot()
	return b.host.Links()
}

func (b *Backend) connect(namespaceDir string, wake func()) (err error) {
	if b.host, err = kernel.OpenHost(wake, kernel.ZedrouterInterest); err != nil {
		return err
	}
	b.closers = append(b.closers, b.host.Close)
	if b.firewall, err = nft.NewDriver(wake); err != nil {
		return err
	}
	b.closers = append(b.closers, b.firewall.Close)
	b.namespaces = &namespaceDriver{host: b.host, dir: namespaceDir, ledger: b.ledger}
	if b.namespaces.mounts, err = kernel.OpenMounts(); err != nil {
		return err
	}
	b.closers = append(b.closers, b.namespaces.mounts.Close)
	if b.guests, err = newGuestDriver(b.host, b.namespaces, wake); err != nil {
		return err
	}
	b.closers = append(b.closers, b.guests.events.Close)
	return nil
}

func (b *Backend) disconnect() {
	for _, closer := range slices.Backward(b.closers) {
		closer()
	}
}

// Close stops DHCP and DNS. Everything in the kernel stays.
func (b *Backend) Close() {
	b.reconciler.Wait()
	b.ovs.Close()
	b.servers.close()
	b.announcer.Close()
	b.disconnect()
}

// Result is the outcome of a pass.
type Result struct {
	*reconcile.Report
	Warnings []string
	// Absent says, by app ID, why another program's namespace cannot be used.
	Absent map[string]string
	Links  kernel.Links
	// Deferred has the veths that have run, and whose apps change them faster than they are repaired.
	Deferred map[string]bool
	// OVSDown is why the networks on OVS have to wait.
	OVSDown string
}

// Apply makes one pass. The site must not change afterwards; pass a new one instead.
func (b *Backend) Apply(ctx context.Context, s *site.Site) Result {
	return b.apply(ctx, s, b.reconciler.Reconcile)
}

// Teardown removes everything that the back end has made.
func (b *Backend) Teardown(ctx context.Context) Result {
	return b.apply(ctx, &site.Site{}, b.reconciler.Settle)
}

func (b *Backend) apply(ctx context.Context, s *site.Site, pass func(context.Context, *reconcile.Intent) *reconcile.Report) Result {
	b.busy.Store(true)
	if links, err := b.links(); err == nil {
		b.ledger.Follow(links)
	}
	outside := b.circumstances(s)
	if b.intended.site != s || !b.intended.sameCircumstances(outside) {
		b.intended = b.intend(s, outside)
		b.servers.offer(s, b.firewall)
	}
	b.settings.Expect(b.intended.settings)
	_ = b.ledger.Store() // Tried again, and reported, below.

	result := Result{Report: pass(ctx, b.intended.intent), Absent: outside.absent}
	if b.busy.Store(result.Running > 0); result.Running == 0 && b.noticed.Load() {
		b.wake()
	}
	result.OVSDown = b.ovs.Down()
	b.failedChains = nil
	for _, failed := range result.Failed() {
		if failed.Key.Kind == nft.Kind {
			b.failedChains = append(b.failedChains, failed.Key.Name)
		}
	}
	if result.Settled() {
		reserved := reservations(b.intended.onOVS)
		b.ledger.Prune(func(name string) bool {
			if strings.HasPrefix(name, reservedEntry) {
				return reserved[name] || !b.ovs.Sure()
			}
			_, set := b.kinds.settings.Observed()[name]
			return set || slices.ContainsFunc(s.Apps, func(app *site.App) bool { return name == borrowedEntry+app.Netns })
		})
	}
	var linksErr error
	if result.Links, linksErr = b.host.Links(); linksErr == nil {
		b.ledger.Follow(result.Links)
		result.Deferred = b.guests.deferred(result.Links)
	}
	if err := errors.Join(b.ledger.Store(), linksErr); err != nil {
		result.Warnings = append(result.Warnings, err.Error())
	}
	if slices.ContainsFunc(s.Networks, (*site.Network).Exists) {
		for _, chain := range b.firewall.Blockers() {
			result.Warnings = append(result.Warnings, fmt.Sprintf(
				"another firewall drops forwarded packets by default, in %s; apps are blocked unless it accepts interfaces hf*", chain))
		}
	}
	return result
}

// Learnt returns the addresses that host rules stand for, or nil if they are as last returned.
func (b *Backend) Learnt() map[string][]netip.Addr {
	generation := b.firewall.Generation()
	if generation == b.learntAt {
		return nil
	}
	b.learntAt = generation
	learnt := map[string][]netip.Addr{}
	for _, n := range b.intended.site.Networks {
		for _, domain := range watchedDomains(n) {
			for _, v := range versionsOf(n.Network) {
				if key, addresses := store.LearntKey(n.ID, domain), b.firewall.Learnt(hostSet(n.Bridge, domain, v).Name); len(addresses) > 0 {
					learnt[key] = append(learnt[key], addresses...)
				}
			}
		}
	}
	return learnt
}

// ForgetUnused lets go of the addresses learnt for host rules whose time is up.
func (b *Backend) ForgetUnused() error { return b.firewall.ExpireUnused(time.Now(), eachAddressInUse) }

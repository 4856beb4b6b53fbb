// Package datapath makes the kernel and Open vSwitch match a site. Each pass reads the host's state, builds the
// intent again if that or the site has changed, stores the intent's ledger claims, and then runs the drivers.
package datapath

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ledger"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/internal/sys/oplog"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/driver"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/firewall"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/intent"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/ovs"
)

// Backend keeps the node's kernel and Open vSwitch as a site says.
type Backend struct {
	ledger     *ledger.Ledger
	reconciler *reconcile.Reconciler
	drivers    *driver.Drivers
	ovs        *ovs.Switch

	// intended is the last intent, and site and state are what it was made from.
	intended     intent.Intent
	site         *site.Site
	state        intent.HostState
	failedChains []string
	learntAt     uint32
	shown        map[shownKey]*shownAddresses
	drops        dropReadings

	wake func()
	// busy is true during a pass, and while its operations go on in the background. noticed is true after an event that no
	// observation has followed.
	busy, noticed atomic.Bool
}

// Options say where the back end finds its node.
type Options struct {
	// NamespaceDir is where apps' namespaces are bind-mounted, and OVSDir where Open vSwitch has its sockets.
	NamespaceDir, OVSDir string
	// RuntimeDir is for state that must survive a crash, but not a reboot.
	RuntimeDir string
	// DropFlows removes all our flows at the start.
	DropFlows bool
}

// Open connects to the kernel. The back end calls wake when another pass is due.
func Open(options Options, ledger *ledger.Ledger, wake func()) (*Backend, error) {
	b := &Backend{ledger: ledger, intended: intent.Intent{Ruleset: &firewall.Ruleset{}}, wake: wake}
	b.reconciler = reconcile.New(reconcile.Options{Wake: wake, Observing: b.beginRound, Applied: oplog.Item})
	var err error
	if b.drivers, err = driver.Open(b.reconciler, ledger, options.NamespaceDir, options.RuntimeDir, b.notice); err != nil {
		return nil, err
	}
	b.ovs = ovs.Open(b.reconciler, b.drivers.Host, options.OVSDir, options.DropFlows, wake)
	return b, nil
}

// notice handles a kernel event. Running operations cause many, so those do not wake the service: the end of the
// operations brings a pass, and so does the next poll.
func (b *Backend) notice() {
	if b.noticed.Store(true); !b.busy.Load() {
		b.wake()
	}
}

func (b *Backend) beginRound() {
	b.drivers.CatchUp()
	b.noticed.Store(false)
	b.drivers.Host.Snapshot()
}

// links returns the node's present links.
func (b *Backend) links() (kernel.Links, error) {
	b.drivers.Host.Snapshot()
	return b.drivers.Host.Links()
}

// Close stops DHCP and DNS. Everything in the kernel stays.
func (b *Backend) Close() {
	b.reconciler.Wait()
	b.ovs.Close()
	b.drivers.Close()
}

// Result is the outcome of a pass.
type Result struct {
	*reconcile.Report
	// Warnings names the chains of other firewalls that block apps.
	Warnings []string
	// LedgerErr is why the ledger could not be updated.
	LedgerErr error
	// UnusableNamespaces says, by app ID, why another program's namespace cannot be used.
	UnusableNamespaces map[string]string
	Links              kernel.Links
	// Deferred has the veths that have run, and whose apps change them faster than they are repaired.
	Deferred map[string]bool
	// OVSDown says why Open vSwitch cannot be used, or is empty.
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
	state := b.hostState(s)
	if b.site != s || !reflect.DeepEqual(b.state, state) {
		b.site, b.state, b.intended = s, state, intent.Build(b.drivers.Kinds, s, state, b.intended.Ruleset)
		b.ovs.Intend(b.intended.Items, b.intended.OnOVS, state.OVSUserspace, intent.LinkNeed)
		for entry := range b.intended.Claims {
			b.ledger.Note(entry, "")
		}
		b.drivers.Listeners.SetSite(s)
	}
	b.drivers.Sysctls.Expect(b.intended.WantedSysctls)
	_ = b.ledger.Store() // Tried again, and reported, below.

	result := Result{Report: pass(ctx, b.intended.Items), UnusableNamespaces: state.UnusableNamespaces}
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
		b.ledger.Prune(func(key ledger.Key) bool {
			switch key.Kind {
			case ledger.InOVS:
				return b.intended.Claims[key] || !b.ovs.Observed()
			case ledger.Namespace:
				return slices.ContainsFunc(s.Apps, func(app *site.App) bool { return key.Name == app.Netns })
			}
			_, set := b.drivers.Kinds.Sysctls.Observed()[key.String()]
			return set
		})
	}
	var linksErr error
	if result.Links, linksErr = b.drivers.Host.Links(); linksErr == nil {
		b.ledger.Follow(result.Links)
		result.Deferred = b.drivers.AppSides.Deferred(result.Links)
	}
	result.LedgerErr = errors.Join(b.ledger.Store(), linksErr)
	if slices.ContainsFunc(s.Networks, (*site.Network).Exists) {
		for _, chain := range b.drivers.Nftables.Blockers() {
			result.Warnings = append(result.Warnings, fmt.Sprintf(
				"another firewall drops forwarded packets by default, in %s; apps are blocked unless it accepts interfaces hf*", chain))
		}
	}
	return result
}

// Learnt returns the addresses that the domains of host rules have resolved to, or nil if they are as last returned.
func (b *Backend) Learnt() map[string][]netip.Addr {
	generation := b.drivers.Nftables.Generation()
	if generation == b.learntAt {
		return nil
	}
	b.learntAt = generation
	learnt := map[string][]netip.Addr{}
	for _, n := range b.site.Networks {
		for domain, sets := range firewall.HostSets(n) {
			for _, set := range sets {
				if key, addresses := store.LearntKey(n.ID, domain), b.drivers.Nftables.Learnt(set.Name); len(addresses) > 0 {
					learnt[key] = append(learnt[key], addresses...)
				}
			}
		}
	}
	return learnt
}

// ForgetUnused deletes the expired addresses of host rules, unless a connection still uses them.
func (b *Backend) ForgetUnused() error {
	return b.drivers.Nftables.ExpireUnused(time.Now(), driver.EachAddressInUse)
}

// LeftInOVS reports whether OVS may still have something of ours.
func (b *Backend) LeftInOVS() bool { return len(b.ledger.Entries(ledger.InOVS)) > 0 }

// Package datapath makes the kernel and Open vSwitch match a site. Each pass reads the host's state, rebuilds the scopes of the intent that
// a change of the host or the site affects, stores the ledger entries that the intent needs, and runs the drivers.
package datapath

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/hostfirewall"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ledger"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/internal/sys/oplog"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/pubsub"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/driver"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/firewall"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/flows"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/intent"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/ovs"
)

// ovsScope is the scope of the bridge, ports and flows in Open vSwitch.
const ovsScope = "Open vSwitch"

// Backend reconciles the node's kernel and Open vSwitch with a site.
type Backend struct {
	// Flows must be given each site before [Backend.Apply] is.
	Flows          *flows.Collector
	netfilterFlows flows.Netfilter
	// kernelLacksFlowLog asks the kernel at its first call.
	kernelLacksFlowLog func() bool

	ledger     *ledger.Ledger
	reconciler *reconcile.Reconciler
	drivers    *driver.Drivers
	ovs        *ovs.Switch
	foreign    hostfirewall.Checker

	links  *linkIndex
	scopes *intent.Scopes
	site   *site.Site
	// onOVS lists the site's networks that Open vSwitch carries.
	onOVS        []*site.Network
	failedChains []string
	learntAt     uint32
	shown        map[shownKey]*shownAddresses
	drops        dropReadings
	// firewallObserved is false until the nftables driver has read our tables.
	firewallObserved bool

	wake func()
	// busy is true during a pass, and while its operations go on in the background. noticed is true from a kernel event until the
	// reconciler next observes the kernel.
	busy, noticed atomic.Bool
}

// Options has the back end's directories and start-up settings.
type Options struct {
	// NamespaceDir is where apps' namespaces are bind-mounted, and OVSDir where Open vSwitch has its sockets.
	NamespaceDir, OVSDir string
	// RuntimeDir is for state that must survive a crash, but not a reboot.
	RuntimeDir string
	// FlowLog is the store of the flow log.
	FlowLog pubsub.Store
	// DropFlows removes all our flows at the start.
	DropFlows bool
}

// Open connects to the kernel. The back end calls wake when another pass is due.
func Open(options Options, ledger *ledger.Ledger, wake func()) (*Backend, error) {
	b := &Backend{ledger: ledger, links: newLinkIndex(), wake: wake}
	b.reconciler = reconcile.New(reconcile.Options{Wake: wake, Observing: b.beginRound, Applied: oplog.Item})
	var err error
	if b.drivers, err = driver.Open(b.reconciler, ledger, options.NamespaceDir, options.RuntimeDir, b.notice); err != nil {
		return nil, err
	}
	b.foreign.OwnTable = reserved.AppFirewall
	b.drivers.Nftables.OnForeignEvent(b.foreign.Note)
	b.ovs = ovs.Open(b.reconciler, b.drivers.Host, options.OVSDir, options.DropFlows, wake)
	b.scopes = intent.NewScopes(b.drivers.Kinds, b.reconciler.SetScope)
	b.openFlows(options.FlowLog)
	b.forgetEarlierBoot()
	return b, nil
}

// notice handles a kernel event. It does not wake the service during a pass or its operations, which cause many events themselves. Another
// pass follows when the operations end, or at the next poll.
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

// Close stops DHCP and DNS. Everything in the kernel stays.
func (b *Backend) Close() {
	b.reconciler.Wait()
	b.Flows.Close()
	b.netfilterFlows.Close()
	b.ovs.Close()
	b.drivers.Close()
}

// Result is the outcome of a pass.
type Result struct {
	*reconcile.Report
	// Warnings names the chains of other firewalls that block apps. WarningsBehind is true if a later pass may find others.
	Warnings       []string
	WarningsBehind bool
	// LedgerErr is why the ledger could not be updated.
	LedgerErr error
	// UnusableNamespaces says, by app ID, why another program's namespace cannot be used.
	UnusableNamespaces map[string]string
	Links              kernel.Links
	// Rebuilt says which scopes the pass has rebuilt, and ChangedLinks which of our links have changed since the previous pass.
	Rebuilt      intent.Changes
	ChangedLinks map[string]bool
	// TakenNames has the names of other programs' links that are named like one of our bridges or app links.
	TakenNames map[string]bool
	// Deferred reports whether a veth has been running before, and its app now changes it faster than it is repaired.
	Deferred func(*kernel.Link) bool
	// OVSDown says why Open vSwitch cannot be used, or is empty.
	OVSDown string
}

// Apply makes one pass over what has changed. The site must not change afterwards; pass a new one instead.
func (b *Backend) Apply(ctx context.Context, s *site.Site) Result {
	return b.apply(s, false, func() *reconcile.Report { return b.reconciler.ReconcileChanges(ctx) })
}

// Audit is [Backend.Apply], but it reads everything from the kernel, and builds and compares all items.
func (b *Backend) Audit(ctx context.Context, s *site.Site) Result {
	b.drivers.RereadAll()
	return b.apply(s, true, func() *reconcile.Report { return b.reconciler.Reconcile(ctx, nil) })
}

// Teardown removes everything that the back end has made.
func (b *Backend) Teardown(ctx context.Context) Result {
	return b.apply(site.Resolve(site.Input{}), true, func() *reconcile.Report { return b.reconciler.Settle(ctx, nil) })
}

// hostState reads the state of the node that the intent depends on, in addition to the site.
func (b *Backend) hostState(s *site.Site) intent.HostState {
	h := intent.HostState{UnusableNamespaces: b.drivers.Namespaces.Poll(s), LacksVLANs: b.links.lacksVLANs}
	h.Bridges, h.Tunnels = slices.Sorted(maps.Keys(b.links.bridges)), slices.Sorted(maps.Keys(b.links.tunnels))
	h.FailedChains, h.TakenDNS = b.failedChains, b.drivers.Listeners.TakenDNS(s)
	h.LacksFlowLog = b.lacksFlowLog(s)
	state := b.ovs.ReadState(len(b.onOVS) > 0)
	h.OVSKnown, h.OVSUserspace = state.Known, state.Userspace
	h.TreePrioritiesTaken = b.drivers.Host.TreePrioritiesTaken()
	b.readForwarding(s, &h.Host)
	return h
}

// intend brings the intent up to date, and notes in the ledger the entries that the intent needs.
func (b *Backend) intend(s *site.Site, everything bool) (intent.HostState, intent.Changes) {
	if b.site != s {
		b.site, b.onOVS = s, slices.DeleteFunc(slices.Clone(s.Networks), func(n *site.Network) bool { return !n.OnOVS() })
		b.drivers.SetSite(s)
	}
	host := b.hostState(s)
	changes := b.scopes.Update(s, host, everything)
	if changes.OnOVS {
		items := &reconcile.Intent{}
		b.ovs.Intend(items, b.onOVS, host.OVSUserspace, intent.LinkNeed)
		b.reconciler.SetScope(ovsScope, items)
	}
	for _, entry := range changes.Claims {
		b.ledger.Note(entry, "")
	}
	if changes.Any {
		b.drivers.Sysctls.Expect(b.scopes.Sysctls())
	}
	if host.SharesIPv6 && site.Known(s.Ports) {
		b.leaveIPv6Forwarding()
	}
	return host, changes
}

// pruneLedger drops the ledger entries that are no longer needed. Call it only while the system matches the intent.
func (b *Backend) pruneLedger() {
	named := sync.OnceValue(func() map[string]bool {
		paths := map[string]bool{}
		for _, app := range b.site.Apps {
			paths[app.Netns] = true
		}
		return paths
	})
	b.ledger.Prune(func(key ledger.Key) bool {
		switch {
		case b.scopes.Claimed(key):
			return true
		case key.Kind == ledger.InOVS:
			return !b.ovs.Observed()
		case key.Kind == ledger.Namespace:
			return named()[key.Name]
		}
		_, set := b.drivers.Kinds.Sysctls.Observed()[kernel.SettingName(key)]
		return set
	})
}

func (b *Backend) apply(s *site.Site, everything bool, pass func() *reconcile.Report) Result {
	b.busy.Store(true)
	if b.readLinks() == nil {
		b.ledger.Follow(b.links.Links)
	}
	host, changes := b.intend(s, everything)
	_ = b.ledger.Store() // Tried again, and reported, below.
	result := Result{Report: pass(), Rebuilt: changes, UnusableNamespaces: host.UnusableNamespaces, Deferred: b.drivers.AppSides.Deferred}
	if b.busy.Store(result.Running > 0); result.Running == 0 && b.noticed.Load() {
		b.wake()
	}
	result.OVSDown, b.firewallObserved = b.ovs.Down(), true
	b.failedChains = nil
	for _, failed := range result.Failed() {
		if failed.Key.Kind == nft.Kind {
			b.failedChains = append(b.failedChains, failed.Key.Name)
		}
	}
	if result.Settled() {
		b.pruneLedger()
	}
	links, linksErr := b.drivers.Host.Links()
	if linksErr == nil {
		b.links.update(links)
		b.ledger.Follow(links)
		b.drivers.AppSides.NoteRunning(links)
	}
	result.Links, result.TakenNames, result.ChangedLinks, b.links.changed = b.links.Links, b.links.foreign, b.links.changed, map[string]bool{}
	result.LedgerErr = errors.Join(b.ledger.Store(), linksErr)
	if slices.ContainsFunc(s.Networks, (*site.Network).Exists) {
		result.Warnings = b.foreign.Warnings(func() []hostfirewall.Packet { return samplePackets(s.Networks, b.links.Links, host.TakenDNS) })
		result.WarningsBehind = b.foreign.Behind()
	}
	return result
}

// Learnt returns the addresses that the domains of host rules have resolved to, or nil if nothing has changed since the last call.
func (b *Backend) Learnt() map[string][]netip.Addr {
	generation := b.drivers.Nftables.Generation()
	if generation == b.learntAt {
		return nil
	}
	b.learntAt = generation
	learnt := map[string][]netip.Addr{}
	if !b.drivers.Nftables.HasLearntSets() {
		return learnt
	}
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

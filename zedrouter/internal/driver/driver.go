// Package driver observes and changes the kernel, with a driver for each kind of item in package intent.
//
// A driver reports only what zedrouter has made, so nothing of another program's is deleted. Observing changes
// nothing and sends no packet.
package driver

import (
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ledger"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/firewall"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/intent"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/serve"
)

// Drivers is the set of drivers, with the connections to the kernel that they share.
type Drivers struct {
	Kinds      intent.Kinds
	Host       *kernel.Host
	Nftables   *nft.Driver
	Namespaces *namespaceDriver
	AppSides   *appSideDriver
	Listeners  *listenerDriver
	Sysctls    *kernel.SettingDriver
	site       atomic.Pointer[site.Site]
	overlays   overlayBridges
	closers    []func()

	lastCounters lastCounters
}

// Open connects to the kernel, and registers a driver for each kind of item. It calls notify for each event.
func Open(r *reconcile.Reconciler, ledger *ledger.Ledger, namespaceDir, runtimeDir string, notify func()) (*Drivers, error) {
	forwarder, err := kernel.OpenIPv6Forwarder(filepath.Join(runtimeDir, "ipv6-forwarding"))
	if err != nil {
		return nil, fmt.Errorf("finish setting IPv6 forwarding: %w", err)
	}
	d := &Drivers{}
	if err := d.connect(ledger, namespaceDir, notify); err != nil {
		d.Close()
		return nil, err
	}
	d.Nftables.KeepFingerprints(filepath.Join(runtimeDir, "firewall-fingerprints"))
	arp := newAnnouncer()
	d.Listeners = newListenerDriver(d.Host, serve.New(d.Nftables, runtimeDir))
	d.closers = append(d.closers, arp.Close, d.Listeners.close)
	d.Sysctls = kernel.NewSettingDriver(d.Host, ledger, firewall.ForwardingNeed)
	d.Sysctls.Forwarder = forwarder
	paths := d.Namespaces.paths
	links := &linkDriver{announcer: arp, host: d.Host, paths: paths, changedLinks: paths.follow(), appSides: d.AppSides, forwarder: forwarder, site: &d.site}
	d.lastCounters.conn, d.lastCounters.byIndex, links.lastCounters = d.Host.Conn, map[int]kernel.LinkCounters{}, &d.lastCounters
	tunnelGuard := &tunnelGuard{Driver: d.Nftables}
	d.Kinds = intent.Kinds{
		// Namespaces come first, because observing a veth needs the path of the namespace that it leads to.
		Namespaces:      reconcile.Register(r, intent.NamespaceKind, d.Namespaces),
		Nftables:        reconcile.Register(r, nft.Kind, tunnelGuard),
		Links:           reconcile.Register(r, intent.LinkKind, links),
		VLANs:           reconcile.Register(r, kernel.VLANsKind, kernel.NewVLANsDriver(d.Host, func(l, _ *kernel.Link) bool { return l.MadeByZedrouter() })),
		Addresses:       reconcile.Register(r, kernel.AddressKind, newGatewayDriver(d.Host, arp)),
		Neighbours:      reconcile.Register(r, intent.NeighbourKind, newNeighbourDriver(d.Host, arp, &d.overlays)),
		FDB:             reconcile.Register(r, intent.FDBKind, newFDBDriver(d.Host, tunnelGuard)),
		FedNeighbours:   reconcile.Register(r, intent.FedNeighboursKind, newFedNeighboursDriver(d.Host, arp, &d.overlays)),
		AppSides:        reconcile.Register(r, intent.AppSideKind, d.AppSides),
		Routes:          reconcile.Register(r, kernel.RouteKind, kernel.NewRouteDriver(d.Host, intent.OwnRoute)),
		Rules:           reconcile.Register(r, kernel.RuleKind, kernel.NewRuleDriver(d.Host, intent.OwnRule)),
		Sysctls:         reconcile.Register(r, kernel.SettingKind, d.Sysctls),
		Listeners:       reconcile.Register(r, intent.ListenerKind, d.Listeners),
		NAT:             reconcile.Register(r, intent.NATKind, &natDriver{host: d.Host, nftables: d.Nftables, site: &d.site}),
		ConntrackOwners: reconcile.Register(r, intent.ConntrackOwnerKind, &conntrackOwnerDriver{}).InBackground(),
	}
	return d, nil
}

// SetSite gives the drivers the site, in which they look up data that the items do not carry or that is too large for an item.
func (d *Drivers) SetSite(s *site.Site) {
	d.site.Store(s)
	d.overlays.setSite(s)
	d.Listeners.setSite(s)
}

// RereadAll makes the next pass read everything from the kernel, as if all events had been lost.
func (d *Drivers) RereadAll() {
	d.Host.RereadAll()
	d.Nftables.Reread()
	d.Namespaces.reread()
	d.AppSides.watch.touch(allNamespaces)
}

// CatchUp takes in the events that the kernel has sent so far.
func (d *Drivers) CatchUp() {
	d.Host.CatchUp()
	d.AppSides.events.CatchUp()
	d.Nftables.CatchUp()
}

func (d *Drivers) connect(ledger *ledger.Ledger, namespaceDir string, wake func()) (err error) {
	if d.Host, err = kernel.OpenHost(wake, kernel.ZedrouterSubscription); err != nil {
		return err
	}
	d.closers = append(d.closers, d.Host.Close)
	if d.Nftables, err = nft.NewDriver(reserved.AppFirewall, wake); err != nil {
		return err
	}
	d.closers = append(d.closers, d.Nftables.Close)
	if d.Namespaces, err = newNamespaceDriver(d.Host, ledger, namespaceDir); err != nil {
		return err
	}
	d.closers = append(d.closers, d.Namespaces.mounts.Close)
	if d.AppSides, err = newAppSideDriver(d.Host, d.Namespaces.paths, wake); err != nil {
		return err
	}
	d.closers = append(d.closers, d.AppSides.events.Close)
	return nil
}

// Close closes all sockets, and changes nothing in the kernel.
func (d *Drivers) Close() {
	for _, closer := range slices.Backward(d.closers) {
		closer()
	}
}

package intent

import (
	"maps"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ledger"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/firewall"
)

// The names of the scopes. If two scopes want the same item, the reconciler takes it from the scope whose name sorts last.
const (
	appPrefix     = "app "
	baseScope     = "base chains"
	networkPrefix = "network "
	portsScope    = "ports"
	rulesScope    = "routing rules"
	// The items of this scope never change.
	holdsScope = "permanent holds"
)

// Scopes keeps the intent in parts, and builds a part again only when something that it is made from has changed.
// Each app and each network is a scope. So are the firewall's base chains, the networks' routing rules, and all that
// joins networks to ports.
type Scopes struct {
	kinds Kinds
	set   func(scope string, items *reconcile.Intent)

	site *site.Site
	host HostState
	// apps and networks are by ID.
	apps      map[string]*scope[site.App]
	networks  map[string]*scope[site.Network]
	ports     part
	lastPorts portsVersion
	// ofApps summarizes all apps for the base chains. The field all summarizes the whole site.
	ofApps, all firewall.Summary
	// publishers counts the apps that publish a port to other apps.
	publishers int
	// claims counts the scopes that need each ledger entry.
	claims map[ledger.Key]int
}

// scope is the part of one app or network, with the app or network that the part was built from.
type scope[T site.App | site.Network] struct {
	part
	from *T
}

// Changes says what an update has built again or removed.
type Changes struct {
	// Apps and Networks have the IDs of the apps and networks whose scopes were rebuilt or removed.
	Apps, Networks []string
	// Any is true if any scope was set. OnOVS is true if the scope of a network that is or was on Open vSwitch was set.
	Any, OnOVS bool
	// Claims has ledger entries that must be stored before the items are applied.
	Claims []ledger.Key
}

// NewScopes returns the scopes of an empty site. The callback set gets the items of each rebuilt scope, or nil for a removed scope.
func NewScopes(k Kinds, set func(scope string, items *reconcile.Intent)) *Scopes {
	holds := &reconcile.Intent{}
	k.AppSides.Hold(holds, func(AppSide) bool { return true })
	k.VLANs.Hold(holds, kernel.VLANs.IsActiveTrunk)
	set(holdsScope, holds)
	return &Scopes{
		kinds: k, set: set, site: &site.Site{},
		apps: map[string]*scope[site.App]{}, networks: map[string]*scope[site.Network]{}, claims: map[ledger.Key]int{},
	}
}

// Update brings the scopes up to date. If everything is true, it rebuilds all of them.
func (s *Scopes) Update(next *site.Site, host HostState, everything bool) (c Changes) {
	sameHost := host.sameForNetworks(s.host)
	if next == s.site && sameHost && maps.Equal(host.UnusableNamespaces, s.host.UnusableNamespaces) && !everything {
		return c
	}
	u := update{Scopes: s, Changes: &c, last: s.host, lastApps: s.site.Apps, stale: map[string]bool{}, allApps: everything || !host.sameForApps(s.host)}
	u.shared = everything || !sameHost || next.Layout != s.site.Layout
	s.site, s.host, c.Any = next, host, true
	u.updateApps()
	u.updateNetworks()
	s.all = s.ofApps
	for _, n := range s.networks {
		s.all.Add(n.summary)
	}
	exists := slices.ContainsFunc(next.Networks, (*site.Network).Exists)
	if u.shared || u.routerChanged {
		u.replace(rulesScope, &part{}, exists, func(b *builder) { b.networkRules(firewall.LocalNetworks(next)) })
	}
	if u.shared || u.routerChanged || u.publisherChanged {
		u.replace(portsScope, &s.ports, exists, func(b *builder) { b.portsScope(&s.lastPorts) })
	}
	s.all.Add(s.ports.summary)
	u.replace(baseScope, &part{}, exists, func(b *builder) { b.addRules(firewall.Base(host.Host, s.all)) })
	return c
}

// update is one call of [Scopes.Update].
type update struct {
	*Scopes
	*Changes
	last     HostState
	lastApps []*site.App
	// shared is true after a change that any network may depend on, and allApps after a change that any app may depend on.
	shared, allApps bool
	// stale has the networks that have a changed member.
	stale map[string]bool
	// routerChanged is true if a changed app is or was a router, and publisherChanged if a changed app has or had a published port.
	routerChanged, publisherChanged bool
}

// replace builds a scope again, or removes it if it is not to exist.
func (u *update) replace(name string, p *part, exists bool, build func(*builder)) {
	for _, key := range p.claims {
		if u.claims[key]--; u.claims[key] == 0 {
			delete(u.claims, key)
		}
	}
	b := &builder{Kinds: u.kinds, HostState: u.host, site: u.site, summaryOfAll: u.all, earlierACLs: p.acls, sitePublishes: u.publishers > 0}
	if exists {
		b.Items = &reconcile.Intent{}
		build(b)
	}
	for _, key := range b.claims {
		u.claims[key]++
	}
	*p, u.Claims = b.part, append(u.Claims, b.claims...)
	u.set(name, b.Items)
}

func (u *update) updateApps() {
	come, left := differing(u.lastApps, u.site.Apps)
	published := u.publishers > 0
	u.publishers += countPublishers(come) - countPublishers(left)
	hairpinsChanged := published != (u.publishers > 0)
	if u.allApps || hairpinsChanged {
		come = slices.Clone(u.site.Apps)
	}
	for _, unusable := range []map[string]string{u.last.UnusableNamespaces, u.host.UnusableNamespaces} {
		for id := range unusable {
			if app := u.site.App(id); app != nil && u.last.UnusableNamespaces[id] != u.host.UnusableNamespaces[id] {
				come = append(come, app)
			}
		}
	}
	done := make(map[string]bool, len(come))
	for _, app := range come {
		switch old := u.apps[app.ID]; {
		case done[app.ID]:
		case hairpinsChanged && slices.ContainsFunc(app.Existing(), firewall.FiltersHairpins):
			u.replaceApp(app.ID, app)
		case old != nil && !u.allApps && old.from.SameAs(app) && u.last.UnusableNamespaces[app.ID] == u.host.UnusableNamespaces[app.ID]:
			old.from = app // The old pointer would keep an earlier site in memory.
		default:
			u.replaceApp(app.ID, app)
		}
		done[app.ID] = true
	}
	for _, app := range left {
		if !done[app.ID] {
			u.replaceApp(app.ID, nil)
		}
	}
}

func countPublishers(apps []*site.App) (count int) {
	for _, app := range apps {
		if slices.ContainsFunc(app.Members, func(i *site.Interface) bool {
			return i.Exists() && slices.ContainsFunc(i.Publish, func(p config.Publish) bool { return !p.LocalhostOnly() })
		}) {
			count++
		}
	}
	return count
}

// differing compares two lists of apps by pointer, and returns the apps that only after has and those that only before has. It is quickest
// if both lists are sorted by ID.
func differing(before, after []*site.App) (come, left []*site.App) {
	for len(before) > 0 && len(after) > 0 {
		switch {
		case before[0] == after[0]:
			before, after = before[1:], after[1:]
		case before[0].ID < after[0].ID:
			left, before = append(left, before[0]), before[1:]
		default:
			come, after = append(come, after[0]), after[1:]
		}
	}
	return append(come, after...), append(left, before...)
}

func (u *update) replaceApp(id string, app *site.App) {
	s := u.apps[id]
	if s == nil {
		s = &scope[site.App]{}
	}
	for _, version := range []*site.App{s.from, app} {
		for i := 0; version != nil && i < len(version.Members); i++ {
			member := version.Members[i]
			u.stale[member.Network] = true
			u.routerChanged, u.publisherChanged = u.routerChanged || version.Router, u.publisherChanged || len(member.Publish) > 0
		}
	}
	u.ofApps.Remove(s.summary)
	u.replace(appPrefix+id, &s.part, app != nil, func(b *builder) { b.app(app) })
	u.ofApps.Add(s.summary)
	if u.Apps, s.from, u.apps[id] = append(u.Apps, id), app, s; app == nil {
		delete(u.apps, id)
	}
}

func (u *update) updateNetworks() {
	for _, n := range u.site.Networks {
		if old := u.networks[n.ID]; old == nil || old.from != n || u.shared || u.stale[n.ID] {
			u.replaceNetwork(n.ID, n)
		}
	}
	if len(u.networks) == len(u.site.Networks) {
		return
	}
	for id := range u.networks {
		if u.site.Network(id) == nil {
			u.replaceNetwork(id, nil)
		}
	}
}

func (u *update) replaceNetwork(id string, n *site.Network) {
	s := u.networks[id]
	if s == nil {
		s = &scope[site.Network]{}
	}
	u.OnOVS = u.OnOVS || s.from != nil && s.from.OnOVS() || n != nil && n.OnOVS()
	u.replace(networkPrefix+id, &s.part, n != nil && n.Exists(), func(b *builder) { b.network(n) })
	if u.Networks, s.from, u.networks[id] = append(u.Networks, id), n, s; n == nil {
		delete(u.networks, id)
	}
}

// Claimed reports whether a scope needs a ledger entry.
func (s *Scopes) Claimed(key ledger.Key) bool { return s.claims[key] > 0 }

// Sysctls lists the sysctls that the scopes want.
func (s *Scopes) Sysctls() []kernel.Setting {
	byKey := map[ledger.Key]kernel.Setting{}
	note := func(p part) {
		for _, setting := range p.sysctls {
			byKey[setting.LedgerKey()] = setting
		}
	}
	for _, n := range s.networks {
		note(n.part)
	}
	note(s.ports)
	return slices.Collect(maps.Values(byKey))
}

// LearnsAddresses reports whether the sets of [firewall.SeenAddresses] exist.
func (s *Scopes) LearnsAddresses() bool { return s.all.LearnsAddresses() }

package datapath

import (
	"maps"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ledger"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/intent"
)

// linkIndex has what a pass must know of all links. It is kept up to date from the links that change.
type linkIndex struct {
	kernel.LinkFollower
	// own has the names of our links, and foreign those of other programs' links that are named like our bridges or app links.
	own, foreign map[string]bool
	// bridges has the names of the bridges that zedrouter has not made, and tunnels those of our VXLAN links.
	bridges, tunnels map[string]bool
	// lacksVLANs is true once a bridge has shown that the kernel cannot filter VLANs.
	lacksVLANs bool
	// ofApp has the names of each app's links, and recorded the allocations that our links' aliases show.
	ofApp    map[string][]string
	recorded ipam.Allocations
	// changed has the names of our links that have changed since the last pass.
	changed map[string]bool
	// version rises whenever an app gets its first link or loses its last, and whenever a link for a runtime to take comes or goes.
	version uint64
}

func newLinkIndex() *linkIndex {
	return &linkIndex{
		own: map[string]bool{}, foreign: map[string]bool{}, bridges: map[string]bool{}, tunnels: map[string]bool{},
		ofApp: map[string][]string{}, recorded: ipam.Allocations{}.Clone(), changed: map[string]bool{},
	}
}

func (x *linkIndex) update(links kernel.Links) {
	names, before := x.Update(links)
	apps := map[string]bool{}
	for _, name := range names {
		x.remove(before.ByName[name], apps)
		if waits(before.ByName[name]) != waits(links.ByName[name]) {
			x.version++
		}
	}
	for _, name := range names {
		x.add(links.ByName[name], apps)
	}
	for id := range apps {
		x.recordApp(id)
	}
}

// waits reports whether one of the node's links is a container's end that its runtime has not taken, or has given back.
func waits(l *kernel.Link) bool { return l != nil && l.Group == reserved.HandoverGroup }

func (x *linkIndex) remove(l *kernel.Link, apps map[string]bool) {
	if l == nil {
		return
	}
	for _, names := range []map[string]bool{x.own, x.foreign, x.bridges, x.tunnels} {
		delete(names, l.Name)
	}
	if !l.MadeByZedrouter() {
		return
	}
	x.changed[l.Name] = true
	if id, isBridge := strings.CutPrefix(l.Alias, intent.NetworkAlias); isBridge && x.recorded.Networks[id].Bridge() == l.Name {
		delete(x.recorded.Networks, id)
	} else if alias, isApp := intent.ParseAppAlias(l.Alias); isApp {
		x.ofApp[alias.App], apps[alias.App] = slices.DeleteFunc(x.ofApp[alias.App], func(name string) bool { return name == l.Name }), true
	}
}

func (x *linkIndex) add(l *kernel.Link, apps map[string]bool) {
	if l == nil {
		return
	}
	if l.Kind == kernel.BridgeKind {
		x.lacksVLANs = !l.Bridge.SupportsVLANFiltering
	}
	if !l.MadeByZedrouter() {
		if number := reserved.LinkNumber(l.Name); l.Name == reserved.Bridge(number) || l.Name == reserved.AppLink(number) {
			x.foreign[l.Name] = true
		}
		if l.Kind == kernel.BridgeKind {
			x.bridges[l.Name] = true
		}
		return
	}
	if x.own[l.Name], x.changed[l.Name] = true, true; l.Kind == kernel.VXLANKind {
		x.tunnels[l.Name] = true
	}
	if id, isBridge := strings.CutPrefix(l.Alias, intent.NetworkAlias); isBridge {
		x.recorded.Networks[id] = ipam.Network{Number: reserved.LinkNumber(l.Name)}
	} else if alias, isApp := intent.ParseAppAlias(l.Alias); isApp {
		x.ofApp[alias.App], apps[alias.App] = append(x.ofApp[alias.App], l.Name), true
	}
}

func (x *linkIndex) recordApp(id string) {
	var interfaces []ipam.Interface
	for _, name := range x.ofApp[id] {
		alias, _ := intent.ParseAppAlias(x.ByName[name].Alias)
		if alias.Container {
			alias.Index = 0
		}
		interfaces = append(interfaces, make([]ipam.Interface, max(alias.Index+1-len(interfaces), 0))...)
		interfaces[alias.Index] = ipam.Interface{Number: reserved.LinkNumber(name), MAC: alias.Given.MAC, IP: alias.Given.IP}
	}
	if _, had := x.recorded.Apps[id]; had != (interfaces != nil) {
		x.version++
	}
	if x.recorded.Apps[id] = (ipam.App{Interfaces: interfaces}); interfaces == nil {
		delete(x.recorded.Apps, id)
		delete(x.ofApp, id)
	}
}

// readLinks brings the index up to date with the node's present links.
func (b *Backend) readLinks() error {
	b.drivers.Host.Snapshot()
	links, err := b.drivers.Host.Links()
	if err == nil {
		b.links.update(links)
	}
	return err
}

// LinkedApps returns the apps that have a link, by ID, and a version that rises whenever that set of apps changes. The map is valid until
// the next call of a Backend method.
func (b *Backend) LinkedApps() (apps map[string]ipam.App, version uint64, err error) {
	err = b.readLinks()
	return b.links.recorded.Apps, b.links.version, err
}

// AwaitsHandover reports whether the container's end of an app's link is in the node's namespace, as of the last call of
// [Backend.LinkedApps]. The version of that call rises when the answer changes.
func (b *Backend) AwaitsHandover(id string) bool {
	return slices.ContainsFunc(b.links.ofApp[id], func(name string) bool {
		link := b.links.ByName[name]
		return waits(b.links.ByIndex[link.Peer]) && b.links.ByIndex[link.Peer].Peer == link.Index
	})
}

// AllocationSources returns the link names that are in use, and the allocations that our links' aliases record. They
// are valid until the next call of the back end.
func (b *Backend) AllocationSources() (ipam.Sources, error) {
	err := b.readLinks()
	from := ipam.Sources{FromLinks: b.links.recorded, Foreign: b.links.foreign, Own: b.links.own}
	if inOVS := b.ledger.Entries(ledger.InOVS); len(inOVS) > 0 {
		from.Own = maps.Clone(from.Own)
		for key := range inOVS {
			from.Own[key.Name] = true
		}
	}
	return from, err
}

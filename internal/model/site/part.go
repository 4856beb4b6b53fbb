package site

import (
	"cmp"
	"maps"
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Part is a subset of a site's apps and networks, by ID. It has every network that its apps are on, and every app on its networks.
type Part struct {
	Apps, Networks map[string]bool
}

// Everything is the part that has the whole site.
var Everything Part

// IsEverything reports whether the part stands for the whole site.
func (p Part) IsEverything() bool { return p.Apps == nil }

// Of returns c without the apps that are outside the part. The apps of c must be sorted by ID.
func (p Part) Of(c config.Config) config.Config {
	if p.IsEverything() {
		return c
	}
	apps := make([]config.App, 0, len(p.Apps))
	for _, id := range slices.Sorted(maps.Keys(p.Apps)) {
		if i, found := slices.BinarySearchFunc(c.Apps, id, func(a config.App, id string) int { return cmp.Compare(a.ID, id) }); found {
			apps = append(apps, c.Apps[i])
		}
	}
	c.Apps = apps
	return c
}

// Within returns a new map with the entries of a part's apps.
func Within[T any](byApp map[string]T, p Part) map[string]T {
	within := make(map[string]T, min(len(byApp), len(p.Apps)))
	if p.IsEverything() {
		maps.Copy(within, byApp)
	}
	for id := range p.Apps {
		if value, exists := byApp[id]; exists {
			within[id] = value
		}
	}
	return within
}

// Splice returns the list all, with the apps in part p replaced by ofPart. Both lists and the result are sorted by ID.
func Splice[T config.App | *App](all, ofPart []T, p Part, idOf func(T) string) []T {
	if p.IsEverything() {
		return ofPart
	}
	spliced := slices.Grow([]T(nil), len(all)+len(ofPart))
	for _, id := range slices.Sorted(maps.Keys(p.Apps)) {
		i, found := slices.BinarySearchFunc(all, id, func(app T, id string) int { return cmp.Compare(idOf(app), id) })
		if spliced, all = append(spliced, all[:i]...), all[i:]; found {
			all = all[1:]
		}
		if len(ofPart) > 0 && idOf(ofPart[0]) == id {
			spliced, ofPart = append(spliced, ofPart[0]), ofPart[1:]
		}
	}
	return append(spliced, all...)
}

// WithApps returns a new site for in, which must differ from the input of s only in the apps of part. in.Config.Apps must be
// sorted by ID, and in.Containers needs only the part's containers. The new site shares everything outside the part with s,
// and keeps the ports that were chosen for routes.
func (s *Site) WithApps(in Input, part Part) *Site {
	next := &Site{Layout: s.Layout, Networks: slices.Clone(s.Networks)}
	networks := map[string]*Network{}
	var changed []*Network
	for i, n := range next.Networks {
		if part.Networks[n.ID] {
			n = new(*n)
			n.Members, n.Routes, n.Tunnel = nil, slices.Clone(n.Routes), Tunnel{}
			next.Networks[i], networks[n.ID], changed = n, n, append(changed, n)
		}
	}
	var apps []*App
	for _, a := range part.Of(in.Config).Apps {
		apps = append(apps, resolveApp(a, in, networks))
	}
	next.Apps = Splice(s.Apps, apps, part, func(app *App) string { return app.ID })
	s.resolveTunnels(changed, in.Feeds)
	for _, n := range changed {
		for i, r := range n.Routes {
			if n.Contains(r.Via) {
				n.Routes[i] = n.routeThroughApp(r.Route)
			}
		}
	}
	noteRouters(changed)
	return next
}

// SameAs reports whether two versions of an app, perhaps of different sites, get the same links, rules and routes.
func (a *App) SameAs(other *App) bool {
	return a == other || a.Equal(other.App) && a.Namespace == other.Namespace && a.Router == other.Router &&
		a.Container.sameAs(other.Container) && slices.EqualFunc(a.Members, other.Members, (*Interface).sameAs)
}

func (c *Container) sameAs(other *Container) bool {
	return c == other || c != nil && other != nil &&
		c.Nonce == other.Nonce && c.Revision == other.Revision && c.Netns == other.Netns && c.Namespace == other.Namespace && c.Slot == other.Slot
}

func (i *Interface) sameAs(other *Interface) bool {
	n, o := i.Net, other.Net
	if i.Allocation != other.Allocation || n == nil || o == nil {
		return i.Allocation == other.Allocation && n == o
	}
	return n.Number == o.Number && n.LinkMTU == o.LinkMTU && n.Blocked == o.Blocked && n.hasRouter == o.hasRouter &&
		n.Equal(o.Network) && slices.Equal(i.AppRoutes(), other.AppRoutes())
}

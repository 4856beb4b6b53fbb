package site

import (
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Part is some apps and networks, by ID. It is closed: it has all networks of its apps, and all apps of its networks.
type Part struct {
	Apps, Networks map[string]bool
}

// Everything is the part that has the whole site.
var Everything Part

// IsEverything reports whether the part stands for the whole site.
func (p Part) IsEverything() bool { return p.Apps == nil }

// HasApp reports whether an app is in the part.
func (p Part) HasApp(id string) bool { return p.Apps == nil || p.Apps[id] }

// Of returns a config without the apps that are outside the part.
func (p Part) Of(c config.Config) config.Config {
	if p.IsEverything() {
		return c
	}
	apps := make([]config.App, 0, len(p.Apps))
	for i := range c.Apps {
		if p.Apps[c.Apps[i].ID] {
			apps = append(apps, c.Apps[i])
		}
	}
	c.Apps = apps
	return c
}

// WithApps returns the site for an input that differs from its own only in the apps of a part. The input needs to have
// only the part's containers. The new site shares all that is outside the part, and keeps the ports that were chosen for routes.
func (s *Site) WithApps(in Input, part Part) *Site {
	next := &Site{Layout: s.Layout, Networks: slices.Clone(s.Networks), Apps: slices.Grow([]*App(nil), len(in.Config.Apps))}
	networks := map[string]*Network{}
	var changed []*Network
	for i, n := range next.Networks {
		if part.Networks[n.ID] {
			n = new(*n)
			n.Members, n.Routes, n.Tunnel = nil, slices.Clone(n.Routes), Tunnel{}
			next.Networks[i], networks[n.ID], changed = n, n, append(changed, n)
		}
	}
	earlier := s.Apps
	for i := range in.Config.Apps {
		if a := &in.Config.Apps[i]; part.Apps[a.ID] {
			next.Apps = append(next.Apps, resolveApp(*a, in, networks))
			continue
		}
		earlier = earlier[slices.IndexFunc(earlier, func(app *App) bool { return app.ID == in.Config.Apps[i].ID }):]
		next.Apps = append(next.Apps, earlier[0])
	}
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
		(a.Container == other.Container || a.Container != nil && other.Container != nil && *a.Container == *other.Container) &&
		slices.EqualFunc(a.Members, other.Members, (*Interface).sameAs)
}

func (i *Interface) sameAs(other *Interface) bool {
	n, o := i.Net, other.Net
	if i.Allocation != other.Allocation || n == nil || o == nil {
		return i.Allocation == other.Allocation && n == o
	}
	return n.Number == o.Number && n.LinkMTU == o.LinkMTU && n.Blocked == o.Blocked && n.hasRouter == o.hasRouter &&
		n.Equal(o.Network) && slices.Equal(i.AppRoutes(), other.AppRoutes())
}

package admission

import (
	"iter"
	"path"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// maxRounds bounds the search. A longer chain of apps that share something is likely to reach most of them.
const maxRounds = 8

// resource is something over which apps can conflict in validation or allocation. One of its fields is set.
// A new check between apps that are on different networks needs a field here.
type resource struct {
	network, netns, device string
	// namespace is a container's inode. published is a protocol and a port number.
	namespace uint64
	published [2]uint16
	mac       config.MAC
}

// search finds the apps that share a resource with those of a part.
type search struct {
	Input
	site.Part
	shared map[resource]bool
	grown  bool
}

// spread extends the part until no app outside it shares anything with it. It reports false if it gives up.
func (s *search) spread() bool {
	for range maxRounds {
		s.grown = false
		for i := range s.Config.Apps {
			s.visit(s.Config.Apps[i].ID, ofApp(&s.Config.Apps[i]))
		}
		for i := range s.Verdict.Running.Apps {
			app := &s.Verdict.Running.Apps[i]
			s.visit(app.ID, ofApp(app))
		}
		for id, a := range s.Attached {
			s.visit(id, ofContainer(a.Request))
		}
		for id, app := range s.Allocations.Apps {
			for _, i := range app.Interfaces {
				s.visitMAC(id, i.MAC)
			}
		}
		for id, interfaces := range s.Allocations.Former.Interfaces {
			for _, i := range interfaces {
				s.visitMAC(id, i.MAC)
			}
		}
		if !s.grown {
			return true
		}
	}
	return false
}

func (s *search) visitMAC(id string, mac config.MAC) {
	if mac != (config.MAC{}) {
		s.visit(id, func(yield func(resource) bool) { yield(resource{mac: mac}) })
	}
}

// visit adds an app and its resources to the part, if the app or one of them is in it.
func (s *search) visit(id string, resources iter.Seq[resource]) {
	if !s.Apps[id] {
		for r := range resources {
			if s.shared[r] {
				s.Apps[id], s.grown = true, true
				break
			}
		}
		if !s.grown || !s.Apps[id] {
			return
		}
	}
	for r := range resources {
		if !s.shared[r] {
			s.shared[r], s.grown = true, true
		}
		if r.network != "" {
			s.Networks[r.network] = true
		}
	}
}

func ofApp(app *config.App) iter.Seq[resource] {
	return func(yield func(resource) bool) {
		for i := range app.Interfaces {
			if !yieldOfInterface(&app.Interfaces[i], yield) {
				return
			}
		}
		for _, claim := range app.Devices {
			if !yield(resource{device: claim.Device}) {
				return
			}
		}
		if app.Netns != "" {
			yield(resource{netns: path.Clean(app.Netns)})
		}
	}
}

func ofContainer(r container.Request) iter.Seq[resource] {
	return func(yield func(resource) bool) {
		_ = yieldOfInterface(&r.Wanted, yield) && yield(resource{namespace: r.Namespace.Inode})
	}
}

func yieldOfInterface(i *config.Interface, yield func(resource) bool) bool {
	for _, p := range i.Publish {
		if !yield(resource{published: [2]uint16{uint16(p.Protocol), p.Port}}) {
			return false
		}
	}
	return yield(resource{network: i.Network}) && (i.MAC == config.MAC{} || yield(resource{mac: i.MAC}))
}

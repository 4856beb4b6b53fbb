package admission

import (
	"path"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// maxRounds bounds the search. A longer chain of networks that are joined by shared apps is likely to reach most apps anyway.
const maxRounds = 8

// search finds the apps that a change can affect: those that may conflict with a changed app, and all apps that share a network with any of
// these. Two unchanged apps that were both valid cannot conflict with each other.
type search struct {
	site.Part
	// claims has what the changed apps ask for or give up. macs has the MACs that they ask for, or may get back.
	claims map[claim]bool
	macs   map[config.MAC]bool
}

// claim is a namespace, a device or a published port, which apps on different networks can conflict over. Any new validation that compares
// apps on different networks needs a field here.
type claim struct {
	netns, device string
	protocol      config.Protocol
	port          uint16
}

func claimsOf(app *config.App) (claims []claim) {
	if app.Netns != "" {
		claims = append(claims, claim{netns: path.Clean(app.Netns)})
	}
	for _, c := range app.Devices {
		claims = append(claims, claim{device: c.Device})
	}
	for i := range app.Interfaces {
		for _, p := range app.Interfaces[i].Publish {
			claims = append(claims, claim{protocol: p.Protocol, port: p.Port})
		}
	}
	return claims
}

// addChanged adds one version of a changed app.
func (s *search) addChanged(app *config.App) {
	s.add(app)
	for _, c := range claimsOf(app) {
		s.claims[c] = true
	}
	for i := range app.Interfaces {
		if mac := app.Interfaces[i].MAC; mac != (config.MAC{}) {
			s.macs[mac] = true
		}
	}
}

// add puts an app and its networks in the part.
func (s *search) add(app *config.App) {
	s.Apps[app.ID] = true
	for i := range app.Interfaces {
		s.Networks[app.Interfaces[i].Network] = true
	}
}

// spread adds the running apps that the change affects. It reports false if the search has not ended after maxRounds.
func (s *search) spread(in Input) bool {
	running := in.Verdict.Running.Apps
	if len(s.macs) > 0 {
		for id, app := range in.Allocations.Apps {
			if slices.ContainsFunc(app.Interfaces, func(i ipam.Interface) bool { return s.macs[i.MAC] }) {
				s.Apps[id] = true
			}
		}
	}
	for _, app := range s.Part.Of(in.Verdict.Running).Apps {
		s.add(&app)
	}
	for range maxRounds {
		networks := len(s.Networks)
		for i := range running {
			if s.touches(&running[i]) {
				s.add(&running[i])
			}
		}
		if len(s.Networks) == networks {
			return true
		}
	}
	return false
}

func (s *search) touches(app *config.App) bool {
	for i := range app.Interfaces {
		if s.Networks[app.Interfaces[i].Network] {
			return true
		}
	}
	return len(s.claims) > 0 && slices.ContainsFunc(claimsOf(app), func(c claim) bool { return s.claims[c] })
}

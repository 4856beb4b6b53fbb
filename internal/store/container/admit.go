package container

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Verdict is what a node makes of a config and its containers. Its Running has an app for each attachment.
type Verdict struct {
	config.Verdict
	Attachments map[string]Attachment
	// Refused has the answer to each newcomer that is not among them.
	Refused map[string]Answer
}

// Accept is [config.Accept] with containers. Those that are held stay for as long as their network
// does, and keep their addresses and ports against a change in the config. A newcomer gets what is left.
func Accept(next, running config.Config, given ipam.Allocations, held map[string]Attachment, newcomers []Request) Verdict {
	v := Verdict{Attachments: map[string]Attachment{}, Refused: map[string]Answer{}}
	if len(held)+len(newcomers) == 0 {
		v.Verdict = config.Accept(next, running)
		return v
	}
	networks, ran := config.ByID(next.Networks), config.ByID(running.Apps)
	var first, last []config.App
	for _, a := range store.Sorted(held) {
		n, stays := networks[a.Wanted.Network]
		if !stays {
			continue
		}
		app := a.app()
		if was, allocated := ran[app.ID].Interfaces, given.Apps[app.ID].Interfaces; len(was) == 1 && was[0].Invalid == "" && len(allocated) == 1 {
			pin(&app.Interfaces[0], allocated[0], n)
		}
		// What is published on a port goes with that.
		app.Interfaces[0].Publish = slices.DeleteFunc(slices.Clone(a.Wanted.Publish), func(p config.Publish) bool {
			return n.Invalid == "" && (n.Port == "" || p.Via != "" && !slices.ContainsFunc(next.SelectPorts(n.Port), func(port config.Port) bool { return port.Matches(p.Via) }))
		})
		v.Attachments[app.ID], first = a, append(first, app)
	}
	// What is leaving holds up no newcomer.
	staying := config.ByID(slices.Concat(first, next.Apps))
	holders := slices.DeleteFunc(slices.Clone(running.Apps), func(app config.App) bool { return staying[app.ID].ID == "" })
	for _, r := range newcomers {
		a := v.place(r)
		var err error
		if a.Wanted.Network, err = FindNetwork(next.Networks, r.Wanted.Network); err != nil {
			v.Refused[r.AppID()] = Answer{Nonce: r.Nonce, Outcome: Invalid, Reason: err.Error()}
		} else if err = cmp.Or(v.room(next, a.Wanted.Network), a.displaces(holders, given)); err != nil {
			v.Refused[r.AppID()] = Answer{Nonce: r.Nonce, Outcome: Unavailable, Reason: err.Error()}
		} else {
			v.Attachments[r.AppID()], last = a, append(last, a.app())
		}
	}
	next.Apps = slices.Concat(first, next.Apps, last)
	v.Verdict = config.Accept(next, running)
	v.refuse(config.ByID(last))
	return v
}

func (a Attachment) app() config.App {
	return config.App{Object: config.Object{ID: a.AppID(), Name: a.Name, Needs: a.Needs}, Attach: config.AttachNetns, Interfaces: []config.Interface{a.Wanted}}
}

// pin makes an interface ask for what it has, as the runtime cannot be told of a change.
func pin(i *config.Interface, given ipam.Interface, n config.Network) {
	i.MAC = cmp.Or(i.MAC, given.MAC)
	fits := func(address netip.Addr) bool {
		return n.Invalid != "" || n.Type == config.Local && (n.Usable().Contains(address) || n.Subnet6.Contains(address)) &&
			!slices.ContainsFunc(n.Gateways(), func(g netip.Prefix) bool { return g.Addr() == address })
	}
	keep := func(asked, has netip.Addr) netip.Addr {
		switch {
		case fits(asked) && asked.IsValid() || n.Type != config.Local:
			return asked
		case fits(has):
			return has
		}
		return netip.Addr{}
	}
	i.IP, i.IP6 = keep(i.IP, given.IP), keep(i.IP6, given.IP6)
}

// place gives a newcomer a slot in its namespace, and the path that the others there have for it.
func (v Verdict) place(r Request) Attachment {
	a, taken := Attachment{Request: r}, map[int]bool{}
	for _, other := range v.Attachments {
		if other.Namespace == r.Namespace {
			a.Netns, taken[other.Slot] = other.Netns, true
		}
	}
	for taken[a.Slot] {
		a.Slot++
	}
	return a
}

// FindNetwork returns the ID of the network with that ID or name.
func FindNetwork(networks []config.Network, name string) (string, error) {
	var ids, names []string
	for _, n := range networks {
		if n.ID == name {
			return name, nil
		}
		if names = append(names, n.Name); n.Name == name {
			ids = append(ids, n.ID)
		}
	}
	switch len(ids) {
	case 0:
		return "", fmt.Errorf("the node's config has no network %.130q; it has %q", name, names[:min(len(names), 10)])
	case 1:
		return ids[0], nil
	}
	return "", fmt.Errorf("%d networks are named %q; give the id of one", len(ids), name)
}

func (v Verdict) room(c config.Config, network string) error {
	all, here := len(v.Attachments), 0
	for a := range maps.Values(v.Attachments) {
		if a.Wanted.Network == network {
			here++
		}
	}
	for _, app := range c.Apps {
		for _, i := range app.Interfaces {
			if all++; i.Network == network {
				here++
			}
		}
	}
	switch {
	case all >= config.MaxInterfaces:
		return fmt.Errorf("the node is at the limit of %d app interfaces", config.MaxInterfaces)
	case here >= config.MaxInterfacesPerNetwork:
		return fmt.Errorf("the network is at the limit of %d app interfaces", config.MaxInterfacesPerNetwork)
	}
	return nil
}

// displaces is an error if a newcomer asks for what another app has merely been given.
func (a Attachment) displaces(apps []config.App, given ipam.Allocations) error {
	for _, app := range apps {
		for index, has := range given.Apps[app.ID].Interfaces {
			if app.ID == a.AppID() || index >= len(app.Interfaces) || app.Interfaces[index].Network != a.Wanted.Network {
				continue
			}
			for _, address := range has.Addresses() {
				if app.Interfaces[index].VLAN == a.Wanted.VLAN && (address == a.Wanted.IP || address == a.Wanted.IP6) {
					return fmt.Errorf("ip %s is also given to app %q", address, app.Name)
				}
			}
			if has.MAC == a.Wanted.MAC {
				return fmt.Errorf("mac %s is also given to app %q", has.MAC, app.Name)
			}
		}
	}
	return nil
}

// refuse takes out the newcomers that have a problem.
func (v *Verdict) refuse(newcomers map[string]config.App) {
	v.Problems = slices.DeleteFunc(v.Problems, func(p config.Problem) bool {
		if _, isNew := newcomers[p.ID]; !isNew || p.Kind != config.KindApp {
			return false
		}
		answer := Answer{Nonce: v.Attachments[p.ID].Nonce, Outcome: Invalid, Reason: p.Reason()}
		// What another holds, or the network lacks, is no fault of the request.
		if p.Other.Kind != "" || p.Field == "interfaces.0.network" {
			answer.Outcome = Unavailable
		}
		v.Refused[p.ID] = answer
		delete(v.Attachments, p.ID)
		return true
	})
	v.Running.Apps = slices.DeleteFunc(v.Running.Apps, func(app config.App) bool { return v.Refused[app.ID].Outcome != "" })
}

// Without returns a config that lacks the apps of these attachments.
func Without(c config.Config, held map[string]Attachment) config.Config {
	c.Apps = slices.DeleteFunc(slices.Clone(c.Apps), func(app config.App) bool {
		_, isContainer := held[app.ID]
		return isContainer
	})
	return c
}

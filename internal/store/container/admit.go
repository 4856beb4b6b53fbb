package container

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Verdict is the result of validating a config together with the containers. Its Running has an app for each attachment.
type Verdict struct {
	config.Verdict
	Attachments map[string]Attachment
	// Refused has the answer to each new request that did not become an attachment.
	Refused map[string]Answer
}

// Accept is [config.Accept] with containers. Attached containers stay for as long as their network does, and keep their
// addresses and published ports if the config conflicts with them. In a conflict, new requests have the lowest priority.
func Accept(next, running config.Config, given ipam.Allocations, held map[string]Attachment, newcomers []Request) Verdict {
	v := Verdict{Attachments: make(map[string]Attachment, len(held)+len(newcomers)), Refused: map[string]Answer{}}
	if len(held)+len(newcomers) == 0 {
		v.Verdict = config.Accept(next, running)
		return v
	}
	networks, ran := config.ByID(next.Networks), make(map[string][]config.Interface, len(running.Apps))
	for i := range running.Apps {
		ran[running.Apps[i].ID] = running.Apps[i].Interfaces
	}
	apps := make([]config.App, 0, len(held)+len(next.Apps)+len(newcomers))
	for _, a := range store.Sorted(held) {
		n, stays := networks[a.Wanted.Network]
		if !stays {
			continue
		}
		app := a.app()
		if was, allocated := ran[app.ID], given.Apps[app.ID].Interfaces; len(was) == 1 && was[0].Invalid == "" && len(allocated) == 1 {
			keepAllocation(&app.Interfaces[0], allocated[0], n)
		}
		app.Interfaces[0].Publish = stillPublished(a.Wanted.Publish, n, next)
		v.Attachments[app.ID], apps = a, append(apps, app)
	}
	apps = append(apps, next.Apps...)
	staying := apps
	for _, r := range newcomers {
		a := v.newAttachment(r)
		var err error
		if a.Wanted.Network, err = FindNetwork(next.Networks, r.Wanted.Network); err != nil {
			v.Refused[r.AppID()] = Answer{Nonce: r.Nonce, Outcome: Invalid, Reason: err.Error()}
		} else if err = cmp.Or(v.checkLimits(next, a.Wanted.Network), a.checkConflicts(staying, ran, given)); err != nil {
			v.Refused[r.AppID()] = Answer{Nonce: r.Nonce, Outcome: Unavailable, Reason: err.Error()}
		} else {
			v.Attachments[r.AppID()], apps = a, append(apps, a.app())
		}
	}
	next.Apps = apps
	v.Verdict = config.Accept(next, running)
	v.refuseInvalid(config.ByID(apps[len(staying):]))
	return v
}

// stillPublished returns what is left of a container's published ports on a network whose ports may have changed. A port that has lost its
// way from outside stays published on localhost, if it was before.
func stillPublished(asked []config.Publish, n config.Network, c config.Config) (left []config.Publish) {
	for _, p := range asked {
		hasWay := n.Port != "" && (p.Via == "" || slices.ContainsFunc(c.SelectPorts(n.Port), func(port config.Port) bool { return port.Matches(p.Via) }))
		if n.Invalid == "" && !hasWay {
			if !p.Localhost {
				continue
			}
			p.Via, p.Remote = "", acl.Loopback
		}
		left = append(left, p)
	}
	return left
}

func (a Attachment) app() config.App {
	return config.App{Object: config.Object{ID: a.AppID(), Name: a.AppName(), Needs: a.Needs}, Attach: config.AttachNetns, Interfaces: []config.Interface{a.Wanted}}
}

// keepAllocation writes an interface's allocated MAC and addresses into its config, so that they stay the same. The
// container runtime cannot be told of a change.
func keepAllocation(i *config.Interface, given ipam.Interface, n config.Network) {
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

// newAttachment gives a new request the first free slot in its namespace, and the path that other attachments use for that namespace.
func (v Verdict) newAttachment(r Request) Attachment {
	a, taken := Attachment{Request: r}, map[int]bool{}
	for _, other := range v.Attachments {
		if other.SharesNamespace(r.Origin) {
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

func (v Verdict) checkLimits(c config.Config, network string) error {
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

// checkConflicts returns an error if a new container asks for an address or MAC that has been allocated to another app.
// An app that is being removed causes no conflict. ran has, by app ID, the interface configs that the allocations were made for.
func (a Attachment) checkConflicts(staying []config.App, ran map[string][]config.Interface, given ipam.Allocations) error {
	id := a.AppID()
	for _, app := range staying {
		interfaces := ran[app.ID]
		for index, has := range given.Apps[app.ID].Interfaces {
			if app.ID == id || index >= len(interfaces) || interfaces[index].Network != a.Wanted.Network {
				continue
			}
			for _, address := range has.Addresses() {
				if interfaces[index].VLAN == a.Wanted.VLAN && (address == a.Wanted.IP || address == a.Wanted.IP6) {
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

// refuseInvalid removes the new containers that have a problem, and records their answers.
func (v *Verdict) refuseInvalid(newcomers map[string]config.App) {
	v.Problems = slices.DeleteFunc(v.Problems, func(p config.Problem) bool {
		if _, isNew := newcomers[p.ID]; !isNew || p.Kind != config.KindApp {
			return false
		}
		answer := Answer{Nonce: v.Attachments[p.ID].Nonce, Outcome: Invalid, Reason: p.Reason()}
		// The request is not at fault if it conflicts with another object, or if the network lacks something.
		if p.Other.Kind != "" || p.Field == "interfaces.0.network" {
			answer.Outcome = Unavailable
		}
		v.Refused[p.ID] = answer
		delete(v.Attachments, p.ID)
		return true
	})
	v.Running.Apps = slices.DeleteFunc(v.Running.Apps, func(app config.App) bool { return v.Refused[app.ID].Outcome != "" })
}

// Without returns c without the apps that stand for these attachments.
func Without(c config.Config, held map[string]Attachment) config.Config {
	c.Apps = slices.DeleteFunc(slices.Clone(c.Apps), func(app config.App) bool {
		_, isContainer := held[app.ID]
		return isContainer
	})
	return c
}

// Package explain works out, without touching a node, what a config would change and what would
// become of a connection.
package explain

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/ipam"
	"github.com/holdfast-edge/holdfast/internal/layout"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Plan is what applying a config would do.
type Plan struct {
	Changes []Change `json:"changes"`
	// Disrupted lists each app that would lose traffic, with the first reason found.
	Disrupted []Disruption `json:"disrupted"`
}

// Change is one object that would be added, changed or removed.
type Change struct {
	Action string      `json:"action"`
	Kind   config.Kind `json:"kind"`
	ID     string      `json:"id"`
	Name   string      `json:"name"`
	// Fields lists the keys that would change.
	Fields []string `json:"fields,omitempty"`
}

// Disruption is an app that would lose traffic.
type Disruption struct {
	ID     string `json:"id"`
	App    string `json:"app"`
	Reason string `json:"reason"`
}

// NewPlan compares what runs, with its allocations, to what would run after next is applied.
func NewPlan(running config.Config, given ipam.Allocations, next config.Config) Plan {
	before := newState(running, ipam.Allocate(running, ipam.Sources{Stored: given}))
	accepted := config.Accept(next, running).Running
	after := newState(accepted, ipam.Allocate(accepted, ipam.Sources{Stored: before.given}))

	plan := Plan{Disrupted: []Disruption{}, Changes: []Change{}}
	plan.Changes = append(plan.Changes, changes(config.KindPort, running.Ports, accepted.Ports)...)
	plan.Changes = append(plan.Changes, changes(config.KindNetwork, running.Networks, accepted.Networks)...)
	plan.Changes = append(plan.Changes, changes(config.KindApp, running.Apps, accepted.Apps)...)
	for _, app := range running.Apps {
		if reason := disruption(before, after, app); reason != "" {
			plan.Disrupted = append(plan.Disrupted, Disruption{ID: app.ID, App: app.Name, Reason: reason})
		}
	}
	return plan
}

func changes[T interface{ Identity() config.Object }](kind config.Kind, before, after []T) (list []Change) {
	old, next := layout.ByID(before), layout.ByID(after)
	note := func(action string, object T, fields []string) {
		list = append(list, Change{action, kind, object.Identity().ID, object.Identity().Name, fields})
	}
	for _, object := range after {
		if was, existed := old[object.Identity().ID]; !existed {
			note("add", object, nil)
		} else if fields := differingKeys(was, object); len(fields) > 0 {
			note("change", object, fields)
		}
	}
	for _, object := range before {
		if _, stays := next[object.Identity().ID]; !stays {
			note("remove", object, nil)
		}
	}
	return list
}

func differingKeys[T any](a, b T) (keys []string) {
	fields := func(object T) (values map[string]json.RawMessage) {
		data, _ := json.Marshal(object)
		_ = json.Unmarshal(data, &values)
		return values
	}
	before, after := fields(a), fields(b)
	all := maps.Clone(before)
	maps.Copy(all, after)
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if bytes.Equal(before[key], after[key]) {
			continue
		}
		if written, negated := map[string]string{"inactive": "active", "unmanaged": "managed"}[key]; negated {
			key = written
		}
		keys = append(keys, key)
	}
	return keys
}

func disruption(before, after state, app config.App) string {
	next, stays := after.apps[app.ID]
	old, members := before.members(app), after.members(next)
	switch {
	case len(old) == 0:
		return ""
	case !stays:
		return "it is removed"
	case next.Inactive:
		return "it is deactivated"
	case next.Attach != app.Attach || next.Netns != app.Netns:
		return "it is attached in another way"
	}
	for _, was := range old {
		reason := "goes away"
		if i := slices.IndexFunc(members, func(m member) bool { return m.index == was.index }); i >= 0 {
			reason = interfaceDisruption(before, after, was, members[i])
		}
		if reason != "" {
			return fmt.Sprintf("interface eth%d %s", was.index, reason)
		}
	}
	if was, now := slices.IndexFunc(old, leadsOut), slices.IndexFunc(members, leadsOut); was >= 0 && old[was].index != members[now].index {
		return fmt.Sprintf("its default route moves to eth%d", members[now].index)
	}
	return ""
}

func interfaceDisruption(before, after state, was, now member) string {
	switch {
	case was.Network != now.Network:
		return fmt.Sprintf("moves to network %q", now.network.Name)
	case was.given.IP != now.given.IP:
		return fmt.Sprintf("goes from %s to %s", was.given.IP, now.given.IP)
	case was.given.MAC != now.given.MAC:
		return "gets another MAC"
	case was.network.Subnet != now.network.Subnet || was.network.Gateway != now.network.Gateway:
		return "is on a network that is renumbered"
	case leadsOut(was) && !slices.EqualFunc(before.SelectPorts(was.network.Port), after.SelectPorts(now.network.Port), sameUplink):
		return "is on a network whose port changes"
	case slices.ContainsFunc(was.Publish, func(p config.Publish) bool { return !slices.Contains(now.Publish, p) }):
		return "loses a published port"
	case !onlyWidens(was.ACL, now.ACL, len(was.Publish) > 0):
		return "gets an ACL that may refuse what the old one allows"
	case slices.ContainsFunc(now.ACL, func(r config.Rule) bool { return r.Neighbours }) && !layout.DeepEqual(was.network.Hosts, now.network.Hosts):
		return "has a rule for neighbours, and its network's hosts change"
	}
	return ""
}

func sameUplink(a, b config.Port) bool {
	return a.Interface == b.Interface && a.DHCP == b.DHCP && a.Unmanaged == b.Unmanaged && a.Cost == b.Cost &&
		a.Gateway == b.Gateway && slices.Equal(a.Addresses, b.Addresses) && slices.Equal(a.Labels, b.Labels)
}

// onlyWidens reports whether after is before with drops taken out and plain allows put in.
func onlyWidens(before, after []config.Rule, publishes bool) bool {
	for len(before) > 0 {
		switch {
		case len(after) > 0 && before[0] == after[0]:
			before, after = before[1:], after[1:]
		case len(after) > 0 && after[0].Action == config.Allow && after[0].Limit == config.Rate{}:
			after = after[1:]
		case before[0].Action == config.Drop:
			before = before[1:]
		default:
			return false
		}
	}
	// What gets this far was dropped, unless it is for a published port.
	return !publishes || !slices.ContainsFunc(after, func(r config.Rule) bool {
		return r.Covers(config.In) && (r.Action == config.Drop || r.Limit != config.Rate{})
	})
}

// Package explain works out, without touching a node, what a config would change and what would
// become of a connection.
package explain

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Plan is what applying a config would do.
type Plan struct {
	Changes []Change `json:"changes"`
	// Disrupted lists each app that would lose traffic, with the first reason found.
	Disrupted []Disruption `json:"disrupted"`
	// Destroyed lists the virtual functions that would go, also those that would be made anew.
	Destroyed []Destruction `json:"destroyed_vfs"`
	// Warnings names what another program has left on the ports, and that would overrule the config.
	// It also names the node's own servers that a published port would hide, and the networks whose MTU would fall.
	Warnings []string `json:"warnings,omitempty"`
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

// NewPlan compares what runs on a node to what would run after next is applied.
func NewPlan(n Node, containers map[string]container.Attachment, host Host, next config.Config) Plan {
	running, allocated := n.Running, ipam.Allocate(n.Running, ipam.Sources{Stored: n.Allocations})
	accepted := container.Accept(next, running, allocated, containers, nil).Running
	before, after := host.forecast(running, allocated), host.forecast(accepted, ipam.Allocate(accepted, ipam.Sources{Stored: allocated}))

	plan := Plan{Disrupted: []Disruption{}, Changes: []Change{}}
	plan.Warnings = append(host.hiddenListeners(before, after, portsByID(n.Status.Ports)), loweredMTUs(before, after)...)
	if action := map[[2]bool]string{{false, true}: "add", {true, true}: "change", {true, false}: "remove"}[[2]bool{
		running.Probe.URL != "", accepted.Probe.URL != "",
	}]; running.Probe != accepted.Probe {
		plan.Changes = append(plan.Changes, Change{Action: action, Kind: "probe", ID: "probe", Name: "probe"})
	}
	plan.Changes = append(plan.Changes, changes(config.KindPort, running.Ports, accepted.Ports)...)
	plan.Changes = append(plan.Changes, changes(config.KindNetwork, running.Networks, accepted.Networks)...)
	// A container's app changes only in that it comes to ask for what it has.
	plan.Changes = append(plan.Changes, slices.DeleteFunc(changes(config.KindApp, running.Apps, accepted.Apps), func(c Change) bool {
		return c.Action == "change" && containers[c.ID].Nonce != ""
	})...)
	plan.Changes = append(plan.Changes, changes(config.KindDevice, running.Devices, accepted.Devices)...)
	plan.Destroyed = destructions(running, accepted, n.Status.Devices)
	nextApps := config.ByID(after.site.Apps)
	for _, app := range before.site.Apps {
		next := nextApps[app.ID]
		if reason := cmp.Or(disruption(before, after, app, next), claimDisruption(before, after, app, next, plan.Destroyed)); reason != "" {
			plan.Disrupted = append(plan.Disrupted, Disruption{ID: app.ID, App: app.Name, Reason: reason})
		}
	}
	return plan
}

func changes[T interface{ Identity() config.Object }](kind config.Kind, before, after []T) (list []Change) {
	old, next := config.ByID(before), config.ByID(after)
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
		if written := cmp.Or(configKey[T](key), key); written != "-" {
			keys = append(keys, written)
		}
	}
	return keys
}

// configKey returns the tag "key" of a stored field. A field has that tag if the config spells it differently, or as "-" if not at all.
func configKey[T any](stored string) string {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[T]()) {
		if strings.HasPrefix(field.Tag.Get("json"), stored+",") {
			return field.Tag.Get("key")
		}
	}
	return ""
}

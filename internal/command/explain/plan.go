// Package explain works out, without touching a node, what a config would change and what would
// become of a connection.
package explain

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/command/configdiff"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// Plan is what applying a config would do.
type Plan struct {
	Changes []Change `json:"changes"`
	// Disrupted lists each app that would lose traffic, with the first reason found.
	Disrupted []Disruption `json:"disrupted"`
	// Destroyed lists the virtual functions that would be destroyed, including those that would be created again.
	Destroyed []DestroyedVF `json:"destroyed_vfs"`
	// Warnings names the addresses and routes that another program has left on the ports and that would override the config,
	// the node's own servers that a published port would hide, and the networks whose MTU would fall.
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
	// Values has the old and new values of what would change. It is empty for an object that would be added or removed.
	Values []configdiff.Value `json:"values,omitempty"`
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
	before, after := host.resolve(running, allocated), host.resolve(accepted, ipam.Allocate(accepted, ipam.Sources{Stored: allocated}))

	plan := Plan{Disrupted: []Disruption{}, Changes: []Change{}}
	plan.Warnings = append(host.hiddenListeners(before, after, n.portsByID()), loweredMTUs(before, after)...)
	if running.Probe != accepted.Probe {
		plan.Changes = append(plan.Changes, settingChange("probe", running.Probe.URL != "", accepted.Probe.URL != ""))
	}
	if !slices.Equal(running.Silence, accepted.Silence) {
		plan.Changes = append(plan.Changes, settingChange("silence", len(running.Silence) > 0, len(accepted.Silence) > 0))
	}
	plan.Changes = append(plan.Changes, changes(config.KindPort, running.Ports, accepted.Ports)...)
	plan.Changes = append(plan.Changes, changes(config.KindNetwork, running.Networks, accepted.Networks)...)
	// Leave out changes to containers' apps. Such a change only writes the allocated addresses into the app's config.
	plan.Changes = append(plan.Changes, slices.DeleteFunc(changes(config.KindApp, running.Apps, accepted.Apps), func(c Change) bool {
		return c.Action == "change" && containers[c.ID].Nonce != ""
	})...)
	plan.Changes = append(plan.Changes, changes(config.KindDevice, running.Devices, accepted.Devices)...)
	if err := addValues(plan.Changes, running, accepted); err != nil {
		plan.Warnings = append(plan.Warnings, "cannot show the old and new values: "+err.Error())
	}
	plan.Destroyed = destroyedVFs(running, accepted, n.Status.Devices)
	nextApps := config.ByID(after.site.Apps)
	for _, app := range before.site.Apps {
		next := nextApps[app.ID]
		if reason := cmp.Or(disruption(before, after, app, next), claimDisruption(before, after, app, next, plan.Destroyed)); reason != "" {
			plan.Disrupted = append(plan.Disrupted, Disruption{ID: app.ID, App: app.Name, Reason: reason})
		}
	}
	return plan
}

// addValues fills in the old and new values of each change.
func addValues(changes []Change, before, after config.Config) error {
	changed := map[string]bool{}
	for _, c := range changes {
		changed[c.ID] = changed[c.ID] || c.Kind == config.KindApp && c.Action == "change"
	}
	for _, c := range []*config.Config{&before, &after} {
		c.Apps = lists.Filter(c.Apps, func(a config.App) bool { return changed[a.ID] })
	}
	values, err := configdiff.NewValues(before, after)
	for i, c := range changes {
		changes[i].Values = values.Of(c.Kind, c.ID)
	}
	return err
}

// settingChange returns the change of a top-level key that is no object.
func settingChange(key string, wasSet, isSet bool) Change {
	action := "change"
	if !wasSet {
		action = "add"
	} else if !isSet {
		action = "remove"
	}
	return Change{Action: action, Kind: config.Kind(key), ID: key, Name: key}
}

func changes[T interface{ Identity() config.Object }](kind config.Kind, before, after []T) (list []Change) {
	old, next := config.ByID(before), config.ByID(after)
	note := func(action string, object T, fields []string) {
		list = append(list, Change{Action: action, Kind: kind, ID: object.Identity().ID, Name: object.Identity().Name, Fields: fields})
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

// differingKeys lists the config keys in which two versions of an object differ, in the order of their stored names.
func differingKeys[T any](a, b T) (keys []string) {
	fields := func(object T) (values map[string]json.RawMessage) {
		data, _ := json.Marshal(object)
		_ = json.Unmarshal(data, &values)
		return values
	}
	before, after, differing := fields(a), fields(b), map[string]string{}
	for _, field := range reflect.VisibleFields(reflect.TypeFor[T]()) {
		// A field has the tag "key" if a config spells it differently, and the tag is "-" if a config cannot set it.
		stored, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if key := cmp.Or(field.Tag.Get("key"), stored); key != "-" && !bytes.Equal(before[stored], after[stored]) {
			differing[stored] = key
		}
	}
	return store.Sorted(differing)
}

// Host is what a plan needs to know of the machine, beyond the status.
type Host struct {
	// MTUs has each link's present MTU, by any [config.Port.Selector] that fits the link.
	MTUs map[string]int
	// Listeners has the addresses on which the node's own programs accept connections or datagrams.
	Listeners map[config.Protocol][]netip.AddrPort
}

// plannedSite is the site that a config would give, assuming that each port that can learn a gateway does.
type plannedSite struct {
	config.Config
	site *site.Site
}

func (h Host) resolve(c config.Config, allocations ipam.Allocations) plannedSite {
	ports := map[string]status.Port{}
	for _, p := range c.Ports {
		ports[p.ID] = status.Port{Selector: p.Selector(), MTU: h.mtuOf(c, p)}
	}
	s := site.Resolve(site.Input{Config: c, Allocations: allocations, Ports: ports})
	site.NewDefaultRoutes(nil).Decide(s)
	return plannedSite{c, s}
}

// mtuOf returns the MTU that a port will have, or zero if that cannot be known.
func (h Host) mtuOf(c config.Config, p config.Port) int {
	for depth := 0; p.VLAN != nil && p.MTU == 0 && depth < len(c.Ports); depth++ {
		p = c.Beneath(p)[0]
	}
	return cmp.Or(int(p.MTU), h.MTUs[p.Selector()])
}

func loweredMTUs(before, after plannedSite) (warnings []string) {
	old := config.ByID(before.site.Networks)
	for _, n := range after.site.Networks {
		if was := old[n.ID]; was != nil && was.Exists() && n.Exists() && n.LinkMTU < was.LinkMTU {
			warning := fmt.Sprintf("the MTU of network %q would fall from %d to %d", n.Name, was.LinkMTU, n.LinkMTU)
			if ports := slices.DeleteFunc(slices.Clone(n.Ports), func(p *site.Port) bool { return !p.Present() }); len(ports) > 0 && n.LinkMTU != int(n.MTU) {
				narrowest := slices.MinFunc(ports, func(a, b *site.Port) int { return cmp.Compare(a.Status.MTU, b.Status.MTU) })
				warning += fmt.Sprintf(", as port %q has %d", narrowest.Name, narrowest.Status.MTU)
			}
			warnings = append(warnings, warning)
		}
	}
	return warnings
}

// hiddenOnLocalhost is like [Host.hiddenListeners], for the ports that are newly published on localhost.
func (h Host) hiddenOnLocalhost(before, after plannedSite) (warnings []string) {
	for i, p := range after.site.PublishedOnLocalhost() {
		hidden := slices.ContainsFunc(h.Listeners[p.Protocol], func(l netip.AddrPort) bool {
			return l.Port() == p.Port && (l.Addr() == acl.Localhost || l.Addr().IsUnspecified())
		})
		if !hidden {
			continue
		}
		for _, earlier := range before.site.PublishedOnLocalhost() {
			hidden = hidden && !sameOnLocalhost(earlier, p)
		}
		if hidden {
			warnings = append(warnings, fmt.Sprintf("a program on the node listens on %s port %d, and its clients on localhost would reach app %q instead",
				p.Protocol, p.Port, i.App.Name))
		}
	}
	return warnings
}

// hiddenListeners warns of each newly published port on which a program of the node listens, as DNAT would divert that program's clients.
func (h Host) hiddenListeners(before, after plannedSite, reported map[string]status.Port) (warnings []string) {
	for _, port := range after.site.Ports {
		old := lists.First(before.site.Ports, func(p *site.Port) bool { return p.Selector() == port.Selector() })
		for i, p := range after.site.PublishedOn(port) {
			hidden := slices.ContainsFunc(h.Listeners[p.Protocol], func(l netip.AddrPort) bool {
				// A socket on the unspecified IPv6 address usually takes IPv4 too.
				a, onPort := l.Addr(), portHas(reported[port.ID], l.Addr()) || portHas(status.Port{Addresses: port.Addresses}, l.Addr())
				sameVersion := i.Allocation.AddressFor(a).IsValid() && (!p.Remote.IsValid() || p.Remote.Addr().Is4() == a.Is4())
				return l.Port() == p.Port && (a == netip.IPv6Unspecified() || sameVersion && (onPort || a.IsUnspecified()))
			})
			if !hidden {
				continue
			}
			for _, earlier := range before.site.PublishedOn(old) {
				hidden = hidden && !covers(earlier, p)
			}
			if hidden {
				warnings = append(warnings, fmt.Sprintf("a program on the node listens on %s port %d, and its clients on port %q would reach app %q instead",
					p.Protocol, p.Port, port.Name, i.App.Name))
			}
		}
	}
	return append(warnings, h.hiddenOnLocalhost(before, after)...)
}

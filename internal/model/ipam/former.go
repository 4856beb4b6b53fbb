package ipam

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// ContainerPrefix begins the app ID of every container of the CNI plugin, and of no other app.
const ContainerPrefix = "cni:"

// These limits on what is remembered are high enough to remove the largest config and roll it back. They also keep link
// numbers within what OVS has room for: 14 bits for interfaces and 12 for networks. That room must hold the links in use,
// the links that are being deleted and the remembered numbers.
const (
	maxFormerInterfaces = config.MaxInterfaces
	maxFormerNetworks   = 1000
)

// Former has the allocations that networks and apps had under earlier configs, by ID. [Allocate] gives the values back to an
// object that returns to the config, and gives them to other objects only when nothing else is free.
type Former struct {
	Networks map[string]FormerNetwork
	// Interfaces lists the most recent first.
	Interfaces map[string][]FormerInterface
}

// FormerNetwork is the number of a network that has left the config.
type FormerNetwork struct {
	Number int `json:"number"`
	// Until is the first generation without the network.
	Until uint64 `json:"until"`
}

// FormerInterface is what an interface had before it left the config, or had to change its address.
type FormerInterface struct {
	// Index is the interface's position in the app.
	Index int `json:"index"`
	// Number is the link number. It is zero once another interface has been given that number.
	Number int        `json:"number,omitempty"`
	MAC    config.MAC `json:"mac"`
	// IP is the IPv4 address. The IPv6 address is not stored, because it is derived from the MAC.
	IP netip.Addr `json:"ip,omitzero"`
	// Until is the first generation in which the interface no longer had this allocation.
	Until uint64 `json:"until"`
}

// History is the span of generations that a rollback can reach.
type History struct{ Oldest, Present uint64 }

// at returns the most recent former allocation of an app's interface, or zero.
func (f Former) at(app string, index int) Interface {
	former := lists.First(f.Interfaces[app], func(former FormerInterface) bool { return former.Index == index })
	return Interface{Number: former.Number, MAC: former.MAC, IP: former.IP}
}

// Remember returns the new [Former]. before and after are the stored allocations that [Allocate] was given for c, and its result.
//
// Old entries are forgotten only after the allocation. A rollback to the oldest generation pushes that generation out of the
// history, but still needs its entries.
func Remember(c config.Config, before, after Allocations, h History) Former {
	return Former{Networks: rememberNetworks(c, before, after, h), Interfaces: rememberInterfaces(c, before, after, h)}
}

func rememberNetworks(c config.Config, before, after Allocations, h History) map[string]FormerNetwork {
	former := map[string]FormerNetwork{}
	for id, n := range before.Networks {
		former[id] = FormerNetwork{Number: n.Number, Until: h.Present}
	}
	// A network that is still being deleted keeps the generation in which it left the config.
	maps.Copy(former, before.Former.Networks)
	inUse := map[int]bool{}
	for _, n := range c.Networks {
		delete(former, n.ID)
		inUse[after.Networks[n.ID].Number] = true
	}
	maps.DeleteFunc(former, func(_ string, n FormerNetwork) bool { return n.Until <= h.Oldest || inUse[n.Number] })
	newestFirst := slices.SortedFunc(maps.Keys(former), func(a, b string) int {
		return cmp.Or(cmp.Compare(former[b].Until, former[a].Until), cmp.Compare(a, b))
	})
	for _, id := range newestFirst[min(len(former), maxFormerNetworks):] {
		delete(former, id)
	}
	return former
}

// appInterface is a [FormerInterface] with its app's ID.
type appInterface struct {
	app string
	FormerInterface
}

func rememberInterfaces(c config.Config, before, after Allocations, h History) map[string][]FormerInterface {
	running := make(map[string][]Interface, len(c.Apps))
	for _, app := range c.Apps {
		running[app.ID] = after.Apps[app.ID].Interfaces
	}
	all := justLost(before, running, h.Present)
	for app, interfaces := range before.Former.Interfaces {
		for _, former := range interfaces {
			if former.Until > h.Oldest && !former.alreadyOwnedBy(running[app]) {
				all = append(all, appInterface{app, former})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b appInterface) int { return cmp.Or(cmp.Compare(b.Until, a.Until), cmp.Compare(a.app, b.app)) })

	type position struct {
		app   string
		index int
	}
	holders := map[int]position{}
	for app, interfaces := range running {
		for index, i := range interfaces {
			holders[i.Number] = position{app, index}
		}
	}
	remembered := map[string][]FormerInterface{}
	for _, former := range all[:min(len(all), maxFormerInterfaces)] {
		if holder, held := holders[former.Number]; held && holder != (position{former.app, former.Index}) {
			former.Number = 0
		}
		remembered[former.app] = append(remembered[former.app], former.FormerInterface)
	}
	return remembered
}

// justLost lists the interfaces that have gone or changed their address, and are not remembered yet.
// Containers are left out: no rollback brings one back.
func justLost(before Allocations, running map[string][]Interface, generation uint64) (lost []appInterface) {
	for id, app := range before.Apps {
		if strings.HasPrefix(id, ContainerPrefix) {
			continue
		}
		for index, had := range app.Interfaces {
			former := FormerInterface{Index: index, Number: had.Number, MAC: had.MAC, IP: had.IP, Until: generation}
			// An app keeps its allocation while it is being deleted, so an earlier call may have remembered this interface already.
			if had.IP6 = (netip.Addr{}); !former.alreadyOwnedBy(running[id]) && before.Former.at(id, index) != had {
				lost = append(lost, appInterface{id, former})
			}
		}
	}
	return lost
}

// alreadyOwnedBy reports whether an app with these interfaces has f's interface again, with f's IPv4 address if f has one.
func (f FormerInterface) alreadyOwnedBy(interfaces []Interface) bool {
	return f.Index < len(interfaces) && (!f.IP.IsValid() || f.IP == interfaces[f.Index].IP)
}

// Recalled returns the allocations, plus the former allocations that the networks and apps of c are about to get back. It is
// for a backup, which may be made before zedrouter has seen that config.
func (a Allocations) Recalled(c config.Config) Allocations {
	recalled, next := a.Clone(), Allocate(c, Sources{Stored: a})
	for _, n := range c.Networks {
		if _, returns := a.Former.Networks[n.ID]; returns {
			recalled.Networks[n.ID] = next.Networks[n.ID]
		}
	}
	for _, app := range c.Apps {
		if len(a.Former.Interfaces[app.ID]) == 0 {
			continue
		}
		// An interface that has never had an allocation is left out, because its MAC will be random.
		given, known := next.Apps[app.ID], len(a.Apps[app.ID].Interfaces)
		for _, former := range a.Former.Interfaces[app.ID] {
			known = max(known, former.Index+1)
		}
		given.Interfaces = given.Interfaces[:min(known, len(given.Interfaces))]
		recalled.Apps[app.ID] = given
	}
	return recalled
}

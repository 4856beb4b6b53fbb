package ipam

import (
	"crypto/rand"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Sources is the input of an allocation, beside the config.
type Sources struct {
	// Stored is the last allocation.
	Stored Allocations
	// FromLinks has the allocations that are recorded in the aliases of the kernel's links. They replace stored records that are lost.
	FromLinks Allocations
	// Restored comes from a backup. Its addresses and MACs take precedence over stored ones.
	Restored Allocations
	// Foreign has the names of other programs' links, and Own has the names of holdfast's links.
	Foreign, Own map[string]bool
	// OthersNumbers is set when only some apps are allocated. It has the interface numbers in use, including those of the other apps.
	OthersNumbers map[int]bool
}

// Allocate gives each network of an accepted config a link number, and each interface a link number, a MAC and addresses.
// Each keeps its present values unless the config forbids that. A network or interface that returns to the config gets its
// former values back, if they are free. Only new MACs are random. Allocate does not update [Former]; [Remember] does.
func Allocate(c config.Config, from Sources) Allocations {
	next := from.Stored.Clone()
	numberNetworks(c, from, next)
	numberInterfaces(c, from, next)
	all := slots(c, next)
	assignMACs(all, from)
	assignAddresses(c.Networks, all, from.Stored)
	assignAddresses6(c.Networks, all)
	return next
}

// numbers hands out the numbers of one kind of link.
type numbers struct {
	Sources
	name func(int) string
	// owned has the numbers that are allocated. remembered has the numbers that are kept for objects that may return to the config.
	owned, remembered map[int]bool
	// others is [Sources.OthersNumbers].
	others map[int]bool
	lowest int
}

func newNumbers(from Sources, name func(int) string) *numbers {
	return &numbers{Sources: from, name: name, owned: map[int]bool{}, remembered: map[int]bool{}}
}

// choose returns the stored number, unless another program's link has taken that number's name. Otherwise it returns the
// first of fromLink, restored and former that is free, or else the lowest number that is free and not remembered.
func (n *numbers) choose(stored, fromLink, restored, former int) int {
	number := stored
	switch {
	case stored > 0 && !n.Foreign[n.name(stored)]:
	case fromLink > 0 && !n.isOwned(fromLink):
		number = fromLink
	case restored > 0 && n.free(restored):
		number = restored
	// If one of holdfast's links still has this name, that link was made for the returning object, so the number can be used.
	case former > 0 && !n.isOwned(former) && !n.Foreign[n.name(former)]:
		number = former
	default:
		for n.lowest++; !n.free(n.lowest) || n.remembered[n.lowest]; {
			n.lowest++
		}
		number = n.lowest
	}
	n.owned[number] = true
	return number
}

func (n *numbers) isOwned(number int) bool { return n.others[number] || n.owned[number] }

func (n *numbers) free(number int) bool {
	return !n.isOwned(number) && !n.Foreign[n.name(number)] && !n.Own[n.name(number)]
}

func numberNetworks(c config.Config, from Sources, next Allocations) {
	pool := newNumbers(from, func(n int) string { return Network{Number: n}.Bridge() })
	for _, stored := range from.Stored.Networks {
		pool.owned[stored.Number] = true
	}
	for _, former := range from.Stored.Former.Networks {
		pool.remembered[former.Number] = true
	}
	for _, n := range c.Networks {
		number := pool.choose(from.Stored.Networks[n.ID].Number, from.FromLinks.Networks[n.ID].Number,
			from.Restored.Networks[n.ID].Number, from.Stored.Former.Networks[n.ID].Number)
		next.Networks[n.ID] = Network{Name: n.Name, Number: number}
	}
}

func (a Allocations) at(app string, index int) Interface {
	if interfaces := a.Apps[app].Interfaces; index < len(interfaces) {
		return interfaces[index]
	}
	return Interface{}
}

// numberInterfaces gives each interface a link number, and also the MAC and address that the interface last had.
func numberInterfaces(c config.Config, from Sources, next Allocations) {
	pool := newNumbers(from, func(n int) string { return Interface{Number: n}.Link() })
	pool.others = from.OthersNumbers
	for _, app := range from.Stored.Apps {
		for _, stored := range app.Interfaces {
			pool.owned[stored.Number] = true
		}
	}
	for _, interfaces := range from.Stored.Former.Interfaces {
		for _, former := range interfaces {
			pool.remembered[former.Number] = true
		}
	}
	for _, app := range c.Apps {
		interfaces := make([]Interface, len(app.Interfaces))
		for i := range interfaces {
			stored, fromLink, restored := from.Stored.at(app.ID, i), from.FromLinks.at(app.ID, i), from.Restored.at(app.ID, i)
			// A former address is not copied, because another app that has the address now takes precedence.
			former := from.Stored.Former.at(app.ID, i)
			interfaces[i].MAC = former.MAC
			for _, earlier := range []Interface{fromLink, stored, restored} {
				if earlier.Number > 0 {
					interfaces[i] = earlier
				}
			}
			interfaces[i].Number = pool.choose(stored.Number, fromLink.Number, restored.Number, former.Number)
		}
		next.Apps[app.ID] = App{Name: app.Name, Interfaces: interfaces}
	}
}

// slot is an interface that has a valid config, with the allocation that is being filled in for it.
type slot struct {
	app        string
	index      int
	wanted     config.Interface
	allocation *Interface
}

func slots(c config.Config, a Allocations) (all []slot) {
	for _, app := range c.Apps {
		for i, asked := range app.Interfaces {
			if asked.Invalid == "" {
				all = append(all, slot{app.ID, i, asked, &a.Apps[app.ID].Interfaces[i]})
			}
		}
	}
	return all
}

func assignMACs(all []slot, from Sources) {
	taken := map[config.MAC]bool{{}: true}
	for _, s := range all {
		taken[s.wanted.MAC] = true
	}
	assign := func(s slot) {
		if s.wanted.MAC != (config.MAC{}) {
			s.allocation.MAC = s.wanted.MAC
			return
		}
		// The MAC is random, not derived from the app's name, so that nodes with the same config get different ones.
		for taken[s.allocation.MAC] {
			s.allocation.MAC[0] = 0x02
			_, _ = rand.Read(s.allocation.MAC[1:])
		}
		taken[s.allocation.MAC] = true
	}
	// New and returning interfaces go last, so that they take no MAC from an interface that has it now.
	for _, returning := range []bool{false, true} {
		for _, s := range all {
			if returning == (from.Stored.at(s.app, s.index).Number == 0 && from.Restored.at(s.app, s.index).Number == 0) {
				assign(s)
			}
		}
	}
}

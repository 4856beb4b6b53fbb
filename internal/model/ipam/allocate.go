package ipam

import (
	"crypto/rand"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Sources is the input of an allocation, beside the config.
type Sources struct {
	// Stored is the last allocation.
	Stored Allocations
	// FromLinks is what the aliases of the links in the kernel record. It makes up for a lost record.
	FromLinks Allocations
	// Restored comes from a backup. Its addresses and MACs go before stored ones.
	Restored Allocations
	// Foreign has the names of other owners' links, and Own those of ours.
	Foreign, Own map[string]bool
	// OthersNumbers has the numbers of interfaces that Stored and the config leave out, for an allocation of only some apps.
	OthersNumbers map[int]bool
}

// Allocate gives every network and interface of an accepted config what it lacks, and lets each
// keep what it has unless the config forbids that. What returns to the config gets back what it had,
// if that is free. Only new MACs are random. It leaves [Former] to [Remember].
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
	// owned has the numbers that some record has, and remembered those that are kept for a return.
	owned, remembered map[int]bool
	// others has those of the records that are left out.
	others map[int]bool
	lowest int
}

func newNumbers(from Sources, name func(int) string) *numbers {
	return &numbers{Sources: from, name: name, owned: map[int]bool{}, remembered: map[int]bool{}}
}

// choose returns the stored number unless its name has been taken; else the first of the others
// that is free; else the lowest one that is free and not remembered.
func (n *numbers) choose(stored, fromLink, restored, former int) int {
	number := stored
	switch {
	case stored > 0 && !n.Foreign[n.name(stored)]:
	case fromLink > 0 && !n.isOwned(fromLink):
		number = fromLink
	case restored > 0 && n.free(restored):
		number = restored
	// Whatever of ours still has this name was made for the one that returns.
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

// numberInterfaces also gives each interface the MAC and address that it last had.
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
			// A former address is not copied: it comes after those that other apps have now.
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

// slot is an interface that has a valid config, and its allocation in the making.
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
	// Those that return go last, so that they take no MAC from an interface that has it now.
	for _, returning := range []bool{false, true} {
		for _, s := range all {
			if returning == (from.Stored.at(s.app, s.index).Number == 0 && from.Restored.at(s.app, s.index).Number == 0) {
				assign(s)
			}
		}
	}
}

package ipam

import (
	"crypto/rand"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Sources is what an allocation goes by.
type Sources struct {
	// Stored is the last allocation.
	Stored Allocations
	// Marked is what the links in the kernel say of themselves. It makes up for a lost record.
	Marked Allocations
	// Restored comes from a backup. Its addresses and MACs go before stored ones.
	Restored Allocations
	// Foreign has the names of other owners' links, and Own those of ours.
	Foreign, Own map[string]bool
}

// Allocate gives every network and interface of an accepted config what it lacks, and lets each
// keep what it has unless the config forbids that. It decides nothing by chance but new MACs.
func Allocate(c config.Config, from Sources) Allocations {
	next := from.Stored.Clone()
	numberNetworks(c, from, next)
	numberInterfaces(c, from, next)
	assignMACs(c, next)
	assignAddresses(c, next, from)
	assignAddresses6(c, next)
	return next
}

// numbers hands out the numbers of one kind of link.
type numbers struct {
	Sources
	name func(int) string
	// owned has the numbers that some record has.
	owned  map[int]bool
	lowest int
}

// choose returns the stored number unless its name has been taken; else the first of the others
// that is free; else the lowest free one.
func (n *numbers) choose(stored, marked, restored int) int {
	number := stored
	switch {
	case stored > 0 && !n.Foreign[n.name(stored)]:
	case marked > 0 && !n.owned[marked]:
		number = marked
	case restored > 0 && n.free(restored):
		number = restored
	default:
		for n.lowest++; !n.free(n.lowest); {
			n.lowest++
		}
		number = n.lowest
	}
	n.owned[number] = true
	return number
}

func (n *numbers) free(number int) bool {
	return !n.owned[number] && !n.Foreign[n.name(number)] && !n.Own[n.name(number)]
}

func numberNetworks(c config.Config, from Sources, next Allocations) {
	pool := numbers{Sources: from, name: func(n int) string { return Network{Number: n}.Bridge() }, owned: map[int]bool{}}
	for _, stored := range from.Stored.Networks {
		pool.owned[stored.Number] = true
	}
	for _, n := range c.Networks {
		number := pool.choose(from.Stored.Networks[n.ID].Number, from.Marked.Networks[n.ID].Number, from.Restored.Networks[n.ID].Number)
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
	pool := numbers{Sources: from, name: func(n int) string { return Interface{Number: n}.Link() }, owned: map[int]bool{}}
	for _, app := range from.Stored.Apps {
		for _, stored := range app.Interfaces {
			pool.owned[stored.Number] = true
		}
	}
	for _, app := range c.Apps {
		interfaces := make([]Interface, len(app.Interfaces))
		for i := range interfaces {
			stored, marked, restored := from.Stored.at(app.ID, i), from.Marked.at(app.ID, i), from.Restored.at(app.ID, i)
			for _, earlier := range []Interface{marked, stored, restored} {
				if earlier.Number > 0 {
					interfaces[i] = earlier
				}
			}
			interfaces[i].Number = pool.choose(stored.Number, marked.Number, restored.Number)
		}
		next.Apps[app.ID] = App{Name: app.Name, Interfaces: interfaces}
	}
}

// eachInterface visits the interfaces that have a valid config.
func eachInterface(c config.Config, a Allocations, visit func(app string, asked config.Interface, given *Interface)) {
	for _, app := range c.Apps {
		for i, asked := range app.Interfaces {
			if asked.Invalid == "" {
				visit(app.ID, asked, &a.Apps[app.ID].Interfaces[i])
			}
		}
	}
}

func assignMACs(c config.Config, next Allocations) {
	taken := map[config.MAC]bool{{}: true}
	eachInterface(c, next, func(_ string, asked config.Interface, _ *Interface) { taken[asked.MAC] = true })
	eachInterface(c, next, func(_ string, asked config.Interface, given *Interface) {
		if asked.MAC != (config.MAC{}) {
			given.MAC = asked.MAC
			return
		}
		// Chance, and not the app's name, keeps apart nodes that run the same config.
		for taken[given.MAC] {
			given.MAC[0] = 0x02
			_, _ = rand.Read(given.MAC[1:])
		}
		taken[given.MAC] = true
	})
}

func assignAddresses(c config.Config, next Allocations, from Sources) {
	pools, taken := map[string]config.AddressRange{}, map[netip.Addr]bool{}
	for _, n := range c.Networks {
		if n.Type == config.Local && n.Subnet.IsValid() {
			pools[n.ID], taken[n.Gateway] = n.Allocatable(), true
		}
	}
	settled := map[*Interface]bool{}
	eachInterface(c, next, func(_ string, asked config.Interface, given *Interface) {
		if _, allocates := pools[asked.Network]; !allocates {
			given.IP, settled[given] = asked.IP, true
		}
	})
	// Each round may take only what the earlier ones have left.
	round := func(pick func(app string, asked config.Interface, given Interface) netip.Addr) {
		eachInterface(c, next, func(app string, asked config.Interface, given *Interface) {
			if settled[given] {
				return
			}
			if address := pick(app, asked, *given); address == asked.IP && address.IsValid() ||
				pools[asked.Network].Contains(address) && !taken[address] {
				given.IP, taken[address], settled[given] = address, true, true
			}
		})
	}
	round(func(_ string, asked config.Interface, _ Interface) netip.Addr { return asked.IP })
	round(func(_ string, _ config.Interface, given Interface) netip.Addr { return given.IP })
	// An interface that has moved up or down its app's list keeps its address.
	round(func(app string, asked config.Interface, _ Interface) netip.Addr {
		earlier := from.Stored.Apps[app].Interfaces
		if i := slices.IndexFunc(earlier, func(e Interface) bool { return pools[asked.Network].Contains(e.IP) && !taken[e.IP] }); i >= 0 {
			return earlier[i].IP
		}
		return netip.Addr{}
	})
	// Validation has seen to it that no pool runs out.
	round(func(_ string, asked config.Interface, _ Interface) netip.Addr {
		pool := pools[asked.Network]
		for taken[pool.First] {
			pool.First = pool.First.Next()
		}
		pools[asked.Network] = pool
		return pool.First
	})
}

// AutoAddress is the address that SLAAC makes of a MAC in a /64.
func AutoAddress(subnet netip.Prefix, mac config.MAC) netip.Addr {
	address := subnet.Addr().As16()
	copy(address[8:], []byte{mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]})
	return netip.AddrFrom16(address)
}

// assignAddresses6 gives each interface the address that a VM would give itself.
func assignAddresses6(c config.Config, next Allocations) {
	subnets, taken := map[string]netip.Prefix{}, map[netip.Addr]bool{}
	for _, n := range c.Networks {
		if n.Type == config.Local {
			subnets[n.ID] = n.Subnet6
		}
	}
	eachInterface(c, next, func(_ string, asked config.Interface, _ *Interface) {
		taken[asked.IP6] = taken[asked.IP6] || subnets[asked.Network].IsValid()
	})
	eachInterface(c, next, func(_ string, asked config.Interface, given *Interface) {
		if given.IP6 = asked.IP6; given.IP6.IsValid() || !subnets[asked.Network].IsValid() {
			return
		}
		for given.IP6 = AutoAddress(subnets[asked.Network], given.MAC); taken[given.IP6]; {
			given.IP6 = given.IP6.Next()
		}
		taken[given.IP6] = true
	})
}

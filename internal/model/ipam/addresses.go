package ipam

import (
	"cmp"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// pool hands out the IPv4 addresses of one local network.
type pool struct {
	config.AddressRange
	// taken and remembered are shared by all pools, as their subnets do not overlap.
	taken map[netip.Addr]bool
	// remembered has the addresses that apps have had, each with the generation until which an app had it.
	remembered map[netip.Addr]uint64
	// lowest is the address at which the search for an unused address continues.
	lowest netip.Addr
	// lastResort has the remembered addresses, longest unused first. It is filled when no other address is free.
	lastResort []netip.Addr
}

func (p *pool) isFree(address netip.Addr) bool { return p.Contains(address) && !p.taken[address] }

// next returns a free address for an interface that has never had one on this network. Validation ensures that an address is free.
func (p *pool) next() netip.Addr {
	for ; p.Contains(p.lowest); p.lowest = p.lowest.Next() {
		if _, kept := p.remembered[p.lowest]; !kept && !p.taken[p.lowest] {
			return p.lowest
		}
	}
	if p.lastResort == nil {
		p.lastResort = slices.DeleteFunc(slices.Collect(maps.Keys(p.remembered)), func(a netip.Addr) bool { return !p.isFree(a) })
		slices.SortFunc(p.lastResort, func(a, b netip.Addr) int {
			return cmp.Or(cmp.Compare(p.remembered[a], p.remembered[b]), a.Compare(b))
		})
	}
	return lists.First(p.lastResort, p.isFree)
}

// rememberedAddresses returns the addresses that apps have had, each with the generation until which an app had it. The
// addresses in the stored allocations, except those of containers, get the highest generation, so they are the last to go to
// other apps.
func rememberedAddresses(stored Allocations) map[netip.Addr]uint64 {
	until := map[netip.Addr]uint64{}
	for id, app := range stored.Apps {
		for _, i := range app.Interfaces {
			if !strings.HasPrefix(id, ContainerPrefix) {
				until[i.IP] = math.MaxUint64
			}
		}
	}
	for _, interfaces := range stored.Former.Interfaces {
		for _, former := range interfaces {
			until[former.IP] = max(until[former.IP], former.Until)
		}
	}
	return until
}

func assignAddresses(networks []config.Network, all []slot, stored Allocations) {
	pools, taken, remembered := map[string]*pool{}, map[netip.Addr]bool{}, rememberedAddresses(stored)
	for _, n := range networks {
		if n.Type == config.Local && n.Subnet.IsValid() {
			addresses := n.Allocatable()
			pools[n.ID] = &pool{AddressRange: addresses, taken: taken, remembered: remembered, lowest: addresses.First}
			taken[n.Gateway] = true
		}
	}
	var waiting []slot
	for _, s := range all {
		switch {
		case pools[s.wanted.Network] == nil:
			s.allocation.IP = s.wanted.IP
		case s.wanted.IP.IsValid():
			s.allocation.IP, taken[s.wanted.IP] = s.wanted.IP, true
		default:
			waiting = append(waiting, s)
		}
	}
	// Each round gives addresses to the interfaces that still lack one. It may take only addresses that earlier rounds have left free.
	round := func(pick func(s slot, from *pool) netip.Addr) {
		waiting = slices.DeleteFunc(waiting, func(s slot) bool {
			from := pools[s.wanted.Network]
			address := pick(s, from)
			if !from.isFree(address) {
				return false
			}
			s.allocation.IP, taken[address] = address, true
			return true
		})
	}
	round(func(s slot, _ *pool) netip.Addr { return s.allocation.IP })
	// An interface that has moved up or down its app's list keeps its address.
	round(func(s slot, from *pool) netip.Addr {
		return lists.First(stored.Apps[s.app].Interfaces, func(earlier Interface) bool { return from.isFree(earlier.IP) }).IP
	})
	// An interface that returns to the config gets its former address back, or else another address that its app has had.
	for _, anyIndex := range []bool{false, true} {
		round(func(s slot, from *pool) netip.Addr {
			return lists.First(stored.Former.Interfaces[s.app], func(former FormerInterface) bool {
				return (anyIndex || former.Index == s.index) && from.isFree(former.IP)
			}).IP
		})
	}
	round(func(_ slot, from *pool) netip.Addr { return from.next() })
}

// AutoAddress returns the address that SLAAC derives from a MAC in a /64 subnet (EUI-64).
func AutoAddress(subnet netip.Prefix, mac config.MAC) netip.Addr {
	address := subnet.Addr().As16()
	copy(address[8:], []byte{mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]})
	return netip.AddrFrom16(address)
}

// assignAddresses6 gives each interface its configured IPv6 address, or else the address that a VM would derive by SLAAC.
func assignAddresses6(networks []config.Network, all []slot) {
	subnets, taken := map[string]netip.Prefix{}, map[netip.Addr]bool{}
	for _, n := range networks {
		if n.Type == config.Local {
			subnets[n.ID] = n.Subnet6
		}
	}
	for _, s := range all {
		taken[s.wanted.IP6] = taken[s.wanted.IP6] || subnets[s.wanted.Network].IsValid()
	}
	for _, s := range all {
		subnet := subnets[s.wanted.Network]
		if s.allocation.IP6 = s.wanted.IP6; s.allocation.IP6.IsValid() || !subnet.IsValid() {
			continue
		}
		for s.allocation.IP6 = AutoAddress(subnet, s.allocation.MAC); taken[s.allocation.IP6]; {
			s.allocation.IP6 = s.allocation.IP6.Next()
		}
		taken[s.allocation.IP6] = true
	}
}

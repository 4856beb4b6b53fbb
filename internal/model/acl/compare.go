package acl

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// maxComparisons bounds the work for one interface and direction.
const maxComparisons = 20_000_000

// Narrows reports whether next, a new ACL for the same interface and network, drops a packet that l allows, or lowers a rate
// limit. It errs towards true: for ACLs that are too large to compare, and for packets that the site would never carry.
func (l List) Narrows(next List) bool {
	return slices.ContainsFunc([]config.Direction{config.Out, config.In}, func(direction config.Direction) bool {
		before, after := l.interfaceTerms(direction), next.interfaceTerms(direction)
		c := comparison{l, maxComparisons}
		return c.search(fields, Packet{}, before, after, changedTerms(before, after))
	})
}

func (l List) interfaceTerms(direction config.Direction) (terms []*Term) {
	for t := range l.Terms(direction) {
		if !t.Shared && (t.ID != NonIPFrames || !l.routed()) {
			terms = append(terms, &t)
		}
	}
	return terms
}

// changedTerms returns the terms of both lists that are not in their common beginning or end.
func changedTerms(a, b []*Term) []*Term {
	same := func(x, y *Term) bool {
		return x.Rule == y.Rule && x.Kinds == y.Kinds && x.RemoteIs == y.RemoteIs && maps.EqualFunc(x.Hosts, y.Hosts, slices.Equal)
	}
	for len(a) > 0 && len(b) > 0 && same(a[0], b[0]) {
		a, b = a[1:], b[1:]
	}
	for len(a) > 0 && len(b) > 0 && same(a[len(a)-1], b[len(b)-1]) {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	return slices.Concat(a, b)
}

type comparison struct {
	List
	budget int
}

// search looks for a packet that the new terms drop or limit more, by trying values for the fields that are not yet set.
// The three lists have only the terms that match the packet's other fields.
func (c *comparison) search(unset []field, p Packet, before, after, changed []*Term) bool {
	if unset[0].samples == nil {
		return narrowsByHost(before, after)
	}
	for _, p := range unset[0].samples(c.List, p, slices.Concat(before, after)) {
		matching := func(terms []*Term) []*Term {
			c.budget -= len(terms)
			return slices.DeleteFunc(slices.Clone(terms), func(t *Term) bool { return !unset[0].matches(t, &p) })
		}
		if changed := matching(changed); c.budget < 0 || len(changed) > 0 && c.search(unset[1:], p, matching(before), matching(after), changed) {
			return true
		}
	}
	return false
}

// narrowsByHost is the last step of search, for terms whose only remaining condition is a host name. It assumes that any two
// of the names may resolve to the same address.
func narrowsByHost(before, after []*Term) bool {
	perSecond := func(t *Term) float64 { return float64(t.Limit.Packets) / t.Limit.Per.Seconds() }
	for _, now := range after {
		for _, was := range before {
			faster := was.Limited() && now.Burst >= was.Burst && perSecond(now) >= perSecond(was)
			if !was.Allows() || now.Allows() && (!now.Limited() || faster) {
				continue
			}
			matches := func(t *Term) bool { return t.Host == "" || t.Host == was.Host || t.Host == now.Host }
			if before[slices.IndexFunc(before, matches)] == was && after[slices.IndexFunc(after, matches)] == now {
				return true
			}
		}
	}
	return false
}

// sampleKinds returns the kinds of packet to try. Untracked packets are left out: the same rules apply as to a connection's first packet.
func sampleKinds(List, Packet, []*Term) []Packet { return []Packet{{Kind: Connection}, {Kind: NonIP}} }

func sampleAddresses(l List, p Packet, terms []*Term) (packets []Packet) {
	edges := []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}
	add := func(prefix netip.Prefix) { edges = append(edges, prefix.Masked().Addr(), lastAddress(prefix).Next()) }
	add(l.Network.Subnet)
	add(l.Network.Subnet6)
	for _, t := range terms {
		add(t.Remote)
		for _, address := range slices.Concat(slices.Collect(maps.Values(t.Hosts))...) {
			edges = append(edges, address, address.Next())
		}
	}
	slices.SortFunc(edges, netip.Addr.Compare)
	for _, p.Remote = range slices.Compact(edges) {
		if p.Remote.Is4() && (!l.routed() || l.Network.Subnet.IsValid()) || p.Remote.Is6() && (!l.routed() || l.Network.Subnet6.IsValid()) {
			packets = append(packets, p)
		}
	}
	return packets
}

func lastAddress(prefix netip.Prefix) netip.Addr {
	bytes := prefix.Addr().AsSlice()
	for bit := max(prefix.Bits(), 0); bit < 8*len(bytes); bit++ {
		bytes[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(bytes)
	return last
}

func sampleRoles(l List, p Packet, _ []*Term) []Packet {
	fromApp := p
	if !l.routed() || l.Network.Contains(p.Remote) {
		fromApp.RemoteIs = AppAddress | AppLink
	}
	return []Packet{p, fromApp}
}

// numericField returns a field that a term matches against a range of numbers. The zero range matches any value.
func numericField[T ~uint8 | ~uint16](wanted func(*Term, *Packet) config.PortRange, value func(*Packet) *T) field {
	matches := func(t *Term, p *Packet) bool { return wanted(t, p).Contains(uint16(*value(p))) }
	return field{matches, func(_ List, p Packet, terms []*Term) (packets []Packet) {
		edges := []T{0}
		for _, t := range terms {
			edges = append(edges, T(wanted(t, &p).First), T(wanted(t, &p).Last+1))
		}
		slices.Sort(edges)
		for _, *value(&p) = range slices.Compact(edges) {
			packets = append(packets, p)
		}
		return packets
	}}
}

package datapath

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/firewall"
)

// maxSeen bounds the addresses of each IP version that the firewall keeps for one interface, in addition to those in the status.
const maxSeen = 16

// Station is an interface on a switch network.
type Station struct {
	Link string
	MAC  config.MAC
}

// SeenAddresses has the addresses that apps on switch networks were seen to use, the main one of each IP version first.
type SeenAddresses map[Station][]netip.Addr

// shownKey is an interface and an IP version. The versions are kept apart so that many addresses of one do not hide the other's.
type shownKey struct {
	Station
	is6 bool
}

// LearnsFromTraffic reports whether addresses of apps or of host rules are learnt from traffic. Such learning does not
// wake the service, which must poll for it.
func (b *Backend) LearnsFromTraffic() bool {
	return b.drivers.Nftables.HasLearntSets() || b.scopes.LearnsAddresses() || slices.ContainsFunc(b.onOVS, (*site.Network).Bridged)
}

// Seen reads the apps' addresses from OVS and the firewall. It deletes from the firewall the addresses that exceed maxSeen.
func (b *Backend) Seen() SeenAddresses {
	now, earlier := time.Now(), b.shown
	b.shown = map[shownKey]*shownAddresses{}
	seen := SeenAddresses{}
	show := func(key shownKey, latest []seenAddress) []netip.Addr {
		shown := cmp.Or(earlier[key], &shownAddresses{})
		shown.update(latest, now)
		b.shown[key], seen[key.Station] = shown, append(seen[key.Station], shown.addresses...)
		return shown.addresses
	}
	for key, latest := range b.seenByOVS() {
		show(key, latest)
	}
	if !b.scopes.LearnsAddresses() {
		return seen
	}
	for version, set := range firewall.SeenAddresses {
		var surplus []nft.SeenElement
		for station, elements := range b.seenByFirewall(set) {
			latest := make([]seenAddress, len(elements))
			for i, element := range elements {
				latest[i] = seenAddress{addressOf(element), element.Age}
			}
			// An interface that has moved to OVS leaves its elements behind.
			if key := (shownKey{station, version == 1}); b.shown[key] == nil {
				shown := show(key, latest)
				others := slices.DeleteFunc(elements, func(e nft.SeenElement) bool { return slices.Contains(shown, addressOf(e)) })
				surplus = append(surplus, others[min(len(others), maxSeen):]...)
			}
		}
		_ = b.drivers.Nftables.Forget(set, surplus) // The next poll tries again.
	}
	return seen
}

// seenByOVS lists each interface's addresses, the newest first. OVS does not say when one was last used.
func (b *Backend) seenByOVS() map[shownKey][]seenAddress {
	found := map[shownKey][]seenAddress{}
	for _, n := range b.onOVS {
		if n.Routed() {
			continue
		}
		for _, member := range n.Members {
			for _, address := range b.ovs.Seen(member.Allocation.Number) {
				key := shownKey{Station{member.Allocation.Link(), member.Allocation.MAC}, address.Is6()}
				found[key] = append(found[key], seenAddress{address, longestHoldDown})
			}
		}
	}
	return found
}

// The offsets in the key of a set of seen addresses, which begins with a link's name.
const seenMACAt, seenAddressAt = unix.IFNAMSIZ, unix.IFNAMSIZ + 8

// seenByFirewall lists each interface's elements, the last used first.
func (b *Backend) seenByFirewall(set nft.Set) map[Station][]nft.SeenElement {
	elements, _ := b.drivers.Nftables.Seen(set) // A set that is missing shows in the reconciler's report.
	slices.SortFunc(elements, func(a, b nft.SeenElement) int { return cmp.Compare(a.Age, b.Age) })
	found := map[Station][]nft.SeenElement{}
	for _, element := range elements {
		if addressOf(element).IsValid() {
			station := Station{unix.ByteSliceToString(element.Key[:seenMACAt]), config.MAC(element.Key[seenMACAt:])}
			found[station] = append(found[station], element)
		}
	}
	return found
}

func addressOf(element nft.SeenElement) netip.Addr {
	address, _ := netip.AddrFromSlice(element.Key[min(seenAddressAt, len(element.Key)):])
	return address
}

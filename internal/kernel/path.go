package kernel

import (
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// NeighbourAnswers reports whether the kernel has the MAC of an address that it has sent to.
func NeighbourAnswers(link string, address netip.Addr) bool {
	found, err := netlink.LinkByName(link)
	if err != nil {
		return false
	}
	on := found.Attrs()
	entries, _ := Dump(func() ([]netlink.Neigh, error) { return netlink.NeighList(on.Index, FamilyOf(address)) })
	return len(on.HardwareAddr) == 0 || slices.ContainsFunc(entries, func(e netlink.Neigh) bool {
		return AddrOf(e.IP) == address && e.State != unix.NUD_NONE && e.State&(unix.NUD_INCOMPLETE|unix.NUD_FAILED) == 0
	})
}

// LinkTo returns the link out of which the kernel would send a packet, or "".
func LinkTo(from, to netip.Addr) string {
	routes, _ := netlink.RouteGetWithOptions(to.AsSlice(), &netlink.RouteGetOptions{SrcAddr: from.AsSlice()})
	if len(routes) == 0 {
		return ""
	}
	link, err := netlink.LinkByIndex(routes[0].LinkIndex)
	if err != nil {
		return ""
	}
	return link.Attrs().Name
}

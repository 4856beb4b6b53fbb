package kernel

import (
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// NeighbourAnswers reports whether the kernel has the MAC of an address that it has sent to.
func NeighbourAnswers(link string, address netip.Addr) bool {
	on, err := net.InterfaceByName(link)
	if err != nil {
		return false
	}
	entries, _ := Dump(func() ([]netlink.Neigh, error) { return netlink.NeighList(on.Index, FamilyOf(address)) })
	return len(on.HardwareAddr) == 0 || slices.ContainsFunc(entries, func(e netlink.Neigh) bool {
		return AddrOf(e.IP) == address && e.State != unix.NUD_NONE && e.State&(unix.NUD_INCOMPLETE|unix.NUD_FAILED) == 0
	})
}

// RoutesThrough reports whether the kernel would send a packet out of this link.
func RoutesThrough(link string, from, to netip.Addr) bool {
	on, err := net.InterfaceByName(link)
	routes, _ := netlink.RouteGetWithOptions(to.AsSlice(), &netlink.RouteGetOptions{SrcAddr: from.AsSlice()})
	return err == nil && len(routes) > 0 && routes[0].LinkIndex == on.Index
}

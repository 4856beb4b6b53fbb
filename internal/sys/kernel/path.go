package kernel

import (
	"net/netip"

	"github.com/vishvananda/netlink"
)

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

package kernel

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// Anywhere and Anywhere6 are the destinations of default routes.
var (
	Anywhere  = netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	Anywhere6 = netip.PrefixFrom(netip.IPv6Unspecified(), 0)
)

// AnywhereFrom returns the destination of the default route for an address.
func AnywhereFrom(address netip.Addr) netip.Prefix {
	if address.Is6() {
		return Anywhere6
	}
	return Anywhere
}

// NextHop returns the Via of a route to a gateway, which is unspecified on a link that needs none.
func NextHop(gateway netip.Addr) netip.Addr {
	if gateway.IsUnspecified() {
		return netip.Addr{}
	}
	return gateway
}

// Route is a route. One without a link says that its destination is unreachable.
// In IPv6 the kernel takes a metric of zero for 1024.
type Route struct {
	Ties
	Protocol int
	Table    int
	To       netip.Prefix
	Metric   int
	Link     string
	Via      netip.Addr
}

// Name implements [reconcile.Item].
func (r Route) Name() string {
	return fmt.Sprintf("to %s in table %d, metric %d", r.To, r.Table, r.Metric)
}

// SameAs reports whether two routes are the same to the kernel.
func (r Route) SameAs(o Route) bool {
	return r.Table == o.Table && r.To == o.To && r.Metric == o.Metric && r.Link == o.Link && r.Via == o.Via
}

// ListRoutes lists the routes of all tables but the local one.
func (c *Conn) ListRoutes(links Links) ([]Route, error) {
	list, err := Dump(func() ([]netlink.Route, error) {
		return c.RouteListFiltered(unix.AF_UNSPEC, &netlink.Route{}, netlink.RT_FILTER_TABLE)
	})
	list = slices.DeleteFunc(list, func(r netlink.Route) bool {
		return r.Table == unix.RT_TABLE_LOCAL || r.Family != unix.AF_INET && r.Family != unix.AF_INET6
	})
	routes := make([]Route, len(list))
	for i, r := range list {
		routes[i] = Route{
			Protocol: int(r.Protocol), Table: r.Table, To: prefixOf(r.Dst), Metric: r.Priority,
			Link: links.Name(r.LinkIndex), Via: AddrOf(r.Gw),
		}
		if r.Type == unix.RTN_UNREACHABLE {
			routes[i].Link = ""
		}
	}
	return routes, err
}

// ChangeRoute adds, replaces or deletes a route. A new one never replaces another owner's.
func (c *Conn) ChangeRoute(links Links, change reconcile.Change[Route]) error {
	r, apply := change.Want, c.RouteReplace
	if change.Have == nil {
		apply = c.RouteAdd
	} else if r == nil {
		r, apply = change.Have, c.RouteDel
	}
	request := &netlink.Route{Protocol: netlink.RouteProtocol(r.Protocol), Table: r.Table, Dst: ipNetOf(r.To), Priority: r.Metric}
	var err error
	switch {
	case change.Want == nil:
		request.Scope = netlink.SCOPE_NOWHERE // Matches any; the protocol picks ours.
		if r.Protocol == unix.RTPROT_RA || r.Protocol == unix.RTPROT_KERNEL {
			request.LinkIndex, err = links.Index(r.Link) // The kernel may have made its like on other links.
		}
	case r.Link == "":
		request.Type = unix.RTN_UNREACHABLE
	case r.Via.IsValid():
		// A DHCP server may name a gateway outside the subnet.
		if request.Gw = r.Via.AsSlice(); r.Via.Is4() {
			request.Flags = unix.RTNH_F_ONLINK
		}
		request.LinkIndex, err = links.Index(r.Link)
	default:
		request.Scope = netlink.SCOPE_LINK
		request.LinkIndex, err = links.Index(r.Link)
	}
	if err != nil {
		return err
	}
	return apply(request)
}

// NewRouteDriver returns a driver for the routes that claim picks.
func NewRouteDriver(h *Host, claim Claim[Route]) reconcile.Driver[Route] {
	return &listedDriver[Route]{Serial: Serial[Route]{h, h.ChangeRoute}, subject: RouteSubject, list: h.Routes, claim: claim, same: Route.SameAs}
}

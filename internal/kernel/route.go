package kernel

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// Anywhere is the destination of a default route.
var Anywhere = netip.PrefixFrom(netip.IPv4Unspecified(), 0)

// Route is an IPv4 route. One without a link says that its destination is unreachable.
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

// ListRoutes lists the IPv4 routes of all tables but the local one.
func (c *Conn) ListRoutes(links Links) ([]Route, error) {
	list, err := Dump(func() ([]netlink.Route, error) {
		return c.RouteListFiltered(unix.AF_INET, &netlink.Route{}, netlink.RT_FILTER_TABLE)
	})
	list = slices.DeleteFunc(list, func(r netlink.Route) bool { return r.Table == unix.RT_TABLE_LOCAL })
	routes := make([]Route, len(list))
	for i, r := range list {
		routes[i] = Route{
			Protocol: int(r.Protocol), Table: r.Table, To: prefixOf(r.Dst), Metric: r.Priority,
			Link: links.Name(r.LinkIndex), Via: AddrOf(r.Gw),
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
	case r.Link == "":
		request.Type = unix.RTN_UNREACHABLE
	case r.Via.IsValid():
		// A DHCP server may name a gateway outside the subnet.
		request.Gw, request.Flags = r.Via.AsSlice(), unix.RTNH_F_ONLINK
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

package kernel

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/oplog"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// AnyIPv4 and AnyIPv6 are the destinations of default routes.
var (
	AnyIPv4 = netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	AnyIPv6 = netip.PrefixFrom(netip.IPv6Unspecified(), 0)
)

// DefaultPrefixFor returns the destination of the default route for an address.
func DefaultPrefixFor(address netip.Addr) netip.Prefix {
	if address.Is6() {
		return AnyIPv6
	}
	return AnyIPv4
}

// NextHop returns the Via for a route through a gateway. An unspecified gateway, as on a link that needs none, gives the zero address.
func NextHop(gateway netip.Addr) netip.Addr {
	if gateway.IsUnspecified() {
		return netip.Addr{}
	}
	return gateway
}

// Route is a route with one next hop. A multipath route in the kernel is read as one Route for each next hop. A route without a
// link says that its destination is unreachable. In IPv6 the kernel turns a metric of zero into 1024.
type Route struct {
	Ownership
	Protocol int
	Table    int
	To       netip.Prefix
	Metric   int
	Link     string
	// Via may be an IPv6 address in an IPv4 route (RFC 8950), so only To tells a route's IP version.
	Via netip.Addr
	// Source, if set, is the preferred source address. The node must have the address, and it must not be tentative. When the
	// address is removed, the kernel deletes an IPv4 route, and clears the source of an IPv6 route.
	Source netip.Addr
	// Type is zero for a unicast or unreachable route. Any other, such as [unix.RTN_BLACKHOLE], has no link.
	Type int

	// The remaining fields are only read from the kernel, and never set.

	// Multipath is true of each next hop of a route that has several.
	Multipath bool
	// LinkDown is true if the link has no carrier. Dead is true if the kernel does not use the next hop.
	LinkDown, Dead bool
	// nextHopID is that of the nexthop object which the route uses, or zero.
	nextHopID int
}

// Name implements [reconcile.Item].
func (r Route) Name() string {
	return fmt.Sprintf("to %s in table %d, metric %d", r.To, r.Table, r.Metric)
}

// describe adds the next hop to the route's name.
func (r Route) describe() string {
	if r.Via.IsValid() {
		return fmt.Sprintf("%s, via %s on %s", r.Name(), r.Via, r.Link)
	}
	return r.Name() + ", on " + cmp.Or(r.Link, "no link")
}

// SameAs reports whether two routes are the same to the kernel. Multipath is compared only in IPv4,
// because each next hop of an IPv6 route is a route of its own, with its own owner.
func (r Route) SameAs(o Route) bool {
	return r.Table == o.Table && r.To == o.To && r.Metric == o.Metric && r.Link == o.Link && r.Via == o.Via &&
		r.Source == o.Source && r.Type == o.Type && (r.Multipath == o.Multipath || r.To.Addr().Is6())
}

// ChangeRoute adds, replaces or deletes a route. A new one never replaces another owner's, and a
// deletion names the protocol and the next hop, so that it hits no other route.
func (c *Conn) ChangeRoute(links Links, change reconcile.Change[Route]) error {
	if change.Want == nil {
		return c.deleteRoute(links, *change.Have)
	}
	r, flags := *change.Want, unix.NLM_F_CREATE|unix.NLM_F_REPLACE
	if change.Have == nil {
		flags = unix.NLM_F_CREATE | unix.NLM_F_EXCL
	}
	r.nextHopID = 0
	header, parts, err := r.request(links)
	if err != nil {
		return err
	}
	switch header.Type = unix.RTN_UNICAST; {
	case r.Link == "":
		header.Type = uint8(cmp.Or(r.Type, unix.RTN_UNREACHABLE))
	case !r.Via.IsValid():
		header.Scope = unix.RT_SCOPE_LINK
	case r.Via.Is4():
		header.Flags = unix.RTNH_F_ONLINK // A DHCP server may name a gateway outside the subnet.
	}
	err = c.change(unix.RTM_NEWROUTE, flags, parts...)
	// An IPv6 route gets the onlink flag only if it fails without. The kernel refuses the flag for a gateway
	// that it would reach by another link, such as a second port on the same LAN.
	if r.Via.Is6() && errors.Is(err, unix.EHOSTUNREACH) {
		header.Flags = unix.RTNH_F_ONLINK
		if c.change(unix.RTM_NEWROUTE, flags, parts...) == nil {
			err = nil
		}
	}
	return oplog.Step(err, func() string { return "add route " + r.describe() })
}

func (c *Conn) deleteRoute(links Links, r Route) error {
	header, parts, err := r.request(links)
	if err != nil {
		return err
	}
	header.Scope, header.Type = unix.RT_SCOPE_NOWHERE, uint8(r.Type) // That scope matches any, as does type zero.
	return oplog.Step(c.change(unix.RTM_DELROUTE, 0, parts...), func() string { return "delete route " + r.describe() })
}

// request returns the parts of a message that names the route. The first is the header.
func (r Route) request(links Links) (*nl.RtMsg, []nl.NetlinkRequestData, error) {
	header := &nl.RtMsg{RtMsg: unix.RtMsg{Family: uint8(FamilyOf(r.To.Addr())), Dst_len: uint8(r.To.Bits()), Protocol: uint8(r.Protocol)}}
	parts := []nl.NetlinkRequestData{
		header, Bytes(unix.RTA_DST, r.To.Addr().AsSlice()...),
		Uint32(unix.RTA_TABLE, cmp.Or(r.Table, unix.RT_TABLE_MAIN)), Uint32(unix.RTA_PRIORITY, r.Metric),
	}
	if r.Source.IsValid() {
		parts = append(parts, Bytes(unix.RTA_PREFSRC, r.Source.AsSlice()...))
	}
	if r.nextHopID != 0 {
		return header, append(parts, Uint32(routeNextHopID, r.nextHopID)), nil
	}
	if r.Link == "" {
		return header, parts, nil
	}
	index, err := links.Index(r.Link)
	switch parts = append(parts, Uint32(unix.RTA_OIF, index)); {
	case !r.Via.IsValid():
	case r.Via.Is6() && r.To.Addr().Is4():
		parts = append(parts, Bytes(unix.RTA_VIA, append(nl.Uint16Attr(unix.AF_INET6), r.Via.AsSlice()...)...))
	default:
		parts = append(parts, Bytes(unix.RTA_GATEWAY, r.Via.AsSlice()...))
	}
	return header, parts, err
}

type routeDriver struct{ listedDriver[Route] }

// NewRouteDriver returns a driver for the routes for which isOwn returns true, among the routes that the host follows.
func NewRouteDriver(h *Host, isOwn OwnerFilter[Route]) reconcile.Driver[Route] {
	change := func(links Links, change reconcile.Change[Route]) error {
		h.edits.forget(*cmp.Or(change.Want, change.Have))
		return oplog.WithoutStep(h.ChangeRoute(links, change))
	}
	return &routeDriver{listedDriver[Route]{SerialDriver: SerialDriver[Route]{h, change}, version: h.versionOf(RouteSubject), list: h.Routes, isOwn: isOwn, same: Route.SameAs}}
}

// SideEffect implements [reconcile.Witness]. It is true unless another program has edited the route itself. The kernel removes
// routes along with an address or a link, which another holdfast service or an expired lease may cause.
func (d *routeDriver) SideEffect(change reconcile.Change[Route]) bool {
	d.Host.CatchUp()
	return !d.Host.edits.contains(*cmp.Or(change.Want, change.Have))
}

package kernel

import (
	"errors"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/oplog"
)

// RouteDetails is another program's route, with the attributes that holdfast never gives its own routes.
type RouteDetails struct {
	// Route has the first next hop, if there are several.
	Route
	// Metrics is true if the route has an attribute such as mtu, advmss or initcwnd.
	Metrics bool
	// Special is true if the route matches on a source prefix or a TOS, encapsulates, or uses a nexthop object.
	Special bool
	// Saved is the kernel's description of the route, for [Conn.RestoreRoute].
	Saved []byte
}

// Simple reports whether the route sends all packets for its destination to one next hop.
func (r RouteDetails) Simple() bool { return r.Link != "" && !r.Multipath && !r.Special }

// FindRouteDetails is [Conn.FindRoutes] with one item for each route. It ignores the filter's PerLink.
func (c *Conn) FindRouteDetails(links Links, filter RouteFilter) ([]RouteDetails, error) {
	return Dump(func() (found []RouteDetails, err error) {
		for _, family := range ipFamilies {
			err = errors.Join(err, c.dumpRoutes(family, filter, func(message []byte) {
				hops := appendRoute(nil, message, links, filter)
				if len(hops) == 0 {
					return
				}
				header, attrs := nl.DeserializeRtMsg(message), message[unix.SizeofRtMsg:]
				found = append(found, RouteDetails{
					Route: hops[0], Metrics: len(Attribute(attrs, unix.RTA_METRICS)) > 0, Saved: slices.Clone(message),
					Special: header.Src_len != 0 || header.Tos != 0 || hops[0].nextHopID != 0 || Attribute(attrs, unix.RTA_ENCAP) != nil,
				})
			}))
		}
		return found, err
	})
}

// RestoreRoute adds a [RouteDetails.Simple] route again, on the named link. A route that exists already is no error.
func (c *Conn) RestoreRoute(links Links, link string, saved []byte) error {
	index, err := links.Index(link)
	if err != nil {
		return err
	} else if len(saved) < unix.SizeofRtMsg {
		return unix.EINVAL
	}
	header := *nl.DeserializeRtMsg(saved)
	header.Flags &= unix.RTNH_F_ONLINK // The other flags are the kernel's observations.
	parts := []nl.NetlinkRequestData{&header, Uint32(unix.RTA_OIF, index)}
	for kind, payload := range Attributes(saved[unix.SizeofRtMsg:]) {
		if kind != unix.RTA_OIF && kind != unix.RTA_CACHEINFO {
			parts = append(parts, Bytes(kind, payload...))
		}
	}
	if err = c.change(unix.RTM_NEWROUTE, unix.NLM_F_CREATE, parts...); errors.Is(err, unix.EEXIST) {
		return nil
	}
	return oplog.Step(err, func() string { return "restore a route on " + link })
}

package kernel

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const routeNextHopID = 30 // RTA_NH_ID

var ipFamilies = []int{unix.AF_INET, unix.AF_INET6}

// RouteFilter narrows a listing. A field that is zero matches any route.
type RouteFilter struct {
	// The kernel filters by Protocol, Table and Link, so routes that do not match cost us nothing. Link is an index.
	Protocol, Table, Link int
	// To filters the routes that the kernel returns by destination, as they arrive.
	To func(netip.Prefix) bool
	// Keep filters the remaining routes, and is called once for each next hop.
	Keep func(Route) bool
	// PerLink is the most routes to list for one link, protocol and IP version.
	PerLink int
}

// FindRoutes lists the routes that match, outside the local table. Those to one destination in one
// table come in the order of their metrics.
func (c *Conn) FindRoutes(links Links, filter RouteFilter) ([]Route, error) {
	type origin struct {
		link     string
		protocol int
	}
	routes, err := Dump(func() (found []Route, err error) {
		for _, family := range ipFamilies {
			counts := map[origin]int{}
			err = errors.Join(err, c.dumpRoutes(family, filter, func(message []byte) {
				before := len(found)
				found = appendRoute(found, message, links, filter)
				found = found[:before+len(slices.DeleteFunc(found[before:], func(r Route) bool {
					counts[origin{r.Link, r.Protocol}]++
					return filter.PerLink != 0 && counts[origin{r.Link, r.Protocol}] > filter.PerLink
				}))]
			}))
		}
		return found, err
	})
	if err != nil {
		return nil, err
	}
	return c.resolveNextHops(routes, links, filter)
}

func (c *Conn) dumpRoutes(family int, filter RouteFilter, visit func(message []byte)) error {
	parts := []nl.NetlinkRequestData{&nl.RtMsg{RtMsg: unix.RtMsg{Family: uint8(family), Protocol: uint8(filter.Protocol)}}}
	if filter.Table != 0 {
		parts = append(parts, Uint32(unix.RTA_TABLE, filter.Table))
	}
	if filter.Link != 0 {
		parts = append(parts, Uint32(unix.RTA_OIF, filter.Link))
	}
	// A kernel without IPv6 answers for it with the other families. A table that is absent is empty.
	return IgnoreAbsent(c.dump(unix.RTM_GETROUTE, func(message []byte) {
		if len(message) >= unix.SizeofRtMsg && int(message[0]) == family {
			visit(message)
		}
	}, parts...))
}

// nextHop is one next hop of a route: the index of its link, its gateway and its RTNH_F flags.
type nextHop struct {
	link  int
	via   netip.Addr
	flags int
}

// read parses a gateway attribute, which has the same form in a route and in each hop of a multipath route.
func (hop *nextHop) read(kind int, payload []byte) {
	const familySize = 2
	switch {
	case kind == unix.RTA_GATEWAY:
		hop.via = addressIn(payload)
	case kind == unix.RTA_VIA && len(payload) > familySize:
		hop.via = addressIn(payload[familySize:])
	}
}

func parseMultipath(data []byte) (hops []nextHop) {
	const flagsAt, linkAt = 2, 4 // In struct rtnexthop, which begins with its size.
	for len(data) >= unix.SizeofRtNexthop {
		size := int(nativeUint16(data))
		if size < unix.SizeofRtNexthop || size > len(data) {
			break
		}
		hop := nextHop{link: nativeInt32(data[linkAt:]), flags: int(data[flagsAt])}
		for kind, payload := range Attributes(data[unix.SizeofRtNexthop:size]) {
			hop.read(kind, payload)
		}
		hops, data = append(hops, hop), data[min((size+3)&^3, len(data)):]
	}
	return hops
}

// parseRoute parses a route message. The next hops are returned apart from r: a single hop in only, or several, unparsed, in multipath.
func parseRoute(message []byte) (r Route, only nextHop, multipath []byte) {
	header := nl.DeserializeRtMsg(message)
	r, only = Route{Protocol: int(header.Protocol), Table: int(header.Table)}, nextHop{flags: int(header.Flags)}
	to := netip.IPv4Unspecified()
	if header.Family == unix.AF_INET6 {
		to = netip.IPv6Unspecified()
	}
	for kind, payload := range Attributes(message[unix.SizeofRtMsg:]) {
		switch kind {
		case unix.RTA_DST:
			to = addressIn(payload)
		case unix.RTA_TABLE:
			r.Table = int(uint32(numberOf(payload)))
		case unix.RTA_PRIORITY:
			r.Metric = int(uint32(numberOf(payload)))
		case unix.RTA_PREFSRC:
			r.Source = addressIn(payload)
		case unix.RTA_OIF:
			only.link = numberOf(payload)
		case unix.RTA_MULTIPATH:
			multipath = payload
		case routeNextHopID:
			r.nextHopID = numberOf(payload)
		default:
			only.read(kind, payload)
		}
	}
	r.To = netip.PrefixFrom(to, int(header.Dst_len))
	return r, only, multipath
}

// appendRoute adds a Route for each next hop in a message, if it matches.
func appendRoute(routes []Route, message []byte, links Links, filter RouteFilter) []Route {
	r, only, multipath := parseRoute(message)
	switch header := nl.DeserializeRtMsg(message); {
	case header.Flags&unix.RTM_F_CLONED != 0, !filter.matches(r):
		return routes
	case header.Type != unix.RTN_UNICAST:
		if header.Type != unix.RTN_UNREACHABLE {
			r.Type = int(header.Type)
		}
		return filter.add(routes, r)
	case multipath != nil:
		return appendHops(routes, r, parseMultipath(multipath), links, filter)
	case only.link == 0:
		r.Type = unresolved
		return append(routes, r)
	}
	return appendHops(routes, r, []nextHop{only}, links, filter)
}

func (f RouteFilter) matches(r Route) bool {
	return r.Table != unix.RT_TABLE_LOCAL && (f.Protocol == 0 || f.Protocol == r.Protocol) &&
		(f.Table == 0 || f.Table == r.Table) && (f.To == nil || f.To(r.To))
}

func (f RouteFilter) add(routes []Route, r Route) []Route {
	if f.Keep != nil && !f.Keep(r) {
		return routes
	}
	return append(routes, r)
}

func appendHops(routes []Route, r Route, hops []nextHop, links Links, filter RouteFilter) []Route {
	for _, hop := range hops {
		if filter.Link == 0 || filter.Link == hop.link {
			r.Link, r.Via, r.Multipath = links.Name(hop.link), hop.via, len(hops) > 1
			r.LinkDown, r.Dead = hop.flags&unix.RTNH_F_LINKDOWN != 0, hop.flags&unix.RTNH_F_DEAD != 0
			routes = filter.add(routes, r)
		}
	}
	return routes
}

// unresolved is the Type of a route that names only its nexthop object, until the object has been read. The
// kernel lists routes in this form when net.ipv4.nexthop_compat_mode is off.
const unresolved = -1

func (c *Conn) resolveNextHops(routes []Route, links Links, filter RouteFilter) (resolved []Route, err error) {
	if !slices.ContainsFunc(routes, func(r Route) bool { return r.Type == unresolved }) {
		return routes, nil
	}
	objects := map[int][]nextHop{}
	for _, r := range routes {
		if r.Type != unresolved {
			resolved = append(resolved, r)
			continue
		}
		if objects[r.nextHopID] == nil && r.nextHopID != 0 {
			if objects[r.nextHopID], err = c.readNextHops(r.nextHopID); err != nil {
				return nil, err
			}
		}
		r.Type = 0
		resolved = appendHops(resolved, r, objects[r.nextHopID], links, filter)
	}
	return resolved, nil
}

// nextHopHeader is a struct nhmsg that asks for any family.
type nextHopHeader [8]byte

func (h nextHopHeader) Len() int          { return len(h) }
func (h nextHopHeader) Serialize() []byte { return h[:] }

// readNextHops returns the hop of a nexthop object, or the hops of a nexthop group. It returns none if the object has gone.
func (c *Conn) readNextHops(id int) (hops []nextHop, err error) {
	const flagsAt, memberSize = 4, 8 // In struct nhmsg; of struct nexthop_grp, which begins with an ID.
	messages, err := c.request(unix.RTM_GETNEXTHOP, 0, nextHopHeader{}, Uint32(unix.NHA_ID, id)).Execute(unix.NETLINK_ROUTE, unix.RTM_NEWNEXTHOP)
	if err != nil || len(messages) == 0 {
		return nil, IgnoreAbsent(err)
	}
	attrs := messages[0][nextHopHeader{}.Len():]
	for member := range slices.Chunk(Attribute(attrs, unix.NHA_GROUP), memberSize) {
		of, err := c.readNextHops(numberOf(member))
		if err != nil {
			return nil, err
		}
		hops = append(hops, of...)
	}
	if link := numberOf(Attribute(attrs, unix.NHA_OIF)); link != 0 {
		hops = append(hops, nextHop{link, addressIn(Attribute(attrs, unix.NHA_GATEWAY)), numberOf(messages[0][flagsAt:])})
	}
	return hops, nil
}

package kernel

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
)

// Interest says which part of the kernel's state a service follows. A [Host] reports no other events, and caches nothing else.
type Interest struct {
	// protocol marks the service's own routes and rules.
	protocol int
	// ports adds other programs' addresses and, from the main table, everyone's default routes and the
	// routes that the kernel makes for addresses and router advertisements. It leaves out zedrouter's routes.
	ports bool
}

var (
	// ZedrouterInterest is every link, with zedrouter's addresses, routes, rules and neighbours.
	ZedrouterInterest = Interest{protocol: reserved.RouterProtocol}
	// NimInterest is what nim needs. It skips what zedrouter creates, which can be thousands of items.
	NimInterest = Interest{protocol: reserved.PortProtocol, ports: true}
)

func (i Interest) groups() []int {
	groups := []int{
		unix.RTNLGRP_LINK, unix.RTNLGRP_NEXTHOP,
		unix.RTNLGRP_IPV4_NETCONF, unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV4_RULE,
		unix.RTNLGRP_IPV6_NETCONF, unix.RTNLGRP_IPV6_IFADDR, unix.RTNLGRP_IPV6_ROUTE, unix.RTNLGRP_IPV6_RULE,
	}
	if i.ports {
		return groups
	}
	return append(groups, unix.RTNLGRP_NEIGH)
}

// routeKey is what a route shares with one that replaces it.
type routeKey struct {
	table, metric int
	to            netip.Prefix
}

func (r Route) key() routeKey { return routeKey{r.Table, r.Metric, r.To} }

func (r Route) isMainDefault() bool { return r.Table == unix.RT_TABLE_MAIN && r.To.Bits() == 0 }

// follows reports whether a route is one that the service has to see.
func (i Interest) follows(r Route) bool {
	ofKernel := r.Table == unix.RT_TABLE_MAIN && (r.Protocol == unix.RTPROT_KERNEL || r.Protocol == unix.RTPROT_RA)
	return r.Protocol == i.protocol || i.ports && (r.isMainDefault() || ofKernel)
}

// maxOthersRoutes bounds each kind of others' routes, for one link and IP version. Any host on a
// LAN can have the kernel make routes, by sending router advertisements.
const maxOthersRoutes = 256

// listRoutes lists the routes that the service follows. The main table's default routes come in
// the order of their metrics, whoever made them.
func (i Interest) listRoutes(c *Conn, links Links) (routes []Route, err error) {
	filters := []RouteFilter{{Protocol: i.protocol}}
	if i.ports {
		others := func(r Route) bool { return !r.isMainDefault() && !links.ByName[r.Link].MadeByZedrouter() }
		filters = []RouteFilter{
			{Protocol: i.protocol, Keep: func(r Route) bool { return !r.isMainDefault() }},
			{Table: unix.RT_TABLE_MAIN, To: func(to netip.Prefix) bool { return to.Bits() == 0 }, PerLink: maxOthersRoutes},
			{Table: unix.RT_TABLE_MAIN, Protocol: unix.RTPROT_KERNEL, Keep: others, PerLink: maxOthersRoutes},
			{Table: unix.RT_TABLE_MAIN, Protocol: unix.RTPROT_RA, Keep: others, PerLink: maxOthersRoutes},
		}
	}
	for _, filter := range filters {
		found, err := c.FindRoutes(links, filter)
		if err != nil {
			return nil, err
		}
		routes = append(routes, found...)
	}
	return routes, nil
}

// maxOthersAddresses bounds others' addresses, for one link and IP version. kube-proxy can put
// one for each Service on a link of its own.
const maxOthersAddresses = 256

// listAddresses lists the addresses on zedrouter's links. With ports it adds those on other links: all that owns picks, and the first of the rest.
func (i Interest) listAddresses(c *Conn, links Links, owns func(Address) bool) ([]Address, error) {
	type origin struct {
		link string
		ipv6 bool
	}
	return Dump(func() (found []Address, err error) {
		counts := map[origin]int{}
		err = c.walkAddresses(links, 0, func(a Address) {
			of := origin{a.Link, a.Prefix.Addr().Is6()}
			if counts[of]++; links.ByName[a.Link].MadeByZedrouter() || i.ports && (counts[of] <= maxOthersAddresses || owns != nil && owns(a)) {
				found = append(found, a)
			}
		})
		return found, err
	})
}

// cachedRoutes summarises the last listing of routes. Nil stands for a listing in progress, which may contain any route.
type cachedRoutes struct {
	keys        map[routeKey]bool
	useNextHops bool
}

func summariseRoutes(routes []Route) *cachedRoutes {
	cached := &cachedRoutes{keys: make(map[routeKey]bool, len(routes))}
	for _, r := range routes {
		cached.keys[r.key()], cached.useNextHops = true, cached.useNextHops || r.nextHopID != 0
	}
	return cached
}

// change is what an event means to a service.
type change struct {
	// first and last are the range of subjects that may have changed.
	first, last Subject
	// link is the index of the link that it is about, or zero.
	link int
	// urgent is false if the change can wait for a quiet period.
	urgent bool
}

// classify returns false for an event that changes nothing which the service follows. listed has the links of the last
// listing. Whose a newer link is, only its own link event can tell.
func (i Interest) classify(event Event, listed Links, cached *cachedRoutes) (c change, matters bool) {
	c = change{first: RuleSubject, last: ForwardingSubject, link: event.Link(), urgent: true}
	known := listed.ByIndex[c.link]
	ofZedrouter := c.link > 0 && (known == nil || known.MadeByZedrouter())
	switch event.Type {
	case unix.RTM_NEWLINK, unix.RTM_DELLINK:
		if c.first = LinkSubject; event.Data[0] != unix.AF_BRIDGE {
			ofZedrouter = (&Link{Group: uint32(numberOf(event.attribute(unix.SizeofIfInfomsg, unix.IFLA_GROUP)))}).MadeByZedrouter()
		}
	case unix.RTM_NEWNETCONF, unix.RTM_DELNETCONF:
		c.first = LinkSubject
	case unix.RTM_NEWADDR, unix.RTM_DELADDR:
		if c.first = AddressSubject; !i.ports && !ofZedrouter {
			c.first = RouteSubject // The kernel may take routes away with the address.
		}
	case unix.RTM_NEWROUTE, unix.RTM_DELROUTE:
		r, _, _ := parseRoute(event.Data)
		c.first, c.last = RouteSubject, RouteSubject
		return c, r.Protocol == i.protocol || i.follows(r) && !ofZedrouter || cached.mayReplace(event, r)
	case unix.RTM_NEWNEXTHOP, unix.RTM_DELNEXTHOP:
		c.first, c.last = RouteSubject, RouteSubject
		return c, cached == nil || cached.useNextHops
	case unix.RTM_NEWRULE, unix.RTM_DELRULE:
		c.last = RuleSubject
		return c, ruleNumber(event.Data, unix.FRA_PROTOCOL) == i.protocol || !i.ports && hasTreePriority(event.Data)
	case unix.RTM_NEWNEIGH, unix.RTM_DELNEIGH:
		subject, configured := classifyNeighbour(event)
		c.first, c.last = subject, subject
		return c, ofZedrouter && configured
	}
	if i.ports && ofZedrouter {
		c.last, c.urgent = AddressSubject, false
	}
	return c, true
}

// classifyNeighbour reports whether an event may concern an entry that we make. ARP and bridge learning cause events all the
// time, but our entries are only ever deleted or made permanent.
func classifyNeighbour(event Event) (subject Subject, configured bool) {
	n := parseNeighbour(event.Data)
	if event.Data[0] == unix.AF_BRIDGE {
		return ForwardingSubject, n.Static()
	}
	return NeighbourSubject, event.Type == unix.RTM_DELNEIGH || n.State&unix.NUD_PERMANENT != 0
}

// mayReplace reports whether an event is for a route that may have replaced a cached one.
func (cached *cachedRoutes) mayReplace(event Event, r Route) bool {
	return event.Replaces() && (cached == nil || cached.keys[r.key()])
}

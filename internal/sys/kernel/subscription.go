package kernel

import (
	"net/netip"
	"strings"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
)

// Subscription says which part of the kernel's state a service follows. A [Host] reports no other events, and caches nothing else.
type Subscription struct {
	// protocol marks the service's own routes and rules.
	protocol int
	// ports adds other programs' addresses and, from the main table, everyone's default routes and the
	// routes that the kernel makes for addresses and router advertisements. It leaves out zedrouter's routes.
	ports bool
	// onlyLinks leaves out everything but links. noAppLinks leaves out the node's ends of apps' interfaces, which can be thousands.
	onlyLinks, noAppLinks bool
}

var (
	// ZedrouterSubscription is every link, with zedrouter's addresses, routes, rules and neighbours.
	ZedrouterSubscription = Subscription{protocol: reserved.RouterProtocol}
	// NimSubscription is what nim needs. It skips what zedrouter creates, which can be thousands of items.
	NimSubscription = Subscription{protocol: reserved.PortProtocol, ports: true, noAppLinks: true}
	// CardSubscription is the links that devicemgr needs.
	CardSubscription = Subscription{onlyLinks: true, noAppLinks: true}
)

func (s Subscription) groups() []int {
	if s.onlyLinks {
		return []int{unix.RTNLGRP_LINK}
	}
	groups := []int{
		unix.RTNLGRP_LINK, unix.RTNLGRP_NEXTHOP,
		unix.RTNLGRP_IPV4_NETCONF, unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV4_RULE,
		unix.RTNLGRP_IPV6_NETCONF, unix.RTNLGRP_IPV6_IFADDR, unix.RTNLGRP_IPV6_ROUTE, unix.RTNLGRP_IPV6_RULE,
	}
	if s.ports {
		return groups
	}
	return append(groups, unix.RTNLGRP_NEIGH)
}

// followsLink reports whether the subscription includes a link. Like the socket filter, it decides by the link's name.
func (s Subscription) followsLink(l *Link) bool {
	const digitAt = len(reserved.AppLinkPrefix)
	return !s.noAppLinks || !strings.HasPrefix(l.Name, reserved.AppLinkPrefix) || len(l.Name) == digitAt || l.Name[digitAt] < '0' || l.Name[digitAt] > '9'
}

// routeKey has the fields that identify a route for replacement: a new route replaces a route with the same key.
type routeKey struct {
	table, metric int
	to            netip.Prefix
}

func (r Route) key() routeKey { return routeKey{r.Table, r.Metric, r.To} }

func (r Route) isMainDefault() bool { return r.Table == unix.RT_TABLE_MAIN && r.To.Bits() == 0 }

// follows reports whether a route is one that the service has to see.
func (s Subscription) follows(r Route) bool {
	ofKernel := r.Table == unix.RT_TABLE_MAIN && (r.Protocol == unix.RTPROT_KERNEL || r.Protocol == unix.RTPROT_RA)
	return r.Protocol == s.protocol || s.ports && (r.isMainDefault() || ofKernel)
}

// maxOthersRoutes bounds each kind of route that is not holdfast's, for one link and IP version. Any host
// on a LAN can have the kernel make routes, by sending router advertisements.
const maxOthersRoutes = 256

// listRoutes lists the routes that the service follows. The main table's default routes come in
// the order of their metrics, whoever made them.
func (s Subscription) listRoutes(c *Conn, links Links) (routes []Route, err error) {
	filters := []RouteFilter{{Protocol: s.protocol}}
	if s.ports {
		others := func(r Route) bool { return !r.isMainDefault() && !links.ByName[r.Link].MadeByZedrouter() }
		filters = []RouteFilter{
			{Protocol: s.protocol, Keep: func(r Route) bool { return !r.isMainDefault() }},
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

// maxOthersAddresses bounds the addresses that are not holdfast's, for one link and IP version.
// kube-proxy can put an address for each Kubernetes Service on a link of its own.
const maxOthersAddresses = 256

// listAddresses lists the addresses on zedrouter's links. If s.ports is set, it adds those on other links: the first
// maxOthersAddresses, and all for which owns returns true. A non-zero index restricts the listing to one link.
func (s Subscription) listAddresses(c *Conn, links Links, index int, owns func(Address) bool) ([]Address, error) {
	type origin struct {
		link string
		ipv6 bool
	}
	return Dump(func() (found []Address, err error) {
		counts := map[origin]int{}
		err = c.walkAddresses(links, index, func(a Address) {
			of := origin{a.Link, a.Prefix.Addr().Is6()}
			if counts[of]++; links.ByName[a.Link].MadeByZedrouter() || s.ports && (counts[of] <= maxOthersAddresses || owns != nil && owns(a)) {
				found = append(found, a)
			}
		})
		return found, IgnoreAbsent(err)
	})
}

// cachedRoutes summarises the last listing of routes. Nil stands for a listing in progress, which may contain any route.
type cachedRoutes struct {
	keys        map[routeKey]bool
	links       map[int]bool
	useNextHops bool
}

func summariseRoutes(routes []Route, links Links) *cachedRoutes {
	cached := &cachedRoutes{keys: make(map[routeKey]bool, len(routes)), links: map[int]bool{}}
	for _, r := range routes {
		cached.keys[r.key()], cached.useNextHops = true, cached.useNextHops || r.nextHopID != 0
		if link := links.ByName[r.Link]; link != nil {
			cached.links[link.Index] = true
		}
	}
	return cached
}

// change is what an event means to a service.
type change struct {
	// subject is what the event is about, and changed has all subjects that may have changed with it.
	subject Subject
	changed [subjects]bool
	// link is the index of the link that it is about, or zero. neighbour is the address of an entry on that link.
	link      int
	neighbour netip.Addr
	// urgent is false if the change can wait for a quiet period.
	urgent bool
}

// classify returns what an event changes. matters is false if the service follows none of that. listed has the links of the last
// listing. A link that is not in listed counts as zedrouter's, except in its own link event, which shows its group.
func (s Subscription) classify(event Event, listed Links, cached *cachedRoutes) (c change, matters bool) {
	c = change{link: event.Link(), urgent: true}
	known := listed.ByIndex[c.link]
	ofZedrouter := c.link > 0 && (known == nil || known.MadeByZedrouter())
	only := func(subject Subject, matters bool) (change, bool) {
		c.subject, c.changed[subject] = subject, true
		return c, matters
	}
	switch event.Type {
	case unix.RTM_NEWROUTE, unix.RTM_DELROUTE:
		r, _, _ := parseRoute(event.Data)
		return only(RouteSubject, r.Protocol == s.protocol || s.follows(r) && !ofZedrouter || cached.mayReplace(event, r))
	case unix.RTM_NEWNEXTHOP, unix.RTM_DELNEXTHOP:
		return only(RouteSubject, cached == nil || cached.useNextHops)
	case unix.RTM_NEWRULE, unix.RTM_DELRULE:
		return only(RuleSubject, ruleNumber(event.Data, unix.FRA_PROTOCOL) == s.protocol || !s.ports && hasTreePriority(event.Data))
	case unix.RTM_NEWNEIGH, unix.RTM_DELNEIGH:
		// ARP and bridge learning cause events all the time, but our entries are only ever deleted or made permanent.
		n := parseNeighbour(event.Data)
		if event.Data[0] == unix.AF_BRIDGE {
			return only(ForwardingSubject, known.MadeByZedrouter() && known.Kind == VXLANKind && n.Static())
		}
		c.neighbour = n.IP
		return only(NeighbourSubject, ofZedrouter && (event.Type == unix.RTM_DELNEIGH || n.State&unix.NUD_PERMANENT != 0))
	}
	return s.classifyLinkEvent(event, known, ofZedrouter, cached)
}

// classifyLinkEvent is [Subscription.classify] for an event about a link, its settings or its addresses. known is that link as last listed.
func (s Subscription) classifyLinkEvent(event Event, known *Link, ofZedrouter bool, cached *cachedRoutes) (c change, matters bool) {
	c = change{link: event.Link()}
	staysUp := false
	switch event.Type {
	case unix.RTM_NEWLINK, unix.RTM_DELLINK:
		staysUp = event.Type == unix.RTM_NEWLINK && nl.DeserializeIfInfomsg(event.Data).Flags&unix.IFF_UP != 0 &&
			known != nil && known.Name == unix.ByteSliceToString(event.attribute(unix.SizeofIfInfomsg, unix.IFLA_IFNAME))
		if c.subject = LinkSubject; event.Data[0] != unix.AF_BRIDGE {
			ofZedrouter = (&Link{Group: uint32(numberOf(event.attribute(unix.SizeofIfInfomsg, unix.IFLA_GROUP)))}).MadeByZedrouter()
		}
	case unix.RTM_NEWNETCONF, unix.RTM_DELNETCONF:
		// The event of an unlisted link can be ignored: either the service does not follow the link, or a link event has marked it stale.
		if c.subject = LinkSubject; s.noAppLinks && c.link > 0 && known == nil {
			return c, false
		}
	case unix.RTM_NEWADDR, unix.RTM_DELADDR:
		c.subject = AddressSubject
	}
	// Address events also mark the link as changed, because switching IPv6 on or off causes no link event.
	c.changed[LinkSubject], c.urgent = true, !s.ports || !ofZedrouter
	// The kernel takes routes away without an event, when their link goes down or loses an address. A port's carrier also changes their flags.
	if ofPort := s.ports && !ofZedrouter; ofPort || c.link == 0 {
		c.changed[AddressSubject], c.changed[RouteSubject] = true, true
	} else if !staysUp || ofZedrouter != known.MadeByZedrouter() {
		c.changed[AddressSubject], c.changed[RouteSubject] = ofZedrouter || known.MadeByZedrouter(), cached == nil || cached.links[c.link]
	}
	return c, true
}

// mayReplace reports whether an event is for a route that may have replaced a cached one.
func (cached *cachedRoutes) mayReplace(event Event, r Route) bool {
	return event.Replaces() && (cached == nil || cached.keys[r.key()])
}

package nim

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/mdlayher/ndp"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/nim/internal/lease"
	"github.com/holdfast-edge/holdfast/pubsub"
)

const (
	// These have what routers have advertised, by the port's selector.
	advertisedTopic       pubsub.Topic[[]netip.Addr] = "advertised-resolvers"
	advertisedSearchTopic pubsub.Topic[[]string]     = "advertised-search"

	// The waits between router solicitations are those of RFC 7559.
	firstSolicitWait, longestSolicitWait = 4 * time.Second, time.Hour
	// slaacSolicitations is the number of unanswered solicitations at which SLAAC counts as failed. The last is sent
	// 4 s + 8 s after the first.
	slaacSolicitations = 3
	// optionsPerSecond bounds how many options of advertisements are read. The kernel drops the rest.
	optionsPerSecond = 1000
	// wakeBurst is how many times in a burst a changed advertisement wakes the service. Further changes wait for the next poll.
	wakeBurst = 8
)

// routers does the part of router discovery that the kernel leaves to us.
type routers struct {
	events         *kernel.Listener
	reading, wakes *rate.Limiter
	wake           func()
	resolverStore  *rateLimitedTopic[[]netip.Addr]
	searchStore    *rateLimitedTopic[[]string]

	mutex sync.Mutex
	// ports is keyed by selector.
	ports map[string]*routerPort
}

// routerPort is a port that accepts router advertisements.
type routerPort struct {
	// index is the ifindex of the link that has the port's addresses, or 0.
	index        int
	session      lanSession
	resolvers    advertisedList[netip.Addr]
	search       advertisedList[string]
	solicitation solicitation
	// hadSLAAC is true if the link had an address by SLAAC when it was last seen.
	hadSLAAC bool
}

func loadRouters(s *service.Service) (*routers, error) {
	r := newRouters(s.Wake)
	var errs [2]error
	r.resolverStore, errs[0] = openRateLimitedTopic(s.State, advertisedTopic, slices.Equal)
	r.searchStore, errs[1] = openRateLimitedTopic(s.State, advertisedSearchTopic, slices.Equal)
	err := errors.Join(errs[:]...)
	if err == nil {
		r.events, err = kernel.Listen(unix.NETLINK_ROUTE, []int{unix.RTNLGRP_ND_USEROPT}, false, r.onEvent, s.Wake)
	}
	return r, err
}

func newRouters(wake func()) *routers {
	return &routers{
		reading: rate.NewLimiter(optionsPerSecond, optionsPerSecond), wakes: rate.NewLimiter(rate.Every(time.Minute), wakeBurst), wake: wake,
	}
}

// onEvent takes a DNS option of a router advertisement, which the kernel reports once and does not keep. It wakes the service
// itself, because the listener would do so only after it has drained its queue.
func (r *routers) onEvent(event kernel.Event) bool {
	if !r.reading.Allow() {
		time.Sleep(100 * time.Millisecond)
	}
	if event.Type != unix.RTM_NEWNDUSEROPT {
		return false
	}
	option, now := parseDNSOption(event.Data), time.Now()
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, p := range r.ports {
		if p.index == option.link && (p.resolvers.update(option.resolvers, option.lifetime, now) || p.search.update(option.search, option.lifetime, now)) && r.wakes.Allow() {
			r.wake()
		}
	}
	return false
}

// update solicits an advertisement on each port that lacks one. It gives the ports their advertised resolvers and search
// domains, and adds those to a batch for the service's durable store.
func (r *routers) update(b *pubsub.Batch, topo *topology, now hostState) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	ports, clock := map[string]*routerPort{}, time.Now()
	resolvers, search := map[string][]netip.Addr{}, map[string][]string{}
	for _, p := range topo.ports {
		if !p.acceptsRA() {
			continue
		}
		selector := p.Selector()
		own := r.ports[selector]
		if own == nil {
			own = &routerPort{resolvers: storedList(r.resolverStore.stored[selector], clock), search: storedList(r.searchStore.stored[selector], clock)}
		}
		own.update(p, now, clock)
		ports[selector], p.advertisedSearch = own, own.search.values(clock)
		p.advertisedDNS = slices.SortedFunc(slices.Values(own.resolvers.values(clock)), netip.Addr.Compare)
		resolvers[selector], search[selector] = p.advertisedDNS, p.advertisedSearch
	}
	r.ports = ports
	r.resolverStore.put(b, resolvers)
	r.searchStore.put(b, search)
}

func (r *routerPort) update(p *port, now hostState, clock time.Time) {
	if session := p.lanSession(now); session != r.session {
		r.session, r.solicitation = session, solicitation{}
		r.resolvers.markUnconfirmed(clock)
		r.search.markUnconfirmed(clock)
	}
	link := now.links.ByName[p.l3Link]
	if r.index = 0; link == nil {
		return
	}
	r.index = link.Index
	// The route to the prefix is removed with the last SLAAC address. A port that keeps DHCPv6 still needs that route, so solicit again.
	hasSLAAC := now.hasSLAACAddress(link.Name)
	if r.hadSLAAC && !hasSLAAC && !p.SLAAC {
		r.solicitation = solicitation{}
	}
	r.hadSLAAC = hasSLAAC
	// The kernel solicits only when a link comes up, and does not keep advertised resolvers, so nim solicits too.
	lacksGateway := site.LearnsGateway(p.Port, kernel.AnyIPv6.Addr()) && !now.gatewayOn(link.Name, kernel.AnyIPv6).IsValid()
	lacks := p.SLAAC && !hasSLAAC || lacksGateway || now.hasStaleRAMetric(link.Name)
	if link.Running && r.solicitation.due(lacks, clock) && (kernel.Setting{Link: link.Name, Key: acceptRA}).Read(now.links) != "0" && solicit(link) == nil {
		r.solicitation.sent(clock)
	}
	autoconfOff := kernel.Setting{Link: link.Name, Key: autoconf}.Read(now.links) == "0"
	p.leftToSLAAC = p.SLAAC && r.leavesToSLAAC(p.lease6.Address, link, now, autoconfOff)
}

// leavesToSLAAC reports whether SLAAC gives a link its leased address, or still may. A link can have an
// address only once, and the lease's /128 would keep SLAAC from making it. So such a lease is used only
// after the routers have failed to give an address, and then stays in use across a restart.
func (r *routerPort) leavesToSLAAC(address netip.Addr, link *kernel.Link, now hostState, autoconfOff bool) bool {
	i := slices.IndexFunc(now.addresses, func(a kernel.Address) bool { return a.Link == link.Name && a.Prefix.Addr() == address })
	switch {
	case i >= 0 && now.addresses[i].FromSLAAC:
		return true
	case !address.IsValid() || address != ipam.AutoAddress(netip.PrefixFrom(address, 64), link.MAC):
		return false
	case i >= 0:
		return autoconfOff
	}
	return !now.hasSLAACAddress(link.Name) && r.solicitation.unanswered < slaacSolicitations
}

// solicitation times the router solicitations of one link.
type solicitation struct {
	last time.Time
	// unanswered counts the solicitations since the link last had all that it needs from routers. wait is the pause after the last one.
	unanswered int
	wait       time.Duration
}

// due reports whether to solicit now: once at first, and then while the link lacks an address or route from a router.
func (s *solicitation) due(lacks bool, now time.Time) bool {
	if !lacks {
		s.unanswered, s.wait = 0, firstSolicitWait
	}
	return s.last.IsZero() || lacks && now.Sub(s.last) >= s.wait
}

func (s *solicitation) sent(now time.Time) {
	s.last, s.wait = now, lease.Backoff(firstSolicitWait, longestSolicitWait, s.unanswered)
	s.unanswered++
}

// hasStaleRAMetric reports whether a link has default routes from router advertisements, but none with the metric that is now
// set for them. The kernel changes the metric only at the router's next advertisement.
func (h hostState) hasStaleRAMetric(link string) (stale bool) {
	metric := kernel.Setting{Link: link, Key: advertisedMetric}.Read(h.links)
	for _, r := range h.routes {
		if r.Link == link && r.Protocol == unix.RTPROT_RA && r.To == kernel.AnyIPv6 {
			if stale = metric != "" && metric != strconv.Itoa(r.Metric); !stale {
				break
			}
		}
	}
	return stale
}

func solicit(link *kernel.Link) error {
	conn, err := (&net.ListenConfig{Control: kernel.OnDevice(link.Name)}).ListenPacket(context.Background(), "ip6:ipv6-icmp", "")
	if err != nil {
		return err
	}
	message, err := ndp.MarshalMessage(&ndp.RouterSolicitation{Options: []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Source, Addr: link.MAC[:]}}})
	if err == nil {
		_, err = ipv6.NewPacketConn(conn).WriteTo(message, &ipv6.ControlMessage{HopLimit: ndp.HopLimit, IfIndex: link.Index}, &net.IPAddr{IP: net.IPv6linklocalallrouters})
	}
	return errors.Join(err, conn.Close())
}

const (
	// maxAdvertised bounds the resolvers, and the search domains, that routers can give one port.
	maxAdvertised = 8
	// unconfirmedLifetime is how long entries stay that were advertised before a restart or a change of carrier. A
	// router may pause that long between advertisements.
	unconfirmedLifetime = 30 * time.Minute
	// otherRoutersGrace is how long unconfirmed entries stay once one router has advertised, so that the others can too.
	otherRoutersGrace = 5 * time.Second
)

// dnsOption is an RDNSS or DNSSL option of a router advertisement (RFC 8106).
type dnsOption struct {
	// link is the index of the link on which it came.
	link      int
	lifetime  time.Duration
	resolvers []netip.Addr
	search    []string
}

// parseDNSOption reads the payload of an RTM_NEWNDUSEROPT message. For any other option, or a
// malformed one, the result has neither resolvers nor search domains.
func parseDNSOption(event []byte) (o dnsOption) {
	const (
		eventHeader, indexOffset     = 16, 4 // struct nduseroptmsg
		optionHeader, lifetimeOffset = 8, 4
		lengthUnit                   = 8
		rdnss, dnssl                 = 25, 31
	)
	if len(event) < eventHeader+optionHeader {
		return o
	}
	option := event[eventHeader:]
	size := lengthUnit * int(option[1])
	if size < optionHeader || size > len(option) {
		return o
	}
	o.link = int(binary.NativeEndian.Uint32(event[indexOffset:]))
	o.lifetime = time.Duration(binary.BigEndian.Uint32(option[lifetimeOffset:])) * time.Second
	switch value := option[optionHeader:size]; option[0] {
	case rdnss:
		o.resolvers = lease.Addresses(value, net.IPv6len)
	case dnssl:
		o.search = lease.Domains(value)
	}
	return o
}

// advertisedList is the resolvers or the search domains that routers have given a port, oldest first.
type advertisedList[T comparable] []advertisedEntry[T]

type advertisedEntry[T comparable] struct {
	value   T
	expires time.Time
	// unconfirmed is true if no router has named it since the last restart or change of carrier.
	unconfirmed bool
}

func storedList[T comparable](values []T, now time.Time) (l advertisedList[T]) {
	l.update(values, unconfirmedLifetime, now)
	l.markUnconfirmed(now)
	return l
}

// update takes the values of one option, and reports whether any was added or removed. While the list is full, a new value is
// left out.
func (l *advertisedList[T]) update(values []T, lifetime time.Duration, now time.Time) (changed bool) {
	if len(values) == 0 {
		return false
	}
	before := l.values(now)
	l.expireUnconfirmed(now.Add(otherRoutersGrace))
	for _, value := range values {
		entry := advertisedEntry[T]{value: value, expires: now.Add(lifetime)}
		if i := slices.IndexFunc(*l, func(e advertisedEntry[T]) bool { return e.value == value }); i >= 0 {
			(*l)[i] = entry
		} else if len(*l) < maxAdvertised {
			*l = append(*l, entry)
		}
	}
	return !slices.Equal(before, l.values(now))
}

// markUnconfirmed marks all entries as unconfirmed, and limits their lifetime. Call it when the link may lead to another LAN than before.
func (l advertisedList[T]) markUnconfirmed(now time.Time) {
	for i := range l {
		l[i].unconfirmed = true
	}
	l.expireUnconfirmed(now.Add(unconfirmedLifetime))
}

// expireUnconfirmed makes the unconfirmed entries expire by the given time.
func (l advertisedList[T]) expireUnconfirmed(end time.Time) {
	for i, e := range l {
		if e.unconfirmed && end.Before(e.expires) {
			l[i].expires = end
		}
	}
}

// values removes the entries that have expired, and returns the rest.
func (l *advertisedList[T]) values(now time.Time) []T {
	*l = slices.DeleteFunc(*l, func(e advertisedEntry[T]) bool { return !now.Before(e.expires) })
	return lists.Map(*l, func(e advertisedEntry[T]) T { return e.value })
}

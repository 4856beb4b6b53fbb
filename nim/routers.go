package nim

import (
	"context"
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
	// slaacSolicitations is the number of the solicitation at which SLAAC is taken to have failed.
	slaacSolicitations = 3
	// optionsPerSecond bounds how many options of advertisements are read. The kernel drops the rest.
	optionsPerSecond = 1000
	// After wakeBurst passes for advertisements that changed something, the next sweep takes the changes.
	wakeBurst = 8
)

// routers does the part of router discovery that the kernel leaves to us.
type routers struct {
	events         *kernel.Listener
	reading, wakes *rate.Limiter
	wake           func()
	resolverStore  *learntTopic[[]netip.Addr]
	searchStore    *learntTopic[[]string]
	// resolvers and search are as the last pass found them, by selector.
	resolvers map[string][]netip.Addr
	search    map[string][]string

	mutex sync.Mutex
	// ports is keyed by selector.
	ports map[string]*routerPort
}

// routerPort is a port that accepts router advertisements.
type routerPort struct {
	// index is that of the link which holds its addresses, or 0.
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
	r.resolverStore, errs[0] = openLearntTopic(s.State, advertisedTopic, slices.Equal)
	r.searchStore, errs[1] = openLearntTopic(s.State, advertisedSearchTopic, slices.Equal)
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

// put adds what routers have advertised to a batch for the service's durable store.
func (r *routers) put(b *pubsub.Batch) {
	r.resolverStore.put(b, r.resolvers)
	r.searchStore.put(b, r.search)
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

// update solicits an advertisement on each port that lacks one, gives the ports their advertised search domains, and returns
// their advertised resolvers by selector.
func (r *routers) update(topo *topology, now hostState) map[string][]netip.Addr {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	ports, clock := map[string]*routerPort{}, time.Now()
	r.resolvers, r.search = map[string][]netip.Addr{}, map[string][]string{}
	for _, p := range topo.ports {
		if !p.SLAAC && !p.DHCP6 {
			continue
		}
		selector := p.Selector()
		own := r.ports[selector]
		if own == nil {
			own = &routerPort{resolvers: storedList(r.resolverStore.stored[selector], clock), search: storedList(r.searchStore.stored[selector], clock)}
		}
		own.update(p, now, clock)
		ports[selector], p.advertisedSearch = own, own.search.values(clock)
		r.resolvers[selector], r.search[selector] = slices.SortedFunc(slices.Values(own.resolvers.values(clock)), netip.Addr.Compare), p.advertisedSearch
	}
	r.ports = ports
	return r.resolvers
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
	// The route to the prefix goes with the last SLAAC address, and a port that goes on with DHCPv6 still needs it.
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
	p.leftToSLAAC = p.SLAAC && r.leavesToSLAAC(p.lease6.Address, link, now)
}

// leavesToSLAAC reports whether SLAAC gives a link its leased address, or still may. A link can have an
// address only once, and the lease's /128 would keep SLAAC from making it. So such a lease is used only
// after the routers have failed to give an address, and then stays in use across a restart.
func (r *routerPort) leavesToSLAAC(address netip.Addr, link *kernel.Link, now hostState) bool {
	i := slices.IndexFunc(now.addresses, func(a kernel.Address) bool { return a.Link == link.Name && a.Prefix.Addr() == address })
	switch {
	case i >= 0 && now.addresses[i].FromSLAAC:
		return true
	case !address.IsValid() || address != ipam.AutoAddress(netip.PrefixFrom(address, 64), link.MAC):
		return false
	case i >= 0:
		return kernel.Setting{Link: link.Name, Key: autoconf}.Read(now.links) == "0"
	}
	return !now.hasSLAACAddress(link.Name) && r.solicitation.unanswered < slaacSolicitations
}

// solicitation times the router solicitations of one link.
type solicitation struct {
	last time.Time
	// unanswered counts those since the link last had what it needs, and wait is the pause after the last.
	unanswered int
	wait       time.Duration
}

// due reports whether to solicit now: once at first, and then while the link lacks something.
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
func (v hostState) hasStaleRAMetric(link string) (stale bool) {
	metric := kernel.Setting{Link: link, Key: advertisedMetric}.Read(v.links)
	for _, r := range v.routes {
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

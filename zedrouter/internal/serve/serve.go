// Package serve answers the DHCP, DNS and router solicitations of local networks. A new site changes the answers
// at once, and reopens no socket.
package serve

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/proto/advertise"
	"github.com/holdfast-edge/holdfast/internal/proto/datagram"
	"github.com/holdfast-edge/holdfast/internal/proto/dhcp"
	"github.com/holdfast-edge/holdfast/internal/proto/dnsclient"
	"github.com/holdfast-edge/holdfast/internal/proto/reach"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/dns"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/firewall"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/intent"
)

// leaseTime bounds how long a VM keeps an address after the config has changed it.
const leaseTime = 10 * time.Minute

// answers has the data that one network's DHCP, router advertisements and DNS answer with.
type answers struct {
	terms  *dhcp.Terms
	terms6 *advertise.Terms
	zone   *dns.Zone
}

// ofVersion returns the addresses of one IP version. The result may share memory with the argument.
func ofVersion(is6 bool, addresses []netip.Addr) []netip.Addr {
	other := func(a netip.Addr) bool { return a.Is6() != is6 }
	if !slices.ContainsFunc(addresses, other) {
		return slices.Clip(addresses)
	}
	return slices.DeleteFunc(slices.Clone(addresses), other)
}

func dhcpTermsOf(n *site.Network) *dhcp.Terms {
	if !n.Gateway.IsValid() {
		return nil
	}
	terms := &dhcp.Terms{
		Server: n.Gateways()[0], Lease: leaseTime, DNS: ofVersion(false, n.Resolvers()), NTP: n.TimeServers, Domain: n.Domain, MTU: n.LinkMTU,
		Clients: map[config.MAC]dhcp.Client{},
	}
	for _, member := range n.Members {
		client := dhcp.Client{Address: member.Allocation.IP, Hostname: member.App.Hostname()}
		for _, r := range member.AppRoutes() {
			switch {
			case r.To.Addr().Is6():
			case r.To.Bits() == 0:
				client.Router = r.Via
			default:
				client.Routes = append(client.Routes, dhcp.Route(r))
			}
		}
		terms.Clients[member.Allocation.MAC] = client
	}
	return terms
}

// advertisedTermsOf returns what a network's router advertisements say. All routes go through the node, as an advertisement can name no
// other router. For a network without IPv6 the terms are empty, which withdraws what was advertised before.
func advertisedTermsOf(n *site.Network) *advertise.Terms {
	if n.Bridged() {
		return nil
	}
	terms := &advertise.Terms{MAC: n.GatewayMAC(), Clients: map[config.MAC]advertise.Client{}}
	if n.Subnet6.IsValid() {
		terms.Subnet, terms.MTU, terms.DNS, terms.Domain = n.Subnet6, n.LinkMTU, ofVersion(true, n.Resolvers()), n.Domain
		terms.Undecided = !site.Known(n.Ports)
	}
	for _, member := range n.Members {
		client := advertise.Client{Address: member.Allocation.IP6, Quiet: member.App.Attach == config.AttachNetns}
		for _, r := range member.AppRoutes() {
			if r.To.Addr().Is6() {
				client.Routes = append(client.Routes, r.To)
			}
		}
		terms.Clients[member.Allocation.MAC] = client
	}
	return terms
}

func (d *Servers) zoneOf(n *site.Network) *dns.Zone {
	zone := &dns.Zone{
		Network: n.ID, Subnet: n.Subnet, Subnet6: n.Subnet6, Domain: n.Domain, Names: n.Names(), Apps: map[netip.Addr]string{},
		Isolated: n.Port == "", Upstreams: upstreamsOf(n), Undecided: !site.Known(n.Ports), Watched: map[string]dns.Watcher{},
	}
	members := map[netip.Addr]*site.Interface{}
	for _, member := range n.Members {
		for _, address := range member.Allocation.Addresses() {
			zone.Apps[address], members[address] = member.App.ID, member
		}
	}
	if d.Answered != nil && !n.NoFlowLog {
		zone.Answered = func(client netip.Addr, name string, addresses []netip.Addr) {
			if member := members[client]; member != nil {
				d.Answered(member, name, addresses)
			}
		}
	}
	for domain, sets := range firewall.HostSets(n) {
		zone.Watched[domain] = hostSets{d.nftables, sets}
	}
	return zone
}

// upstreamsOf returns the resolvers of the port in use, and then those of the network's other ports.
// A metered port that is not in use is the last resort.
func upstreamsOf(n *site.Network) (upstreams []dnsclient.Server) {
	inUse := n.Uplink()
	for _, port := range n.Ports {
		if !port.Usable() {
			continue
		}
		servers := reach.Sender{Port: *port.Status}.Resolvers()
		if port == inUse {
			upstreams = append(servers, upstreams...)
			continue
		}
		for _, server := range servers {
			server.LastResort = port.Metered
			upstreams = append(upstreams, server)
		}
	}
	return upstreams
}

// hostSets is the firewall's sets for one domain on one network. It implements [dns.Watcher].
type hostSets struct {
	nftables *nft.Driver
	sets     []firewall.HostSet
}

func (h hostSets) Renew(app string, addresses []netip.Addr, ttl time.Duration) bool {
	for _, set := range h.sets {
		if own := ofVersion(set.IPv6, addresses); len(own) > 0 && !h.nftables.Renew(app, set.Name, own, ttl) {
			return false
		}
	}
	return true
}

func (h hostSets) Learn(app string, addresses []netip.Addr, ttl time.Duration) (err error) {
	for _, set := range h.sets {
		err = errors.Join(err, h.nftables.LearnFor(app, set.Name, ofVersion(set.IPv6, addresses), ttl))
	}
	return err
}

// Servers answers DHCP, DNS and router solicitations, on the sockets that it is asked to open.
type Servers struct {
	// Answered is told of each DNS reply with addresses that an app gets on a network with flow logging. Set it before the first site.
	Answered func(app *site.Interface, name string, addresses []netip.Addr)

	nftables   *nft.Driver
	resolver   *dns.Resolver
	advertised *advertise.History
	// answers is by bridge.
	answers atomic.Pointer[map[string]networkAnswers]
}

// networkAnswers makes a network's answers when they are first asked for.
type networkAnswers struct {
	from *site.Network
	get  func() answers
}

// New returns servers that put the addresses of host rules in nftables, and remember in runtimeDir what they have advertised.
func New(nftables *nft.Driver, runtimeDir string) *Servers {
	d := &Servers{nftables: nftables, resolver: dns.NewResolver(), advertised: advertise.OpenHistory(filepath.Join(runtimeDir, "advertised"))}
	d.answers.Store(&map[string]networkAnswers{})
	return d
}

// CloseSocket closes a socket from [Servers.Listen]. The VMs of a network that loses IPv6 get a last advertisement.
func (d *Servers) CloseSocket(socket io.Closer, bridge string) {
	if advertiser, advertises := socket.(*advertise.Server); advertises {
		advertiser.Advertise(d.answersOn(bridge).terms6)
	}
	_ = socket.Close()
}

// SetSite makes the servers answer for a site. It returns the bridges whose answers may have changed.
func (d *Servers) SetSite(s *site.Site) (changed map[string]bool) {
	next, changed := make(map[string]networkAnswers, len(s.Networks)), map[string]bool{}
	for _, n := range s.Networks {
		if next[n.Bridge] = (*d.answers.Load())[n.Bridge]; next[n.Bridge].from != n {
			get := sync.OnceValue(func() answers { return answers{dhcpTermsOf(n), advertisedTermsOf(n), d.zoneOf(n)} })
			next[n.Bridge], changed[n.Bridge] = networkAnswers{n, get}, true
		}
	}
	d.answers.Store(&next)
	return changed
}

func (d *Servers) answersOn(bridge string) answers {
	if get := (*d.answers.Load())[bridge].get; get != nil {
		return get()
	}
	return answers{}
}

// Listen opens a listener's socket, and answers on it until the socket is closed.
func (d *Servers) Listen(s intent.Listener, bridgeIndex int) (io.Closer, error) {
	bridge, address := s.Address.Link, netip.AddrPortFrom(s.Address.Prefix.Addr(), 53)
	if s.Redirected {
		address = netip.AddrPortFrom(address.Addr(), firewall.SpareDNSPort)
	}
	zone := func() *dns.Zone { return d.answersOn(bridge).zone }
	switch {
	case s.DNS == config.UDP:
		socket, err := datagram.Listen(bridge, address)
		if err != nil {
			return nil, fmt.Errorf("listen udp %s: %w", address, err)
		}
		go d.resolver.ServeUDP(socket, zone)
		return socket, nil
	case s.DNS == config.TCP:
		listener, err := (&net.ListenConfig{Control: kernel.OnDevice(bridge)}).Listen(context.Background(), "tcp", address.String())
		if err == nil {
			go d.resolver.ServeTCP(listener.(*net.TCPListener), zone)
		}
		return listener, err
	case address.Addr().Is6():
		return advertise.Serve(bridgeIndex, func() *advertise.Terms { return d.answersOn(bridge).terms6 }, d.advertised)
	}
	conn, err := dhcp.Listen(bridge)
	if err == nil {
		go dhcp.Serve(conn, func() *dhcp.Terms { return d.answersOn(bridge).terms })
	}
	return conn, err
}

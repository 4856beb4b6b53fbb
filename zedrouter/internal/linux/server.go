package linux

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/internal/dhcp"
	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/dns"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/nft"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/site"
)

const (
	serverKind = "DHCP and DNS"
	// leaseTime bounds how long a VM goes on with an address that its config has changed.
	leaseTime = 10 * time.Minute
)

// server is the sockets of a network's DHCP and DNS. What they answer changes without them.
type server struct {
	Address kernel.Address
	// index is that of the bridge to which the sockets are tied.
	index   int
	sockets []io.Closer
	// deaf is true once that bridge is gone.
	deaf bool
}

func (s server) Name() string  { return "on " + s.Address.Link }
func (s server) Owner() string { return s.Address.Link }
func (s server) Needs() []reconcile.Need {
	return []reconcile.Need{kernel.Need(kernel.AddressKind, s.Address.Name(), "they listen on that")}
}

// answers is what one network's servers say.
type answers struct {
	terms *dhcp.Terms
	zone  *dns.Zone
}

type serverDriver struct {
	kernel.Serial[server]
	// answers is by bridge. Each is made when first asked for.
	answers atomic.Pointer[map[string]func() answers]
	running map[string]server
}

func newServerDriver(host *kernel.Host) *serverDriver {
	d := &serverDriver{running: map[string]server{}}
	d.Serial = kernel.Serial[server]{Host: host, Change: d.change}
	return d
}

// offer makes the servers answer for a site.
func (d *serverDriver) offer(s *site.Site, firewall *nft.Driver) {
	next := map[string]func() answers{}
	for _, n := range s.Networks {
		next[n.Bridge] = sync.OnceValue(func() answers { return answers{termsOf(n), zoneOf(n, firewall)} })
	}
	d.answers.Store(&next)
}

func (d *serverDriver) answersOn(bridge string) answers {
	if get := (*d.answers.Load())[bridge]; get != nil {
		return get()
	}
	return answers{}
}

func termsOf(n *site.Network) *dhcp.Terms {
	terms := &dhcp.Terms{
		Server: n.Address(), Lease: leaseTime, DNS: n.Resolvers(), NTP: n.NTP, Domain: n.Domain, MTU: n.LinkMTU,
		Clients: map[config.MAC]dhcp.Client{},
	}
	if n.Port != "" {
		terms.Router = n.Gateway
	}
	for _, member := range n.Members {
		terms.Clients[member.Given.MAC] = dhcp.Client{Address: member.Given.IP, Hostname: member.App.Hostname()}
	}
	return terms
}

func zoneOf(n *site.Network, firewall *nft.Driver) *dns.Zone {
	zone := &dns.Zone{Subnet: n.Subnet, Domain: n.Domain, Names: n.Names(), Isolated: n.Port == "", Watched: map[string]dns.Watcher{}}
	for _, port := range n.Ports {
		if zone.Undecided = zone.Undecided || port.Status == nil; !port.Usable() {
			continue
		}
		for _, resolver := range port.Status.DNS {
			zone.Upstreams = append(zone.Upstreams, dns.Upstream{Address: netip.AddrPortFrom(resolver, 53), Link: port.Interface})
		}
	}
	for _, domain := range watchedDomains(n) {
		set := hostSet(n.Bridge, domain).Name
		zone.Watched[domain] = func(addresses []netip.Addr, ttl time.Duration) error { return firewall.Learn(set, addresses, ttl) }
	}
	return zone
}

func (d *serverDriver) Observe() (map[string]server, error) {
	links, err := d.Host.Links()
	observed := make(map[string]server, len(d.running))
	for name, s := range d.running {
		s.deaf = links.Name(s.index) != s.Address.Link
		observed[name] = s
	}
	return observed, err
}

func (*serverDriver) Compare(have, want server) reconcile.Difference {
	if have.deaf || have.Address.Prefix != want.Address.Prefix {
		return reconcile.Replace
	}
	return reconcile.Same
}

func (d *serverDriver) change(links kernel.Links, change reconcile.Change[server]) (err error) {
	if change.Want == nil {
		change.Have.close()
		delete(d.running, change.Have.Name())
		return nil
	}
	s := *change.Want
	bridge, resolver := s.Address.Link, netip.AddrPortFrom(s.Address.Prefix.Addr(), 53).String()
	if s.index, err = links.Index(bridge); err != nil {
		return err
	}
	leases, leasesErr := kernel.ListenUDP(bridge, ":67")
	packets, packetsErr := kernel.ListenUDP(bridge, resolver)
	streams, streamsErr := (&net.ListenConfig{Control: kernel.OnDevice(bridge)}).Listen(context.Background(), "tcp4", resolver)
	s.sockets = []io.Closer{leases, packets, streams}
	if err := errors.Join(leasesErr, packetsErr, streamsErr); err != nil {
		s.close()
		return err
	}
	go dhcp.Serve(leases, func() *dhcp.Terms { return d.answersOn(bridge).terms })
	dns.Serve(packets, streams, func() *dns.Zone { return d.answersOn(bridge).zone })
	d.running[s.Name()] = s
	return nil
}

func (s server) close() {
	for _, socket := range s.sockets {
		if socket != nil {
			_ = socket.Close()
		}
	}
}

func (d *serverDriver) close() {
	for _, s := range d.running {
		s.close()
	}
}

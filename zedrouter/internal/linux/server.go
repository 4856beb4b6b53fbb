package linux

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/proto/advertise"
	"github.com/holdfast-edge/holdfast/internal/proto/datagram"
	"github.com/holdfast-edge/holdfast/internal/proto/dhcp"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/dns"
)

const serverKind = "listener"

// server is one socket of a network's DHCP, DNS or router advertisements. Each is an item of its
// own, so that it fails alone. What it answers changes without it.
type server struct {
	Address kernel.Address
	// dns is the protocol of a DNS listener, and zero for the one that gives out addresses.
	dns config.Protocol
	// redirected is true of a DNS listener that is not on port 53, because another program is.
	redirected bool

	// index is that of the bridge to which the socket is tied.
	index  int
	socket io.Closer
	// deaf is true once that bridge is gone.
	deaf bool
}

func (s server) Name() string {
	switch is6 := s.Address.Prefix.Addr().Is6(); {
	case s.dns != 0 && is6:
		return fmt.Sprintf("for DNS over %s and IPv6 on %s", s.dns, s.Address.Link)
	case s.dns != 0:
		return fmt.Sprintf("for DNS over %s on %s", s.dns, s.Address.Link)
	case is6:
		return "for router solicitations and DHCPv6 on " + s.Address.Link
	}
	return "for DHCP on " + s.Address.Link
}

func (s server) Owner() string { return s.Address.Link }
func (s server) Needs() []reconcile.Need {
	return []reconcile.Need{kernel.Need(kernel.AddressKind, s.Address.Name(), "it listens on that")}
}

// wantServers wants the listeners on one of a network's gateway addresses.
func (w *builder) wantServers(address kernel.Address) {
	w.servers.Want(w.intent, server{Address: address})
	for _, protocol := range dnsProtocols {
		s := server{Address: address, dns: protocol, redirected: w.takenDNS[dnsEndpoint{address.Prefix.Addr(), protocol}]}
		if w.servers.Want(w.intent, s); s.redirected {
			w.redirectDNS(s)
		}
	}
}

type serverDriver struct {
	kernel.SerialDriver[server]
	resolver   *dns.Resolver
	advertised *advertise.History
	// answers is by bridge. Each is made when first asked for.
	answers atomic.Pointer[map[string]func() answers]
	// mutex guards running, and makes it agree with the sockets that are open.
	mutex   sync.Mutex
	running map[string]server
	// offers counts the sites, and announced those that VMs have been told of.
	offers, announced int
}

func newServerDriver(host *kernel.Host, runtimeDir string) *serverDriver {
	d := &serverDriver{resolver: dns.NewResolver(), advertised: advertise.OpenHistory(filepath.Join(runtimeDir, "advertised")), running: map[string]server{}}
	d.SerialDriver = kernel.SerialDriver[server]{Host: host, Change: d.change}
	return d
}

// offer makes the servers answer for a site.
func (d *serverDriver) offer(s *site.Site, firewall *nft.Driver) {
	next := map[string]func() answers{}
	for _, n := range s.Networks {
		next[n.Bridge] = sync.OnceValue(func() answers { return answers{termsOf(n), terms6Of(n), zoneOf(n, firewall)} })
	}
	d.answers.Store(&next)
	d.offers++
}

func (d *serverDriver) answersOn(bridge string) answers {
	if get := (*d.answers.Load())[bridge]; get != nil {
		return get()
	}
	return answers{}
}

func (d *serverDriver) Observe() (map[string]server, error) {
	links, err := d.Host.Links()
	d.mutex.Lock()
	defer d.mutex.Unlock()
	observed := make(map[string]server, len(d.running))
	for name, s := range d.running {
		s.deaf = links.Name(s.index) != s.Address.Link
		observed[name] = s
		if advertiser, advertises := s.socket.(*advertise.Server); advertises && d.announced != d.offers {
			advertiser.Announce()
		}
	}
	d.announced = d.offers
	return observed, err
}

func (*serverDriver) Compare(have, want server) reconcile.Difference {
	if have.deaf || have.Address.Prefix != want.Address.Prefix || have.redirected != want.redirected {
		return reconcile.Replace
	}
	return reconcile.Same
}

func (d *serverDriver) change(links kernel.Links, change reconcile.Change[server]) (err error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if change.Want == nil {
		if advertiser, advertises := change.Have.socket.(*advertise.Server); advertises {
			// The VMs of a network that loses IPv6 must hear of that before the server goes.
			advertiser.Advertise(d.answersOn(change.Have.Address.Link).terms6)
		}
		_ = change.Have.socket.Close()
		delete(d.running, change.Have.Name())
		return nil
	}
	s := *change.Want
	if s.index, err = links.Index(s.Address.Link); err != nil {
		return err
	}
	if s.socket, err = d.listen(s); err == nil {
		d.running[s.Name()] = s
	}
	return err
}

// listen opens a server's socket, and answers on it until that is closed.
func (d *serverDriver) listen(s server) (io.Closer, error) {
	bridge, address := s.Address.Link, netip.AddrPortFrom(s.Address.Prefix.Addr(), 53)
	if s.redirected {
		address = netip.AddrPortFrom(address.Addr(), spareDNSPort)
	}
	zone := func() *dns.Zone { return d.answersOn(bridge).zone }
	switch {
	case s.dns == config.UDP:
		socket, err := datagram.Listen(bridge, address)
		if err != nil {
			return nil, fmt.Errorf("listen udp %s: %w", address, err)
		}
		go d.resolver.ServeUDP(socket, zone)
		return socket, nil
	case s.dns == config.TCP:
		listener, err := (&net.ListenConfig{Control: kernel.OnDevice(bridge)}).Listen(context.Background(), "tcp", address.String())
		if err == nil {
			go d.resolver.ServeTCP(listener.(*net.TCPListener), zone)
		}
		return listener, err
	case address.Addr().Is6():
		return advertise.Serve(s.index, func() *advertise.Terms { return d.answersOn(bridge).terms6 }, d.advertised)
	}
	conn, err := dhcp.Listen(bridge)
	if err == nil {
		go dhcp.Serve(conn, func() *dhcp.Terms { return d.answersOn(bridge).terms })
	}
	return conn, err
}

func (d *serverDriver) close() {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	for _, s := range d.running {
		_ = s.socket.Close()
	}
}

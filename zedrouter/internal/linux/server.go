package linux

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/holdfast-edge/holdfast/internal/advertise"
	"github.com/holdfast-edge/holdfast/internal/dhcp"
	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/dns"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/nft"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/site"
)

const serverKind = "DHCP and DNS"

// server is the sockets of a network's DHCP and DNS in one IP version. What they answer changes without them.
type server struct {
	Address kernel.Address
	// index is that of the bridge to which the sockets are tied.
	index      int
	sockets    []io.Closer
	advertiser *advertise.Server
	// deaf is true once that bridge is gone.
	deaf bool
}

func (s server) Name() string {
	if s.Address.Prefix.Addr().Is6() {
		return "for IPv6 on " + s.Address.Link
	}
	return "on " + s.Address.Link
}

func (s server) Owner() string { return s.Address.Link }
func (s server) Needs() []reconcile.Need {
	return []reconcile.Need{kernel.Need(kernel.AddressKind, s.Address.Name(), "they listen on that")}
}

type serverDriver struct {
	kernel.Serial[server]
	// answers is by bridge. Each is made when first asked for.
	answers atomic.Pointer[map[string]func() answers]
	running map[string]server
	// offers counts the sites, and announced those that VMs have been told of.
	offers, announced int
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
	observed := make(map[string]server, len(d.running))
	for name, s := range d.running {
		s.deaf = links.Name(s.index) != s.Address.Link
		if observed[name] = s; s.advertiser != nil && d.announced != d.offers {
			s.advertiser.Announce()
		}
	}
	d.announced = d.offers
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
	packets, packetsErr := kernel.ListenUDP(bridge, resolver)
	streams, streamsErr := (&net.ListenConfig{Control: kernel.OnDevice(bridge)}).Listen(context.Background(), "tcp", resolver)
	s.sockets = []io.Closer{packets, streams}
	if err := errors.Join(packetsErr, streamsErr, d.serveAddresses(&s)); err != nil {
		s.close()
		return err
	}
	dns.Serve(packets, streams, func() *dns.Zone { return d.answersOn(bridge).zone })
	d.running[s.Name()] = s
	return nil
}

func (d *serverDriver) serveAddresses(s *server) (err error) {
	bridge := s.Address.Link
	if s.Address.Prefix.Addr().Is6() {
		if s.advertiser, err = advertise.Serve(s.index, func() *advertise.Terms { return d.answersOn(bridge).terms6 }); err == nil {
			s.sockets = append(s.sockets, s.advertiser)
		}
		return err
	}
	leases, err := kernel.ListenUDP(bridge, ":67")
	if err == nil {
		s.sockets = append(s.sockets, leases)
		go dhcp.Serve(leases, func() *dhcp.Terms { return d.answersOn(bridge).terms })
	}
	return err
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

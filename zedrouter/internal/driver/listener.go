package driver

import (
	"errors"
	"io"
	"maps"
	"net/netip"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/proto/advertise"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/firewall"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/intent"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/serve"
)

// openListener is a listener with its socket, and the index of the bridge to which the socket is bound.
type openListener struct {
	intent.Listener
	index  int
	socket io.Closer
}

// listenerDriver opens and closes the sockets of DHCP, DNS and router advertisements.
type listenerDriver struct {
	kernel.SerialDriver[intent.Listener]
	kernel.Cache[map[string]intent.Listener]
	servers *serve.Servers
	bridges kernel.LinkFollower
	// mutex guards running, and makes it agree with the sockets that are open.
	mutex   sync.Mutex
	running map[string]openListener
	// changes counts the changes to running.
	changes uint64

	// endpoints has the gateways' DNS endpoints that have no listener, and redirected those whose listener is on the spare port. Both are
	// cached: layout and endpointsAt are the site's layout and the value of changes when they were computed.
	endpoints   []firewall.DNSEndpoint
	redirected  map[firewall.DNSEndpoint]bool
	layout      *site.Layout
	endpointsAt uint64
}

func newListenerDriver(host *kernel.Host, servers *serve.Servers) *listenerDriver {
	d := &listenerDriver{servers: servers, running: map[string]openListener{}}
	d.SerialDriver = kernel.SerialDriver[intent.Listener]{Host: host, Change: d.change}
	return d
}

// OnAnswer sets [serve.Servers.Answered].
func (d *listenerDriver) OnAnswer(note func(*site.Interface, string, []netip.Addr)) {
	d.servers.Answered = note
}

// setSite makes the listeners answer for a site, and sends VMs a router advertisement if its content has changed.
func (d *listenerDriver) setSite(s *site.Site) {
	changed := d.servers.SetSite(s)
	d.mutex.Lock()
	defer d.mutex.Unlock()
	for _, s := range d.running {
		if advertiser, advertises := s.socket.(*advertise.Server); advertises && changed[s.Address.Link] {
			advertiser.Announce()
		}
	}
}

func (d *listenerDriver) Observe() (map[string]intent.Listener, error) {
	links, err := d.Host.Links()
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return d.Get(d.changes+d.bridges.Version(links, isOwnBridge), func() (map[string]intent.Listener, error) {
		observed := make(map[string]intent.Listener, len(d.running))
		for name, s := range d.running {
			s.BridgeGone = links.Name(s.index) != s.Address.Link
			observed[name] = s.Listener
		}
		return observed, err
	})
}

func (*listenerDriver) Compare(have, want intent.Listener) reconcile.Difference {
	if have.BridgeGone || have.Address.Prefix != want.Address.Prefix || have.Redirected != want.Redirected {
		return reconcile.Replace
	}
	return reconcile.Same
}

func (d *listenerDriver) change(links kernel.Links, change reconcile.Change[intent.Listener]) (err error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.changes++; change.Want == nil {
		if s, runs := d.running[change.Have.Name()]; runs {
			d.servers.CloseSocket(s.socket, s.Address.Link)
		}
		delete(d.running, change.Have.Name())
		return nil
	}
	s := openListener{Listener: *change.Want}
	if s.index, err = links.Index(s.Address.Link); err != nil {
		return err
	}
	if s.socket, err = d.servers.Listen(s.Listener, s.index); err == nil {
		d.running[s.Name()] = s
	}
	return err
}

func (d *listenerDriver) close() {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	for _, s := range d.running {
		_ = s.socket.Close()
	}
}

// TakenDNS returns the gateway addresses on which another program has port 53. A listener that runs stays on its port.
func (d *listenerDriver) TakenDNS(s *site.Site) map[firewall.DNSEndpoint]bool {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.layout != s.Layout || d.endpointsAt != d.changes || d.redirected == nil {
		d.findEndpoints(s)
	}
	taken := maps.Clone(d.redirected)
	for _, endpoint := range d.endpoints {
		if inUse(endpoint) {
			taken[endpoint] = true
		}
	}
	return taken
}

func (d *listenerDriver) findEndpoints(s *site.Site) {
	d.endpoints, d.redirected, d.layout, d.endpointsAt = nil, map[firewall.DNSEndpoint]bool{}, s.Layout, d.changes
	running := make(map[firewall.DNSEndpoint]bool, len(d.running))
	for _, listener := range d.running {
		running[firewall.DNSEndpoint{Address: listener.Address.Prefix.Addr(), Protocol: listener.DNS}] = listener.Redirected
	}
	for _, n := range firewall.LocalNetworks(s) {
		for _, gateway := range n.Gateways() {
			for _, protocol := range firewall.DNSProtocols {
				endpoint := firewall.DNSEndpoint{Address: gateway.Addr(), Protocol: protocol}
				if redirected, runs := running[endpoint]; redirected {
					d.redirected[endpoint] = true
				} else if !runs {
					d.endpoints = append(d.endpoints, endpoint)
				}
			}
		}
	}
}

// inUse reports whether an endpoint's port 53 is taken, by binding a socket to it for a moment. The address need not exist yet.
func inUse(e firewall.DNSEndpoint) bool {
	kind, family, address := unix.SOCK_DGRAM, unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Port: 53, Addr: e.Address.As16()})
	if e.Protocol == config.TCP {
		kind = unix.SOCK_STREAM
	}
	if e.Address.Is4() {
		family, address = unix.AF_INET, &unix.SockaddrInet4{Port: 53, Addr: e.Address.As4()}
	}
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	_, _ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_FREEBIND, 1)
	return errors.Is(unix.Bind(fd, address), unix.EADDRINUSE)
}

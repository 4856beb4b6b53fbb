package linux

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// A resolver of the node's operating system may hold port 53 on all addresses. It knows neither the
// apps' names nor their host rules, so ours then listens on a spare port, and DNAT leads the apps there.

// spareDNSPort is below 1024, or any local user could bind it too and take the apps' queries. IANA has given it to no service.
const spareDNSPort = 253

var dnsProtocols = []config.Protocol{config.UDP, config.TCP}

// dnsEndpoint is port 53 of a gateway address, in one protocol.
type dnsEndpoint struct {
	address  netip.Addr
	protocol config.Protocol
}

// takenDNS returns the endpoints of a site that another program keeps us from. A listener that runs stays where it is.
func (d *serverDriver) takenDNS(s *site.Site) map[dnsEndpoint]bool {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	running, taken := make(map[dnsEndpoint]bool, len(d.running)), map[dnsEndpoint]bool{}
	for _, listener := range d.running {
		running[dnsEndpoint{listener.Address.Prefix.Addr(), listener.dns}] = listener.redirected
	}
	for _, n := range s.Networks {
		if n.Bridged() || !n.Exists() {
			continue
		}
		for _, gateway := range n.Gateways() {
			for _, protocol := range dnsProtocols {
				endpoint := dnsEndpoint{gateway.Addr(), protocol}
				if redirected, runs := running[endpoint]; redirected || !runs && endpoint.inUse() {
					taken[endpoint] = true
				}
			}
		}
	}
	return taken
}

// inUse binds a socket for a moment, as the listener would. The address need not exist yet.
func (e dnsEndpoint) inUse() bool {
	kind, family, address := unix.SOCK_DGRAM, unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Port: 53, Addr: e.address.As16()})
	if e.protocol == config.TCP {
		kind = unix.SOCK_STREAM
	}
	if e.address.Is4() {
		family, address = unix.AF_INET, &unix.SockaddrInet4{Port: 53, Addr: e.address.As4()}
	}
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	_, _ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_FREEBIND, 1)
	return errors.Is(unix.Bind(fd, address), unix.EADDRINUSE)
}

// redirectDNS leads a network's queries to a listener on the spare port.
func (w *builder) redirectDNS(s server) {
	bridge, gateway := s.Address.Link, s.Address.Prefix.Addr()
	v, isProtocol := versionOf(gateway), nft.Transport.Is(byte(s.dns))
	name := fmt.Sprintf("dns_%s%s", s.dns, v.suffix)
	redirects := newSet(nft.Inet, "redirected_"+name, nft.Chains, nft.InLink, v.Destination)
	if !slices.Contains(w.features.redirectMaps, name) {
		w.features.redirectMaps = append(w.features.redirectMaps, name)
		w.want("", redirects.Object(), nft.Inet.Chain("redirect_"+name, &nft.Hook{NAT: true, Number: unix.NF_INET_PRE_ROUTING, Priority: -101},
			nft.NewRule("another program has port 53", v.is, isProtocol, nft.DestinationPort.Is(dnsPort...), redirects.Dispatch(nft.InLink, v.Destination))))
	}
	chain := bridge + "_" + name
	w.want(bridge, redirects.Jump(chain, nft.Name(bridge), gateway.AsSlice()),
		nft.Inet.Chain(chain, nil, nft.NewRule("to the spare port", isProtocol, nft.Forward(netip.AddrPortFrom(gateway, spareDNSPort)))))
}

// resolverRules returns the rules that build gives for each way in which a port can be the resolver's.
func (f features) resolverRules(port nft.Field, build func(v *version, isResolver nft.Expr) []nft.Rule) []nft.Rule {
	return each(f.versions, func(v *version) []nft.Rule {
		redirected := nft.All(port.Is(nft.Short(spareDNSPort)...), published)
		return append(build(v, port.Is(dnsPort...)), when(len(f.redirectMaps) > 0, build(v, redirected)...)...)
	})
}

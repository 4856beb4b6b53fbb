package firewall

import (
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// A resolver of the node's operating system may listen on port 53 of all addresses. It knows neither the apps' names nor
// their host rules. Our resolver then listens on a spare port, and DNAT sends the apps' queries there.

// SpareDNSPort is the resolver's port when port 53 is taken. It is below 1024, or any local user could bind it too and take the apps'
// queries. IANA has assigned it to no service.
const SpareDNSPort = 253

// DNSProtocols lists the protocols that the resolver listens on.
var DNSProtocols = []config.Protocol{config.UDP, config.TCP}

// DNSEndpoint is port 53 of a gateway address, in one protocol.
type DNSEndpoint struct {
	Address  netip.Addr
	Protocol config.Protocol
}

// redirectDNS adds the DNAT of a gateway's DNS queries to the spare port.
func (b *builder) redirectDNS(bridge string, gateway netip.Addr, protocol config.Protocol) {
	v, isProtocol := versionOf(gateway), nft.Transport.Is(byte(protocol))
	name := fmt.Sprintf("dns_%s%s", protocol, v.suffix)
	redirects := newSet(nft.Inet, "redirected_"+name, nft.Chains, nft.InLink, v.Destination)
	b.features.redirectsDNS = true
	b.want("", redirects.Object(), nft.Inet.Chain("redirect_"+name, &nft.Hook{NAT: true, Number: unix.NF_INET_PRE_ROUTING, Priority: -101},
		nft.NewRule("another program has port 53", v.is, isProtocol, nft.DestinationPort.Is(dnsPort...), redirects.Dispatch(nft.InLink, v.Destination))))
	chain := bridge + "_" + name
	b.want(bridge, redirects.Jump(chain, nft.Name(bridge), gateway.AsSlice()),
		nft.Inet.Chain(chain, nil, nft.NewRule("to the spare port", isProtocol, nft.DNAT(netip.AddrPortFrom(gateway, SpareDNSPort)))))
}

// resolverRules returns the rules that build gives for port 53, and also for the spare port if any DNS is redirected.
func (f features) resolverRules(port nft.Field, build func(v *ipVersion, isResolver nft.Expr) []nft.Rule) []nft.Rule {
	return each(f.versions, func(v *ipVersion) []nft.Rule {
		redirected := nft.All(port.Is(nft.Short(SpareDNSPort)...), translated)
		return append(build(v, port.Is(dnsPort...)), when(f.redirectsDNS, build(v, redirected)...)...)
	})
}

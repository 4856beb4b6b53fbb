package firewall

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
)

// The kernel routes no packet from or to 127.0.0.0/8 through a bridge, unless the sysctl route_localnet is set. With that sysctl, only a
// firewall rule would keep apps from the node's loopback services (CVE-2020-8558), and the sysctl can outlive the rule.
//
// So the sysctl stays off. Instead, the packets of a port that is published on localhost have another address while they are routed:
//
//	request  127.0.0.1 > 127.0.0.1   DNAT: 0.0.0.0 > app     routing   masquerade: gateway > app
//	reply    app > gateway           NAT undone, and redone  routing   NAT undone: 127.0.0.1 > 127.0.0.1

// publishOnLocalhost adds the DNAT of the ports that are published on 127.0.0.1.
func (b *builder) publishOnLocalhost() {
	forwards := map[ProtocolPort][]PortForward{}
	for i, p := range b.site.PublishedOnLocalhost() {
		if key := (ProtocolPort{p.Protocol, p.Port}); i.Exists() {
			forwards[key] = append(forwards[key], PortForward{acl.Loopback, netip.AddrPortFrom(i.Allocation.IP, p.To), i.Allocation.Link()})
		}
	}
	if b.NAT.Published[acl.Localhost] = forwards; len(forwards) == 0 {
		return
	}
	const name = "published_localhost"
	b.features.localhost = true
	b.wantForwards(name, forwards, []netip.Addr{acl.Localhost})
	b.wantNAT("", ipv4.publishedAt.Jump(name, nft.Name("lo"), acl.Localhost.AsSlice()))
}

// localhostChains hide the loopback address from routing. The DNAT rule does so for a connection's first packet.
func localhostChains() []*nft.Object {
	const beforeDNAT, afterDNAT, afterSourceNAT = -150, -90, 200
	ofLocalhost := nft.All(ipv4.Client.Within(acl.Loopback), translated)
	return []*nft.Object{
		nft.Inet.Chain("localhost_request", &nft.Hook{Number: unix.NF_INET_LOCAL_OUT, Priority: beforeDNAT},
			ipv4.forwardedRules("routed without a source", nft.All(ofLocalhost, isOriginal), nft.ClearSource)...),
		nft.Inet.Chain("localhost_reply", &nft.Hook{Number: unix.NF_INET_PRE_ROUTING, Priority: afterDNAT},
			ipv4.forwardedRules("routed to the gateway", nft.All(ofLocalhost, isReply), nft.SetDestination(ipv4.MasqueradedClient))...),
		nft.Inet.Chain("localhost_delivery", &nft.Hook{Number: unix.NF_INET_LOCAL_IN, Priority: afterSourceNAT},
			ipv4.forwardedRules("delivered to the client", nft.All(ofLocalhost, isReply), nft.SetDestination(ipv4.Client))...),
	}
}

package acl

import (
	"net/netip"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// The TCP and UDP port numbers that the implicit rules match.
const (
	DNSPort         = 53
	DHCPServerPort  = 67
	DHCPClientPort  = 68
	DHCP6ClientPort = 546
	DHCP6ServerPort = 547
	VXLANPort       = 4789
)

var (
	anyIPv4      = netip.MustParsePrefix("0.0.0.0/0")
	dhcpVersions = []struct {
		anywhere, servers netip.Prefix
		client, server    uint16
	}{
		{anyIPv4, netip.MustParsePrefix("255.255.255.255/32"), DHCPClientPort, DHCPServerPort},
		{netip.MustParsePrefix("::/0"), netip.MustParsePrefix("ff02::1:2/128"), DHCP6ClientPort, DHCP6ServerPort},
	}
)

func only(port uint16) config.PortRange { return between(port, port) }

func between(a, b uint16) config.PortRange {
	return config.PortRange{First: min(a, b), Last: max(a, b)}
}

// sharedTerms emits the implicit rules that come before those of the config.
func (l List) sharedTerms(direction config.Direction, emit func(Term)) {
	shared := func(id ID, action config.Action, kinds Kind, remoteIs Role, rule config.Rule) {
		rule.Action = action
		emit(Term{ID: id, Shared: true, Rule: rule, Kinds: kinds, RemoteIs: remoteIs})
	}
	udp := func(remote netip.Prefix, remotePort, localPort config.PortRange) config.Rule {
		return config.Rule{Protocol: config.UDP, Remote: remote, RemotePort: remotePort, LocalPort: localPort}
	}
	var anyPort config.PortRange
	shared(NeighbourDiscovery, config.Allow, Discovery, 0, config.Rule{})
	if !l.routed() {
		// An app may send a client's requests and receive a server's replies.
		for _, v := range dhcpVersions {
			shared(DHCP, config.Allow, Connection|Untracked, 0, udp(v.anywhere, only(v.server), only(v.client)))
		}
		return
	}
	// NAT could not translate an untracked packet, and the node routes nothing but IP.
	shared(UntrackedPackets, config.Drop, Untracked, 0, config.Rule{})
	shared(NonIPFrames, config.Drop, NonIP, 0, config.Rule{})
	for _, protocol := range []config.Protocol{config.UDP, config.TCP} {
		shared(GatewayDNS, config.Allow, Connection, Gateway, config.Rule{Protocol: protocol, RemotePort: only(DNSPort)})
	}
	if direction == config.In {
		for _, v := range dhcpVersions {
			shared(ForeignDHCP, config.Drop, Connection, AppLink, udp(v.anywhere, anyPort, between(v.client, v.server)))
		}
		shared(DHCP, config.Allow, Connection, Node, udp(netip.Prefix{}, only(DHCPServerPort), anyPort))
		return
	}
	servers, forbidden := Node, AppLink|Group
	if l.Network.Backend == config.OVS {
		// OVS filters before the node routes, so the only node address that OVS knows is the gateway. It drops DHCP to other unicast addresses.
		servers, forbidden = Gateway, 0
	}
	shared(DHCP, config.Allow, Connection, servers, udp(anyIPv4, only(DHCPServerPort), anyPort))
	for _, v := range dhcpVersions {
		shared(DHCP, config.Allow, Connection, 0, udp(v.servers, only(v.server), anyPort))
		shared(ForeignDHCP, config.Drop, Connection, forbidden, udp(v.anywhere, between(v.client, v.server), anyPort))
	}
	shared(OverlayPort, config.Drop, Connection, OverlayPeer, udp(anyIPv4, only(VXLANPort), anyPort))
}

package datapath

import (
	"net/netip"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/hostfirewall"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/firewall"
)

const (
	// maxSampledNetworks bounds the networks whose traffic is checked against other firewalls, and maxSampledPorts the published ports of each.
	maxSampledNetworks, maxSampledPorts = 8, 4
	// A sample connection is HTTPS from an ephemeral port, unless its purpose says otherwise.
	clientPort, serverPort = 49152, 443
)

// sampler makes the packets that stand for apps' traffic when other programs' firewalls are checked.
type sampler struct {
	links    kernel.Links
	takenDNS map[firewall.DNSEndpoint]bool
	packets  []hostfirewall.Packet
}

func samplePackets(networks []*site.Network, links kernel.Links, takenDNS map[firewall.DNSEndpoint]bool) []hostfirewall.Packet {
	s, sampled := sampler{links: links, takenDNS: takenDNS}, 0
	for _, n := range networks {
		if !n.Exists() {
			continue
		}
		if sampled++; sampled > maxSampledNetworks {
			break
		}
		if n.Routed() {
			for _, gateway := range n.Gateways() {
				s.localNetwork(n, gateway.Addr())
			}
		} else {
			s.neighbours(n, netip.Addr{}, netip.Addr{})
		}
	}
	s.lans(networks)
	return s.packets
}

func (s *sampler) link(name string) hostfirewall.Link {
	if l := s.links.ByName[name]; l != nil {
		return hostfirewall.Link{Name: name, Index: l.Index, Group: l.Group}
	}
	return hostfirewall.Link{}
}

// add adds a packet and its reply, if its links exist.
func (s *sampler) add(p hostfirewall.Packet) {
	if p.In.Index != 0 && (p.Hook == hostfirewall.Input || p.Out.Index != 0) {
		s.packets = append(s.packets, p, p.Answer())
	}
}

func (s *sampler) forwarded(traffic, in, out string, ipv6 bool) hostfirewall.Packet {
	return hostfirewall.Packet{
		Traffic: traffic, Hook: hostfirewall.Forward, In: s.link(in), Out: s.link(out), IPv6: ipv6,
		Protocol: uint8(config.TCP), SourcePort: clientPort, DestinationPort: serverPort,
	}
}

// neighbours adds a connection between two apps of a network, unless Open vSwitch carries it past netfilter.
func (s *sampler) neighbours(n *site.Network, client, server netip.Addr) {
	if n.Backend == config.Linux && len(n.Members) > 0 {
		p := s.forwarded("their neighbours", n.Bridge, n.Bridge, client.Is6())
		p.BridgePort, p.Source, p.Destination = s.link(n.Members[0].Allocation.Link()), client, server
		s.add(p)
	}
}

// lans adds a connection across each bridge of switch networks' ports. No bridge is left out, because each needs a cure of its own.
func (s *sampler) lans(networks []*site.Network) {
	sampled := map[int]bool{}
	for _, n := range networks {
		if !n.Exists() || n.Routed() {
			continue
		}
		_, uplink := n.UplinkNames()
		if l := s.links.ByName[uplink]; l != nil && !sampled[l.Master] {
			if len(sampled) == 0 && kernel.ReadSysctl("/proc/sys/net/bridge/bridge-nf-call-iptables") != "1" {
				return
			}
			p := s.forwarded("the LAN", s.links.Name(l.Master), s.links.Name(l.Master), false)
			p.BridgePort, sampled[l.Master] = s.link(uplink), true
			s.add(p)
		}
	}
}

// localNetwork adds the traffic of one IP version.
func (s *sampler) localNetwork(n *site.Network, gateway netip.Addr) {
	app := gateway.Next()
	if len(n.Members) > 0 {
		app = n.Members[0].Allocation.AddressFor(gateway)
	}
	toNode := hostfirewall.Packet{Hook: hostfirewall.Input, In: s.link(n.Bridge), IPv6: gateway.Is6(), Protocol: uint8(config.UDP)}
	if dhcp := toNode; gateway.Is4() {
		dhcp.Traffic, dhcp.Source, dhcp.Destination = "DHCP", netip.IPv4Unspecified(), netip.AddrFrom4([4]byte{255, 255, 255, 255})
		dhcp.SourcePort, dhcp.DestinationPort = acl.DHCPServerPort+1, acl.DHCPServerPort
		if dhcp.In.Index != 0 {
			offer := dhcp.Answer()
			offer.Source, offer.Destination, offer.Reply = gateway, app, false // Conntrack does not see the offer as a reply to a broadcast.
			s.packets = append(s.packets, dhcp, offer)
		}
	}
	toNode.Traffic, toNode.Source, toNode.Destination, toNode.SourcePort, toNode.DestinationPort = "DNS", app, gateway, clientPort, acl.DNSPort
	if s.takenDNS[firewall.DNSEndpoint{Address: gateway, Protocol: config.UDP}] {
		toNode.DestinationPort, toNode.DNAT = firewall.SpareDNSPort, true
	}
	s.add(toNode)
	s.neighbours(n, app, app.Next())
	if port := n.Uplink(); port != nil && port.Carries(gateway) {
		p := s.forwarded("the outside", n.Bridge, port.Status.Link(), gateway.Is6())
		p.Source = app
		s.add(p)
		s.publishedPorts(n, port, gateway)
	}
}

func (s *sampler) publishedPorts(n *site.Network, port *site.Port, gateway netip.Addr) {
	sampled := 0
	for _, member := range n.Members {
		for _, published := range member.Publish {
			remote := published.Remote.Addr()
			if !member.PublishesOn(port, published) || remote.IsValid() && remote.Is4() != gateway.Is4() {
				continue
			}
			if sampled++; sampled > maxSampledPorts {
				return
			}
			p := s.forwarded("the clients of published ports", port.Status.Link(), n.Bridge, gateway.Is6())
			p.Protocol, p.Source, p.Destination = uint8(published.Protocol), remote, member.Allocation.AddressFor(gateway)
			p.DestinationPort, p.DNAT = published.To, true
			s.add(p)
		}
	}
}

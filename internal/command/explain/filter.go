package explain

import (
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// implicitSteps has the text of a trace's step for each of these implicit rules.
var implicitSteps = map[acl.ID]string{
	acl.GatewayDNS:  "DNS to the gateway always passes",
	acl.DHCP:        "DHCP always passes",
	acl.ForeignDHCP: "only the node serves DHCP on a local network, so its ports are closed to others",
	acl.OverlayPort: "an app cannot send to the VXLAN port of an overlay's peer",
}

// asClient applies the ACL of an interface that opens the connection.
func (t *tracer) asClient(i *site.Interface, server netip.Addr) bool {
	return t.filter(i, config.Out, t.packet(config.Out, server, 0))
}

// asServer applies the ACL of an interface that receives the connection.
func (t *tracer) asServer(i *site.Interface, client netip.Addr) bool {
	return t.filter(i, config.In, t.packet(config.In, client, 0))
}

func (t *tracer) packet(direction config.Direction, remote netip.Addr, role acl.Role) acl.Packet {
	p := acl.Packet{Kind: acl.Connection, Protocol: t.Protocol, Remote: remote, RemoteIs: role, RemotePort: t.Connection.Port, LocalPort: t.SourcePort}
	if direction == config.In {
		p.RemotePort, p.LocalPort = p.LocalPort, p.RemotePort
	}
	if p.Protocol == config.ICMP && remote.Is6() {
		p.Protocol = config.ICMPv6
	}
	return p
}

// filter applies an interface's ACL to a packet, after filling in what the node knows of the remote address.
func (t *tracer) filter(i *site.Interface, direction config.Direction, p acl.Packet) bool {
	for role, has := range map[acl.Role]bool{
		acl.AppAddress | acl.AppLink: t.ownerOf(i.Net, p.Remote) != nil,
		acl.Gateway | acl.Node:       p.Remote == i.Net.GatewayFor(p.Remote),
		acl.Node:                     t.isPortAddress(p.Remote),
		acl.Group:                    isGroup(p.Remote, i.Net),
		acl.OverlayPeer: slices.ContainsFunc(t.Status.Networks, func(n status.Network) bool {
			return n.Overlay != nil && slices.Contains(n.Overlay.Peers, p.Remote)
		}),
	} {
		if has {
			p.RemoteIs |= role
		}
	}
	for _, rule := range i.ACL {
		if slices.Contains(t.Learnt[store.LearntKey(i.Network, rule.Host)], p.Remote) {
			p.Domains = append(p.Domains, rule.Host)
		}
	}
	term := i.Filter().Eval(direction, p)
	if direction == config.In {
		t.serverRule = term.Number
	}
	switch t.lastTerm = term.ID; {
	case term.Number != 0:
		if t.AppID == "" || i.App.ID == t.AppID && (direction == config.In) == t.In {
			t.Rule = term.Number
		}
		t.pass("rule %d of app %q matches: %s", term.Number, i.App.Name, i.ACL[term.Number-1])
	case term.ID == acl.PublishedPort:
		t.pass("no rule of app %q drops it", i.App.Name)
	case term.ID == acl.NoMatch:
		t.pass("no rule of app %q matches", i.App.Name)
	default:
		t.pass("%s", implicitSteps[term.ID])
	}
	return term.Allows()
}

// isGroup reports whether an address is a multicast or broadcast one on a local network.
func isGroup(address netip.Addr, n *site.Network) bool {
	return address.IsMulticast() || n.Subnet.IsValid() && address == n.Usable().Last.Next() || address == netip.AddrFrom4([4]byte{255, 255, 255, 255})
}

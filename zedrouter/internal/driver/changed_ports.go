package driver

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/firewall"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/intent"
)

// changedPort is a TCP, UDP or SCTP port on one of the node's addresses, whose DNAT has changed.
type changedPort struct {
	protocol config.Protocol
	address  netip.AddrPort
	// before and now have the port's old and new forwards, in the address's IP version.
	before, now []firewall.PortForward
}

// changedPorts returns the ports whose DNAT has changed. onlyPorts is true if all other connections are known to agree with the ruleset.
func changedPorts(have, want intent.NATState) (ports []changedPort, onlyPorts bool) {
	// If revisions were skipped, one of them may have been in force without a check of its connections.
	if have.Revision == 0 || have.Revision+1 != want.Revision || have.Tampered ||
		!maps.Equal(have.Zones, want.Zones) || len(have.Published) != len(want.Published) {
		return nil, false
	}
	for address, now := range want.Published {
		before, known := have.Published[address]
		if !known {
			return nil, false
		}
		compare := func(key firewall.ProtocolPort) {
			if slices.Equal(before[key], now[key]) {
				return
			}
			port := changedPort{key.Protocol, netip.AddrPortFrom(address, key.Port), inVersionOf(address, before[key]), inVersionOf(address, now[key])}
			if !slices.Equal(port.before, port.now) {
				ports = append(ports, port)
			}
		}
		for key := range now {
			compare(key)
		}
		for key := range before {
			if now[key] == nil {
				compare(key)
			}
		}
	}
	return ports, true
}

func inVersionOf(address netip.Addr, forwards []firewall.PortForward) []firewall.PortForward {
	return slices.DeleteFunc(slices.Clone(forwards), func(f firewall.PortForward) bool { return f.To.Addr().Is4() != address.Is4() })
}

// filters returns conntrack filters for the port, and whether they match exactly the stale connections. Each filter names a server, so that
// connections with another program's DNAT stay. The kernel's filters cannot match a prefix.
func (p changedPort) filters(links kernel.Links) (list []kernel.ConnectionFilter, exact bool) {
	servers := lists.Map(p.before, func(f firewall.PortForward) netip.AddrPort { return f.To })
	if len(p.now) > 0 {
		// An app that has no link yet has accepted no connection, so none is worth keeping.
		forAll := p.now[0].Remote.Bits() <= 0 || p.address.Addr().IsLoopback()
		if len(p.now) > 1 || !forAll || links.ByName[p.now[0].Link] != nil {
			return nil, false
		}
		servers = append(servers, p.address)
	}
	return lists.Map(servers, func(server netip.AddrPort) kernel.ConnectionFilter {
		return kernel.ConnectionFilter{Protocol: uint8(p.protocol), Destination: p.address, Server: server.Addr(), ServerPort: server.Port()}
	}), len(servers) <= maxFlushes
}

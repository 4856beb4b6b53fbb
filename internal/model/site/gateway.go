package site

import (
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// A parameter named version is any address of the IP version that is meant.

// isConfiguredWayOut reports whether the config alone makes the port a way out: it has a gateway, or is a
// management port that can have an address of this IP version.
func isConfiguredWayOut(p config.Port, version netip.Addr) bool {
	gateway, dynamic := p.Gateway, p.DHCP
	if version.Is6() {
		gateway, dynamic = p.Gateway6, p.SLAAC || p.DHCP6
	}
	static := slices.ContainsFunc(p.Addresses, func(a netip.Prefix) bool { return a.Addr().Is4() == version.Is4() })
	return gateway.IsValid() || p.Management && (static || dynamic || p.Unmanaged)
}

// LearnsGateway reports whether the port leaves its gateway to a DHCP server, a router or another program.
func LearnsGateway(p config.Port, version netip.Addr) bool {
	ignored := p.DHCPOptions.Ignores(config.LeaseGateway)
	if version.Is6() {
		// If the port has a static IPv4 gateway, ignoring the lease's gateway affects only IPv4.
		return p.Unmanaged || (p.SLAAC || p.DHCP6) && (!ignored || p.Gateway.IsValid())
	}
	return p.Unmanaged || p.DHCP && !ignored
}

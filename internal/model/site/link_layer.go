package site

import (
	"crypto/sha256"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// This file has the link-layer facts that the Linux and OVS back ends must agree on.

// GatewayMAC returns the MAC of the network's gateway. It is derived from the gateway's IPv4 address, or else from the IPv6
// subnet, so that it stays the same when a network is replaced. Validation rejects such MACs for apps.
func (n *Network) GatewayMAC() config.MAC {
	mac, sum := config.MAC{0x06, 0x68}, sha256.Sum256([]byte(n.Subnet6.String()))
	if copy(mac[2:], sum[4:]); n.Gateway.IsValid() {
		copy(mac[2:], n.Gateway.AsSlice())
	}
	return mac
}

// UplinkNames returns the names of the veth pair that leads out of the network's switch. One end is in that switch,
// and the other in the bridge of its ports or its gateway.
func (n *Network) UplinkNames() (switchEnd, bridgeEnd string) {
	return reserved.Uplink(n.Number)
}

// HasBridge reports whether the network has a kernel bridge. On OVS, only a local network has one, for its gateway.
func (n *Network) HasBridge() bool { return n.Backend == config.Linux || n.Routed() }

// SingleVLAN reports whether the network is one VLAN, so that no app is a trunk.
func (n *Network) SingleVLAN() bool { return n.VLAN != 0 || n.Tunnelled() }

// Neighbours returns the addresses that `remote: neighbours` matches on a local network, or nil if no rule uses it.
func (n *Network) Neighbours() (addresses []netip.Addr) {
	if !slices.ContainsFunc(n.Members, func(i *Interface) bool {
		return slices.ContainsFunc(i.ACL, func(r config.Rule) bool { return r.Neighbours })
	}) {
		return nil
	}
	for _, member := range n.Members {
		addresses = append(addresses, member.Allocation.Addresses()...)
	}
	for _, ofHost := range n.Hosts {
		addresses = append(addresses, ofHost...)
	}
	return addresses
}

// HasRouter reports whether a local network has an app that may use any address.
func (n *Network) HasRouter() bool { return n.hasRouter }

// Filter returns the interface's ACL.
func (i *Interface) Filter() acl.List {
	return acl.List{Interface: &i.Interface, Network: &i.Net.Network, HasRouter: i.Net.hasRouter}
}

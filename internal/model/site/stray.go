package site

import (
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// A stray packet is one that connection tracking calls invalid, such as the reply to a broadcast
// ping, or TCP whose other direction takes another way. Where no NAT needs its connection, ACLs judge it
// by its own addresses and ports, as if its sender opened a connection with it. That is every stray
// packet on a switch network or an overlay, and an echo reply between two apps of a local network.

// HasRouter reports whether a local network has an app that may use any address.
func (n *Network) HasRouter() bool {
	return n.Routed() && slices.ContainsFunc(n.Members, func(i *Interface) bool { return i.App.Router })
}

// CanMatchStray reports whether a rule can match a stray packet that is judged on the network. The
// back ends write a second form only of such rules. hasRouter is the result of [Network.HasRouter].
func (n *Network) CanMatchStray(rule config.Rule, hasRouter bool) bool {
	if n.Bridged() {
		return rule.Published == 0
	}
	ofEcho := rule.Protocol == 0 || rule.Protocol == config.ICMP || rule.Protocol == config.ICMPv6
	return ofEcho && (hasRouter || !rule.Remote.IsValid() || rule.Remote.Overlaps(n.Subnet) || rule.Remote.Overlaps(n.Subnet6))
}

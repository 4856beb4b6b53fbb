package intent

import (
	"strings"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/firewall"
)

// Switcher says what switches a link's frames: a kernel bridge, or one of OVS's datapaths. It is part of the link's alias.
type Switcher string

// The switchers.
const (
	KernelBridge Switcher = ""
	kernelOVS    Switcher = "ovs "
	UserspaceOVS Switcher = "ovs-userspace "

	aliasStart = "holdfast "
)

// InAlias returns an alias with the switcher in it.
func (c Switcher) InAlias(alias string) string {
	return aliasStart + string(c) + strings.TrimPrefix(alias, aliasStart)
}

// SplitAlias undoes [Switcher.InAlias].
func SplitAlias(alias string) (Switcher, string) {
	for _, c := range []Switcher{kernelOVS, UserspaceOVS} {
		if rest, found := strings.CutPrefix(alias, aliasStart+string(c)); found {
			return c, aliasStart + rest
		}
	}
	return KernelBridge, alias
}

// wantLink adds a link and reports true. For a link on OVS while OVS's datapath is unknown, it keeps the existing link and reports false.
func (b *builder) wantLink(n *site.Network, l Link) bool {
	switch {
	case n.Backend != config.OVS:
	case !b.OVSKnown:
		b.Links.HoldNamed(b.Items, l.LinkName, func(have Link) bool { return have.Settings.Alias == l.Settings.Alias })
		return false
	case b.OVSUserspace:
		l.Settings.SwitchedBy = UserspaceOVS
	default:
		l.Settings.SwitchedBy = kernelOVS
	}
	b.Links.Want(b.Items, l)
	return true
}

// gatewayLink joins OVS to the bridge that has a local network's gateway. It is a veth pair, which survives whatever OVS
// does, unlike an internal port of OVS.
func (b *builder) gatewayLink(n *site.Network) {
	bridgeEnd := b.uplinkPair(n)
	// After DNAT from one app to another, a frame leaves the bridge by the port that it came in on.
	bridgeEnd.Settings.Master, bridgeEnd.Settings.Hairpin = n.Bridge, true
	bridgeEnd.Requires = append(bridgeEnd.Requires, LinkNeed(n.Bridge, "it is a port of that"), firewall.PortSideNeed(bridgeEnd.LinkName))
	b.wantLink(n, bridgeEnd)
}

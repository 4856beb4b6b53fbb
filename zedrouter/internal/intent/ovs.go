package intent

import (
	"math"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/ledger"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/firewall"
)

// The links that the kernel needs for networks on Open vSwitch.

// Switcher says what switches a link's frames: a kernel bridge, or one of OVS's datapaths. It is part of the link's alias.
type Switcher string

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

// OnOVS reports whether a network is to exist on Open vSwitch.
func OnOVS(n *site.Network) bool { return n.Backend == config.OVS && n.Exists() }

func (c HostState) switcherOf(n *site.Network) Switcher {
	switch {
	case n.Backend != config.OVS:
		return KernelBridge
	case c.OVSUserspace:
		return UserspaceOVS
	}
	return kernelOVS
}

// wantLink adds a link and reports true. A link on OVS is kept as it is instead, while OVS's datapath is unknown.
func (b *builder) wantLink(n *site.Network, l Link) bool {
	if l.Settings.SwitchedBy = b.switcherOf(n); n.Backend == config.OVS && !b.OVSKnown {
		b.Links.Hold(b.Items, func(have Link) bool { return have.LinkName == l.LinkName && have.Settings.Alias == l.Settings.Alias })
		return false
	}
	b.Links.Want(b.Items, l)
	return true
}

// gatewayLink joins OVS to the bridge that has a local network's gateway. It is a veth pair, which survives whatever OVS
// does, unlike an internal port of OVS.
func (b *builder) gatewayLink(n *site.Network) {
	near, far := n.UplinkNames()
	b.wantLink(n, Link{
		LinkName: near, Kind: VethType, TwinName: far, MTU: n.LinkMTU,
		Settings: LinkSettings{Alias: uplinkAlias + n.ID, Ready: true}, Requires: []reconcile.Need{firewall.OVSLinkNeed(near)},
	})
	b.wantLink(n, Link{
		LinkName: far, Kind: VethType, MTU: math.MaxUint16,
		Settings: LinkSettings{
			Alias: uplinkAlias + n.ID, Master: n.Bridge, Ready: true,
			Hairpin: slices.ContainsFunc(n.Members, func(i *site.Interface) bool { return len(i.Publish) > 0 }),
		},
		Requires: []reconcile.Need{LinkNeed(near, "it is the other end of that"), LinkNeed(n.Bridge, "it is a port of that"), firewall.PortSideNeed(far)},
	})
}

// ovsClaims returns the ledger's entries that keep these networks' numbers from being used again.
func ovsClaims(networks []*site.Network) map[ledger.Key]bool {
	entries := map[ledger.Key]bool{}
	for _, n := range networks {
		entries[ledger.Key{Kind: ledger.InOVS, Name: n.Bridge}] = true
		for _, member := range n.Members {
			entries[ledger.Key{Kind: ledger.InOVS, Name: member.Allocation.Link()}] = true
		}
	}
	return entries
}

package datapath

import (
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ledger"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/firewall"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/intent"
)

// A forwarding sysctl that is on belongs to holdfast while the ledger has its earlier value, and to another program otherwise.

// maxGuestBridges bounds the bridges of other programs whose addresses a pass reads.
const maxGuestBridges = 64

func ipv4Forwarding(link string) kernel.Setting {
	return kernel.Setting{Link: link, Key: kernel.IPv4Forwarding}
}

func (b *Backend) changedByUs(s kernel.Setting) bool {
	_, noted := b.ledger.Get(s.LedgerKey())
	return noted
}

// readForwarding finds out which forwarding other programs have switched on, or rely on.
func (b *Backend) readForwarding(s *site.Site, h *firewall.Host) {
	b.drivers.Sysctls.HandOver()
	h.NodeWideIPv4, h.NodeWideIPv6 = ipv4Forwarding(kernel.AllLinks).EnabledNodeWide(), intent.ForwardIPv6.EnabledNodeWide()
	for _, name := range b.portLinks(s) {
		// The cached link may be from before the last pass restored the sysctl.
		if link, setting := b.links.ByName[name], ipv4Forwarding(name); link != nil && link.Forwarding && !b.changedByUs(setting) &&
			setting.Read(b.links.Links) == "1" {
			h.ForwardsIPv4 = append(h.ForwardsIPv4, name)
		}
	}
	if b.changedByUs(intent.ForwardIPv6) {
		h.SharesIPv6 = slices.ContainsFunc(h.Bridges[:min(len(h.Bridges), maxGuestBridges)], b.routesIPv6ForGuests)
	} else {
		h.ForwardsIPv6 = intent.ForwardIPv6.Read(b.links.Links) == "1"
	}
}

// portLinks lists the links that the firewall treats as ports. While nim has not reported on some port, the firewall keeps those it has.
func (b *Backend) portLinks(s *site.Site) (names []string) {
	for _, port := range s.Reported {
		names = append(names, port.Interface, port.Bridge)
	}
	if !site.Known(s.Ports) {
		for name, link := range b.links.ByName {
			if !link.MadeByZedrouter() && b.installed().HasPort(name) {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// installed returns the firewall as it was last observed. Before the first pass has observed the firewall, installed does so.
func (b *Backend) installed() firewall.Installed {
	if !b.firewallObserved {
		_, err := b.drivers.Nftables.Observe()
		b.firewallObserved = err == nil
	}
	return b.drivers.Nftables.Has
}

// routesIPv6ForGuests reports whether a bridge looks like the IPv6 gateway of another program's containers or VMs: it has a static global
// address, and only veths and taps as members. No sysctl shows such a program, because the CNI plugins and netavark write nothing if they
// find forwarding on.
func (b *Backend) routesIPv6ForGuests(name string) bool {
	bridge := b.links.ByName[name]
	if bridge.MadeByNim() || !bridge.IPv6 {
		return false
	}
	gateways, _ := b.drivers.Host.FindAddresses(b.links.Links, bridge.Index, func(a kernel.Address) bool {
		return a.Prefix.Addr().Is6() && a.Prefix.Addr().IsGlobalUnicast() && a.Expires.IsZero()
	}, 1)
	if len(gateways) == 0 {
		return false
	}
	for _, link := range b.links.ByIndex {
		if link.Master == bridge.Index && link.Kind != intent.VethType && link.Kind != kernel.TapKind {
			return false
		}
	}
	return true
}

// leaveIPv6Forwarding leaves IPv6 forwarding on for another program, once no network of ours needs it.
func (b *Backend) leaveIPv6Forwarding() {
	key := intent.ForwardIPv6.LedgerKey()
	if !slices.ContainsFunc(b.scopes.Sysctls(), func(s kernel.Setting) bool { return s.LedgerKey() == key }) {
		b.ledger.Forget(key)
	}
}

// forgetEarlierBoot drops the earlier values of sysctls after a reboot, as the node's owner may have set the sysctls since. The firewall
// outlasts every sysctl of ours, so a kernel with neither our firewall nor our links has none of those sysctls.
func (b *Backend) forgetEarlierBoot() {
	if len(b.ledger.Entries(ledger.Setting)) == 0 || b.readLinks() != nil || len(b.links.own) > 0 {
		return
	}
	if objects, err := b.drivers.Nftables.Observe(); err == nil && len(objects) == 0 {
		b.ledger.Prune(func(key ledger.Key) bool { return key.Kind != ledger.Setting })
	}
}

// RecoverLedger finds in the firewall which forwarding holdfast has switched on, so that the node does not begin to route between its ports
// when the ledger is lost. Call it before the first pass.
func (b *Backend) RecoverLedger() {
	if b.readLinks() != nil {
		return
	}
	installed := b.installed()
	for name := range b.links.ByName {
		if guards, nodeWide := installed.GuardsIPv4(name); guards {
			b.drivers.Sysctls.Reclaim(ipv4Forwarding(name), nodeWide)
		}
	}
	if guards, nodeWide := installed.GuardsIPv6(); guards {
		b.drivers.Sysctls.Reclaim(intent.ForwardIPv6, nodeWide)
	}
}

package nim

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ledger"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

const acceptRA = kernel.IPv6Setting + "accept_ra"

// intentInputs is everything that the intent depends on.
type intentInputs struct {
	*topology
	now      hostState
	bondMACs map[string]config.MAC
	// recorded reads the ledger, as [ledger.Ledger.Get] does.
	recorded func(ledger.Key) (before string, found bool)
	// ipv6 is true if the kernel has IPv6, and raMetric is true if it has the sysctl [advertisedMetric].
	ipv6, raMetric bool
}

// intent is what nim wants in the kernel and in its ledger.
type intent struct {
	links     []link
	members   []member
	vlans     []kernel.VLANs
	settings  []kernel.Setting
	addresses []kernel.Address
	routes    []kernel.Route
	rules     []kernel.Rule
	// keepAddresses and keepRoutes match what the kernel makes from router advertisements, and nim must not delete.
	keepAddresses []func(kernel.Address) bool
	keepRoutes    []func(kernel.Route) bool
	// wanted has the ledger entries that are still needed. record and forget list those to add and to drop.
	wanted         map[ledger.Key]bool
	record, forget []ledger.Key
}

// builder collects the items of one intent.
type builder struct {
	intentInputs
	intent
}

// buildIntent computes the intent from its inputs, and changes neither the kernel nor the ledger. Its only side
// effect is to set [bridgePort.refusal].
func buildIntent(in intentInputs) intent {
	b := &builder{in, intent{wanted: map[ledger.Key]bool{}}}
	for _, p := range b.ports {
		switch {
		case p.unavailable != nil:
		case p.Unmanaged:
			// Another program controls the link's up state, so nim must not restore that state, even after the port has left the config.
			b.forget = append(b.forget, kernel.Setting{Link: p.name, Key: kernel.UpSetting}.LedgerKey())
			b.wantUnmanagedRoutes(p)
		default:
			b.prepareForBridge(p)
			b.wantLink(p)
			b.wantAddressing(p)
		}
	}
	for _, bridge := range b.bridges {
		b.wantBridge(bridge)
	}
	return b.intent
}

func (b *builder) set(link, key, value string, needs ...reconcile.Need) {
	s := kernel.Setting{Ownership: kernel.Ownership{For: link, Requires: needs}, Link: link, Key: key, Value: value}
	b.settings, b.wanted[s.LedgerKey()] = append(b.settings, s), true
}

func settingNeed(link, key, why string) reconcile.Need {
	return kernel.Need(kernel.SettingKind, kernel.Setting{Link: link, Key: key}.Name(), why)
}

// wantStrictARP makes a link answer and send ARP only for its own addresses. Its LAN may be another port's too, or use the
// same addresses as a local network.
func (b *builder) wantStrictARP(link string, needs ...reconcile.Need) {
	b.set(link, "arp_ignore", "1", needs...)
	b.set(link, "arp_announce", "2", needs...)
}

// needsLink returns the dependency on the port's interface, if nim has to create the interface.
func (p *port) needsLink(why string) []reconcile.Need {
	if p.isVirtual() {
		return []reconcile.Need{linkNeed(p.name, why)}
	}
	return nil
}

// needsOfVLANOn returns the dependencies of a VLAN whose parent is the port.
func (b *builder) needsOfVLANOn(p *port) []reconcile.Need {
	needs := p.needsLink("it is a VLAN on that")
	if !p.isVirtual() && !p.Unmanaged {
		needs = append(needs, settingNeed(p.name, kernel.UpSetting, "a VLAN cannot be up without its parent"))
		if b.mtu(p) != 0 {
			needs = append(needs, settingNeed(p.name, kernel.MTUSetting, "a VLAN cannot exceed its parent's"))
		}
	}
	return needs
}

// baseMTU returns the MTU that a port has unless a VLAN on it needs more.
func (b *builder) baseMTU(p *port) int {
	switch {
	case p.wantedMTU() != 0 || p.Bond != nil:
		return cmp.Or(p.wantedMTU(), defaultMTU)
	case p.VLAN != nil:
		return b.baseMTU(p.lower[0])
	}
	before, _ := b.recorded(kernel.Setting{Link: p.name, Key: kernel.MTUSetting}.LedgerKey())
	mtu, _ := strconv.Atoi(before)
	return cmp.Or(mtu, p.link.MTU)
}

// mtu returns the MTU to set on a port, or zero if its interface can be left as it is.
func (b *builder) mtu(p *port) int {
	usual := b.baseMTU(p)
	needed := usual
	for _, upper := range p.upper {
		if upper.VLAN != nil && upper.unavailable == nil {
			needed = max(needed, b.mtu(upper))
		}
	}
	if needed == usual && p.wantedMTU() == 0 && !p.isVirtual() {
		return 0
	}
	return needed
}

// bondMAC returns the MAC to set on a bond. An adopted bond keeps the MAC by which its neighbours know it, so it gets none.
func (b *builder) bondMAC(p *port) config.MAC {
	if _, adopted := b.recorded(adoptedEntry(p.name)); p.isForeign() || adopted && p.link != nil {
		return config.MAC{}
	}
	return b.bondMACs[p.name]
}

// wantLink adds what makes the port's interface work at layer 2.
func (b *builder) wantLink(p *port) {
	ownership := kernel.Ownership{For: p.name}
	m := member{Ownership: kernel.Ownership{For: p.name, Requires: p.needsLink("it is that")}, link: p.name}
	bond := p.bond()
	if bond != nil {
		m.master, m.primary = bond.name, bond.lower[0] == p && bond.Bond.Mode == config.ActiveBackup
		m.Requires = append(m.Requires, linkNeed(bond.name, "it is a member of that"))
	}
	needs := p.needsLink("it is set on that")
	if p.untaggedBridgePort() == nil {
		b.members = append(b.members, m)
		needs = append(needs, memberNeed(p.name, "joining or leaving a bond changes it"))
	}
	if acceptsRA := p.acceptsRA() && p.l3Link == p.name; b.ipv6 && !acceptsRA {
		b.set(p.name, acceptRA, "0", p.needsLink("it is set on that")...)
		needs = append(needs, settingNeed(p.name, acceptRA, "the port is to take no address from a router"))
	}
	b.wantStrictARP(p.name, p.needsLink("it is set on that")...)
	if p.isVirtual() {
		b.wanted[adoptedEntry(p.name)] = true
	}
	switch {
	case p.Bond != nil:
		settings := *p.Bond
		settings.Members = nil
		b.links = append(b.links, link{
			Ownership: ownership, name: p.name, kind: kernel.BondKind, bond: settings, mac: b.bondMAC(p), mtu: b.mtu(p), foreign: p.isForeign(),
		})
	case p.VLAN != nil:
		ownership.Requires = b.needsOfVLANOn(p.lower[0])
		b.links = append(b.links, link{
			Ownership: ownership, name: p.name, kind: kernel.VLANKind, parent: p.lower[0].name, tag: p.VLAN.ID, mtu: b.mtu(p), foreign: p.isForeign(),
		})
	case bond != nil:
		// A bond sets its members' MTU, and restores the earlier MTU when they leave. nim may have set that earlier MTU,
		// so keep its ledger entry.
		b.wanted[kernel.Setting{Link: p.name, Key: kernel.MTUSetting}.LedgerKey()] = true
	case b.mtu(p) != 0:
		b.set(p.name, kernel.MTUSetting, strconv.Itoa(b.mtu(p)), needs...)
	}
	if !p.isVirtual() {
		b.set(p.name, kernel.UpSetting, "true", needs...)
	}
}

func (b *builder) wantBridge(bridge *bridge) {
	item := link{
		Ownership: kernel.Ownership{For: bridge.name}, name: bridge.name, kind: kernel.BridgeKind,
		stp: len(bridge.ports) > 1 || len(bridge.BPDUGuard) > 0, lldp: bridge.ForwardLLDP,
	}
	filtering := kernel.VLANs{Link: bridge.name, Ownership: kernel.Ownership{For: bridge.name, Requires: []reconcile.Need{linkNeed(bridge.name, "it is set on that")}}}
	for _, s := range bridge.ports {
		if s.port.unavailable != nil || s.refusal != "" {
			continue
		}
		// The bridge takes the MAC of the port that has addresses, so that its neighbours and its DHCP server see no change.
		if s.port.link != nil && (item.mac == config.MAC{} || s.port.Addressed()) {
			item.mac = s.port.link.MAC
		}
		b.wantBridgePort(s)
		if len(bridge.AccessPorts) > 0 && s.accessVLAN() == 0 {
			filtering.Requires = append(filtering.Requires, kernel.VLANsNeed(s.link, "a trunk would pass nothing"))
		}
	}
	b.links = append(b.links, item)
	exists := linkNeed(bridge.name, "it is set on that")
	b.wantStrictARP(bridge.name, exists)
	if b.ipv6 && !slices.ContainsFunc(bridge.ports, func(s *bridgePort) bool { return bridge.VLAN == 0 && s.port.Addressed() }) {
		b.set(bridge.name, disableIPv6, "1", exists)
	}
	if len(bridge.AccessPorts) > 0 {
		b.vlans = append(b.vlans, filtering)
	}
}

// accessVLAN returns the VLAN of an access port, or zero for a trunk.
func (s *bridgePort) accessVLAN() uint16 {
	return lists.First(s.bridge.AccessPorts, func(a config.AccessPort) bool { return s.port.Matches(a.Port) }).VLAN
}

func (b *builder) wantBridgePort(s *bridgePort) {
	m := member{link: s.link, membership: membership{master: s.bridge.name, bpduGuard: slices.ContainsFunc(s.bridge.BPDUGuard, s.port.Matches)}}
	m.For, m.Requires = s.owner(), append(s.port.needsLink("it is that"), linkNeed(s.bridge.name, "it is a port of that"))
	if s.bridge.VLAN != 0 {
		b.links = append(b.links, link{
			Ownership: kernel.Ownership{For: s.owner(), Requires: b.needsOfVLANOn(s.port)},
			name:      s.link, kind: kernel.VLANKind, parent: s.port.name, tag: s.bridge.VLAN, mtu: b.baseMTU(s.port),
		})
		m.Requires = append(m.Requires, linkNeed(s.link, "it is that"))
	}
	if s.accessVLAN() != 0 {
		m.Requires = append(m.Requires, kernel.VLANsNeed(s.bridge.name, "an access port would be in every VLAN"))
	}
	b.members = append(b.members, m)
	if len(s.bridge.AccessPorts) > 0 {
		ownership := kernel.Ownership{For: s.owner(), Requires: []reconcile.Need{memberNeed(s.link, "only a bridge's port has VLANs")}}
		b.vlans = append(b.vlans, kernel.VLANs{Ownership: ownership, Link: s.link, Access: s.accessVLAN()})
	}
}

package nim

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

const acceptRA = kernel.IPv6Setting + "accept_ra"

// builder collects the items of one intent.
type builder struct {
	*system
	*wiring
	now      view
	bondMACs map[string]config.MAC
	// ipv6 is false on a kernel without it.
	ipv6     bool
	intent   *reconcile.Intent
	expected []kernel.Setting
}

func (b *builder) build() {
	b.vlans.Hold(b.intent, kernel.VLANs.IsActiveTrunk)
	for _, p := range b.ports {
		switch {
		case p.absent != nil:
		case p.Unmanaged:
			// The link's state is now the other program's, also after the port has left the config.
			b.ledger.Forget(kernel.Setting{Link: p.name, Key: kernel.UpSetting}.LedgerKey())
			b.followAddressing(p)
		default:
			b.takeAlong(p)
			b.wantLink(p)
			b.wantAddressing(p)
		}
	}
	for _, bridge := range b.bridges {
		b.wantBridge(bridge)
	}
}

func (b *builder) set(link, key, value string, needs ...reconcile.Need) {
	s := kernel.Setting{Ownership: kernel.Ownership{For: link, Requires: needs}, Link: link, Key: key, Value: value}
	b.settings.Want(b.intent, s)
	b.expected, b.wanted[s.LedgerKey()] = append(b.expected, s), true
}

func settingNeed(link, key, why string) reconcile.Need {
	return kernel.Need(kernel.SettingKind, kernel.Setting{Link: link, Key: key}.Name(), why)
}

// speakForItself keeps a link's ARP to its own addresses. Its LAN may be another port's too, or
// use the addresses of a local network.
func (b *builder) speakForItself(link string, needs ...reconcile.Need) {
	b.set(link, "arp_ignore", "1", needs...)
	b.set(link, "arp_announce", "2", needs...)
}

func (b *builder) wantMember(m member) {
	b.members.Want(b.intent, m)
	b.memberDriver.wanted[m.link] = true
}

// exists lists what must be there before the port's interface can be used.
func (p *port) exists(why string) []reconcile.Need {
	if p.made() {
		return []reconcile.Need{linkNeed(p.name, why)}
	}
	return nil
}

// beneath lists what a VLAN on the port waits for.
func (b *builder) beneath(p *port) []reconcile.Need {
	needs := p.exists("it is a VLAN on that")
	if !p.made() && !p.Unmanaged {
		needs = append(needs, settingNeed(p.name, kernel.UpSetting, "a VLAN cannot be up without its parent"))
		if b.mtu(p) != 0 {
			needs = append(needs, settingNeed(p.name, kernel.MTUSetting, "a VLAN cannot exceed its parent's"))
		}
	}
	return needs
}

// usualMTU is what a port has unless a VLAN on it needs more.
func (b *builder) usualMTU(p *port) int {
	switch {
	case p.wantedMTU() != 0 || p.Bond != nil:
		return cmp.Or(p.wantedMTU(), defaultMTU)
	case p.VLAN != nil:
		return b.usualMTU(p.lower[0])
	}
	before, _ := b.ledger.Get(kernel.Setting{Link: p.name, Key: kernel.MTUSetting}.LedgerKey())
	mtu, _ := strconv.Atoi(before)
	return cmp.Or(mtu, p.link.MTU)
}

// mtu is zero for an interface that can be left as it is.
func (b *builder) mtu(p *port) int {
	usual := b.usualMTU(p)
	needed := usual
	for _, upper := range p.upper {
		if upper.VLAN != nil && upper.absent == nil {
			needed = max(needed, b.mtu(upper))
		}
	}
	if needed == usual && p.wantedMTU() == 0 && !p.made() {
		return 0
	}
	return needed
}

// wantLink adds what makes the port's interface work at layer 2.
func (b *builder) wantLink(p *port) {
	ties := kernel.Ownership{For: p.name}
	m := member{Ownership: kernel.Ownership{For: p.name, Requires: p.exists("it is that")}, link: p.name}
	bond := p.bond()
	if bond != nil {
		m.master, m.primary = bond.name, bond.lower[0] == p && bond.Bond.Mode == config.ActiveBackup
		m.Requires = append(m.Requires, linkNeed(bond.name, "it is a member of that"))
	}
	needs := p.exists("it is set on that")
	if p.untagged() == nil {
		b.wantMember(m)
		needs = append(needs, memberNeed(p.name, "joining or leaving a bond changes it"))
	}
	if listens := p.hearsRouters() && p.holder == p.name; b.ipv6 && !listens {
		b.set(p.name, acceptRA, "0", p.exists("it is set on that")...)
		needs = append(needs, settingNeed(p.name, acceptRA, "the port is to take no address from a router"))
	}
	b.speakForItself(p.name, p.exists("it is set on that")...)
	switch {
	case p.Bond != nil:
		settings := *p.Bond
		settings.Members = nil
		b.links.Want(b.intent, link{Ownership: ties, name: p.name, kind: kernel.BondKind, bond: settings, mac: b.bondMACs[p.name], mtu: b.mtu(p)})
	case p.VLAN != nil:
		ties.Requires = b.beneath(p.lower[0])
		b.links.Want(b.intent, link{Ownership: ties, name: p.name, kind: kernel.VLANKind, parent: p.lower[0].name, tag: p.VLAN.ID, mtu: b.mtu(p)})
	case bond != nil:
		// The bond sets its members' MTU, and gives back what it found, which may be ours.
		key := kernel.Setting{Link: p.name, Key: kernel.MTUSetting}.LedgerKey()
		b.wanted[key] = true
		b.settings.Hold(b.intent, func(s kernel.Setting) bool { return s.LedgerKey() == key })
	case b.mtu(p) != 0:
		b.set(p.name, kernel.MTUSetting, strconv.Itoa(b.mtu(p)), needs...)
	}
	if !p.made() {
		b.set(p.name, kernel.UpSetting, "true", needs...)
	}
}

func (b *builder) wantBridge(bridge *bridge) {
	item := link{
		Ownership: kernel.Ownership{For: bridge.name}, name: bridge.name, kind: kernel.BridgeKind,
		stp: len(bridge.seats) > 1 || len(bridge.BPDUGuard) > 0, lldp: bridge.ForwardLLDP,
	}
	apart := kernel.VLANs{Link: bridge.name, Ownership: kernel.Ownership{For: bridge.name, Requires: []reconcile.Need{linkNeed(bridge.name, "it is set on that")}}}
	for _, s := range bridge.seats {
		if s.port.absent != nil || s.refusal != "" {
			continue
		}
		// With the MAC of the port that has addresses, its neighbours and its DHCP server see no change.
		if s.port.link != nil && (item.mac == config.MAC{} || s.port.Addressed()) {
			item.mac = s.port.link.MAC
		}
		b.wantSeat(s)
		if len(bridge.AccessPorts) > 0 && s.access() == 0 {
			apart.Requires = append(apart.Requires, kernel.VLANsNeed(s.link, "a trunk would pass nothing"))
		}
	}
	b.links.Want(b.intent, item)
	exists := linkNeed(bridge.name, "it is set on that")
	b.speakForItself(bridge.name, exists)
	if b.ipv6 && !slices.ContainsFunc(bridge.seats, func(s *seat) bool { return bridge.VLAN == 0 && s.port.Addressed() }) {
		b.set(bridge.name, disableIPv6, "1", exists)
	}
	if len(bridge.AccessPorts) > 0 {
		b.vlans.Want(b.intent, apart)
	}
}

// access returns the seat's one VLAN, or zero for a trunk.
func (s *seat) access() uint16 {
	if i := slices.IndexFunc(s.bridge.AccessPorts, func(a config.AccessPort) bool { return s.port.Matches(a.Port) }); i >= 0 {
		return s.bridge.AccessPorts[i].VLAN
	}
	return 0
}

func (b *builder) wantSeat(s *seat) {
	m := member{link: s.link, place: place{master: s.bridge.name, guard: slices.ContainsFunc(s.bridge.BPDUGuard, s.port.Matches)}}
	m.For, m.Requires = s.owner(), append(s.port.exists("it is that"), linkNeed(s.bridge.name, "it is a port of that"))
	if s.bridge.VLAN != 0 {
		b.links.Want(b.intent, link{
			Ownership: kernel.Ownership{For: s.owner(), Requires: b.beneath(s.port)},
			name:      s.link, kind: kernel.VLANKind, parent: s.port.name, tag: s.bridge.VLAN, mtu: b.usualMTU(s.port),
		})
		m.Requires = append(m.Requires, linkNeed(s.link, "it is that"))
	}
	if s.access() != 0 {
		m.Requires = append(m.Requires, kernel.VLANsNeed(s.bridge.name, "an access port would be in every VLAN"))
	}
	b.wantMember(m)
	if len(s.bridge.AccessPorts) > 0 {
		ties := kernel.Ownership{For: s.owner(), Requires: []reconcile.Need{memberNeed(s.link, "only a bridge's port has VLANs")}}
		b.vlans.Want(b.intent, kernel.VLANs{Ownership: ties, Link: s.link, Access: s.access()})
	}
}

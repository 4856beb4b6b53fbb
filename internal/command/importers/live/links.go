package live

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/command/importers/draft"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

const (
	defaultMTU = 1500
	defaultMII = 100 * time.Millisecond
	// The reasons for which a link is left alone.
	ofHoldfast  = "they are holdfast's; 'holdfast show' prints the config that it runs"
	ofOthers    = "they are other programs' links"
	unaddressed = "they have no addresses"
)

func (in *importer) importLinks() {
	untouched := map[string][]string{}
	for _, l := range in.Links {
		switch why := in.whyUntouched(l); {
		case l.Name == "lo":
			for _, a := range in.addressesOn(l.Name) {
				in.omit(fmt.Sprintf("address %s on lo", a.Prefix), "the loopback interface cannot be a port")
			}
		case why != "":
			untouched[why], in.untouched[l.Name] = append(untouched[why], l.Name), true
		case in.whyNoPort(l) != "":
			in.omit(in.describe(l), in.whyNoPort(l))
		case in.isMember(l) && len(in.addressesOn(l.Name)) > 0:
			in.omit(in.describe(l), "a bond's member has no addresses of its own")
		case in.isMember(l), in.isPlainParent(l):
			// Its bond or VLAN names it.
		default:
			in.importLink(l)
		}
	}
	for _, why := range slices.Sorted(maps.Keys(untouched)) {
		in.note(draft.Untouched, briefly(untouched[why]), why)
	}
}

// addressesOn returns a link's addresses, except those that the kernel gives every link.
func (in *importer) addressesOn(link string) []kernel.Address {
	return lists.Filter(in.Addresses, func(a kernel.Address) bool {
		ip := a.Prefix.Addr()
		return a.Link == link && (ip.Is4() || !ip.IsLinkLocalUnicast()) && ip != netip.IPv6Loopback() && ip != netip.AddrFrom4([4]byte{127, 0, 0, 1})
	})
}

func (in *importer) membersOf(l Link) []Link {
	return lists.Filter(in.Links, func(member Link) bool { return member.Master == l.Index })
}

func (in *importer) isMember(l Link) bool { return in.byIndex[l.Master].Bond != nil }

func (in *importer) hasVLANs(l Link) bool {
	return slices.ContainsFunc(in.Links, func(v Link) bool { return v.Kind == kernel.VLANKind && v.Peer == l.Index && v.PeerNamespace < 0 })
}

// isPlainParent reports whether a NIC only carries VLANs, and has no setting that would need a port of its own.
func (in *importer) isPlainParent(l Link) bool {
	return l.Wired && len(in.addressesOn(l.Name)) == 0 && l.MTU == defaultMTU && l.MAC == l.PermanentMAC
}

func isCard(l Link) bool { return l.Wired && l.Kind != "veth" }

// isNIC reports whether a link is a card, or a veth that stands for a card on a machine that has none, such as a container.
func (in *importer) isNIC(l Link) bool {
	return isCard(l) || l.Wired && !slices.ContainsFunc(in.Links, isCard) && (l.Master == 0 || in.isMember(l))
}

// whyUntouched says why a link is no part of the machine's own way to its networks, or returns "".
func (in *importer) whyUntouched(l Link) string {
	master := in.byIndex[l.Master]
	idle := len(in.addressesOn(l.Name)) == 0 && l.Master == 0 && !in.hasVLANs(l)
	isUplink := slices.ContainsFunc(in.Routes, func(r kernel.RouteDetails) bool {
		return r.Link == l.Name && r.To.Bits() == 0 && r.Table == unix.RT_TABLE_MAIN
	})
	reachesLAN := func(l Link) bool { return isCard(l) || l.Kind == kernel.BondKind || l.Kind == kernel.VLANKind }
	switch {
	case l.MadeByNim() || l.MadeByZedrouter() || l.MadeForContainer() || master.MadeByNim():
		return ofHoldfast
	case isUplink || in.isMember(l):
	case idle && (in.isNIC(l) || !l.Up && len(in.membersOf(l)) == 0):
		return unaddressed
	case l.Kind == kernel.BridgeKind && !slices.ContainsFunc(in.membersOf(l), reachesLAN),
		l.Kind == "veth" && !in.isNIC(l), l.Kind == kernel.TapKind && len(in.addressesOn(l.Name)) == 0:
		return ofOthers
	}
	return ""
}

// whyNoPort says why holdfast cannot set a link up as a port or as a part of one, or returns "".
func (in *importer) whyNoPort(l Link) string {
	parent, hasParent := in.byIndex[l.Peer]
	switch {
	case l.Kind == kernel.BridgeKind:
		return "a bridge cannot be taken over while it carries traffic; a switch network can replace it"
	case !in.isNIC(l) && l.Kind != kernel.BondKind && l.Kind != kernel.VLANKind:
		return "holdfast sets up only Ethernet, bonds and VLANs; a port with managed: false can follow this link"
	case l.Master != 0 && (!in.isMember(l) || !l.Wired || in.whyNoPort(in.byIndex[l.Master]) != ""):
		return "it is in " + in.byIndex[l.Master].Name
	case !l.Up && !in.isMember(l):
		return "it is down"
	case l.Bond != nil && slices.ContainsFunc(in.membersOf(l), func(member Link) bool { return !member.Wired }):
		return "only Ethernet interfaces can be members of a bond"
	case l.Bond != nil:
		if _, err := draft.NewPort(l.Name, func(p *config.Port) { p.Bond, _ = in.bondOf(l) }); err != nil {
			return err.Error()
		}
	case l.Kind != kernel.VLANKind:
	case l.ServiceTag:
		return "holdfast makes only 802.1Q VLANs"
	case !hasParent || l.PeerNamespace >= 0 || in.whyNoPort(parent) != "":
		return "its parent is not carried over"
	}
	return ""
}

func (in *importer) describe(l Link) string {
	text := strings.TrimSpace(l.Kind + " " + l.Name)
	if addresses := in.addressesOn(l.Name); len(addresses) > 0 {
		text += " with " + briefly(lists.Map(addresses, func(a kernel.Address) string { return a.Prefix.String() }))
	}
	return text
}

func (in *importer) importLink(l Link) {
	usualMTU, usualMAC := defaultMTU, l.PermanentMAC
	p, err := draft.NewPort(l.Name, func(p *config.Port) {
		p.Adopt, p.Optional = true, !l.Running
		if l.Bond != nil {
			p.Bond, usualMAC = in.bondOf(l)
		} else if parent := in.byIndex[l.Peer]; l.Kind == kernel.VLANKind {
			p.VLAN, usualMTU, usualMAC = &config.VLAN{Parent: parent.Name, ID: l.Tag}, parent.MTU, parent.MAC
		}
	})
	if err != nil {
		in.omit(in.describe(l), err.Error())
		return
	}
	in.ports = append(in.ports, p)
	if l.MTU != usualMTU {
		in.omitOnError(fmt.Sprintf("mtu %d of %s", l.MTU, l.Name), p.Try(func(p *config.Port) { p.MTU = uint16(min(l.MTU, 1<<16-1)) }))
	}
	if l.MAC != usualMAC {
		in.omit(fmt.Sprintf("MAC %s of %s", l.MAC, l.Name), fmt.Sprintf("holdfast has no key for it, so after a reboot the MAC is %s", usualMAC))
	}
	if len(l.Options) > 0 {
		in.omit(strings.Join(l.Options, ", ")+" of "+l.Name, "holdfast has no such key, so after a reboot the kernel's default applies")
	}
	if l.Bond != nil && l.Bond.MII.Interval+l.Bond.ARP.Interval == 0 {
		in.note(draft.Review, "bond "+l.Name, fmt.Sprintf("it has no link monitoring, and gets mii every %v", defaultMII))
	}
	if !l.Running {
		in.note(draft.Review, l.Name, "it has no carrier, so the port is optional")
	}
	in.importAddresses(p)
}

// bondOf returns a bond's config, and the MAC that holdfast would give a new bond with that config.
func (in *importer) bondOf(l Link) (*config.Bond, config.MAC) {
	bond, members := l.Bond.Bond, in.membersOf(l)
	if bond.ARP.Interval == 0 {
		bond.MII.Interval, bond.ARP = cmp.Or(bond.MII.Interval, defaultMII), config.ARPMonitor{}
	} else {
		bond.MII = config.MIIMonitor{}
	}
	// The first member gives the bond its MAC. In active-backup it also becomes the primary, and must not cause a failover by that.
	first := lists.First(members, func(member Link) bool { return member.PermanentMAC == l.MAC }).Index
	if bond.Mode == config.ActiveBackup {
		first = cmp.Or(l.Bond.Primary, l.Bond.Active, first)
	}
	members = slices.Concat(lists.Filter(members, func(m Link) bool { return m.Index == first }), lists.Filter(members, func(m Link) bool { return m.Index != first }))
	bond.Members = lists.Map(members, func(member Link) string { return member.Name })
	return &bond, lists.First(members, func(Link) bool { return true }).PermanentMAC
}

// importAddresses tells leases from static addresses by their lifetimes. Some DHCPv4 clients set no lifetime, so the first
// address of a link that has such a client counts as a lease too.
func (in *importer) importAddresses(p *draft.Port) {
	addresses := in.addressesOn(p.Interface)
	permanentLease := in.hasDHCPClient(p.Interface) && !slices.ContainsFunc(addresses, func(a kernel.Address) bool { return a.Prefix.Addr().Is4() && !a.Expires.IsZero() })
	for _, a := range addresses {
		subject := fmt.Sprintf("address %s on %s", a.Prefix, p.Name)
		switch is4 := a.Prefix.Addr().Is4(); {
		case is4 && !p.DHCP && (permanentLease || !a.Expires.IsZero()):
			p.DHCP = true
			in.note(draft.Review, subject, "it is taken for a DHCP lease; holdfast asks for it by the port's MAC, and the server may give another")
		case a.Expires.IsZero():
			in.omitOnError(subject, p.AddAddress(a.Prefix))
		case is4:
			in.omit(subject, "it has a lifetime, and a port has one DHCP lease")
		case a.Prefix.IsSingleIP():
			p.DHCP6 = true
			in.note(draft.Review, subject, "it is taken for a DHCPv6 lease; holdfast has a DUID of its own, so the server may give another")
		default:
			p.SLAAC = true
		}
	}
}

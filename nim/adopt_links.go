package nim

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ledger"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// A port with adopt takes over another program's bond or VLAN by giving it nim's ownership mark. The ledger keeps the link's earlier
// settings, and nim restores them in place of deleting the link.

// linkAsFound has the settings of an adopted link that nim may change.
type linkAsFound struct {
	Group uint32 `json:"group"`
	MTU   int    `json:"mtu"`
	Up    bool   `json:"up"`
	// MII and Primary, the index of a member or zero, are a bond's.
	MII     config.MIIMonitor `json:"mii,omitzero"`
	Primary int               `json:"primary,omitempty"`
}

func adoptedEntry(link string) ledger.Key { return ledger.Key{Kind: ledger.AdoptedLink, Link: link} }

// isForeign reports whether the port is a bond or VLAN whose interface another program has made, and nim has not adopted yet.
func (p *port) isForeign() bool { return p.isVirtual() && p.link != nil && !p.link.MadeByNim() }

// adoptionFault says why a foreign link cannot become the port without being made anew, or returns "".
func (p *port) adoptionFault(links kernel.Links) string {
	l := p.link
	switch {
	case l.Master != 0:
		return "it is in " + links.Name(l.Master)
	case p.VLAN != nil && (l.Kind != kernel.VLANKind || l.ServiceTag || l.Tag != p.VLAN.ID || l.PeerNamespace >= 0 || links.Name(l.Peer) != p.lower[0].name):
		return fmt.Sprintf("it is not VLAN %d on %s", p.VLAN.ID, p.VLAN.Parent)
	case p.VLAN != nil:
		return ""
	case l.Bond == nil:
		return "it is not a bond"
	case !sameExceptMII(l.Bond.Bond, *p.Bond):
		return "its mode, lacp_rate or arp is not as in the config"
	}
	for name, member := range links.ByName {
		if member.Master == l.Index && !slices.ContainsFunc(p.lower, func(lower *port) bool { return lower.name == name }) {
			return "it has members that the config lacks"
		}
	}
	return ""
}

func sameExceptMII(a, b config.Bond) bool {
	a.Members, a.MII, b.Members, b.MII = nil, config.MIIMonitor{}, nil, config.MIIMonitor{}
	return reflect.DeepEqual(a, b)
}

// adopt records a foreign link's settings, and gives the link the ownership mark and the wanted link monitoring.
func (d *linkDriver) adopt(l *kernel.Link, want link) error {
	if l == nil {
		return unix.ENODEV
	}
	found, attrs := linkAsFound{Group: l.Group, MTU: l.MTU, Up: l.Up}, []kernel.Attr{portGroupAttr()}
	if l.Bond != nil {
		found.MII, found.Primary = l.Bond.MII, l.Bond.Primary
		if found.MII != want.bond.MII {
			attrs = append(attrs, kernel.KindAttr(kernel.BondKind, kernel.MIIAttrs(want.bond.MII)...))
		}
	}
	text, err := json.Marshal(found)
	if err != nil {
		return err
	}
	d.ledger.Forget(adoptedEntry(l.Name)) // An entry from before a reboot describes another link.
	d.ledger.Note(adoptedEntry(l.Name), string(text))
	if err := d.ledger.Store(); err != nil {
		// After a crash, a link with the mark and no entry would be taken for nim's own, and deleted.
		return fmt.Errorf("record its settings: %w", err)
	}
	return d.Host.SetLink(l.Name, attrs...)
}

// givesBack reports whether a link is adopted, and the intent needs neither its name, its VLAN tag nor its members. If the intent
// does need them, the config has replaced the link, and the link is deleted like any other.
func (d *linkDriver) givesBack(l *kernel.Link, links kernel.Links) bool {
	if _, adopted := d.ledger.Get(adoptedEntry(l.Name)); !adopted {
		return false
	}
	needed := slices.ContainsFunc(d.wanted, func(w link) bool {
		return w.name == l.Name || w.tag != 0 && w.tag == l.Tag && w.parent == links.Name(l.Peer)
	})
	return !needed && !slices.ContainsFunc(d.wantedMembers, func(m member) bool {
		return links.ByName[m.link] != nil && links.ByName[m.link].Master == l.Index
	})
}

// giveBack restores an adopted link's settings, which removes the ownership mark.
func (d *linkDriver) giveBack(l *kernel.Link, links kernel.Links) error {
	text, _ := d.ledger.Get(adoptedEntry(l.Name))
	found := linkAsFound{MTU: l.MTU, Up: l.Up}
	_ = json.Unmarshal([]byte(text), &found) // With a damaged entry, the link only loses the mark.
	// A VLAN's MTU cannot exceed its parent's, which may not have been restored yet.
	if parent := links.ByName[links.Name(l.Peer)]; l.Kind == kernel.VLANKind && parent != nil && parent.MTU < found.MTU {
		if err := d.Host.SetLink(parent.Name, kernel.Uint32(unix.IFLA_MTU, found.MTU)); err != nil {
			return err
		}
	}
	attrs := []kernel.Attr{kernel.Uint32(unix.IFLA_GROUP, found.Group), kernel.Uint32(unix.IFLA_MTU, found.MTU)}
	if l.Bond != nil {
		var settings []kernel.Attr
		if l.Bond.MII != found.MII {
			settings = kernel.MIIAttrs(found.MII)
		}
		// A bond that had no primary keeps nim's, because clearing the primary can make the kernel fail over.
		if found.Primary != 0 && l.Bond.Primary != found.Primary {
			settings = append(settings, kernel.Uint32(unix.IFLA_BOND_PRIMARY, found.Primary))
		}
		attrs = append(attrs, kernel.KindAttr(kernel.BondKind, settings...))
	}
	return d.Host.SetLinkUp(l.Name, found.Up, attrs...)
}

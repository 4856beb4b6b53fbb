package nim

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ledger"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

const linkKind = "link"

// The spanning tree settings of our bridges. Times are in hundredths of a second, and are the shortest that 802.1D allows.
// They apply only while the bridge is the root, and its priority makes it the last choice for root.
const (
	stpForwardDelay = 400
	stpMaxAge       = 600
	ageingTime      = 30_000
	stpPriority     = 0xf000
)

// link is a bond, VLAN or bridge that nim makes.
type link struct {
	kernel.Ownership
	name, kind string
	// parent and tag are a VLAN's, and bond has a bond's settings but not its members. A change of these replaces the link.
	parent string
	tag    uint16
	bond   config.Bond
	// mac and mtu are zero to leave them as they are.
	mac       config.MAC
	mtu       int
	stp, lldp bool
	down      bool
	// foreign is true of a link that another program has made, and that nim is to adopt.
	foreign bool
}

func (l link) Name() string { return l.name }

func linkNeed(name, why string) reconcile.Need { return kernel.Need(linkKind, name, why) }

type linkDriver struct {
	kernel.SerialDriver[link]
	ledger *ledger.Ledger
	// wanted and wantedMembers are those of the present intent.
	wanted        []link
	wantedMembers []member
}

func portGroupAttr() kernel.Attr { return kernel.Uint32(unix.IFLA_GROUP, reserved.PortGroup) }

func (d *linkDriver) Observe() (map[string]link, error) {
	links, err := d.Host.Links()
	observed := map[string]link{}
	for name, l := range links.ByName {
		if !l.MadeByNim() && !slices.ContainsFunc(d.wanted, func(w link) bool { return w.foreign && w.name == name }) {
			continue
		}
		item := link{
			Ownership: kernel.Ownership{For: name}, name: name, kind: l.Kind, tag: l.Tag, mac: l.MAC, mtu: l.MTU,
			stp: l.Bridge.STP, lldp: l.Bridge.ForwardMask&kernel.ForwardLLDP != 0, down: !l.Up, foreign: !l.MadeByNim(),
		}
		if l.Kind == kernel.VLANKind {
			item.parent = links.Name(l.Peer)
		} else if l.Bond != nil {
			item.bond = l.Bond.Bond
		}
		observed[name] = item
	}
	return observed, err
}

func (*linkDriver) Compare(have, want link) reconcile.Difference {
	if have.foreign {
		return reconcile.Update // [port.adoptionFault] has found it to fit.
	}
	if have.kind != want.kind || have.parent != want.parent || have.tag != want.tag || !reflect.DeepEqual(have.bond, want.bond) {
		return reconcile.Replace
	}
	return kernel.UpdateUnless((want.mac == config.MAC{} || have.mac == want.mac) && (want.mtu == 0 || have.mtu == want.mtu) &&
		have.stp == want.stp && have.lldp == want.lldp && have.down == want.down)
}

// Conflicts reports whether two links have the same VLAN tag on the same parent.
func (*linkDriver) Conflicts(leaving, want link) bool {
	return want.tag != 0 && leaving.tag == want.tag && leaving.parent == want.parent
}

func (d *linkDriver) change(links kernel.Links, change reconcile.Change[link]) error {
	if change.Want == nil {
		return d.remove(links, links.ByName[change.Have.name])
	}
	want := *change.Want
	var err error
	if change.Have == nil {
		err = d.create(links, want)
	} else if change.Have.foreign {
		err = d.adopt(links.ByName[want.name], want)
	}
	if err != nil {
		return err
	}
	var attrs []kernel.Attr
	// Setting the MAC, even to what it is, empties the link's neighbour table.
	if want.mac != (config.MAC{}) && (change.Have == nil || change.Have.mac != want.mac) {
		attrs = append(attrs, kernel.Bytes(unix.IFLA_ADDRESS, want.mac[:]...))
	}
	if want.mtu != 0 {
		attrs = append(attrs, kernel.Uint32(unix.IFLA_MTU, want.mtu))
	}
	if want.kind == kernel.BridgeKind {
		stp, mask := 0, uint16(0)
		if want.stp {
			stp = 1
		}
		if want.lldp {
			mask = kernel.ForwardLLDP
		}
		// Set the ageing time too. Spanning tree shortens it for a while, and it would stay short if spanning tree were turned off then.
		attrs = append(attrs, kernel.KindAttr(want.kind, kernel.Uint32(unix.IFLA_BR_STP_STATE, stp),
			kernel.Uint32(unix.IFLA_BR_AGEING_TIME, ageingTime), kernel.Uint16(unix.IFLA_BR_GROUP_FWD_MASK, mask)))
	}
	return d.Host.SetLinkUp(want.name, true, attrs...)
}

func (d *linkDriver) remove(links kernel.Links, l *kernel.Link) error {
	switch {
	case !l.MadeByNim():
		return nil
	case d.givesBack(l, links):
		return d.giveBack(l, links)
	}
	return d.Host.DeleteLink(l.Name)
}

// create creates a link. It starts down, and has its ownership mark from the start.
func (d *linkDriver) create(links kernel.Links, want link) error {
	var option string
	d.ledger.Forget(adoptedEntry(want.name))
	attrs := []kernel.Attr{portGroupAttr()}
	switch want.kind {
	case kernel.BondKind:
		attrs, option = append(attrs, kernel.BondAttr(want.bond)), "CONFIG_BONDING"
	case kernel.VLANKind:
		parent, err := links.Index(want.parent)
		if err != nil {
			return err
		}
		for name, other := range links.ByName {
			if other.Kind == kernel.VLANKind && other.Peer == parent && other.Tag == want.tag && !other.MadeByNim() {
				return fmt.Errorf("another program has VLAN %d on %s already, as %s", want.tag, want.parent, name)
			}
		}
		attrs = append(attrs, kernel.Uint32(unix.IFLA_LINK, parent), kernel.KindAttr(want.kind, kernel.Uint16(unix.IFLA_VLAN_ID, want.tag)))
		option = "CONFIG_VLAN_8021Q"
	default:
		attrs = append(attrs, kernel.NewBridgeAttr(kernel.Uint32(unix.IFLA_BR_FORWARD_DELAY, stpForwardDelay),
			kernel.Uint32(unix.IFLA_BR_MAX_AGE, stpMaxAge), kernel.Uint16(unix.IFLA_BR_PRIORITY, stpPriority)))
		option = "CONFIG_BRIDGE"
	}
	if err := kernel.NeedsOption(option, d.Host.AddLink(want.name, attrs...)); err != nil {
		return err
	}
	// The link accepts no router advertisements unless a setting turns them on later.
	return kernel.IgnoreAbsent(kernel.WriteSysctl(kernel.SysctlPath("ipv6", want.name, "accept_ra"), "0"))
}

const memberKind = "master"

// member is a link's membership of one of nim's bonds or bridges. With no master, the link must be in none of them.
type member struct {
	kernel.Ownership
	link string
	membership
}

type membership struct {
	master string
	// bpduGuard applies in a bridge, and primary in a bond.
	bpduGuard, primary bool
}

func (m member) Name() string { return "of " + m.link }

func memberNeed(link, why string) reconcile.Need {
	return kernel.Need(memberKind, member{link: link}.Name(), why)
}

type memberDriver struct {
	kernel.SerialDriver[member]
	ledger *ledger.Ledger
	// links has the members of the present intent.
	links *linkDriver
}

func (d *memberDriver) Observe() (map[string]member, error) {
	links, err := d.Host.Links()
	observed := map[string]member{}
	for name, l := range links.ByName {
		m, master := member{Ownership: kernel.Ownership{For: name}, link: name}, links.ByIndex[l.Master]
		// A bond that is given back keeps its members.
		if master.MadeByNim() && !d.links.givesBack(master, links) {
			m.membership = membership{master.Name, l.AsPort.BPDUGuard, master.Bond != nil && master.Bond.Primary == l.Index}
		}
		// zedrouter puts a link of its own in each bridge.
		if m.master != "" && !l.MadeByZedrouter() || slices.ContainsFunc(d.links.wantedMembers, func(w member) bool { return w.link == name }) {
			observed[m.Name()] = m
		}
	}
	return observed, err
}

func (*memberDriver) Compare(have, want member) reconcile.Difference {
	// A primary that is not wanted needs no change: the bond drops it when another member is made the primary.
	have.primary = have.primary && want.primary
	return kernel.UpdateUnless(have.membership == want.membership)
}

func (d *memberDriver) change(links kernel.Links, change reconcile.Change[member]) error {
	want := change.Want
	if want == nil {
		want = &member{link: change.Have.link}
	}
	l := links.ByName[want.link]
	if l == nil {
		return unix.ENODEV
	}
	if links.ByIndex[l.Master].MadeByNim() && links.Name(l.Master) != want.master {
		if err := d.Host.SetLink(l.Name, kernel.Uint32(unix.IFLA_MASTER, 0)); err != nil {
			return err
		}
	}
	master := links.ByName[want.master]
	switch {
	case want.master == "":
		return nil
	case master == nil:
		return unix.ENODEV
	case l.Master != 0 && !links.ByIndex[l.Master].MadeByNim():
		return fmt.Errorf("another program has put it in %s", links.Name(l.Master))
	case master.Bond != nil:
		return d.joinBond(l, master, want.primary)
	}
	if err := d.Host.SetLink(l.Name, kernel.Uint32(unix.IFLA_MASTER, master.Index)); err != nil {
		return err
	}
	return d.Host.SetLink(l.Name, kernel.PortAttr(kernel.Flag(unix.IFLA_BRPORT_GUARD, want.bpduGuard)))
}

func (d *memberDriver) joinBond(l, bond *kernel.Link, primary bool) error {
	if l.Master != bond.Index {
		// A link must be down to join a bond. The bond brings it up, and takes it down when it leaves, so record its state
		// first.
		d.ledger.Note(kernel.Setting{Link: l.Name, Key: kernel.UpSetting}.LedgerKey(), strconv.FormatBool(l.Up))
		_ = d.ledger.Store() // Tried again, and reported, after the pass.
		if err := d.Host.SetLinkUp(l.Name, false); err != nil {
			return err
		}
		if err := d.Host.SetLink(l.Name, kernel.Uint32(unix.IFLA_MASTER, bond.Index)); err != nil {
			return err
		}
	}
	if !primary {
		return nil
	}
	return d.Host.SetLink(bond.Name, kernel.KindAttr(kernel.BondKind, kernel.Uint32(unix.IFLA_BOND_PRIMARY, l.Index)))
}

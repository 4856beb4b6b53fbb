package nim

import (
	"fmt"
	"reflect"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

const linkKind = "link"

// The spanning tree settings of our bridges. Times are in hundredths of a second, and are the shortest that 802.1D allows.
// They apply only while the bridge is the root, which its priority makes the last choice.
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
	// parent and tag are a VLAN's, and bond is without members. They cannot change.
	parent string
	tag    uint16
	bond   config.Bond
	// mac and mtu are zero where any will do.
	mac       config.MAC
	mtu       int
	stp, lldp bool
	down      bool
}

func (l link) Name() string { return l.name }

func linkNeed(name, why string) reconcile.Need { return kernel.Need(linkKind, name, why) }

type linkDriver struct{ kernel.SerialDriver[link] }

func newLinkDriver(host *kernel.Host) *linkDriver {
	d := &linkDriver{}
	d.SerialDriver = kernel.SerialDriver[link]{Host: host, Change: d.change}
	return d
}

func (d *linkDriver) Observe() (map[string]link, error) {
	links, err := d.Host.Links()
	observed := map[string]link{}
	for name, l := range links.ByName {
		if !l.MadeByNim() {
			continue
		}
		item := link{
			Ownership: kernel.Ownership{For: name}, name: name, kind: l.Kind, tag: l.Tag, mac: l.MAC, mtu: l.MTU,
			stp: l.Bridge.STP, lldp: l.Bridge.ForwardMask&kernel.ForwardLLDP != 0, down: !l.Up,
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
	if have.kind != want.kind || have.parent != want.parent || have.tag != want.tag || !reflect.DeepEqual(have.bond, want.bond) {
		return reconcile.Replace
	}
	return kernel.UpdateUnless((want.mac == config.MAC{} || have.mac == want.mac) && (want.mtu == 0 || have.mtu == want.mtu) &&
		have.stp == want.stp && have.lldp == want.lldp && have.down == want.down)
}

// Conflicts is true of two links for one VLAN.
func (*linkDriver) Conflicts(leaving, want link) bool {
	return want.tag != 0 && leaving.tag == want.tag && leaving.parent == want.parent
}

func (d *linkDriver) change(links kernel.Links, change reconcile.Change[link]) error {
	if change.Want == nil {
		if !links.ByName[change.Have.name].MadeByNim() {
			return nil
		}
		return d.Host.DeleteLink(change.Have.name)
	}
	want := *change.Want
	if change.Have == nil {
		if err := d.create(links, want); err != nil {
			return err
		}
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
		// Spanning tree shortens the ageing time for a while, and would leave it so if it ended then.
		attrs = append(attrs, kernel.KindAttr(want.kind, kernel.Uint32(unix.IFLA_BR_STP_STATE, stp),
			kernel.Uint32(unix.IFLA_BR_AGEING_TIME, ageingTime), kernel.Uint16(unix.IFLA_BR_GROUP_FWD_MASK, mask)))
	}
	return d.Host.SetLinkUp(want.name, true, attrs...)
}

// create creates a link. It starts down, and has its owner tag from the start.
func (d *linkDriver) create(links kernel.Links, want link) error {
	var option string
	attrs := []kernel.Attr{kernel.Uint32(unix.IFLA_GROUP, reserved.PortGroup)}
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

package kernel

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/oplog"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

const (
	// nativeVLAN holds the untagged frames of trunks.
	nativeVLAN = 1
	lastVLAN   = 4094
	// mixed stands for an observed set of VLANs that we would never ask for.
	mixed = 0xffff

	noVLANs = MissingOption("CONFIG_BRIDGE_VLAN_FILTERING")
)

// VLANs is an item of VLAN filtering. On a bridge it turns filtering on. On a bridge's port it says which VLANs the port is
// in.
type VLANs struct {
	Ownership
	Link string
	// Access is the VLAN of an access port, which is untagged. Zero makes the port a trunk of all VLANs.
	Access uint16
	// filtering is true of an observed port whose bridge has VLAN filtering on.
	filtering bool
}

// Name implements [reconcile.Item].
func (v VLANs) Name() string { return "on " + v.Link }

// VLANsNeed is the dependence of another item on a link's VLANs.
func VLANsNeed(link, why string) reconcile.Need {
	return Need(VLANsKind, VLANs{Link: link}.Name(), why)
}

// IsActiveTrunk reports whether the item is a trunk port whose bridge has VLAN filtering on. Deleting the item would block all
// traffic on the port, so keep it among the intended items until filtering is off on the bridge.
func (v VLANs) IsActiveTrunk() bool { return v.filtering && v.Access == 0 }

// vlanEntry is struct bridge_vlan_info.
type vlanEntry struct{ flags, id uint16 }

const untagged = nl.BRIDGE_VLAN_INFO_PVID | nl.BRIDGE_VLAN_INFO_UNTAGGED

func vlanRange(flags, first, last uint16) []vlanEntry {
	return []vlanEntry{{flags | nl.BRIDGE_VLAN_INFO_RANGE_BEGIN, first}, {flags | nl.BRIDGE_VLAN_INFO_RANGE_END, last}}
}

func (v VLANs) entries() []vlanEntry {
	if v.Access != 0 {
		return []vlanEntry{{untagged, v.Access}}
	}
	return append([]vlanEntry{{untagged, nativeVLAN}}, vlanRange(0, nativeVLAN+1, lastVLAN)...)
}

// vlanHeader is a struct br_vlan_msg that asks for the link with an index.
type vlanHeader int

func (vlanHeader) Len() int { return 8 }

func (h vlanHeader) Serialize() []byte {
	return binary.NativeEndian.AppendUint32([]byte{unix.AF_BRIDGE, 0, 0, 0}, uint32(h))
}

// listVLANs returns the VLANs of one bridge port. It returns none for a link that is no longer a bridge port.
func (c *Conn) listVLANs(index int) ([]vlanEntry, error) {
	const entry, entryInfo, entryRange = 1, 1, 2 // BRIDGE_VLANDB_ENTRY, and its attributes INFO and RANGE.
	return Dump(func() (entries []vlanEntry, err error) {
		err = c.dump(unix.RTM_GETVLAN, func(message []byte) {
			for kind, attrs := range Attributes(message[vlanHeader(0).Len():]) {
				switch info, last := Attribute(attrs, entryInfo), numberOf(Attribute(attrs, entryRange)); {
				case kind != entry || len(info) < 4:
				case last == 0:
					entries = append(entries, vlanEntry{nativeUint16(info), nativeUint16(info[2:])})
				default:
					entries = append(entries, vlanRange(nativeUint16(info), nativeUint16(info[2:]), uint16(last))...)
				}
			}
		}, vlanHeader(index))
		if errors.Is(err, unix.EINVAL) {
			return nil, nil
		}
		return entries, IgnoreAbsent(err)
	})
}

// changeVLANs adds VLANs to a link if request is RTM_SETLINK, and deletes them if it is RTM_DELLINK.
func (c *Conn) changeVLANs(request int, link *Link, entries []vlanEntry) error {
	header := nl.NewIfInfomsg(unix.AF_BRIDGE)
	header.Index = int32(link.Index)
	var attrs []Attr
	if link.Kind == BridgeKind {
		attrs = append(attrs, Uint16(nl.IFLA_BRIDGE_FLAGS, nl.BRIDGE_FLAGS_SELF))
	}
	for _, entry := range entries {
		attrs = append(attrs, Bytes(nl.IFLA_BRIDGE_VLAN_INFO, binary.NativeEndian.AppendUint16(nl.Uint16Attr(entry.flags), entry.id)...))
	}
	return oplog.Step(c.change(request, 0, header, Nested(unix.IFLA_AF_SPEC, attrs...)), func() string {
		return map[int]string{unix.RTM_SETLINK: "add", unix.RTM_DELLINK: "delete"}[request] + " VLANs of " + link.Name
	})
}

type vlansDriver struct {
	SerialDriver[VLANs]
	Observed[VLANs]
	ours  func(link, master *Link) bool
	links LinkFollower
}

// NewVLANsDriver returns a driver for the VLANs on our bridges and bridge ports. A [Host] can have only one such driver.
func NewVLANsDriver(h *Host, ours func(link, master *Link) bool) reconcile.Driver[VLANs] {
	return &vlansDriver{SerialDriver: SerialDriver[VLANs]{h, h.setVLANs}, ours: ours}
}

func (*vlansDriver) Compare(have, want VLANs) reconcile.Difference {
	return UpdateUnless(have.Access == want.Access)
}

func (d *vlansDriver) Observe() (map[string]VLANs, error) {
	links, err := d.Host.Links()
	if err != nil {
		return nil, err
	}
	names, _ := d.links.Update(links)
	stale, all := d.Host.staleVLANs.take()
	for index := range stale {
		names = append(names, links.Name(index))
	}
	bridges := map[int]bool{}
	for _, name := range names {
		if link := links.ByName[name]; link != nil && link.Bridge.SupportsVLANFiltering {
			bridges[link.Index] = true
		}
	}
	if all || len(bridges) > 0 {
		for name, link := range links.ByName {
			if all || bridges[link.Master] {
				names = append(names, name)
			}
		}
	}
	for _, name := range names {
		if d.Delete(VLANs{Link: name}.Name()); links.ByName[name] != nil && err == nil {
			err = d.read(links.ByName[name], links.ByIndex[links.ByName[name].Master])
		}
	}
	if err != nil {
		d.Host.staleVLANs.addAll()
	}
	return d.Items, err
}

func (d *vlansDriver) read(link, master *Link) error {
	if !d.ours(link, master) {
		return nil
	}
	item := VLANs{Ownership: Ownership{For: link.Name}, Link: link.Name}
	if link.Bridge.VLANFiltering {
		d.Put(item)
	}
	if master == nil || !master.Bridge.SupportsVLANFiltering {
		return nil
	}
	entries, err := d.Host.listVLANs(link.Index)
	if len(entries) == 0 {
		return err
	}
	if item.filtering = master.Bridge.VLANFiltering; !slices.Equal(entries, item.entries()) {
		if item.Access = entries[0].id; !slices.Equal(entries, item.entries()) {
			item.Access = mixed
		}
		item.Requires = []reconcile.Need{VLANsNeed(master.Name, "without that the port would be in every VLAN")}
	}
	d.Put(item)
	return err
}

func (c *Conn) setVLANs(links Links, change reconcile.Change[VLANs]) error {
	item := change.Want
	if item == nil {
		item = change.Have
	}
	link := links.ByName[item.Link]
	if link == nil {
		return unix.ENODEV
	}
	if link.Kind == BridgeKind {
		return c.setVLANFiltering(link, change.Want != nil)
	}
	if master := links.ByIndex[link.Master]; master != nil && !master.Bridge.SupportsVLANFiltering {
		return noVLANs
	}
	if change.Have != nil && link.Master != 0 {
		// Delete exactly the present VLANs, as the kernel stops deleting a range at the first VLAN that the port is not in.
		present, err := c.listVLANs(link.Index)
		if err = errors.Join(err, c.changeVLANs(unix.RTM_DELLINK, link, present)); err != nil {
			return err
		}
	}
	if change.Want == nil {
		return nil
	}
	return c.changeVLANs(unix.RTM_SETLINK, link, item.entries())
}

// setVLANFiltering turns VLAN filtering on or off. The bridge itself joins the native VLAN, so that its own addresses stay
// reachable by the untagged frames of its trunks.
func (c *Conn) setVLANFiltering(bridge *Link, on bool) error {
	if !bridge.Bridge.SupportsVLANFiltering {
		return noVLANs
	}
	if err := c.changeVLANs(unix.RTM_SETLINK, bridge, VLANs{Access: nativeVLAN}.entries()); err != nil {
		return err
	}
	return c.SetLink(bridge.Name, KindAttr(BridgeKind, Flag(unix.IFLA_BR_VLAN_FILTERING, on)))
}

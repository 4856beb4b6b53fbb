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

	compressedVLANs = 1 << 2 // RTEXT_FILTER_BRVLAN_COMPRESSED
	noVLANs         = MissingOption("CONFIG_BRIDGE_VLAN_FILTERING")
)

// VLANs is an item of VLAN filtering. On a bridge it turns filtering on. On a bridge's port it says which VLANs the port is
// in.
type VLANs struct {
	Ownership
	Link string
	// Access is the port's one VLAN, untagged. With zero it is a trunk of all.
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

// IsActiveTrunk reports whether the item is a trunk that would pass nothing if it were deleted now. Hold such items in the
// intent, so that they are deleted only after filtering is off on their bridge.
func (v VLANs) IsActiveTrunk() bool { return v.filtering && v.Access == 0 }

// vlanEntry is struct bridge_vlan_info.
type vlanEntry struct{ flags, id uint16 }

const untagged = nl.BRIDGE_VLAN_INFO_PVID | nl.BRIDGE_VLAN_INFO_UNTAGGED

func vlanRange(first, last uint16) []vlanEntry {
	return []vlanEntry{{nl.BRIDGE_VLAN_INFO_RANGE_BEGIN, first}, {nl.BRIDGE_VLAN_INFO_RANGE_END, last}}
}

func (v VLANs) entries() []vlanEntry {
	if v.Access != 0 {
		return []vlanEntry{{untagged, v.Access}}
	}
	return append([]vlanEntry{{untagged, nativeVLAN}}, vlanRange(nativeVLAN+1, lastVLAN)...)
}

func (c *Conn) listVLANs() (map[int][]vlanEntry, error) {
	messages, err := Dump(func() ([][]byte, error) {
		return c.request(unix.RTM_GETLINK, unix.NLM_F_DUMP, nl.NewIfInfomsg(unix.AF_BRIDGE), Uint32(unix.IFLA_EXT_MASK, compressedVLANs)).
			Execute(unix.NETLINK_ROUTE, unix.RTM_NEWLINK)
	})
	entries := map[int][]vlanEntry{}
	for _, message := range messages {
		index := int(nl.DeserializeIfInfomsg(message).Index)
		for kind, info := range Attributes(Attribute(message[unix.SizeofIfInfomsg:], unix.IFLA_AF_SPEC)) {
			if kind == nl.IFLA_BRIDGE_VLAN_INFO {
				entries[index] = append(entries[index], vlanEntry{nativeUint16(info), nativeUint16(info[2:])})
			}
		}
	}
	return entries, err
}

// changeVLANs adds with RTM_SETLINK, and deletes with RTM_DELLINK.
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

// NewVLANsDriver returns a driver for the VLANs on the bridges and bridge ports that are ours.
// Needs are for it to give.
func NewVLANsDriver(h *Host, ours func(link, master *Link) bool) reconcile.Driver[VLANs] {
	return &listedDriver[VLANs]{
		SerialDriver: SerialDriver[VLANs]{h, h.setVLANs}, subject: LinkSubject, isOwn: func(*VLANs) bool { return true },
		list: func() ([]VLANs, error) {
			return withLinks(h, func(links Links) ([]VLANs, error) { return h.readVLANs(links, ours) })
		},
		same: func(a, b VLANs) bool { return a.Access == b.Access },
	}
}

func (c *Conn) readVLANs(links Links, ours func(link, master *Link) bool) (items []VLANs, err error) {
	var entries map[int][]vlanEntry
	for _, link := range links.ByIndex {
		master := links.ByIndex[link.Master]
		if !ours(link, master) {
			continue
		}
		item := VLANs{Ownership: Ownership{For: link.Name}, Link: link.Name}
		if link.Bridge.VLANFiltering {
			items = append(items, item)
		}
		if master == nil || !master.Bridge.SupportsVLANFiltering {
			continue
		}
		if entries == nil {
			if entries, err = c.listVLANs(); err != nil {
				return nil, err
			}
		}
		own := entries[link.Index]
		if len(own) == 0 {
			continue
		}
		if item.filtering = master.Bridge.VLANFiltering; !slices.Equal(own, item.entries()) {
			if item.Access = own[0].id; !slices.Equal(own, item.entries()) {
				item.Access = mixed
			}
			item.Requires = []reconcile.Need{VLANsNeed(master.Name, "without that the port would be in every VLAN")}
		}
		items = append(items, item)
	}
	return items, nil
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
		// The kernel stops at the first VLAN of a range that the port is not in.
		present, err := c.listVLANs()
		if err = errors.Join(err, c.changeVLANs(unix.RTM_DELLINK, link, present[link.Index])); err != nil {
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

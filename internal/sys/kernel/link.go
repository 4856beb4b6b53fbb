package kernel

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"iter"
	"os"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

const skipStatistics = 1 << 3 // RTEXT_FILTER_SKIP_STATS

// The kernel's names for kinds of link.
const (
	BridgeKind = "bridge"
	BondKind   = "bond"
	VLANKind   = "vlan"
	TapKind    = "tun"
)

// Link is what holdfast reads of a network interface.
type Link struct {
	Index int
	Name  string
	// Kind is the driver of a virtual link, such as "bridge", "veth" or "tun".
	Kind  string
	Group uint32
	Alias string
	MAC   config.MAC
	MTU   int
	// MaxMTU is zero if the driver names none.
	MaxMTU int
	Master int
	// Up is the administrative state. Running is the operational state: whether the link passes packets.
	Up, Running bool
	// CarrierChanges counts the changes of carrier, and so reveals a flap between two listings.
	CarrierChanges int
	// Peer is the index of a veth's other end, and PeerNamespace that end's namespace ID, or -1.
	Peer, PeerNamespace int
	// Forwarding is true if IPv4 packets that come in on the link are routed on.
	Forwarding bool
	// IPv6 is true unless IPv6 is disabled on the link. IPv6Router is true if the link's IPv6 forwarding sysctl is on.
	IPv6, IPv6Router bool
	// PermanentMAC is the MAC that the link has when nobody changes it.
	PermanentMAC config.MAC
	// Tag is the VLAN ID of a VLAN link. For such a link, Peer is the index of the parent link.
	Tag uint16
	// ServiceTag is true of a VLAN link whose protocol is 802.1ad, not 802.1Q.
	ServiceTag bool
	// MultiQueue is true of a tap that can be opened once for each of several queues.
	MultiQueue bool
	Bridge     BridgeSettings
	VXLAN      VXLAN
	// AsPort has the link's bridge port settings, if its master is a bridge.
	AsPort BridgePort
	// Bond is nil unless the link is a bond.
	Bond *BondSettings
}

// IsEthernet reports whether a link of the node is a wired NIC, or a veth, which is what a node in a container has.
func (l *Link) IsEthernet() bool {
	_, noRadio := os.Stat("/sys/class/net/" + l.Name + "/wireless")
	return (l.Kind == "" || l.Kind == "veth" || l.Kind == "dsa") && l.MAC != config.MAC{} && noRadio != nil
}

// Links is all links of a namespace at one moment.
type Links struct {
	ByName  map[string]*Link
	ByIndex map[int]*Link
	// history has the name of each link that has changed, in order. It extends the history of any earlier Links with the same historyID.
	history   []string
	historyID uint64
}

// Name returns the name of a link, or "" if there is none with that index.
func (l Links) Name(index int) string {
	if link := l.ByIndex[index]; link != nil {
		return link.Name
	}
	return ""
}

// Index returns the index of a link.
func (l Links) Index(name string) (int, error) {
	if link := l.ByName[name]; link != nil {
		return link.Index, nil
	}
	return 0, fmt.Errorf("interface %s: %w", name, unix.ENODEV)
}

// Links lists the links. The library's own listing lacks some attributes and decodes many others.
func (c *Conn) Links() (Links, error) { return c.FindLinks(func(*Link) bool { return true }) }

// FindLinks lists the links for which keep returns true, and holds no others in memory. keep must not use the connection.
func (c *Conn) FindLinks(keep func(*Link) bool) (Links, error) {
	list, err := Dump(func() (list []*Link, err error) {
		err = c.dump(unix.RTM_GETLINK, func(message []byte) {
			if link := parseLink(message); keep(link) {
				list = append(list, link)
			}
		}, nl.NewIfInfomsg(unix.AF_UNSPEC), Uint32(unix.IFLA_EXT_MASK, skipStatistics))
		return list, err
	})
	links := Links{ByName: make(map[string]*Link, len(list)), ByIndex: make(map[int]*Link, len(list))}
	for _, link := range list {
		links.ByName[link.Name], links.ByIndex[link.Index] = link, link
	}
	return links, err
}

// Link reads one link. Unlike a listing, this makes the kernel process a pending change of the link's carrier.
func (c *Conn) Link(index int) (*Link, error) { return c.readLink(linkKey{index: index}) }

func (c *Conn) readLink(key linkKey) (*Link, error) {
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	header.Index = int32(key.index)
	request := c.request(unix.RTM_GETLINK, 0, header, Uint32(unix.IFLA_EXT_MASK, skipStatistics))
	if key.index == 0 {
		request.AddData(Text(unix.IFLA_IFNAME, key.name))
	}
	messages, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWLINK)
	if err != nil {
		return nil, err
	}
	if len(messages) == 0 {
		return nil, unix.ENODEV
	}
	return parseLink(messages[0]), nil
}

// Attributes walks netlink attributes, giving each one's type and payload.
func Attributes(data []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		for rest := data; len(rest) >= unix.SizeofNlAttr; {
			size, kind := int(binary.NativeEndian.Uint16(rest)), binary.NativeEndian.Uint16(rest[2:])
			if size < unix.SizeofNlAttr || size > len(rest) || !yield(int(kind&nl.NLA_TYPE_MASK), rest[unix.SizeofNlAttr:size]) {
				return
			}
			rest = rest[min((size+3)&^3, len(rest)):]
		}
	}
}

// Attribute returns the payload at a path of nested attribute types, or nil.
func Attribute(data []byte, path ...int) []byte {
	if len(path) == 0 {
		return data
	}
	for kind, payload := range Attributes(data) {
		if kind == path[0] {
			return Attribute(payload, path[1:]...)
		}
	}
	return nil
}

// numberOf reads a number of any size, and is zero for an attribute that is absent.
func numberOf(payload []byte) int {
	switch len(payload) {
	case 0:
		return 0
	case 1:
		return int(payload[0])
	case 2:
		return int(nativeUint16(payload))
	}
	return nativeInt32(payload)
}

func macOf(payload []byte) (mac config.MAC) {
	if len(payload) == len(mac) {
		mac = config.MAC(payload)
	}
	return mac
}

func parseLink(message []byte) *Link {
	header := nl.DeserializeIfInfomsg(message)
	link := &Link{
		Index: int(header.Index), PeerNamespace: -1,
		Up: header.Flags&unix.IFF_UP != 0, Running: header.Flags&unix.IFF_RUNNING != 0,
	}
	for kind, payload := range Attributes(message[unix.SizeofIfInfomsg:]) {
		switch kind {
		case unix.IFLA_IFNAME:
			link.Name = unix.ByteSliceToString(payload)
		case unix.IFLA_IFALIAS:
			link.Alias = unix.ByteSliceToString(payload)
		case unix.IFLA_GROUP:
			link.Group = binary.NativeEndian.Uint32(payload)
		case unix.IFLA_ADDRESS:
			link.MAC = macOf(payload)
		case unix.IFLA_PERM_ADDRESS:
			link.PermanentMAC = macOf(payload)
		case unix.IFLA_CARRIER_CHANGES:
			link.CarrierChanges = numberOf(payload)
		case unix.IFLA_MTU:
			link.MTU = numberOf(payload)
		case unix.IFLA_MAX_MTU:
			link.MaxMTU = numberOf(payload)
		case unix.IFLA_MASTER:
			link.Master = numberOf(payload)
		case unix.IFLA_LINK:
			link.Peer = numberOf(payload)
		case unix.IFLA_LINK_NETNSID:
			link.PeerNamespace = numberOf(payload)
		case unix.IFLA_AF_SPEC:
			link.readProtocols(payload)
		case unix.IFLA_LINKINFO:
			link.readKind(payload)
		}
	}
	link.PermanentMAC = cmp.Or(link.PermanentMAC, link.MAC)
	return link
}

func (l *Link) readProtocols(payload []byte) {
	const forwarding, disabled = 0, 26 * 4 // Offsets of DEVCONF_FORWARDING and DEVCONF_DISABLE_IPV6.
	l.Forwarding = numberOf(Attribute(payload, unix.AF_INET, unix.IFLA_INET_CONF)) != 0
	if settings := Attribute(payload, unix.AF_INET6, unix.IFLA_INET6_CONF); len(settings) > disabled {
		l.IPv6, l.IPv6Router = numberOf(settings[disabled:]) == 0, numberOf(settings[forwarding:]) != 0
	}
}

func (l *Link) readKind(payload []byte) {
	l.Kind = unix.ByteSliceToString(Attribute(payload, unix.IFLA_INFO_KIND))
	switch data := Attribute(payload, unix.IFLA_INFO_DATA); l.Kind {
	case BridgeKind:
		l.Bridge = parseBridge(data)
	case BondKind:
		l.Bond = parseBond(data)
	case VXLANKind:
		l.VXLAN = parseVXLAN(data)
	case TapKind:
		const multiQueue = 7 // IFLA_TUN_MULTI_QUEUE
		l.MultiQueue = numberOf(Attribute(data, multiQueue)) != 0
	case VLANKind:
		l.Tag = uint16(numberOf(Attribute(data, unix.IFLA_VLAN_ID)))
		protocol := Attribute(data, unix.IFLA_VLAN_PROTOCOL)
		l.ServiceTag = len(protocol) == 2 && binary.BigEndian.Uint16(protocol) == unix.ETH_P_8021AD
	}
	switch data := Attribute(payload, unix.IFLA_INFO_SLAVE_DATA); unix.ByteSliceToString(Attribute(payload, unix.IFLA_INFO_SLAVE_KIND)) {
	case BridgeKind:
		l.AsPort = parseBridgePort(data)
	case BondKind:
		l.PermanentMAC = cmp.Or(l.PermanentMAC, macOf(Attribute(data, unix.IFLA_BOND_SLAVE_PERM_HWADDR)))
	}
}

// BusAddress returns the bus address of a link's device, such as a PCI address, or "".
func BusAddress(link string) string {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	info, err := unix.IoctlGetEthtoolDrvinfo(fd, link)
	if err != nil {
		return ""
	}
	return unix.ByteSliceToString(info.Bus_info[:])
}

// Identity implements [ledger.Links]. The MAC tells a link from a later one with the same index.
func (l Links) Identity(name string) string {
	if link := l.ByName[name]; link != nil {
		return fmt.Sprint(link.Index, " ", link.PermanentMAC)
	}
	return ""
}

// NameOf implements [ledger.Links].
func (l Links) NameOf(identity string) string {
	var index int
	_, _ = fmt.Sscan(identity, &index)
	if link := l.ByIndex[index]; link != nil && l.Identity(link.Name) == identity {
		return link.Name
	}
	return ""
}

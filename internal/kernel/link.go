package kernel

import (
	"encoding/binary"
	"fmt"
	"iter"
	"os"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

const skipStatistics = 1 << 3 // RTEXT_FILTER_SKIP_STATS

// Link is what holdfast reads of a network interface.
type Link struct {
	Index int
	Name  string
	// Kind is the driver of a virtual link, such as "bridge", "veth" or "tun".
	Kind   string
	Group  uint32
	Alias  string
	MAC    config.MAC
	MTU    int
	Master int
	// Up is what was asked of the link. Running is whether it passes packets.
	Up, Running bool
	// Peer is the index of a veth's other end, and PeerNamespace that end's namespace ID, or -1.
	Peer, PeerNamespace int
	// Forwarding is true if IPv4 packets that come in on the link are routed on.
	Forwarding bool
	// Filtered is true of a bridge whose own traffic passes the IP firewall.
	Filtered bool
	// Hairpin is true of a bridge port that may get its own frames back.
	Hairpin bool
}

// Links is all links of a namespace at one moment.
type Links struct {
	ByName  map[string]*Link
	ByIndex map[int]*Link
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
func (c *Conn) Links() (Links, error) {
	list, err := Dump(func() (list []*Link, err error) {
		request := c.request(unix.RTM_GETLINK, unix.NLM_F_DUMP, nl.NewIfInfomsg(unix.AF_UNSPEC), Uint32(unix.IFLA_EXT_MASK, skipStatistics))
		err = request.ExecuteIter(unix.NETLINK_ROUTE, unix.RTM_NEWLINK, func(message []byte) bool {
			list = append(list, parseLink(message))
			return true
		})
		return list, err
	})
	links := Links{ByName: make(map[string]*Link, len(list)), ByIndex: make(map[int]*Link, len(list))}
	for _, link := range list {
		links.ByName[link.Name], links.ByIndex[link.Index] = link, link
	}
	return links, err
}

// Link reads one link. Unlike a listing, it makes the kernel catch up on the link's carrier.
func (c *Conn) Link(index int) (*Link, error) {
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	header.Index = int32(index)
	messages, err := c.request(unix.RTM_GETLINK, unix.NLM_F_ACK, header, Uint32(unix.IFLA_EXT_MASK, skipStatistics)).
		Execute(unix.NETLINK_ROUTE, unix.RTM_NEWLINK)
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

func parseLink(message []byte) *Link {
	header := nl.DeserializeIfInfomsg(message)
	link := &Link{
		Index: int(header.Index), PeerNamespace: -1,
		Up: header.Flags&unix.IFF_UP != 0, Running: header.Flags&unix.IFF_RUNNING != 0,
	}
	number := func(payload []byte) int { return int(int32(binary.NativeEndian.Uint32(payload))) }
	isSet := func(payload []byte) bool { return len(payload) > 0 && payload[0] != 0 }
	for kind, payload := range Attributes(message[unix.SizeofIfInfomsg:]) {
		switch kind {
		case unix.IFLA_IFNAME:
			link.Name = unix.ByteSliceToString(payload)
		case unix.IFLA_IFALIAS:
			link.Alias = unix.ByteSliceToString(payload)
		case unix.IFLA_GROUP:
			link.Group = binary.NativeEndian.Uint32(payload)
		case unix.IFLA_ADDRESS:
			if len(payload) == len(link.MAC) {
				link.MAC = config.MAC(payload)
			}
		case unix.IFLA_MTU:
			link.MTU = number(payload)
		case unix.IFLA_MASTER:
			link.Master = number(payload)
		case unix.IFLA_LINK:
			link.Peer = number(payload)
		case unix.IFLA_LINK_NETNSID:
			link.PeerNamespace = number(payload)
		case unix.IFLA_AF_SPEC:
			settings := Attribute(payload, unix.AF_INET, unix.IFLA_INET_CONF)
			link.Forwarding = len(settings) >= 4 && number(settings) != 0
		case unix.IFLA_LINKINFO:
			link.Kind = unix.ByteSliceToString(Attribute(payload, unix.IFLA_INFO_KIND))
			link.Filtered = link.Kind == "bridge" && isSet(Attribute(payload, unix.IFLA_INFO_DATA, unix.IFLA_BR_NF_CALL_IPTABLES))
			link.Hairpin = unix.ByteSliceToString(Attribute(payload, unix.IFLA_INFO_SLAVE_KIND)) == "bridge" &&
				isSet(Attribute(payload, unix.IFLA_INFO_SLAVE_DATA, unix.IFLA_BRPORT_MODE))
		}
	}
	return link
}

// Attr is one attribute of a request.
type Attr = *nl.RtAttr

// Uint32 makes an attribute of a number.
func Uint32[T int | uint32](kind int, value T) Attr {
	return nl.NewRtAttr(kind, nl.Uint32Attr(uint32(value)))
}

// Text makes an attribute of a string.
func Text(kind int, value string) Attr { return nl.NewRtAttr(kind, nl.ZeroTerminated(value)) }

// Bytes makes an attribute of raw bytes.
func Bytes(kind int, value ...byte) Attr { return nl.NewRtAttr(kind, value) }

// Flag makes a one-byte attribute.
func Flag(kind int, set bool) Attr {
	if set {
		return Bytes(kind, 1)
	}
	return Bytes(kind, 0)
}

// Nested makes an attribute of others.
func Nested(kind int, children ...Attr) Attr {
	parent := nl.NewRtAttr(kind, nil)
	for _, child := range children {
		parent.AddChild(child)
	}
	return parent
}

// KindAttr says what kind of link a request is about, with that kind's own settings.
func KindAttr(kind string, settings ...Attr) Attr {
	return Nested(unix.IFLA_LINKINFO, Text(unix.IFLA_INFO_KIND, kind), Nested(unix.IFLA_INFO_DATA, settings...))
}

// VethAttr makes a request one for a veth pair, whose other end has the given attributes.
func VethAttr(peer ...Attr) Attr {
	end := nl.NewRtAttr(nl.VETH_INFO_PEER, nil)
	nl.NewIfInfomsgChild(end, unix.AF_UNSPEC)
	for _, attr := range peer {
		end.AddChild(attr)
	}
	return KindAttr("veth", end)
}

func linkRequest(header *nl.IfInfomsg, attrs []Attr) []nl.NetlinkRequestData {
	parts := []nl.NetlinkRequestData{header}
	for _, attr := range attrs {
		parts = append(parts, attr)
	}
	return parts
}

// AddLink creates a link, which starts down.
func (c *Conn) AddLink(name string, attrs ...Attr) error {
	parts := linkRequest(nl.NewIfInfomsg(unix.AF_UNSPEC), append(attrs, Text(unix.IFLA_IFNAME, name)))
	return c.change(unix.RTM_NEWLINK, unix.NLM_F_CREATE|unix.NLM_F_EXCL, parts...)
}

// SetLink changes a link's attributes.
func (c *Conn) SetLink(name string, attrs ...Attr) error {
	return c.change(unix.RTM_NEWLINK, 0, linkRequest(nl.NewIfInfomsg(unix.AF_UNSPEC), append(attrs, Text(unix.IFLA_IFNAME, name)))...)
}

// SetLinkUp changes a link's attributes, and takes it up or down.
func (c *Conn) SetLinkUp(name string, up bool, attrs ...Attr) error {
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	if header.Change = unix.IFF_UP; up {
		header.Flags = unix.IFF_UP
	}
	return c.change(unix.RTM_NEWLINK, 0, linkRequest(header, append(attrs, Text(unix.IFLA_IFNAME, name)))...)
}

// DeleteLinkGroup deletes all links of a group, in about the time that deleting one takes.
func (c *Conn) DeleteLinkGroup(group uint32) error {
	return IgnoreAbsent(c.change(unix.RTM_DELLINK, 0, nl.NewIfInfomsg(unix.AF_UNSPEC), Uint32(unix.IFLA_GROUP, group)))
}

// SysctlPath returns the file of one of a link's settings. The family is "ipv4" or "ipv6".
func SysctlPath(family, link, setting string) string {
	return "/proc/sys/net/" + family + "/conf/" + link + "/" + setting
}

// WriteSysctl sets a sysctl in the calling thread's namespace.
func WriteSysctl(path, value string) error {
	file, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(file, []byte(value))
		_ = unix.Close(file)
	}
	if err != nil {
		return &os.PathError{Op: "write", Path: path, Err: err}
	}
	return nil
}

// ReadSysctl reads a short sysctl in the calling thread's namespace, or returns "".
func ReadSysctl(path string) string {
	file, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(file)
	var buffer [32]byte
	size, _ := unix.Read(file, buffer[:])
	return string(buffer[:max(size-1, 0)])
}

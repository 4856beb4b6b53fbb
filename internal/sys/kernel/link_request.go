package kernel

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/oplog"
)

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

// Nested makes an attribute that contains other attributes.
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

// VethAttr returns the attribute that requests a veth pair. peer has the attributes of the pair's other end.
func VethAttr(peer ...Attr) Attr {
	end := nl.NewRtAttr(nl.VETH_INFO_PEER, nil)
	nl.NewIfInfomsgChild(end, unix.AF_UNSPEC)
	for _, attr := range peer {
		end.AddChild(attr)
	}
	return KindAttr("veth", end)
}

// attrNames has the words that errors and the debug log use for the attributes of a link.
var attrNames = map[uint16]string{
	unix.IFLA_ADDRESS: "MAC", unix.IFLA_MTU: "MTU", unix.IFLA_MASTER: "master", unix.IFLA_GROUP: "group", unix.IFLA_IFALIAS: "alias",
	unix.IFLA_IFNAME: "name", unix.IFLA_NET_NS_FD: "namespace", unix.IFLA_LINKINFO: "bridge or bond options", unix.IFLA_AF_SPEC: "IP options",
}

// linkHeader returns the header of a request that takes a link up or down. With index zero, the request must name the link.
func linkHeader(index int, up bool) *nl.IfInfomsg {
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	if header.Index, header.Change = int32(index), unix.IFF_UP; up {
		header.Flags = unix.IFF_UP
	}
	return header
}

// newLink sends RTM_NEWLINK, which both creates and changes links.
func (c *Conn) newLink(flags int, header *nl.IfInfomsg, name string, attrs []Attr) error {
	parts := []nl.NetlinkRequestData{header}
	for _, attr := range attrs {
		parts = append(parts, attr)
	}
	if header.Index == 0 {
		parts = append(parts, Text(unix.IFLA_IFNAME, name))
	}
	if c.linkChanged != nil && header.Index != 0 {
		defer c.linkChanged(linkKey{index: int(header.Index)})
	} else if c.linkChanged != nil {
		defer c.linkChanged(linkKey{name: name})
	}
	return oplog.Step(c.change(unix.RTM_NEWLINK, flags, parts...), func() string {
		if flags&unix.NLM_F_CREATE != 0 {
			return "add link " + name
		}
		var changes []string
		if header.Change != 0 {
			changes = append(changes, map[uint32]string{0: "state down", unix.IFF_UP: "state up"}[header.Flags])
		}
		for _, attr := range attrs {
			changes = append(changes, cmp.Or(attrNames[attr.Type], fmt.Sprint("attribute ", attr.Type)))
		}
		return "set " + strings.Join(changes, ", ") + " of " + cmp.Or(name, fmt.Sprint("the link with index ", header.Index))
	})
}

// AddLink creates a link, which starts down.
func (c *Conn) AddLink(name string, attrs ...Attr) error {
	return c.newLink(unix.NLM_F_CREATE|unix.NLM_F_EXCL, nl.NewIfInfomsg(unix.AF_UNSPEC), name, attrs)
}

// SetLink changes a link's attributes.
func (c *Conn) SetLink(name string, attrs ...Attr) error {
	return c.newLink(0, nl.NewIfInfomsg(unix.AF_UNSPEC), name, attrs)
}

// SetLinkUp changes a link's attributes, and takes it up or down.
func (c *Conn) SetLinkUp(name string, up bool, attrs ...Attr) error {
	return c.newLink(0, linkHeader(0, up), name, attrs)
}

// MoveLink moves a link to another namespace, renames it and takes it up, in one request.
func (c *Conn) MoveLink(index, namespace int, name string) error {
	return c.newLink(0, linkHeader(index, true), name, []Attr{Uint32(unix.IFLA_NET_NS_FD, namespace), Text(unix.IFLA_IFNAME, name)})
}

// ChangeDown takes a link down and changes it, which may give it another name or namespace.
func (c *Conn) ChangeDown(index int, attrs ...Attr) error {
	// This takes two requests, because the kernel applies the flags last and refuses to rename a link that is up.
	if err := c.newLink(0, linkHeader(index, false), "", nil); err != nil {
		return err
	}
	return c.newLink(0, linkHeader(index, false), "", attrs)
}

// DeleteLink deletes one link.
func (c *Conn) DeleteLink(name string) error {
	err := c.change(unix.RTM_DELLINK, 0, nl.NewIfInfomsg(unix.AF_UNSPEC), Text(unix.IFLA_IFNAME, name))
	return oplog.Step(err, func() string { return "delete link " + name })
}

// DeleteLinkGroup deletes all links of a group, in about the time that deleting one takes.
func (c *Conn) DeleteLinkGroup(group uint32) error {
	err := IgnoreAbsent(c.change(unix.RTM_DELLINK, 0, nl.NewIfInfomsg(unix.AF_UNSPEC), Uint32(unix.IFLA_GROUP, group)))
	return oplog.Step(err, func() string { return fmt.Sprintf("delete the links of group %#x", group) })
}

// DeleteLinkGroupNoWait is [Conn.DeleteLinkGroup] in the calling thread's namespace, but returns as soon as the named member
// has disappeared. The kernel takes several times as long to free the links after that.
func (c *Conn) DeleteLinkGroupNoWait(group uint32, member string) error {
	return c.deleteInBackground(member, func(own *Conn) error { return own.DeleteLinkGroup(group) })
}

// DeleteLinkNoWait is [Conn.DeleteLink], but returns as soon as the link has disappeared.
func (c *Conn) DeleteLinkNoWait(name string) error {
	return c.deleteInBackground(name, func(own *Conn) error { return own.DeleteLink(name) })
}

// deleteInBackground runs a deletion on a separate connection, and returns once the member has disappeared.
func (c *Conn) deleteInBackground(member string, remove func(own *Conn) error) error {
	lookUp := func() error {
		return c.change(unix.RTM_GETLINK, 0, nl.NewIfInfomsg(unix.AF_UNSPEC), Text(unix.IFLA_IFNAME, member), Uint32(unix.IFLA_EXT_MASK, skipStatistics))
	}
	own, err := Dial()
	if err != nil {
		return err
	}
	ended, existed := make(chan error, 1), lookUp() == nil
	go func() {
		defer own.Close()
		ended <- remove(own)
	}()
	for {
		select {
		case err := <-ended:
			return err
		case <-time.After(200 * time.Microsecond):
			// The kernel takes the whole group off its lists at once. It may remove the links from their bridges only later.
			if existed && errors.Is(lookUp(), unix.ENODEV) {
				return nil
			}
		}
	}
}

// PortAttr holds a link's settings as a port of its bridge.
func PortAttr(settings ...Attr) Attr {
	return Nested(unix.IFLA_LINKINFO, Nested(unix.IFLA_INFO_SLAVE_DATA, settings...))
}

// StrictARPAttr sets arp_ignore to 1 and arp_announce to 2, so that a link uses only its own addresses in ARP.
func StrictARPAttr() Attr {
	const announce, ignore = 18, 19 // IPV4_DEVCONF_ARP_ANNOUNCE and IPV4_DEVCONF_ARP_IGNORE.
	return Nested(unix.IFLA_AF_SPEC, Nested(unix.AF_INET, Nested(unix.IFLA_INET_CONF, Uint32(announce, 2), Uint32(ignore, 1))))
}

// Uint16 makes a two-byte attribute.
func Uint16(kind int, value uint16) Attr { return nl.NewRtAttr(kind, nl.Uint16Attr(value)) }

// MissingOption is the error of an operation that this kernel was built without.
type MissingOption string

func (o MissingOption) Error() string { return fmt.Sprintf("the kernel lacks option %s", string(o)) }

// NeedsOption turns EOPNOTSUPP into a [MissingOption] that names the kernel option. It returns any other error unchanged.
func NeedsOption(option string, err error) error {
	if errors.Is(err, unix.EOPNOTSUPP) {
		return MissingOption(option)
	}
	return err
}

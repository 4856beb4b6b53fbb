// Package kernel reads and changes Linux's links, addresses, routes, routing rules, conntrack entries and namespaces through
// netlink. It also has the reconcile drivers that more than one service needs.
//
// A listing is repeated if a concurrent change interrupts it. What other programs own costs a bounded amount of memory, and
// their events are dropped by a socket filter where that is possible.
package kernel

import (
	"errors"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// dumpAttempts bounds the retries of a dump that a concurrent change has interrupted.
const dumpAttempts = 20

// Conn is an rtnetlink connection. It stays in the namespace of the thread that opened it.
type Conn struct {
	*netlink.Handle
	// raw is for the requests that the library has no call for.
	raw map[int]*nl.SocketHandle
	// linkChanged, if set, is called after each request that changes a link.
	linkChanged func(linkKey)
}

// Dial opens a connection in the calling thread's namespace.
func Dial() (*Conn, error) {
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	socket, err := nl.GetNetlinkSocketAt(netns.None(), netns.None(), unix.NETLINK_ROUTE)
	if err != nil {
		handle.Close()
		return nil, err
	}
	// Strict checking makes the kernel apply the filters of a dump. Before Linux 4.20 the results are filtered only by our own code.
	_ = unix.SetsockoptInt(socket.GetFd(), unix.SOL_NETLINK, unix.NETLINK_GET_STRICT_CHK, 1)
	return &Conn{Handle: handle, raw: map[int]*nl.SocketHandle{unix.NETLINK_ROUTE: {Socket: socket}}}, nil
}

// WithConn hands work a connection in the calling thread's namespace.
func WithConn(work func(*Conn) error) error {
	conn, err := Dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	return work(conn)
}

// CurrentLinks returns the links of the calling thread's namespace.
func CurrentLinks() (links Links, err error) {
	err = WithConn(func(conn *Conn) (err error) {
		links, err = conn.Links()
		return err
	})
	return links, err
}

// Close releases the connection.
func (c *Conn) Close() {
	c.Handle.Close()
	c.raw[unix.NETLINK_ROUTE].Close()
}

func (c *Conn) request(kind, flags int, parts ...nl.NetlinkRequestData) *nl.NetlinkRequest {
	request := nl.NewNetlinkRequest(kind, flags)
	request.Sockets = c.raw
	for _, part := range parts {
		request.AddData(part)
	}
	return request
}

func (c *Conn) change(kind, flags int, parts ...nl.NetlinkRequestData) error {
	_, err := c.request(kind, flags|unix.NLM_F_ACK, parts...).Execute(unix.NETLINK_ROUTE, 0)
	return err
}

// dump hands visit each message of a listing as it arrives, and keeps none. Visit must not use the connection.
func (c *Conn) dump(kind int, visit func(message []byte), parts ...nl.NetlinkRequestData) error {
	return c.request(kind, unix.NLM_F_DUMP, parts...).ExecuteIter(unix.NETLINK_ROUTE, 0, func(message []byte) bool {
		visit(message)
		return true
	})
}

// Dump repeats a listing until no change has interrupted it.
func Dump[T any](list func() ([]T, error)) ([]T, error) {
	for attempt := 1; ; attempt++ {
		items, err := list()
		if !errors.Is(err, nl.ErrDumpInterrupted) || attempt == dumpAttempts {
			return items, err
		}
	}
}

// IgnoreAbsent returns nil for an error that means that the object does not exist, and any other error unchanged.
func IgnoreAbsent(err error) error {
	for _, absent := range []error{unix.ENOENT, unix.ENODEV, unix.ESRCH, unix.EADDRNOTAVAIL} {
		if errors.Is(err, absent) {
			return nil
		}
	}
	return err
}

// AddrOf converts an address of package net. Nil gives the zero address.
func AddrOf(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	return address.Unmap()
}

// addressIn parses a netlink attribute as an IP address. An absent attribute gives the zero address.
func addressIn(payload []byte) netip.Addr {
	address, _ := netip.AddrFromSlice(payload)
	return address
}

// FamilyOf returns AF_INET or AF_INET6.
func FamilyOf(address netip.Addr) int {
	if address.Is6() {
		return unix.AF_INET6
	}
	return unix.AF_INET
}

// HostPrefix returns the prefix that has only this address.
func HostPrefix(address netip.Addr) netip.Prefix { return netip.PrefixFrom(address, address.BitLen()) }

// IPNet converts a prefix to the type of package net.
func IPNet(prefix netip.Prefix) net.IPNet {
	return net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}

func device(index int) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}
}

package kernel

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/oplog"
)

// Connection is an entry of the conntrack table.
type Connection struct {
	Protocol uint8
	// Original is the connection as its client sees it, and Reply as its server does. NAT makes them differ.
	Original, Reply Tuple
	Zone            uint16
	Mark            uint32
}

// Tuple is the two ends of one direction. The ports are zero in a protocol that has none.
type Tuple struct{ From, To netip.AddrPort }

// WalkConnections visits each conntrack entry of an address family, or of both families. It keeps no entry
// in memory, because other programs and their peers decide how many there are.
func WalkConnections(family int, visit func(Connection)) error {
	return walkConntrack(family, func(attrs []byte) { visit(parseConnection(attrs)) })
}

// DeleteConnections lists the conntrack entries of an address family, or of both, and deletes each for which stale returns true.
func DeleteConnections(family int, stale func(Connection) bool) error {
	socket, err := nl.GetNetlinkSocketAt(netns.None(), netns.None(), unix.NETLINK_NETFILTER)
	if err != nil {
		return fmt.Errorf("open conntrack: %w", err)
	}
	defer socket.Close()
	sockets := map[int]*nl.SocketHandle{unix.NETLINK_NETFILTER: {Socket: socket}}
	var deleteErr error
	walkErr := walkConntrack(family, func(attrs []byte) {
		connection := parseConnection(attrs)
		if !stale(connection) {
			return
		}
		// The entry as listed names its tuple, its zone and its ID, so a newer one with that tuple stays.
		request := conntrackRequest(nl.IPCTNL_MSG_CT_DELETE, unix.NLM_F_ACK, FamilyOf(connection.Original.From.Addr()))
		request.Sockets = sockets
		request.AddRawData(attrs)
		_, err := request.Execute(unix.NETLINK_NETFILTER, 0)
		deleteErr = cmp.Or(deleteErr, oplog.Step(IgnoreAbsent(err), func() string {
			return fmt.Sprintf("delete the conntrack entry from %s to %s", connection.Original.From, connection.Original.To)
		}))
	})
	return cmp.Or(deleteErr, walkErr)
}

// ConnectionFilter selects the connections in conntrack zone 0 that match all of its non-zero fields. At least one address must be set.
type ConnectionFilter struct {
	// Client is the source before NAT, and Server the destination after it.
	Client, Server netip.Addr
	// Destination is the address and port before DNAT. It must be set together with Protocol, which must be TCP or UDP.
	Destination netip.AddrPort
	Protocol    uint8
	// ServerPort is the destination port after DNAT. It needs Server and Destination.
	ServerPort uint16
}

// The attributes and flags of a conntrack filter. The kernel's userspace headers lack some of them.
const (
	ctaFilter, ctaFilterOriginal, ctaFilterReply = 25, 1, 2

	bySource, byDestination, byProtocol, bySourcePort, byDestinationPort = 1 << 0, 1 << 1, 1 << 3, 1 << 4, 1 << 5
)

// FlushConnections deletes the IPv4 connections that match a filter. A flush skips the empty buckets of the conntrack table, whereas a
// listing locks each bucket and takes many times as long. Kernels before Linux 6.12 refuse the request.
//
// IPv6 is not supported, because some kernels invert the match and select the IPv6 connections that do not have the address. Nor is
// SCTP, as the kernel compares the ports only of TCP and UDP.
func FlushConnections(f ConnectionFilter) error {
	if !cmp.Or(f.Client, f.Server, f.Destination.Addr()).Is4() || f.Protocol == unix.IPPROTO_SCTP {
		return errors.ErrUnsupported
	}
	const nested = unix.NLA_F_NESTED
	var originalFlags, replyFlags int
	original, reply, ports := Nested(nested|nl.CTA_TUPLE_IP), Nested(nested|nl.CTA_TUPLE_IP), Nested(nested|nl.CTA_TUPLE_PROTO)
	if f.Client.IsValid() {
		originalFlags |= bySource
		original.AddRtAttr(nl.CTA_IP_V4_SRC, f.Client.AsSlice())
	}
	if f.Server.IsValid() {
		replyFlags |= bySource
		reply.AddRtAttr(nl.CTA_IP_V4_SRC, f.Server.AsSlice())
	}
	if f.Destination.IsValid() {
		originalFlags |= byDestination | byProtocol | byDestinationPort
		original.AddRtAttr(nl.CTA_IP_V4_DST, f.Destination.Addr().AsSlice())
		ports.AddRtAttr(nl.CTA_PROTO_NUM, []byte{f.Protocol})
		ports.AddRtAttr(nl.CTA_PROTO_DST_PORT, nl.BEUint16Attr(f.Destination.Port()))
	}
	replyTuple := Nested(nested|nl.CTA_TUPLE_REPLY, reply)
	if f.ServerPort != 0 {
		replyFlags |= byProtocol | bySourcePort
		replyPorts := replyTuple.AddRtAttr(nested|nl.CTA_TUPLE_PROTO, nil)
		replyPorts.AddRtAttr(nl.CTA_PROTO_NUM, []byte{f.Protocol})
		replyPorts.AddRtAttr(nl.CTA_PROTO_SRC_PORT, nl.BEUint16Attr(f.ServerPort))
	}
	// An older kernel reads this as a request to delete one connection, and refuses it because the tuple has no source port.
	request := conntrackRequest(nl.IPCTNL_MSG_CT_DELETE, unix.NLM_F_ACK, unix.AF_INET)
	request.AddData(Nested(nested|nl.CTA_TUPLE_ORIG, original, ports))
	request.AddData(replyTuple)
	request.AddData(Nested(nested|ctaFilter, Uint32(ctaFilterOriginal, originalFlags), Uint32(ctaFilterReply, replyFlags)))
	request.AddData(Uint16(nl.CTA_ZONE, 0))
	_, err := request.Execute(unix.NETLINK_NETFILTER, 0)
	return oplog.Step(err, func() string { return "flush the conntrack entries" + f.String() })
}

// String describes the fields that are set, for the end of a log message. The text begins with a space.
func (f ConnectionFilter) String() (text string) {
	if f.Client.IsValid() {
		text += " from " + f.Client.String()
	}
	if f.Destination.IsValid() {
		text += fmt.Sprintf(" to %s in protocol %d", f.Destination, f.Protocol)
	}
	if f.Server.IsValid() {
		text += " that " + f.Server.String() + " answers"
	}
	if f.ServerPort != 0 {
		text += fmt.Sprint(" on port ", f.ServerPort)
	}
	return text
}

func conntrackRequest(kind, flags, family int) *nl.NetlinkRequest {
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_CTNETLINK<<8|kind, flags)
	request.AddData(&nl.Nfgenmsg{NfgenFamily: uint8(family), Version: nl.NFNETLINK_V0})
	return request
}

func walkConntrack(family int, visit func(attrs []byte)) error {
	_, err := Dump(func() ([]struct{}, error) {
		return nil, conntrackRequest(nl.IPCTNL_MSG_CT_GET, unix.NLM_F_DUMP, family).ExecuteIter(unix.NETLINK_NETFILTER, 0, func(message []byte) bool {
			visit(message[nl.SizeofNfgenmsg:])
			return true
		})
	})
	return err
}

func parseConnection(attrs []byte) (c Connection) {
	for kind, payload := range Attributes(attrs) {
		switch kind {
		case nl.CTA_TUPLE_ORIG:
			c.Original, c.Protocol = parseTuple(payload), uint8(numberOf(Attribute(payload, nl.CTA_TUPLE_PROTO, nl.CTA_PROTO_NUM)))
		case nl.CTA_TUPLE_REPLY:
			c.Reply = parseTuple(payload)
		case nl.CTA_ZONE:
			c.Zone = binary.BigEndian.Uint16(payload)
		case nl.CTA_MARK:
			c.Mark = binary.BigEndian.Uint32(payload)
		}
	}
	return c
}

func parseTuple(attrs []byte) Tuple {
	addresses, ports := Attribute(attrs, nl.CTA_TUPLE_IP), Attribute(attrs, nl.CTA_TUPLE_PROTO)
	end := func(ipv4, ipv6, portKind int) netip.AddrPort {
		var port uint16
		if payload := Attribute(ports, portKind); len(payload) == 2 {
			port = binary.BigEndian.Uint16(payload)
		}
		return netip.AddrPortFrom(cmp.Or(addressIn(Attribute(addresses, ipv4)), addressIn(Attribute(addresses, ipv6))), port)
	}
	return Tuple{end(nl.CTA_IP_V4_SRC, nl.CTA_IP_V6_SRC, nl.CTA_PROTO_SRC_PORT), end(nl.CTA_IP_V4_DST, nl.CTA_IP_V6_DST, nl.CTA_PROTO_DST_PORT)}
}

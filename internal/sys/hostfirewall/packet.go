// Package hostfirewall finds the chains of other programs that drop apps' traffic, and the commands that let the traffic pass.
//
// It reads the filter chains of nftables and of legacy iptables at the input, forward and output hooks, and works out their verdicts on
// sample packets. It sends no packet and changes no rule. A chain is reported only if it drops a packet whatever the outcome of the matches
// that this package does not know. The rules that one check reads and evaluates are bounded.
package hostfirewall

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// Hook is a netfilter hook.
type Hook uint32

// The hooks whose chains are checked.
const (
	Input   Hook = unix.NF_INET_LOCAL_IN
	Forward Hook = unix.NF_INET_FORWARD
	Output  Hook = unix.NF_INET_LOCAL_OUT
)

// Link is a link that a packet comes in on or goes out on.
type Link struct {
	Name  string
	Index int
	Group uint32
}

// Packet is a sample of some traffic, as one hook sees it. Its fwmark is zero.
type Packet struct {
	// Traffic names what apps lose if the packet is dropped, such as "DNS".
	Traffic string
	Hook    Hook
	In, Out Link
	// BridgePort is the link on which a bridged packet enters its bridge. It is zero for other packets.
	BridgePort Link
	IPv6       bool
	Protocol   uint8
	// An invalid address stands for a host that no rule names.
	Source, Destination         netip.Addr
	SourcePort, DestinationPort uint16
	// Reply is true for an answer within a connection, and false for the first packet of a connection.
	Reply bool
	// DNAT is true if the connection's destination has been translated.
	DNAT bool
}

// Answer returns the reply to a packet.
func (p Packet) Answer() Packet {
	if p.Hook == Input {
		p.Hook = Output
	}
	p.In, p.Out, p.Source, p.Destination = p.Out, p.In, p.Destination, p.Source
	p.SourcePort, p.DestinationPort, p.Reply = p.DestinationPort, p.SourcePort, true
	return p
}

func (p *Packet) bridged() bool { return p.BridgePort != Link{} }

func (p *Packet) family() byte { return choose[byte](p.IPv6, unix.NFPROTO_IPV6, unix.NFPROTO_IPV4) }

// state returns the packet's conntrack state bit, which is the same in nftables and iptables.
func (p *Packet) state() uint32 {
	const established, isNew = 1 << 1, 1 << 3
	return choose[uint32](p.Reply, established, isNew)
}

func (p *Packet) tcpFlags() byte {
	const syn, ack = 0x02, 0x10
	return choose[byte](p.Reply, syn|ack, syn)
}

// networkHeader returns the IP header of the packet, which is no fragment.
func (p *Packet) networkHeader() value {
	if p.IPv6 {
		return slices.Concat(repeat(unknown, 6), known(p.Protocol), repeat(unknown, 1), addressValue(p.Source, 16), addressValue(p.Destination, 16))
	}
	return slices.Concat(repeat(unknown, 6), known(0x40, 0), repeat(unknown, 1), known(p.Protocol), repeat(unknown, 2),
		addressValue(p.Source, 4), addressValue(p.Destination, 4))
}

func (p *Packet) transportHeader() value {
	ports := known(binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, p.SourcePort), p.DestinationPort)...)
	if p.Protocol != unix.IPPROTO_TCP {
		return ports
	}
	return slices.Concat(ports, repeat(unknown, 9), known(p.tcpFlags()))
}

func choose[T bool | byte | uint16 | uint32 | int | string | match](condition bool, ifTrue, ifFalse T) T {
	if condition {
		return ifTrue
	}
	return ifFalse
}

package nft

import (
	"encoding/binary"
	"net"
	"net/netip"
	"strconv"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Field is a value of a packet or of its conntrack entry.
type Field struct {
	// term loads the field into the first register, which is all that most uses need.
	term
	load func(register uint32) []byte
	kind nftables.SetDatatype
}

func newField(name string, kind nftables.SetDatatype, needs []need, load func(register uint32) []byte) Field {
	return Field{term{load(unix.NFT_REG_1), name, needs}, load, kind}
}

func meta(name string, key expr.MetaKey, kind nftables.SetDatatype) Field {
	return newField(name, kind, nil, func(r uint32) []byte { return encode(&expr.Meta{Key: key, Register: r}) })
}

func payload(name string, base expr.PayloadBase, offset uint32, kind nftables.SetDatatype) Field {
	return newField(name, kind, nil, func(r uint32) []byte {
		return encode(&expr.Payload{DestRegister: r, Base: base, Offset: offset, Len: kind.Bytes})
	})
}

func connection(name string, key expr.CtKey, kind nftables.SetDatatype) Field {
	return newField(name, kind, []need{conntrack}, func(r uint32) []byte { return encode(&expr.Ct{Key: key, Register: r}) })
}

// tuple is a part of a conntrack tuple. The library cannot encode the reply direction.
func tuple(name string, key uint32, direction byte, kind nftables.SetDatatype) Field {
	return newField(name, kind, []need{conntrack}, func(r uint32) []byte {
		data := attr(number(number(nil, unix.NFTA_CT_KEY, key), unix.NFTA_CT_DREG, r), unix.NFTA_CT_DIRECTION, []byte{direction})
		return rawStep("ct", data)
	})
}

// The directions of a packet within its connection.
const (
	Original = 0
	Reply    = 1
)

// The fields. Those of IP and ARP headers need a test of the packet's protocol before them.
var (
	InLink     = meta("iifname", expr.MetaKeyIIFNAME, nftables.TypeIFName)
	OutLink    = meta("oifname", expr.MetaKeyOIFNAME, nftables.TypeIFName)
	InGroup    = meta("iifgroup", expr.MetaKeyIIFGROUP, nftables.TypeDevGroup)
	OutGroup   = meta("oifgroup", expr.MetaKeyOIFGROUP, nftables.TypeDevGroup)
	Mark       = meta("meta mark", expr.MetaKeyMARK, nftables.TypeMark)
	IPVersion  = meta("meta nfproto", expr.MetaKeyNFPROTO, nftables.TypeNFProto)
	Transport  = meta("meta l4proto", expr.MetaKeyL4PROTO, nftables.TypeInetProto)
	PacketType = meta("meta pkttype", expr.MetaKeyPKTTYPE, nftables.TypePktType)

	SourceMAC = payload("ether saddr", expr.PayloadBaseLLHeader, 6, nftables.TypeEtherAddr)
	// EtherType shows a VLAN tag even where the kernel has taken it off the frame.
	EtherType       = payload("ether type", expr.PayloadBaseLLHeader, 12, nftables.TypeEtherType)
	ARPSenderMAC    = payload("arp saddr ether", expr.PayloadBaseNetworkHeader, 8, nftables.TypeEtherAddr)
	ARPSender       = payload("arp saddr ip", expr.PayloadBaseNetworkHeader, 14, nftables.TypeIPAddr)
	SourcePort      = payload("th sport", expr.PayloadBaseTransportHeader, 0, nftables.TypeInetService)
	DestinationPort = payload("th dport", expr.PayloadBaseTransportHeader, 2, nftables.TypeInetService)
	ICMPType        = payload("icmp type", expr.PayloadBaseTransportHeader, 0, nftables.TypeICMPType)
	TCPFlags        = payload("tcp flags", expr.PayloadBaseTransportHeader, 13, nftables.TypeTCPFlag)

	State          = connection("ct state", expr.CtKeySTATE, nftables.TypeCTState)
	Status         = connection("ct status", expr.CtKeySTATUS, nftables.TypeCTStatus)
	Direction      = connection("ct direction", expr.CtKeyDIRECTION, nftables.TypeCTDir)
	ConnectionMark = connection("ct mark", expr.CtKeyMARK, nftables.TypeMark)
	// ClientPort and OriginalPort are the ports before NAT, and ServerPort is the destination port after DNAT.
	ClientPort   = tuple("ct original proto-src", unix.NFT_CT_PROTO_SRC, Original, nftables.TypeInetService)
	OriginalPort = tuple("ct original proto-dst", unix.NFT_CT_PROTO_DST, Original, nftables.TypeInetService)
	ServerPort   = tuple("ct reply proto-src", unix.NFT_CT_PROTO_SRC, Reply, nftables.TypeInetService)

	DestinationMAC = payload("ether daddr", expr.PayloadBaseLLHeader, 0, nftables.TypeEtherAddr)
	// Tag is a tagged frame's priority and VLAN, and InnerType the type that follows.
	Tag       = payload("vlan tci", expr.PayloadBaseLLHeader, 14, nftables.TypeInetService)
	InnerType = meta("meta protocol", expr.MetaKeyPROTOCOL, nftables.TypeEtherType)
	// NDTarget is the address that neighbour discovery is about.
	NDTarget = payload("icmpv6 taddr", expr.PayloadBaseTransportHeader, 8, nftables.TypeIP6Addr)
	// VNI is that of a VXLAN packet, with the byte after it.
	VNI = payload("vxlan vni", expr.PayloadBaseTransportHeader, 12, nftables.TypeIPAddr)
	// DHCPAddress is the address that a DHCP server gives, and DHCPClientMAC the MAC of its client.
	DHCPAddress   = payload("dhcp yiaddr", expr.PayloadBaseTransportHeader, 24, nftables.TypeIPAddr)
	DHCPClientMAC = payload("dhcp chaddr", expr.PayloadBaseTransportHeader, 36, nftables.TypeEtherAddr)
)

// Addresses is the fields that hold addresses of one IP version.
type Addresses struct {
	Source, Destination Field
	// Client and OriginalDestination are a connection's addresses before NAT. Server is its destination after DNAT.
	Client, OriginalDestination, Server Field
	// NextHop is the neighbour to which a routed packet goes.
	NextHop Field
}

func addresses(ip string, kind nftables.SetDatatype, offset, source, destination uint32, hop expr.RtKey) Addresses {
	return Addresses{
		Source:              payload(ip+" saddr", expr.PayloadBaseNetworkHeader, offset, kind),
		Destination:         payload(ip+" daddr", expr.PayloadBaseNetworkHeader, offset+kind.Bytes, kind),
		Client:              tuple("ct original "+ip+" saddr", source, Original, kind),
		OriginalDestination: tuple("ct original "+ip+" daddr", destination, Original, kind),
		Server:              tuple("ct reply "+ip+" saddr", source, Reply, kind),
		NextHop:             newField("rt "+ip+" nexthop", kind, nil, func(r uint32) []byte { return encode(&expr.Rt{Register: r, Key: hop}) }),
	}
}

// The addresses of each IP version.
var (
	IPv4 = addresses("ip", nftables.TypeIPAddr, 12, unix.NFT_CT_SRC_IP, unix.NFT_CT_DST_IP, expr.RtNexthop4)
	IPv6 = addresses("ip6", nftables.TypeIP6Addr, 8, unix.NFT_CT_SRC_IP6, unix.NFT_CT_DST_IP6, expr.RtNexthop6)
)

// Name encodes a link's name.
func Name(link string) []byte {
	return append(make([]byte, 0, unix.IFNAMSIZ), link...)[:unix.IFNAMSIZ]
}

// Word encodes a mark, group or set of flags.
func Word(value uint32) []byte { return binary.NativeEndian.AppendUint32(nil, value) }

// Short encodes a port or an Ethernet type.
func Short(value uint16) []byte { return binary.BigEndian.AppendUint16(nil, value) }

// format prints a value of the field's type.
func (f Field) format(value []byte) string {
	switch address, _ := netip.AddrFromSlice(value); {
	case f.kind == nftables.TypeIFName:
		return unix.ByteSliceToString(value)
	case f.kind == nftables.TypeIPAddr || f.kind == nftables.TypeIP6Addr:
		return address.String()
	case len(value) == 1:
		return strconv.Itoa(int(value[0]))
	case len(value) == 2 && f.kind == nftables.TypeInetService:
		return strconv.Itoa(int(binary.BigEndian.Uint16(value)))
	case len(value) == 4:
		return "0x" + strconv.FormatUint(uint64(binary.NativeEndian.Uint32(value)), 16)
	}
	return net.HardwareAddr(value).String()
}

package nft

import (
	"encoding/binary"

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

func newField(kind nftables.SetDatatype, needs []need, load func(register uint32) []byte) Field {
	return Field{term{load(unix.NFT_REG_1), needs}, load, kind}
}

func meta(key expr.MetaKey, kind nftables.SetDatatype) Field {
	return newField(kind, nil, func(r uint32) []byte { return encode(&expr.Meta{Key: key, Register: r}) })
}

func payload(base expr.PayloadBase, offset uint32, kind nftables.SetDatatype) Field {
	return newField(kind, nil, func(r uint32) []byte {
		return encode(&expr.Payload{DestRegister: r, Base: base, Offset: offset, Len: kind.Bytes})
	})
}

func connection(key expr.CtKey, kind nftables.SetDatatype) Field {
	return newField(kind, []need{conntrack}, func(r uint32) []byte { return encode(&expr.Ct{Key: key, Register: r}) })
}

// tuple is a part of a conntrack tuple. The library cannot encode the reply direction.
func tuple(key uint32, direction byte, kind nftables.SetDatatype) Field {
	return newField(kind, []need{conntrack}, func(r uint32) []byte {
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
	InLink     = meta(expr.MetaKeyIIFNAME, nftables.TypeIFName)
	OutLink    = meta(expr.MetaKeyOIFNAME, nftables.TypeIFName)
	InGroup    = meta(expr.MetaKeyIIFGROUP, nftables.TypeDevGroup)
	OutGroup   = meta(expr.MetaKeyOIFGROUP, nftables.TypeDevGroup)
	Mark       = meta(expr.MetaKeyMARK, nftables.TypeMark)
	Priority   = meta(expr.MetaKeyPRIORITY, nftables.TypeClassID)
	IPVersion  = meta(expr.MetaKeyNFPROTO, nftables.TypeNFProto)
	Transport  = meta(expr.MetaKeyL4PROTO, nftables.TypeInetProto)
	PacketType = meta(expr.MetaKeyPKTTYPE, nftables.TypePktType)

	SourceMAC = payload(expr.PayloadBaseLLHeader, 6, nftables.TypeEtherAddr)
	// EtherType shows a VLAN tag even where the kernel has taken it off the frame.
	EtherType       = payload(expr.PayloadBaseLLHeader, 12, nftables.TypeEtherType)
	ARPSenderMAC    = payload(expr.PayloadBaseNetworkHeader, 8, nftables.TypeEtherAddr)
	ARPSender       = payload(expr.PayloadBaseNetworkHeader, 14, nftables.TypeIPAddr)
	SourcePort      = payload(expr.PayloadBaseTransportHeader, 0, nftables.TypeInetService)
	DestinationPort = payload(expr.PayloadBaseTransportHeader, 2, nftables.TypeInetService)
	ICMPType        = payload(expr.PayloadBaseTransportHeader, 0, nftables.TypeICMPType)
	TCPFlags        = payload(expr.PayloadBaseTransportHeader, 13, nftables.TypeTCPFlag)

	State          = connection(expr.CtKeySTATE, nftables.TypeCTState)
	Status         = connection(expr.CtKeySTATUS, nftables.TypeCTStatus)
	Direction      = connection(expr.CtKeyDIRECTION, nftables.TypeCTDir)
	ConnectionMark = connection(expr.CtKeyMARK, nftables.TypeMark)
	// ConnectionProtocol differs from Transport in an ICMP error, where it is the protocol that the error is about.
	ConnectionProtocol = connection(expr.CtKeyPROTOCOL, nftables.TypeInetProto)
	// ClientPort and OriginalPort are the ports before NAT, and ServerPort is the destination port after DNAT.
	ClientPort   = tuple(unix.NFT_CT_PROTO_SRC, Original, nftables.TypeInetService)
	OriginalPort = tuple(unix.NFT_CT_PROTO_DST, Original, nftables.TypeInetService)
	ServerPort   = tuple(unix.NFT_CT_PROTO_SRC, Reply, nftables.TypeInetService)

	DestinationMAC = payload(expr.PayloadBaseLLHeader, 0, nftables.TypeEtherAddr)
	// Tag is the priority and VLAN ID of a tagged frame. InnerType is the EtherType after the tag.
	Tag       = payload(expr.PayloadBaseLLHeader, 14, nftables.TypeInetService)
	InnerType = meta(expr.MetaKeyPROTOCOL, nftables.TypeEtherType)
	// NDTarget is the address that neighbour discovery is about.
	NDTarget = payload(expr.PayloadBaseTransportHeader, 8, nftables.TypeIP6Addr)
	// VNI is the VXLAN network identifier of a packet, with the reserved byte that follows it.
	VNI = payload(expr.PayloadBaseTransportHeader, 12, nftables.TypeIPAddr)
	// DHCPAddress is the address that a DHCP server gives, and DHCPClientMAC the MAC of its client.
	DHCPAddress   = payload(expr.PayloadBaseTransportHeader, 24, nftables.TypeIPAddr)
	DHCPClientMAC = payload(expr.PayloadBaseTransportHeader, 36, nftables.TypeEtherAddr)
)

// Addresses is the fields that hold addresses of one IP version.
type Addresses struct {
	Source, Destination Field
	// Client and OriginalDestination are a connection's addresses before NAT. Server is its destination after DNAT.
	Client, OriginalDestination, Server Field
	// MasqueradedClient is a connection's source after source NAT.
	MasqueradedClient Field
	// NextHop is the neighbour to which a routed packet goes.
	NextHop Field
}

func addresses(kind nftables.SetDatatype, offset, source, destination uint32, hop expr.RtKey) Addresses {
	return Addresses{
		Source:              payload(expr.PayloadBaseNetworkHeader, offset, kind),
		Destination:         payload(expr.PayloadBaseNetworkHeader, offset+kind.Bytes, kind),
		Client:              tuple(source, Original, kind),
		OriginalDestination: tuple(destination, Original, kind),
		Server:              tuple(source, Reply, kind),
		MasqueradedClient:   tuple(destination, Reply, kind),
		NextHop:             newField(kind, nil, func(r uint32) []byte { return encode(&expr.Rt{Register: r, Key: hop}) }),
	}
}

// The addresses of each IP version.
var (
	IPv4 = addresses(nftables.TypeIPAddr, 12, unix.NFT_CT_SRC_IP, unix.NFT_CT_DST_IP, expr.RtNexthop4)
	IPv6 = addresses(nftables.TypeIP6Addr, 8, unix.NFT_CT_SRC_IP6, unix.NFT_CT_DST_IP6, expr.RtNexthop6)
)

// Name encodes a link's name.
func Name(link string) []byte {
	return append(make([]byte, 0, unix.IFNAMSIZ), link...)[:unix.IFNAMSIZ]
}

// Word encodes a mark, group or set of flags.
func Word(value uint32) []byte { return binary.NativeEndian.AppendUint32(nil, value) }

// Short encodes a port or an Ethernet type.
func Short(value uint16) []byte { return binary.BigEndian.AppendUint16(nil, value) }

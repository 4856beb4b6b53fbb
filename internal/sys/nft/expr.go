package nft

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Expr is part of a rule, encoded for the kernel.
type Expr []byte

func encode(steps ...expr.Any) (out Expr) {
	for _, step := range steps {
		data, err := expr.Marshal(unix.NFPROTO_INET, step)
		if err != nil {
			panic(err) // Only an attribute past 64 KiB fails, and no expression comes near.
		}
		out = nest(out, unix.NFTA_LIST_ELEM, data)
	}
	return out
}

// All joins expressions.
func All(parts ...Expr) Expr { return slices.Concat(parts...) }

// Field is a value of a packet or of its connection.
type Field struct {
	load func(register uint32) Expr
	// loaded is the load into the first register, which most uses need.
	loaded Expr
	kind   nftables.SetDatatype
}

func newField(kind nftables.SetDatatype, load func(register uint32) Expr) Field {
	return Field{load: load, loaded: load(unix.NFT_REG_1), kind: kind}
}

func meta(key expr.MetaKey, kind nftables.SetDatatype) Field {
	return newField(kind, func(r uint32) Expr { return encode(&expr.Meta{Key: key, Register: r}) })
}

func payload(base expr.PayloadBase, offset uint32, kind nftables.SetDatatype) Field {
	return newField(kind, func(r uint32) Expr {
		return encode(&expr.Payload{DestRegister: r, Base: base, Offset: offset, Len: kind.Bytes})
	})
}

func connection(key expr.CtKey, kind nftables.SetDatatype) Field {
	return newField(kind, func(r uint32) Expr { return encode(&expr.Ct{Key: key, Register: r}) })
}

// tuple is a part of a connection's tuple. The library cannot encode the reply direction.
func tuple(key uint32, direction byte, kind nftables.SetDatatype) Field {
	return newField(kind, func(r uint32) Expr {
		data := attr(number(number(nil, unix.NFTA_CT_KEY, key), unix.NFTA_CT_DREG, r), unix.NFTA_CT_DIRECTION, []byte{direction})
		return nest(nil, unix.NFTA_LIST_ELEM, nest(text(nil, unix.NFTA_EXPR_NAME, "ct"), unix.NFTA_EXPR_DATA, data))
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
	// ClientPort and DialledPort are the ends as the client sees them, and ServerPort the one that answers.
	ClientPort  = tuple(unix.NFT_CT_PROTO_SRC, Original, nftables.TypeInetService)
	DialledPort = tuple(unix.NFT_CT_PROTO_DST, Original, nftables.TypeInetService)
	ServerPort  = tuple(unix.NFT_CT_PROTO_SRC, Reply, nftables.TypeInetService)

	DestinationMAC = payload(expr.PayloadBaseLLHeader, 0, nftables.TypeEtherAddr)
	// Tag is a tagged frame's priority and VLAN, and InnerType the type that follows.
	Tag       = payload(expr.PayloadBaseLLHeader, 14, nftables.TypeInetService)
	InnerType = meta(expr.MetaKeyPROTOCOL, nftables.TypeEtherType)
	// Target is the address that neighbour discovery is about.
	Target = payload(expr.PayloadBaseTransportHeader, 8, nftables.TypeIP6Addr)
	// VNI is that of a VXLAN packet, with the byte after it.
	VNI = payload(expr.PayloadBaseTransportHeader, 12, nftables.TypeIPAddr)
	// Leased is the address that a DHCP server gives, and Lessee the MAC of its client.
	Leased = payload(expr.PayloadBaseTransportHeader, 24, nftables.TypeIPAddr)
	Lessee = payload(expr.PayloadBaseTransportHeader, 36, nftables.TypeEtherAddr)
)

// Addresses is the fields that hold addresses of one IP version.
type Addresses struct {
	Source, Destination Field
	// Client and Dialled are the ends of a connection as the client sees them. Server is the end that answers.
	Client, Dialled, Server Field
	// NextHop is the neighbour to which a routed packet goes.
	NextHop Field
}

func addresses(kind nftables.SetDatatype, offset, source, destination uint32, hop expr.RtKey) Addresses {
	return Addresses{
		Source: payload(expr.PayloadBaseNetworkHeader, offset, kind), Destination: payload(expr.PayloadBaseNetworkHeader, offset+kind.Bytes, kind),
		Client: tuple(source, Original, kind), Dialled: tuple(destination, Original, kind), Server: tuple(source, Reply, kind),
		NextHop: newField(kind, func(r uint32) Expr { return encode(&expr.Rt{Register: r, Key: hop}) }),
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

func (f Field) compare(op expr.CmpOp, value []byte) Expr {
	return All(f.loaded, encode(&expr.Cmp{Op: op, Register: unix.NFT_REG_1, Data: value}))
}

// Is matches one value.
func (f Field) Is(value ...byte) Expr { return f.compare(expr.CmpOpEq, value) }

// IsNot matches all other values.
func (f Field) IsNot(value ...byte) Expr { return f.compare(expr.CmpOpNeq, value) }

// Masked is the field with only some of its bits.
func (f Field) Masked(mask ...byte) Field {
	const r = unix.NFT_REG_1
	f.loaded = All(f.loaded, encode(&expr.Bitwise{SourceRegister: r, DestRegister: r, Len: uint32(len(mask)), Mask: mask, Xor: make([]byte, len(mask))}))
	return f
}

// HasAny matches if one of the flags is set.
func (f Field) HasAny(flags ...byte) Expr {
	return f.Masked(flags...).IsNot(make([]byte, len(flags))...)
}

// Within matches the addresses of a prefix.
func (f Field) Within(prefix netip.Prefix) Expr {
	if prefix.Bits() == 0 {
		return nil
	}
	if !prefix.IsSingleIP() {
		f = f.Masked(net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())...)
	}
	return f.Is(prefix.Addr().AsSlice()...)
}

// Between matches a range of ports, both ends included.
func (f Field) Between(first, last uint16) Expr {
	if first == last {
		return f.Is(Short(first)...)
	}
	return f.span(Short(first), Short(last))
}

// From matches a range of one-byte values, both ends included.
func (f Field) From(first, last byte) Expr { return f.span([]byte{first}, []byte{last}) }

func (f Field) span(first, last []byte) Expr {
	return All(f.loaded, encode(&expr.Range{Op: expr.CmpOpEq, Register: unix.NFT_REG_1, FromData: first, ToData: last}))
}

func loadKey(key []Field) Expr {
	out, register := slices.Clone(key[0].loaded), uint32(unix.NFT_REG32_00)
	for i, field := range key[1:] {
		register += (key[i].kind.Bytes + 3) / 4
		out = append(out, field.load(register)...)
	}
	return out
}

func lookup(search expr.Lookup, key []Field) Expr {
	search.SourceRegister = unix.NFT_REG_1
	return append(loadKey(key), encode(&search)...)
}

// Has matches if the set holds the key.
func (s Set) Has(key ...Field) Expr { return lookup(expr.Lookup{SetName: s.Name}, key) }

// Lacks matches if it does not.
func (s Set) Lacks(key ...Field) Expr { return lookup(expr.Lookup{SetName: s.Name, Invert: true}, key) }

// Dispatch jumps to the chain that a map of chains has for the key, if any.
func (s Set) Dispatch(key ...Field) Expr {
	return lookup(expr.Lookup{SetName: s.Name, IsDestRegSet: true, DestRegister: unix.NFT_REG_VERDICT}, key)
}

// MarkBy gives the packet the mark that a map of marks has for the key, and else does not match.
func (s Set) MarkBy(key ...Field) Expr {
	return All(lookup(expr.Lookup{SetName: s.Name, IsDestRegSet: true, DestRegister: unix.NFT_REG_1}, key), storeMark)
}

var storeMark = encode(&expr.Meta{Key: expr.MetaKeyMARK, Register: unix.NFT_REG_1, SourceRegister: true})

// The verdicts and statements that take no argument.
var (
	Accept     = encode(&expr.Verdict{Kind: expr.VerdictAccept})
	Drop       = encode(&expr.Counter{}, &expr.Verdict{Kind: expr.VerdictDrop})
	Return     = encode(&expr.Verdict{Kind: expr.VerdictReturn})
	Masquerade = encode(&expr.Masq{})
	// Untrack keeps the packet out of connection tracking.
	Untrack = encode(&expr.Notrack{})
)

// Goto goes on in another chain, and does not come back.
func Goto(chain string) Expr { return encode(&expr.Verdict{Kind: expr.VerdictGoto, Chain: chain}) }

// Jump goes through another chain, and comes back unless that decides.
func Jump(chain string) Expr { return encode(&expr.Verdict{Kind: expr.VerdictJump, Chain: chain}) }

// ChangeMark keeps some bits of the packet's mark, and sets others.
func ChangeMark(keep, set uint32) Expr {
	const r = unix.NFT_REG_1
	return All(Mark.loaded, encode(&expr.Bitwise{SourceRegister: r, DestRegister: r, Len: 4, Mask: Word(keep), Xor: Word(set)}), storeMark)
}

// SetZone tracks the packet's connection apart from those of other zones.
func SetZone(zone uint16) Expr {
	return encode(&expr.Immediate{Register: unix.NFT_REG_1, Data: binary.NativeEndian.AppendUint16(nil, zone)},
		&expr.Ct{Key: expr.CtKeyZONE, Register: unix.NFT_REG_1, SourceRegister: true})
}

// SetMark marks the packet.
func SetMark(mark uint32) Expr {
	return All(encode(&expr.Immediate{Register: unix.NFT_REG_1, Data: Word(mark)}), storeMark)
}

// SetConnectionMark marks the packet's connection.
func SetConnectionMark(mark uint32) Expr {
	return encode(&expr.Immediate{Register: unix.NFT_REG_1, Data: Word(mark)},
		&expr.Ct{Key: expr.CtKeyMARK, Register: unix.NFT_REG_1, SourceRegister: true})
}

// Limit matches as long as packets come no faster than this.
func Limit(packets uint32, per time.Duration, burst uint32) Expr {
	return encode(&expr.Limit{Type: expr.LimitTypePkts, Rate: uint64(packets), Unit: expr.LimitTime(per / time.Second), Burst: burst})
}

// LowerMSS rewrites the maximum segment size in a TCP header's options. The kernel leaves a lower one as it is.
func LowerMSS(size uint16) Expr {
	const maxSegmentSize = 2
	return encode(&expr.Immediate{Register: unix.NFT_REG_1, Data: Short(size)},
		&expr.Exthdr{Op: expr.ExthdrOpTcpopt, Type: maxSegmentSize, Offset: 2, Len: 2, SourceRegister: unix.NFT_REG_1})
}

// Forward sends a new connection to another address and port.
func Forward(to netip.AddrPort) Expr {
	family := uint32(unix.NFPROTO_IPV4)
	if to.Addr().Is6() {
		family = unix.NFPROTO_IPV6
	}
	return encode(
		&expr.Immediate{Register: unix.NFT_REG_1, Data: to.Addr().AsSlice()},
		&expr.Immediate{Register: unix.NFT_REG_2, Data: Short(to.Port())},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: family, RegAddrMin: unix.NFT_REG_1, RegProtoMin: unix.NFT_REG_2, Specified: true})
}

package nft

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Expr is a part of a rule: matches, statements and verdicts, in order. Nil matches every packet.
type Expr []*term

// All joins expressions.
func All(parts ...Expr) Expr { return slices.Concat(parts...) }

// term is one match, statement or verdict. It never changes, so rules can share it.
type term struct {
	// code is what the kernel gets.
	code  []byte
	needs []need
}

// need is something without which the kernel refuses a rule. One of its fields is set.
type need struct{ readSet, writtenSet, chain, kernelOption string }

var conntrack = need{kernelOption: "CONFIG_NFT_CT"}

func newExpr(code []byte, needs ...need) Expr { return Expr{{code, needs}} }

func encode(steps ...expr.Any) []byte { return appendSteps(nil, steps...) }

// appendSteps returns code with the encoded steps appended. It does not modify code, as other terms may share it.
func appendSteps(code []byte, steps ...expr.Any) []byte {
	code = slices.Clip(code)
	for _, step := range steps {
		data, err := expr.Marshal(unix.NFPROTO_INET, step)
		if err != nil {
			panic(err) // Only an attribute past 64 KiB fails, and no expression comes near.
		}
		code = nest(slices.Grow(code, unix.SizeofNlAttr+len(data)), unix.NFTA_LIST_ELEM, data)
	}
	return code
}

// rawStep encodes a step from its attributes, without the library.
func rawStep(name string, attrs []byte) []byte {
	return nest(make([]byte, 0, 96), unix.NFTA_LIST_ELEM, nest(text(make([]byte, 0, 96), unix.NFTA_EXPR_NAME, name), unix.NFTA_EXPR_DATA, attrs))
}

// compare compares the field with a value. As the commonest step, it is encoded by hand to avoid the library's many allocations.
func (f Field) compare(op expr.CmpOp, value []byte) Expr {
	attrs := number(number(make([]byte, 0, 64), unix.NFTA_CMP_SREG, unix.NFT_REG_1), unix.NFTA_CMP_OP, uint32(op))
	attrs = nest(attrs, unix.NFTA_CMP_DATA, attr(nil, unix.NFTA_DATA_VALUE, value))
	return newExpr(slices.Concat(f.code, rawStep("cmp", attrs)), f.needs...)
}

// Is matches one value.
func (f Field) Is(value ...byte) Expr { return f.compare(expr.CmpOpEq, value) }

// IsNot matches all other values.
func (f Field) IsNot(value ...byte) Expr { return f.compare(expr.CmpOpNeq, value) }

// Masked is the field with only some of its bits.
func (f Field) Masked(mask ...byte) Field {
	f.code = appendSteps(f.code, bitwise(mask, make([]byte, len(mask))))
	return f
}

// Changed is (field & keep) ^ flip, for a field of four bytes in the host's order. In a key it may only be the first part.
func (f Field) Changed(keep, flip uint32) Field {
	f.code = appendSteps(f.code, bitwise(Word(keep), Word(flip)))
	return f
}

func bitwise(mask, xor []byte) *expr.Bitwise {
	return &expr.Bitwise{SourceRegister: unix.NFT_REG_1, DestRegister: unix.NFT_REG_1, Len: uint32(len(mask)), Mask: mask, Xor: xor}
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
	code := appendSteps(f.code, &expr.Range{Op: expr.CmpOpEq, Register: unix.NFT_REG_1, FromData: first, ToData: last})
	return newExpr(code, f.needs...)
}

// withKey loads the fields of a key into adjacent registers, and then appends the steps that use the set.
func (s Set) withKey(key []Field, steps ...expr.Any) Expr {
	code, needs := slices.Clip(key[0].code), append([]need{{readSet: s.Name}}, key[0].needs...)
	register := uint32(unix.NFT_REG32_00)
	for i, field := range key[1:] {
		register += (key[i].kind.Bytes + 3) / 4
		code, needs = append(code, field.load(register)...), append(needs, field.needs...)
	}
	return newExpr(appendSteps(code, steps...), needs...)
}

// Has matches if the set contains the key.
func (s Set) Has(key ...Field) Expr {
	return s.withKey(key, &expr.Lookup{SourceRegister: unix.NFT_REG_1, SetName: s.Name})
}

// Lacks matches if the set does not contain the key.
func (s Set) Lacks(key ...Field) Expr {
	return s.withKey(key, &expr.Lookup{SourceRegister: unix.NFT_REG_1, SetName: s.Name, Invert: true})
}

// Dispatch jumps to the chain that a verdict map has for the key, if any.
func (s Set) Dispatch(key ...Field) Expr { return s.withKey(key, s.valueTo(unix.NFT_REG_VERDICT)) }

// MarkBy sets the packet's fwmark to the value that a map of marks has for the key. It does not match if the key is missing.
func (s Set) MarkBy(key ...Field) Expr { return s.withKey(key, s.valueTo(unix.NFT_REG_1), storeMark) }

func (s Set) valueTo(register uint32) *expr.Lookup {
	return &expr.Lookup{SourceRegister: unix.NFT_REG_1, SetName: s.Name, IsDestRegSet: true, DestRegister: register}
}

var storeMark = &expr.Meta{Key: expr.MetaKeyMARK, Register: unix.NFT_REG_1, SourceRegister: true}

func constant(value []byte) *expr.Immediate {
	return &expr.Immediate{Register: unix.NFT_REG_1, Data: value}
}

// The verdicts and statements that take no argument.
var (
	Accept     = newExpr(encode(&expr.Verdict{Kind: expr.VerdictAccept}))
	Drop       = newExpr(encode(&expr.Counter{}, &expr.Verdict{Kind: expr.VerdictDrop}))
	Return     = newExpr(encode(&expr.Verdict{Kind: expr.VerdictReturn}))
	Masquerade = newExpr(encode(&expr.Masq{}), need{kernelOption: "CONFIG_NFT_MASQ"})
	// Untrack keeps the packet out of conntrack.
	Untrack = newExpr(encode(&expr.Notrack{}), conntrack)
)

// Goto continues in another chain, and does not come back.
func Goto(chain string) Expr {
	return newExpr(encode(&expr.Verdict{Kind: expr.VerdictGoto, Chain: chain}), need{chain: chain})
}

// Jump runs another chain, and comes back unless that chain accepts or drops the packet.
func Jump(chain string) Expr {
	return newExpr(encode(&expr.Verdict{Kind: expr.VerdictJump, Chain: chain}), need{chain: chain})
}

// SetMark sets the packet's mark.
func SetMark(mark uint32) Expr { return newExpr(encode(constant(Word(mark)), storeMark)) }

// ChangeMark sets the packet's fwmark to (mark & keep) ^ flip.
func ChangeMark(keep, flip uint32) Expr {
	return newExpr(appendSteps(Mark.code, bitwise(Word(keep), Word(flip)), storeMark))
}

// ChangePriority sets the packet's priority to (priority & keep) ^ flip. Each rule of an ACL has the statement, so it is encoded by hand.
func ChangePriority(keep, flip uint32) Expr {
	change := number(number(number(make([]byte, 0, 64), unix.NFTA_BITWISE_SREG, unix.NFT_REG_1), unix.NFTA_BITWISE_DREG, unix.NFT_REG_1), unix.NFTA_BITWISE_LEN, 4)
	change = nest(change, unix.NFTA_BITWISE_MASK, attr(nil, unix.NFTA_DATA_VALUE, Word(keep)))
	change = nest(change, unix.NFTA_BITWISE_XOR, attr(nil, unix.NFTA_DATA_VALUE, Word(flip)))
	store := number(number(make([]byte, 0, 16), unix.NFTA_META_KEY, unix.NFT_META_PRIORITY), unix.NFTA_META_SREG, unix.NFT_REG_1)
	return newExpr(slices.Concat(Priority.code, rawStep("bitwise", change), rawStep("meta", store)))
}

// SetZone tracks the packet's connection in a conntrack zone.
func SetZone(zone uint16) Expr {
	code := encode(constant(binary.NativeEndian.AppendUint16(nil, zone)), &expr.Ct{Key: expr.CtKeyZONE, Register: unix.NFT_REG_1, SourceRegister: true})
	return newExpr(code, conntrack, need{kernelOption: "CONFIG_NF_CONNTRACK_ZONES"})
}

// SetConnectionMark sets the mark of the packet's conntrack entry.
func SetConnectionMark(mark uint32) Expr {
	code := encode(constant(Word(mark)), &expr.Ct{Key: expr.CtKeyMARK, Register: unix.NFT_REG_1, SourceRegister: true})
	return newExpr(code, conntrack, need{kernelOption: "CONFIG_NF_CONNTRACK_MARK"})
}

// Limit matches as long as packets come no faster than this.
func Limit(packets uint32, per time.Duration, burst uint32) Expr {
	code := encode(&expr.Limit{Type: expr.LimitTypePkts, Rate: uint64(packets), Unit: expr.LimitTime(per / time.Second), Burst: burst})
	return newExpr(code, need{kernelOption: "CONFIG_NFT_LIMIT"})
}

// LimitPerSecond is [Limit] for a rate in packets a second.
func LimitPerSecond(packets, burst uint32) Expr { return Limit(packets, time.Second, burst) }

// ClampMSS clamps the maximum segment size in a TCP header's options. The kernel leaves a lower one as it is.
func ClampMSS(size uint16) Expr {
	const maxSegmentSize = 2
	code := encode(constant(Short(size)), &expr.Exthdr{Op: expr.ExthdrOpTcpopt, Type: maxSegmentSize, Offset: 2, Len: 2, SourceRegister: unix.NFT_REG_1})
	return newExpr(code)
}

// ClearSource sets the source address of an IPv4 packet to 0.0.0.0. Conntrack does not learn of the change.
var ClearSource = newExpr(encode(constant(make([]byte, 4)), storeIPv4Address(12)))

// SetDestination sets the destination address of an IPv4 packet. Conntrack does not learn of the change.
func SetDestination(to Field) Expr {
	return newExpr(appendSteps(to.code, storeIPv4Address(16)), to.needs...)
}

// storeIPv4Address writes the first register to the IPv4 header, and corrects the checksums.
func storeIPv4Address(offset uint32) *expr.Payload {
	const checksumOffset = 10
	return &expr.Payload{
		OperationType: expr.PayloadWrite, SourceRegister: unix.NFT_REG_1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: 4,
		CsumType: expr.CsumTypeInet, CsumOffset: checksumOffset, CsumFlags: unix.NFT_PAYLOAD_L4CSUM_PSEUDOHDR,
	}
}

// DNAT translates the destination address and port of a new connection.
func DNAT(to netip.AddrPort) Expr {
	family := uint32(unix.NFPROTO_IPV4)
	if to.Addr().Is6() {
		family = unix.NFPROTO_IPV6
	}
	code := encode(constant(to.Addr().AsSlice()), &expr.Immediate{Register: unix.NFT_REG_2, Data: Short(to.Port())},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: family, RegAddrMin: unix.NFT_REG_1, RegProtoMin: unix.NFT_REG_2, Specified: true})
	return newExpr(code, need{kernelOption: "CONFIG_NFT_NAT"})
}

package hostfirewall

import (
	"bytes"
	"encoding/binary"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

func textAt(attrs []byte, path ...int) string {
	return unix.ByteSliceToString(kernel.Attribute(attrs, path...))
}

func numberAt(attrs []byte, path ...int) int {
	if payload := kernel.Attribute(attrs, path...); len(payload) == 4 {
		return int(int32(binary.BigEndian.Uint32(payload)))
	}
	return 0
}

// parseBaseChain reads the attributes of a chain, and reports whether the chain is a filter at one of the checked hooks.
func parseBaseChain(family byte, attrs []byte) (baseChain, bool) {
	const policyDrop = 0
	c := baseChain{
		family: family, table: textAt(attrs, unix.NFTA_CHAIN_TABLE), name: textAt(attrs, unix.NFTA_CHAIN_NAME),
		hook: Hook(numberAt(attrs, unix.NFTA_CHAIN_HOOK, unix.NFTA_HOOK_HOOKNUM)), policyDrops: numberAt(attrs, unix.NFTA_CHAIN_POLICY) == policyDrop,
	}
	return c, familyNames[family] != "" && legacyChainNames[c.hook] != "" && textAt(attrs, unix.NFTA_CHAIN_TYPE) != "nat"
}

// setLookup returns the attributes of the element that has a key, or [unix.ENOENT].
type setLookup func(set string, key []byte) (element []byte, err error)

// machine runs the expressions of one nftables rule.
type machine struct {
	packet    *Packet
	lookup    setLookup
	keySize   func(set string) int
	registers value
	verdict   verdict
}

// run is the [rule] of a list of expressions.
func (m machine) run(expressions []byte, p *Packet) (match, verdict) {
	const registerBytes = 80
	m.packet, m.registers = p, repeat(unknown, registerBytes)
	result := yes
	for _, expression := range kernel.Attributes(expressions) {
		result = min(result, m.step(textAt(expression, unix.NFTA_EXPR_NAME), kernel.Attribute(expression, unix.NFTA_EXPR_DATA)))
		if result == no || m.verdict.action != goOn {
			break
		}
	}
	return result, m.verdict
}

// register returns the registers from the register that an attribute names.
func (m *machine) register(attrs []byte, kind int) value {
	number := numberAt(attrs, kind)
	offset := choose(number < unix.NFT_REG32_00, 16*number, 4*(number-unix.NFT_REG32_00+4))
	return m.registers[min(max(offset, 0), len(m.registers)):]
}

// store fills a register as the kernel does, which pads a value to four bytes. A statement has no such register.
func (m *machine) store(attrs []byte, kind int, v value) match {
	if kernel.Attribute(attrs, kind) != nil {
		copy(m.register(attrs, kind), append(v, repeat(0, -len(v)&3)...))
	}
	return yes
}

func (m *machine) step(name string, attrs []byte) match {
	data := func(kind int) []byte { return kernel.Attribute(attrs, kind, unix.NFTA_DATA_VALUE) }
	switch name {
	case "counter", "log":
		return yes
	case "meta":
		return m.store(attrs, unix.NFTA_META_DREG, metaValue(numberAt(attrs, unix.NFTA_META_KEY), m.packet))
	case "ct":
		return m.store(attrs, unix.NFTA_CT_DREG, conntrackValue(numberAt(attrs, unix.NFTA_CT_KEY), m.packet))
	case "payload":
		header := headerValue(numberAt(attrs, unix.NFTA_PAYLOAD_BASE), m.packet)
		return m.store(attrs, unix.NFTA_PAYLOAD_DREG, header.part(max(numberAt(attrs, unix.NFTA_PAYLOAD_OFFSET), 0), numberAt(attrs, unix.NFTA_PAYLOAD_LEN)))
	case "bitwise":
		if mask := data(unix.NFTA_BITWISE_MASK); mask != nil {
			return m.store(attrs, unix.NFTA_BITWISE_DREG, m.register(attrs, unix.NFTA_BITWISE_SREG).masked(mask, data(unix.NFTA_BITWISE_XOR)))
		}
	case "cmp":
		return compare(m.register(attrs, unix.NFTA_CMP_SREG), numberAt(attrs, unix.NFTA_CMP_OP), data(unix.NFTA_CMP_DATA))
	case "range":
		field := m.register(attrs, unix.NFTA_RANGE_SREG)
		within := min(compare(field, unix.NFT_CMP_GTE, data(unix.NFTA_RANGE_FROM_DATA)), compare(field, unix.NFT_CMP_LTE, data(unix.NFTA_RANGE_TO_DATA)))
		return within.invertedIf(numberAt(attrs, unix.NFTA_RANGE_OP) == unix.NFT_RANGE_NEQ)
	case "lookup":
		return m.lookUp(attrs)
	case "immediate":
		m.verdict = parseVerdict(kernel.Attribute(attrs, unix.NFTA_IMMEDIATE_DATA))
		return m.store(attrs, unix.NFTA_IMMEDIATE_DREG, known(data(unix.NFTA_IMMEDIATE_DATA)...))
	case "reject":
		m.verdict = verdict{action: drop}
		return yes
	case "queue":
		m.verdict = verdict{action: accept} // A program decides.
		return maybe
	case "match":
		return xtablesMatch(textAt(attrs, unix.NFTA_MATCH_NAME), numberAt(attrs, unix.NFTA_MATCH_REV), kernel.Attribute(attrs, unix.NFTA_MATCH_INFO), m.packet)
	case "target":
		m.verdict = xtablesTarget(textAt(attrs, unix.NFTA_TARGET_NAME))
		return yes
	}
	// Any other expression may end the rule, and may write any register.
	m.registers = repeat(unknown, len(m.registers))
	return maybe
}

func compare(field value, operator int, data []byte) match {
	if operator == unix.NFT_CMP_EQ || operator == unix.NFT_CMP_NEQ {
		return field.equals(data).invertedIf(operator == unix.NFT_CMP_NEQ)
	}
	have, contained := field.part(0, len(data)).bytes()
	if contained != yes {
		return contained
	}
	order := bytes.Compare(have, data)
	return matchIf(order < 0 && (operator == unix.NFT_CMP_LT || operator == unix.NFT_CMP_LTE) ||
		order > 0 && (operator == unix.NFT_CMP_GT || operator == unix.NFT_CMP_GTE) || order == 0 && (operator == unix.NFT_CMP_LTE || operator == unix.NFT_CMP_GTE))
}

// lookUp asks the kernel for the one element that the packet selects, so the size of a set costs nothing.
func (m *machine) lookUp(attrs []byte) match {
	set, element := textAt(attrs, unix.NFTA_LOOKUP_SET), []byte(nil)
	key, found := m.register(attrs, unix.NFTA_LOOKUP_SREG).part(0, m.keySize(set)).bytes()
	if found == yes {
		var err error
		if element, err = m.lookup(set, key); err != nil {
			found = choose(errors.Is(err, unix.ENOENT), no, maybe)
		}
	}
	switch isMap := kernel.Attribute(attrs, unix.NFTA_LOOKUP_DREG) != nil; {
	case !isMap:
		return found.invertedIf(numberAt(attrs, unix.NFTA_LOOKUP_FLAGS)&unix.NFT_LOOKUP_F_INV != 0)
	case numberAt(attrs, unix.NFTA_LOOKUP_DREG) != unix.NFT_REG_VERDICT:
		m.registers = repeat(unknown, len(m.registers))
	case found == yes:
		m.verdict = parseVerdict(kernel.Attribute(element, unix.NFTA_SET_ELEM_DATA))
	default:
		m.verdict = verdict{action: accept} // The verdict of an unknown key may be any.
	}
	return found
}

func parseVerdict(data []byte) verdict {
	attrs := kernel.Attribute(data, unix.NFTA_DATA_VERDICT)
	if attrs == nil {
		return verdict{}
	}
	const dropCode = 0
	switch chain := textAt(attrs, unix.NFTA_VERDICT_CHAIN); numberAt(attrs, unix.NFTA_VERDICT_CODE) {
	case dropCode:
		return verdict{action: drop}
	case unix.NFT_RETURN:
		return verdict{action: leave}
	case unix.NFT_JUMP:
		return verdict{jump, chain}
	case unix.NFT_GOTO:
		return verdict{goTo, chain}
	case unix.NFT_CONTINUE, unix.NFT_BREAK:
		return verdict{}
	}
	return verdict{action: accept}
}

// widestField is the size of the widest meta or conntrack field.
const widestField = 16

func metaValue(key int, p *Packet) value {
	link := p.In
	if key == unix.NFT_META_OIF || key == unix.NFT_META_OIFNAME || key == unix.NFT_META_OIFGROUP {
		link = p.Out
	}
	switch key {
	case unix.NFT_META_IIF, unix.NFT_META_OIF:
		return wordValue(uint32(link.Index))
	case unix.NFT_META_IIFNAME, unix.NFT_META_OIFNAME:
		return nameValue(link)
	case unix.NFT_META_IIFGROUP, unix.NFT_META_OIFGROUP:
		return wordValue(link.Group)
	case unix.NFT_META_NFPROTO:
		return known(p.family())
	case unix.NFT_META_PROTOCOL:
		return known(binary.BigEndian.AppendUint16(nil, choose[uint16](p.IPv6, unix.ETH_P_IPV6, unix.ETH_P_IP))...)
	case unix.NFT_META_L4PROTO:
		return known(p.Protocol)
	case unix.NFT_META_MARK:
		return wordValue(0)
	}
	return repeat(unknown, widestField)
}

func conntrackValue(key int, p *Packet) value {
	const seenReply, confirmed, dnat = 1 << 1, 1 << 3, 1 << 5
	switch key {
	case unix.NFT_CT_STATE:
		return wordValue(p.state())
	case unix.NFT_CT_STATUS:
		return wordValue(choose[uint32](p.Reply, seenReply|confirmed, 0) | choose[uint32](p.DNAT, dnat, 0))
	case unix.NFT_CT_DIRECTION:
		return known(choose[byte](p.Reply, 1, 0))
	}
	return repeat(unknown, widestField)
}

func headerValue(base int, p *Packet) value {
	switch base {
	case unix.NFT_PAYLOAD_NETWORK_HEADER:
		return p.networkHeader()
	case unix.NFT_PAYLOAD_TRANSPORT_HEADER:
		return p.transportHeader()
	}
	return nil
}

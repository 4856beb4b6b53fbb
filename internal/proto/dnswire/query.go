package dnswire

import (
	"encoding/binary"
	"fmt"

	"github.com/miekg/dns"

	"github.com/holdfast-edge/holdfast/internal/lists"
)

const (
	// optSize is the size of an EDNS OPT record that has no options.
	optSize = 1 + recordFields
	// dnssecOK and ednsVersion are parts of the OPT record's TTL field.
	dnssecOK, ednsVersion = 1 << 15, 0xff << 16
)

// NewQuery returns a recursive query for a name's records of one type.
func NewQuery(name string, kind uint16) (Message, error) {
	b, err := new(dns.Msg).SetQuestion(dns.Fqdn(name), kind).Pack()
	query, ok := Parse(b)
	if err != nil || !ok {
		return query, fmt.Errorf("%q is not a DNS name", name)
	}
	return query, nil
}

// Ping returns a query that any working resolver answers from its cache: the root's name servers.
func Ping() Message {
	query, _ := NewQuery(".", dns.TypeNS)
	return query
}

// optRecord returns the EDNS OPT record, if there is one.
func (m Message) optRecord() (Record, bool) {
	return lists.Find(m.Records, func(r Record) bool { return r.Section == Additional && r.Type == dns.TypeOPT })
}

// appendOPT adds an EDNS OPT record to a message that has no additional records.
func appendOPT(b []byte, flags uint32) []byte {
	putUint16(b, countOffset(Additional), 1)
	b = append(b, 0, 0, byte(dns.TypeOPT), UDPSize>>8, UDPSize&0xff)
	return append(binary.BigEndian.AppendUint32(b, flags), 0, 0)
}

// ReplySize returns the size of the largest datagram that may answer a query.
func (m Message) ReplySize() int {
	if r, has := m.optRecord(); has {
		return min(max(int(uint16At(m.Bytes, int(r.data)-8)), dns.MinMsgSize), UDPSize)
	}
	return dns.MinMsgSize
}

// AppendCanonical appends the form that all queries with the same answer share: no ID, the name in
// lower case, and none of the EDNS options that concern only one hop. It reports false if the answer
// may depend on the sender, as for a query that is signed or has a client subnet option.
func (m Message) AppendCanonical(b []byte) ([]byte, bool) {
	r, hasOPT := m.optRecord()
	class := uint16At(m.Bytes, m.questionEnd-2)
	if m.Flags(Opcode) != 0 || class != dns.ClassINET || len(m.Records) > 1 || len(m.Records) == 1 && !hasOPT {
		return b, false
	}
	if hasOPT && (m.rawTTL(r)&ednsVersion != 0 || !onlyForOneHop(m.Data(r))) {
		return b, false
	}
	start := len(b)
	b = binary.BigEndian.AppendUint16(append(b, 0, 0), m.Flags(RecursionDesired|AuthenticData|CheckingDisabled))
	b = append(append(b, 0, 1, 0, 0, 0, 0, 0, 0), m.Question()...)
	for i := start + headerSize; i < len(b)-questionFields; i++ {
		b[i] = lower(b[i])
	}
	if hasOPT {
		b = append(b[:start], appendOPT(b[start:], m.rawTTL(r)&dnssecOK)...)
	}
	return b, true
}

// onlyForOneHop reports whether all EDNS options are cookies, padding or keepalives, which do not affect the answer.
func onlyForOneHop(options []byte) bool {
	for len(options) >= 4 {
		code, end := uint16At(options, 0), 4+int(uint16At(options, 2))
		if end > len(options) || code != dns.EDNS0COOKIE && code != dns.EDNS0PADDING && code != dns.EDNS0TCPKEEPALIVE {
			return false
		}
		options = options[end:]
	}
	return len(options) == 0
}

package dnswire

import (
	"encoding/binary"
	"math"
	"net/netip"
	"strings"

	"github.com/miekg/dns"
)

// nameAt returns the name at an offset in lower case and without its final dot. The root is "".
func nameAt(b []byte, at int) (string, bool) {
	text, _, err := dns.UnpackDomainName(b, at)
	return strings.TrimSuffix(strings.ToLower(text), "."), err == nil
}

// Name returns the question's name. Like all names from this package, it is in lower case and has no final dot.
func (m Message) Name() string {
	text, _ := nameAt(m.Bytes[:m.questionEnd], headerSize)
	return text
}

// Data returns a record's data.
func (m Message) Data(r Record) []byte { return m.Bytes[r.data:r.end] }

func (m Message) rawTTL(r Record) uint32 { return binary.BigEndian.Uint32(m.Bytes[r.data-6:]) }

// TTL returns a record's lifetime in seconds. A TTL with its top bit set counts as zero (RFC 2181, section 8).
func (m Message) TTL(r Record) uint32 {
	if ttl := m.rawTTL(r); ttl <= math.MaxInt32 {
		return ttl
	}
	return 0
}

// SetTTL changes a record's lifetime.
func (m Message) SetTTL(r Record, ttl uint32) { binary.BigEndian.PutUint32(m.Bytes[r.data-6:], ttl) }

// Addresses returns the A and AAAA addresses of the answer section, and the longest of their TTLs.
func (m Message) Addresses() (addresses []netip.Addr, ttl uint32) {
	for _, r := range m.Records {
		if data := m.Data(r); r.Section == Answer && (r.Type == dns.TypeA && len(data) == 4 || r.Type == dns.TypeAAAA && len(data) == 16) {
			address, _ := netip.AddrFromSlice(data)
			addresses, ttl = append(addresses, address), max(ttl, m.TTL(r))
		}
	}
	return addresses, ttl
}

// Alias is a step in a chain of CNAME records.
type Alias struct {
	Target string
	TTL    uint32
}

// maxAliases is longer than any chain that resolvers follow.
const maxAliases = 32

// Aliases follows the CNAME records of the answer section from a name, whatever their order in the message.
func (m Message) Aliases(from string) (chain []Alias) {
	var steps map[string]Alias
	for _, r := range m.Records {
		if r.Section != Answer || r.Type != dns.TypeCNAME || len(steps) == maxAliases {
			continue
		}
		owner, ownerOK := nameAt(m.Bytes, int(r.start))
		if target, ok := nameAt(m.Bytes[:r.end], int(r.data)); ok && ownerOK {
			if steps == nil {
				steps = map[string]Alias{}
			}
			steps[owner] = Alias{target, m.TTL(r)}
		}
	}
	for step, found := steps[from]; found; step, found = steps[from] {
		delete(steps, from)
		chain, from = append(chain, step), step.Target
	}
	return chain
}

// Package dnswire reads and edits DNS messages as bytes. A forwarder must pass on records that it
// does not understand, or whose data is malformed, so this package only finds each record's offsets.
package dnswire

import (
	"encoding/binary"
	"io"
	"slices"

	"github.com/miekg/dns"
)

// The bits of a header's flags.
const (
	Response           = 1 << 15
	Opcode             = 0xf << 11
	Authoritative      = 1 << 10
	Truncated          = 1 << 9
	RecursionDesired   = 1 << 8
	RecursionAvailable = 1 << 7
	AuthenticData      = 1 << 5
	CheckingDisabled   = 1 << 4
	Rcode              = 0xf
)

// UDPSize is the largest UDP payload that we advertise or send. It fits IPv6's minimum MTU without fragmentation.
const UDPSize = 1232

const (
	headerSize = 12
	// The sizes of the fixed fields after a name: a question's type and class, and a record's type, class, TTL and length.
	questionFields, recordFields = 4, 10
	maxName                      = 255
)

// Section is a part of a message that holds records.
type Section uint8

// The sections, in order.
const (
	Answer Section = iota
	Authority
	Additional
)

// Message is a DNS message with at most one question. The counts in its header agree with its records.
type Message struct {
	Bytes   []byte
	Records []Record
	// Incomplete is true if answer or authority records that the header announced were missing or cut short.
	Incomplete  bool
	questionEnd int
}

// Record is the position of a resource record in a message.
type Record struct {
	Section Section
	Type    uint16
	// These are the offsets of the record's name, of its data and of its end.
	start, data, end int32
}

func uint16At(b []byte, at int) uint16     { return binary.BigEndian.Uint16(b[at:]) }
func putUint16(b []byte, at int, v uint16) { binary.BigEndian.PutUint16(b[at:], v) }
func countOffset(s Section) int            { return 6 + 2*int(s) }

// Parse reads a message up to its first incomplete record, and corrects the header's counts in place. It
// fails only if the header or the question is unreadable.
func Parse(b []byte) (m Message, ok bool) {
	if len(b) < headerSize || uint16At(b, 4) > 1 {
		return m, false
	}
	at := headerSize
	if uint16At(b, 4) == 1 {
		end, compressed := skipName(b, at)
		if at = end + questionFields; compressed || at > len(b) || end-headerSize > maxName {
			return m, false
		}
	}
	m.questionEnd = at
	broken := false
	for section := Answer; section <= Additional; section++ {
		whole, announced := uint16(0), uint16At(b, countOffset(section))
		for ; whole < announced && !broken; whole++ {
			data, _ := skipName(b, at)
			if data += recordFields; data > len(b) || data+int(uint16At(b, data-2)) > len(b) {
				broken, m.Incomplete = true, section != Additional
				break
			}
			end := data + int(uint16At(b, data-2))
			m.Records, at = append(m.Records, Record{section, uint16At(b, data-recordFields), int32(at), int32(data), int32(end)}), end
		}
		putUint16(b, countOffset(section), whole)
	}
	m.Bytes = b[:at]
	return m, true
}

// skipName returns the offset after a name. The offset is beyond the end of b if the name is incomplete or malformed.
func skipName(b []byte, at int) (end int, compressed bool) {
	for at < len(b) {
		switch size := b[at]; {
		case size == 0:
			return at + 1, false
		case size >= 0xc0:
			return at + 2, true
		case size >= 0x40:
			return len(b) + 1, false
		default:
			at += 1 + int(size)
		}
	}
	return len(b) + 1, false
}

// ID returns the message's ID.
func (m Message) ID() uint16 { return uint16At(m.Bytes, 0) }

// SetID changes the message's ID.
func (m Message) SetID(id uint16) { putUint16(m.Bytes, 0, id) }

// Flags returns the header's flags that are in a mask.
func (m Message) Flags(mask uint16) uint16 { return uint16At(m.Bytes, 2) & mask }

// SetFlags gives the flags in a mask new values.
func (m Message) SetFlags(mask, values uint16) { putUint16(m.Bytes, 2, m.Flags(^mask)|values&mask) }

// Question returns the bytes of the question section, which may be empty.
func (m Message) Question() []byte { return m.Bytes[headerSize:m.questionEnd] }

// Type returns the question's type. The message must have a question.
func (m Message) Type() uint16 { return uint16At(m.Bytes, m.questionEnd-questionFields) }

// Clone returns a message with a copy of the bytes.
func (m Message) Clone() Message {
	m.Bytes = slices.Clone(m.Bytes)
	return m
}

// Answers reports whether the message is a response that repeats a query's question, ignoring case. An error
// other than NXDOMAIN, or a truncated response, may leave the question out.
func (m Message) Answers(query Message) bool {
	got, asked := m.Question(), query.Question()
	if m.Flags(Response) == 0 || m.Flags(Opcode) != query.Flags(Opcode) {
		return false
	}
	if code := m.Flags(Rcode); len(got) == 0 {
		return code != dns.RcodeSuccess && code != dns.RcodeNameError || m.Flags(Truncated) != 0
	}
	name := len(asked) - questionFields
	return len(got) == len(asked) && slices.Equal(got[name:], asked[name:]) &&
		slices.EqualFunc(got[:name], asked[:name], func(a, b byte) bool { return lower(a) == lower(b) })
}

func lower(c byte) byte {
	if 'A' <= c && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}

// EmptyReply returns a response to the query with this response code, and with no records except EDNS.
func (m Message) EmptyReply(code uint16) Message {
	b := slices.Clone(m.Bytes[:m.questionEnd])
	clear(b[countOffset(Answer):headerSize])
	if _, has := m.optRecord(); has {
		b = appendOPT(b, 0)
	}
	reply, _ := Parse(b)
	reply.SetFlags(^uint16(Opcode|RecursionDesired|CheckingDisabled), Response|RecursionAvailable|code)
	return reply
}

// Truncate returns the message's bytes, without the records that do not fit in size. It may overwrite the message.
func (m Message) Truncate(size int) []byte {
	if len(m.Bytes) <= size {
		return m.Bytes
	}
	opt, hasOPT := m.optRecord()
	if hasOPT {
		size -= optSize
	}
	end := m.questionEnd
	clear(m.Bytes[countOffset(Answer):headerSize])
	for _, r := range m.Records {
		if r.Section == Additional {
			break
		}
		if int(r.end) > size {
			m.SetFlags(Truncated, Truncated)
			break
		}
		end = int(r.end)
		putUint16(m.Bytes, countOffset(r.Section), uint16At(m.Bytes, countOffset(r.Section))+1)
	}
	if hasOPT {
		return appendOPT(m.Bytes[:end], m.rawTTL(opt))
	}
	return m.Bytes[:end]
}

// WriteFrame writes a message to a TCP stream, after its length.
func WriteFrame(w io.Writer, message []byte) error {
	_, err := w.Write(append(binary.BigEndian.AppendUint16(make([]byte, 0, 2+len(message)), uint16(len(message))), message...))
	return err
}

// ReadFrame reads a message from a TCP stream. It allocates memory only for bytes that have arrived.
func ReadFrame(r io.Reader) ([]byte, error) {
	var size [2]byte
	if _, err := io.ReadFull(r, size[:]); err != nil {
		return nil, err
	}
	message, err := io.ReadAll(io.LimitReader(r, int64(uint16At(size[:], 0))))
	if err == nil && len(message) < int(uint16At(size[:], 0)) {
		err = io.ErrUnexpectedEOF
	}
	return message, err
}

// Package dnswire reads and edits DNS messages as bytes. A forwarder must pass on records that it
// does not understand, or that are wrong inside, so this package finds only where each record is.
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

// UDPSize is the largest datagram that we ask for or send. It needs no fragments on a path that carries IPv6.
const UDPSize = 1232

const (
	headerSize = 12
	// questionTail is a question's type and class, and recordHead a record's type, class, TTL and length.
	questionTail, recordHead = 4, 10
	maxName                  = 255
)

// Section is a part of a message that holds records.
type Section uint8

// The sections, in order.
const (
	Answer Section = iota
	Authority
	Additional
)

// Message is a message with at most one question, whose counts agree with its records.
type Message struct {
	Bytes   []byte
	Records []Record
	// Cut is true if answer or authority records that the header announced were missing or incomplete.
	Cut         bool
	questionEnd int
}

// Record is the place of a record in a message.
type Record struct {
	Section Section
	Type    uint16
	// The record's name begins at start, and its data at data.
	start, data, end int32
}

func short(b []byte, at int) uint16       { return binary.BigEndian.Uint16(b[at:]) }
func putShort(b []byte, at int, v uint16) { binary.BigEndian.PutUint16(b[at:], v) }
func countAt(s Section) int               { return 6 + 2*int(s) }

// Parse takes a message as far as its records are whole, and corrects its counts in place. It
// fails only if the header or the question is unreadable.
func Parse(b []byte) (m Message, ok bool) {
	if len(b) < headerSize || short(b, 4) > 1 {
		return m, false
	}
	at := headerSize
	if short(b, 4) == 1 {
		end, compressed := skipName(b, at)
		if at = end + questionTail; compressed || at > len(b) || end-headerSize > maxName {
			return m, false
		}
	}
	m.questionEnd = at
	broken := false
	for section := Answer; section <= Additional; section++ {
		whole, announced := uint16(0), short(b, countAt(section))
		for ; whole < announced && !broken; whole++ {
			data, _ := skipName(b, at)
			if data += recordHead; data > len(b) || data+int(short(b, data-2)) > len(b) {
				broken, m.Cut = true, section != Additional
				break
			}
			end := data + int(short(b, data-2))
			m.Records, at = append(m.Records, Record{section, short(b, data-recordHead), int32(at), int32(data), int32(end)}), end
		}
		putShort(b, countAt(section), whole)
	}
	m.Bytes = b[:at]
	return m, true
}

// skipName returns the end of a name, which is beyond b if the name is not whole.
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
func (m Message) ID() uint16 { return short(m.Bytes, 0) }

// SetID changes the message's ID.
func (m Message) SetID(id uint16) { putShort(m.Bytes, 0, id) }

// Flags returns the header's flags that are in a mask.
func (m Message) Flags(mask uint16) uint16 { return short(m.Bytes, 2) & mask }

// SetFlags gives the flags in a mask new values.
func (m Message) SetFlags(mask, values uint16) { putShort(m.Bytes, 2, m.Flags(^mask)|values&mask) }

// Question returns the name, type and class that are asked for, or nothing.
func (m Message) Question() []byte { return m.Bytes[headerSize:m.questionEnd] }

// Type returns the type of a message's question, which it must have.
func (m Message) Type() uint16 { return short(m.Bytes, m.questionEnd-questionTail) }

// Class returns the class of a message's question, which it must have.
func (m Message) Class() uint16 { return short(m.Bytes, m.questionEnd-2) }

// Clone returns a message with bytes of its own.
func (m Message) Clone() Message {
	m.Bytes = slices.Clone(m.Bytes)
	return m
}

// Answers reports whether the message is a response with a query's question. Names may differ in
// case. A server that rejects a query outright, or sends it to TCP, may leave the question out.
func (m Message) Answers(query Message) bool {
	got, asked := m.Question(), query.Question()
	if m.Flags(Response) == 0 || m.Flags(Opcode) != query.Flags(Opcode) {
		return false
	}
	if code := m.Flags(Rcode); len(got) == 0 {
		return code != dns.RcodeSuccess && code != dns.RcodeNameError || m.Flags(Truncated) != 0
	}
	name := len(asked) - questionTail
	return len(got) == len(asked) && slices.Equal(got[name:], asked[name:]) &&
		slices.EqualFunc(got[:name], asked[:name], func(a, b byte) bool { return lower(a) == lower(b) })
}

func lower(c byte) byte {
	if 'A' <= c && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}

// Rejection returns the response to a query that has only an error code.
func (m Message) Rejection(code uint16) Message {
	b := slices.Clone(m.Bytes[:m.questionEnd])
	clear(b[countAt(Answer):headerSize])
	if _, has := m.options(); has {
		b = appendOptions(b, 0)
	}
	reply, _ := Parse(b)
	reply.SetFlags(^uint16(Opcode|RecursionDesired|CheckingDisabled), Response|RecursionAvailable|code)
	return reply
}

// Fit returns the message's bytes, without the records that do not fit in size. It may overwrite the message.
func (m Message) Fit(size int) []byte {
	if len(m.Bytes) <= size {
		return m.Bytes
	}
	options, hasOptions := m.options()
	if hasOptions {
		size -= optionsSize
	}
	end := m.questionEnd
	clear(m.Bytes[countAt(Answer):headerSize])
	for _, r := range m.Records {
		if r.Section == Additional {
			break
		}
		if int(r.end) > size {
			m.SetFlags(Truncated, Truncated)
			break
		}
		end = int(r.end)
		putShort(m.Bytes, countAt(r.Section), short(m.Bytes, countAt(r.Section))+1)
	}
	if hasOptions {
		return appendOptions(m.Bytes[:end], m.rawTTL(options))
	}
	return m.Bytes[:end]
}

// WriteFrame writes a message to a TCP stream.
func WriteFrame(w io.Writer, message []byte) error {
	_, err := w.Write(append(binary.BigEndian.AppendUint16(make([]byte, 0, 2+len(message)), uint16(len(message))), message...))
	return err
}

// ReadFrame reads a message from a TCP stream. It takes memory only for bytes that have arrived.
func ReadFrame(r io.Reader) ([]byte, error) {
	var size [2]byte
	if _, err := io.ReadFull(r, size[:]); err != nil {
		return nil, err
	}
	message, err := io.ReadAll(io.LimitReader(r, int64(short(size[:], 0))))
	if err == nil && len(message) < int(short(size[:], 0)) {
		err = io.ErrUnexpectedEOF
	}
	return message, err
}

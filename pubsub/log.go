package pubsub

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strconv"

	"github.com/holdfast-edge/holdfast/persist"
)

// A log is JSON lines: a header, then commits, of which the first is a snapshot.
//
//	{"format":1}
//	{"topic":"apps","key":"web","value":{…}}
//	{"topic":"apps","key":"old"}
//	{"commit":7,"by":"…","crc":2205372385}
//
// "value" and "crc" end their lines, so that they can be cut off without being parsed.
// The checksum covers the file from its first byte up to that "crc".

const (
	maxLineSize   = MaxObjectSize + 1024
	maxCommitSize = 512 << 20
	// readSize is how much of a log is read at a time, unless a line is longer.
	readSize = 32 << 10
)

var (
	castagnoli    = crc32.MakeTable(crc32.Castagnoli)
	commitOpening = []byte(`{"commit":`)
	topicOpening  = []byte(`{"topic":"`)
	keyField      = []byte(`,"key":"`)
	writerField   = []byte(`,"by":"`)
	valueField    = []byte(`,"value":`)
	crcField      = []byte(`,"crc":`)
)

type header struct {
	Format int    `json:"format"`
	Boot   string `json:"boot,omitempty"`
}

// change is a put, or with a nil value a delete.
type change struct {
	topic, key string
	value      []byte
}

// record is a change whose parts still point into the line that was read.
type record struct{ topic, key, value []byte }

// topicFilter says which topics a reader keeps. The lines of other topics are checked all the same.
type topicFilter func(topic []byte) bool

func allTopics([]byte) bool { return true }
func noTopics([]byte) bool  { return false }

// cursor is the end of a whole commit in a log.
type cursor struct {
	header   header
	offset   int64
	sequence uint64
	// writer is the ID of the publisher that made the commit. A publisher gets a new ID each time it loads the store.
	writer string
	crc    uint32
	// lastLine is the commit's last line, with the checksum. A file in which this line ends at offset is the same log.
	lastLine []byte
}

// encodeCommit returns the bytes that add a commit at the cursor, and the cursor after them.
func encodeCommit(at cursor, sequence uint64, writer string, changes []change) ([]byte, cursor) {
	size := 256
	for _, c := range changes {
		size += c.size()
	}
	out := make([]byte, 0, size)
	if at.offset == 0 {
		line, _ := json.Marshal(at.header) // Numbers and strings always encode.
		out = append(append(out, line...), '\n')
	}
	for _, c := range changes {
		out = appendString(append(out, `{"topic":`...), c.topic)
		out = appendString(append(out, `,"key":`...), c.key)
		if c.value != nil {
			out = append(append(out, valueField...), c.value...)
		}
		out = append(out, "}\n"...)
	}
	lastLine := len(out)
	out = strconv.AppendUint(append(out, commitOpening...), sequence, 10)
	out = appendString(append(out, `,"by":`...), writer)
	crc := crc32.Update(at.crc, castagnoli, out)
	covered := len(out)
	out = append(strconv.AppendUint(append(out, crcField...), uint64(crc), 10), "}\n"...)
	return out, cursor{
		header:   at.header,
		offset:   at.offset + int64(len(out)),
		sequence: sequence,
		writer:   writer,
		crc:      crc32.Update(crc, castagnoli, out[covered:]),
		lastLine: bytes.Clone(out[lastLine:]),
	}
}

func appendString(out []byte, s string) []byte {
	quoted, _ := json.Marshal(s)
	return append(out, quoted...)
}

// size is about how many bytes the change takes in a log.
func (c change) size() int { return len(c.topic) + len(c.key) + len(c.value) + 32 }

// scanLog reads whole commits from r, passes each to deliver, and returns the cursor after the last commit.
// r must be positioned at the cursor at; size is the file's approximate size. An unfinished commit at the end is not an error:
// it is still being written, or was interrupted. deliver must not keep its slice.
func scanLog(r io.Reader, at cursor, size int64, keep topicFilter, deliver func(writer string, changes []change)) (cursor, error) {
	lines := bufio.NewScanner(r)
	lines.Buffer(make([]byte, min(max(size-at.offset, 0)+1, readSize)), maxLineSize)
	lines.Split(wholeLines)

	next := at
	var changes []change
	for lines.Scan() {
		line := lines.Bytes()
		var err error
		ends := bytes.HasPrefix(line, commitOpening)
		switch {
		case next.offset == 0:
			ends = false
			next.header, err = parseHeader(line)
		case ends:
			next.sequence, next.writer, err = parseCommit(line, next)
		case next.offset-at.offset > maxCommitSize:
			err = errors.New("a commit has no end")
		default:
			var r record
			if r, err = parseRecord(line); err == nil && keep(r.topic) {
				changes = appendRecord(changes, r)
			}
		}
		if err != nil {
			return at, fmt.Errorf("at byte %d: %w", next.offset, err)
		}
		next.offset += int64(len(line))
		next.crc = crc32.Update(next.crc, castagnoli, line)
		if ends {
			next.lastLine = bytes.Clone(line)
			deliver(next.writer, changes)
			at, changes = next, changes[:0]
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return at, fmt.Errorf("at byte %d: a line has no end", next.offset)
	}
	return at, lines.Err()
}

// appendRecord appends a copy of a record to changes. As the list may get long, it grows by doubling,
// and consecutive changes of one topic share the topic's string.
func appendRecord(changes []change, r record) []change {
	c := change{key: string(r.key), value: bytes.Clone(r.value)}
	if n := len(changes); n > 0 && changes[n-1].topic == string(r.topic) {
		c.topic = changes[n-1].topic
	} else {
		c.topic = string(r.topic)
	}
	if len(changes) == cap(changes) {
		changes = slices.Grow(changes, len(changes))
	}
	return append(changes, c)
}

func wholeLines(data []byte, _ bool) (int, []byte, error) {
	end := bytes.IndexByte(data, '\n') + 1
	if end == 0 {
		return 0, nil, nil
	}
	return end, data[:end], nil
}

func parseHeader(line []byte) (header, error) {
	var h header
	if json.Unmarshal(line, &h) != nil {
		return h, errors.New("no header")
	}
	return h, persist.CheckFormat(h.Format)
}

// commitLine is the line that ends a commit.
type commitLine struct {
	Commit uint64 `json:"commit"`
	By     string `json:"by"`
	CRC    uint32 `json:"crc"`
}

func parseCommit(line []byte, before cursor) (sequence uint64, writer string, err error) {
	end, ok := decodeCommitLine(line)
	covered := bytes.LastIndex(line, crcField)
	if covered < 0 || !ok || end.CRC != crc32.Update(before.crc, castagnoli, line[:covered]) {
		return 0, "", errors.New("wrong checksum")
	}
	if end.Commit <= before.sequence {
		return 0, "", errors.New("a commit is out of order")
	}
	return end.Commit, end.By, nil
}

// Nearly every line is just as this release writes it, with no escapes in its names. The two functions below take
// such a line apart themselves, because the JSON decoder would cost many times as much as reading and checking it.

func decodeCommitLine(line []byte) (commitLine, bool) {
	sequence, rest, hasSequence := cutNumber(line, commitOpening, 64)
	writer, rest, hasWriter := cutName(rest, writerField)
	crc, rest, hasCRC := cutNumber(rest, crcField, 32)
	if hasSequence && hasWriter && hasCRC && string(rest) == "}\n" {
		return commitLine{sequence, string(writer), uint32(crc)}, true
	}
	var end commitLine
	err := json.Unmarshal(line, &end)
	return end, err == nil
}

func parseRecord(line []byte) (record, error) {
	body, closed := bytes.CutSuffix(line, []byte("}\n"))
	if !closed {
		return record{}, errors.New("not a record")
	}
	topic, rest, hasTopic := cutName(body, topicOpening)
	key, rest, hasKey := cutName(rest, keyField)
	switch value, isPut := bytes.CutPrefix(rest, valueField); {
	case hasTopic && hasKey && isPut:
		return record{topic, key, value}, nil
	case hasTopic && hasKey && len(rest) == 0:
		return record{topic, key, nil}, nil
	}
	var names struct {
		Topic string `json:"topic"`
		Key   string `json:"key"`
	}
	head, value, _ := bytes.Cut(body, valueField)
	if json.Unmarshal(append(bytes.Clone(head), '}'), &names) != nil {
		return record{}, errors.New("not a record")
	}
	return record{[]byte(names.Topic), []byte(names.Key), value}, nil
}

// cutName removes a prefix that ends in an opening quote, and returns the quoted string and the text after it.
// It fails if the string has an escape.
func cutName(text, prefix []byte) (name, rest []byte, ok bool) {
	if text, ok = bytes.CutPrefix(text, prefix); !ok {
		return nil, nil, false
	}
	end := bytes.IndexByte(text, '"')
	if end < 0 || bytes.IndexByte(text[:end], '\\') >= 0 {
		return nil, nil, false
	}
	return text[:end], text[end+1:], true
}

// cutNumber cuts off a prefix, and the positive number of at most that many bits which follows it.
func cutNumber(text, prefix []byte, bits int) (number uint64, rest []byte, ok bool) {
	text, ok = bytes.CutPrefix(text, prefix)
	rest = bytes.TrimLeft(text, "0123456789")
	number, err := strconv.ParseUint(string(text[:len(text)-len(rest)]), 10, bits)
	return number, rest, ok && err == nil && text[0] != '0'
}

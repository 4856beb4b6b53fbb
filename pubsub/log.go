package pubsub

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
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
)

var (
	castagnoli    = crc32.MakeTable(crc32.Castagnoli)
	commitOpening = []byte(`{"commit":`)
	topicOpening  = []byte(`{"topic":"`)
	keyField      = []byte(`","key":"`)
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

// cursor is the end of a whole commit in a log.
type cursor struct {
	header   header
	offset   int64
	sequence uint64
	// writer names the publisher that made the commit. It is new each time one is opened.
	writer string
	crc    uint32
	// lastLine holds the checksum, so finding it at offset shows that a file is the same log.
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

// scanLog reads whole commits from r, which is positioned at the cursor, and returns the cursor
// after the last. An unfinished commit at the end is no error: it is being written, or never was.
func scanLog(r io.Reader, at cursor, deliver func(writer string, changes []change)) (cursor, error) {
	lines := bufio.NewScanner(r)
	buffer := 4 << 10
	if at.offset == 0 {
		buffer = 128 << 10
	}
	lines.Buffer(make([]byte, buffer), maxLineSize)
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
			var c change
			c, err = parseChange(line)
			changes = append(changes, c)
		}
		if err != nil {
			return at, fmt.Errorf("at byte %d: %w", next.offset, err)
		}
		next.offset += int64(len(line))
		next.crc = crc32.Update(next.crc, castagnoli, line)
		if ends {
			next.lastLine = bytes.Clone(line)
			deliver(next.writer, changes)
			at, changes = next, nil
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return at, fmt.Errorf("at byte %d: a line has no end", next.offset)
	}
	return at, lines.Err()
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

func parseCommit(line []byte, before cursor) (sequence uint64, writer string, err error) {
	var end struct {
		Commit uint64 `json:"commit"`
		By     string `json:"by"`
		CRC    uint32 `json:"crc"`
	}
	covered := bytes.LastIndex(line, crcField)
	if covered < 0 || json.Unmarshal(line, &end) != nil ||
		end.CRC != crc32.Update(before.crc, castagnoli, line[:covered]) {
		return 0, "", errors.New("wrong checksum")
	}
	if end.Commit <= before.sequence {
		return 0, "", errors.New("a commit is out of order")
	}
	return end.Commit, end.By, nil
}

func parseChange(line []byte) (change, error) {
	body, closed := bytes.CutSuffix(line, []byte("}\n"))
	if !closed {
		return change{}, errors.New("not a record")
	}
	head, value, _ := bytes.Cut(body, valueField)
	c := change{value: bytes.Clone(value)}

	// Nearly every head is two strings without escapes, and the decoder would cost as much as
	// the value's own decoding.
	if names, ok := bytes.CutPrefix(head, topicOpening); ok && bytes.IndexByte(names, '\\') < 0 &&
		bytes.Count(names, []byte{'"'}) == 5 {
		if topic, key, ok := bytes.Cut(names, keyField); ok && bytes.HasSuffix(key, []byte{'"'}) {
			c.topic, c.key = string(topic), string(key[:len(key)-1])
			return c, nil
		}
	}
	var names struct {
		Topic string `json:"topic"`
		Key   string `json:"key"`
	}
	if json.Unmarshal(append(bytes.Clone(head), '}'), &names) != nil {
		return change{}, errors.New("not a record")
	}
	c.topic, c.key = names.Topic, names.Key
	return c, nil
}

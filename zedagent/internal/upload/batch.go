package upload

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/internal/store"
)

const (
	// maxBatch is the size of a compressed batch, in bytes, as in EVE.
	maxBatch = 50_000
	// maxContent keeps a line below 64 KiB even if JSON needs six bytes for each byte. At a longer line, Adam
	// silently drops the rest of the batch.
	maxContent = 8000
)

// batch is one request's worth of device logs.
type batch struct {
	payload []byte
	// uuid and level are those of the contact for which the batch was made.
	uuid, level string
	// entries counts the events and lines in the payload.
	entries   int
	hasEvents bool
	// end is the position after the batch, and more is true if some items did not fit.
	end  position
	more bool
}

// newBatch packs as many of the first items as fit. rejected is the number of earlier entries that were given up.
func newBatch(c Contact, software string, start position, items []item, rejected int) *batch {
	for count := len(items); ; count /= 2 {
		b := &batch{uuid: c.UUID, level: c.Settings.LogLevel, end: start, more: count < len(items)}
		b.end.Lines = map[string]uint64{}
		maps.Copy(b.end.Lines, start.Lines)
		var entries []*eveapi.LogEntry
		add := func(i item) {
			b.end.MessageID += i.lost + 1
			i.entry.Msgid, i.entry.Content = b.end.MessageID, bounded.Text(i.entry.GetContent(), maxContent)
			entries = append(entries, i.entry)
		}
		for _, i := range items[:count] {
			if i.event != nil {
				b.end.Events = b.end.Events.Past(*i.event)
			} else {
				b.end.Lines[i.stream] = i.number
			}
			if c.Settings.SendsLogs(i.level) {
				add(i)
				b.hasEvents = b.hasEvents || i.event != nil
			}
		}
		if b.entries = len(entries); b.entries == 0 {
			return b
		}
		// This notice never makes a batch by itself, or a controller that rejects everything would be sent batches for ever.
		if rejected > 0 {
			add(newItem(logrus.WarnLevel, store.Zedagent, time.Now(), fmt.Sprintf("%d log entries were given up, as the controller kept rejecting them", rejected)))
		}
		if b.payload = compress(c.UUID, software, entries); len(b.payload) <= maxBatch || count == 1 {
			return b
		}
	}
}

// compress encodes entries for the endpoint newlogs. Writing to memory cannot fail.
func compress(uuid, software string, entries []*eveapi.LogEntry) []byte {
	// A gzip comment is Latin-1.
	software = strings.Map(func(r rune) rune { return min(r, '~') }, software)
	header, _ := json.Marshal(&eveapi.LogBundle{DevID: uuid, Image: "holdfast", EveVersion: software})
	var payload bytes.Buffer
	packer := gzip.NewWriter(&payload)
	packer.Comment = string(header)
	lines := json.NewEncoder(packer)
	for _, entry := range entries {
		_ = lines.Encode(entry)
	}
	_ = packer.Close()
	return payload.Bytes()
}

package upload

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/internal/redact"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/journal"
	"github.com/holdfast-edge/holdfast/internal/store/logspool"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

const (
	// The least time between two batches of device logs, without and with [eveapi.FastLogUpload].
	batchInterval, fastBatchInterval = 300 * time.Second, 10 * time.Second
	// With this many unsent lines a batch is sent early, before the spool has to drop any.
	manyLines = 500
)

// DeviceLogs sends the journal's events and the spool's log lines. Those two stores are its queue, so
// it holds only the batch that is being sent.
type DeviceLogs struct {
	*Sender
	dirs     store.Dirs
	software string
	journal  *journal.Reader
	// newEvents is true if the journal may have events that are after the position.
	newEvents atomic.Bool
	// spoolVersion is the version of the spool when unsentLines was counted.
	spoolVersion string
	unsentLines  uint64

	sent    *positionStore
	pending *batch
	// lastBatch is when the controller was last sent all that there was.
	lastBatch time.Time
	// rejected counts the entries that were given up, until a batch has said so.
	rejected int
}

// NewDeviceLogs returns the sender of a node's device logs. software is holdfast's version.
func NewDeviceLogs(dirs store.Dirs, software string, post Post) *DeviceLogs {
	d := &DeviceLogs{dirs: dirs, software: software, journal: journal.NewReader(dirs), sent: loadPosition(dirs)}
	d.Sender = newSender(d, post, "newlogs", "device logs")
	d.newEvents.Store(true)
	return d
}

// Run sends batches until ctx ends.
func (d *DeviceLogs) Run(ctx context.Context) {
	d.journal.Watch(ctx, func() { d.newEvents.Store(true) })
	d.run(ctx)
	d.sent.save()
}

// item is an event or a log line that has not been sent.
type item struct {
	level logrus.Level
	entry *eveapi.LogEntry
	// Either event is set, or stream and number say which line this is.
	event  *journal.Event
	stream string
	number uint64
	// lost is the number of missing lines, if the entry reports a gap in a stream.
	lost uint64
}

// hurry also discards the pending batch, so that the next batch has the newer entries too.
func (d *DeviceLogs) hurry() {
	d.pending, d.lastBatch = nil, time.Time{}
	d.newEvents.Store(true)
}

func (d *DeviceLogs) next(c Contact) []byte {
	d.sent.saveIfAllowed()
	if d.pending != nil && (d.pending.uuid != c.UUID || d.pending.level != c.Settings.LogLevel) {
		d.hurry()
	}
	if d.pending == nil && d.due(c) {
		d.newEvents.Store(false)
		d.pending = newBatch(c, d.software, d.sent.position, append(d.unsentEvents(), d.unsentLogLines()...), d.rejected)
		if d.pending.entries == 0 {
			d.advance() // All of it is below the controller's level.
		}
	}
	if d.pending == nil {
		return nil
	}
	return d.pending.payload
}

// due reports whether there may be something to send now. It reads no log line while the spool has not changed.
func (d *DeviceLogs) due(c Contact) bool {
	if version := logspool.Version(d.dirs); version != d.spoolVersion {
		d.spoolVersion, d.unsentLines = version, logspool.Count(d.dirs, d.sent.Lines)
	}
	interval := batchInterval
	if c.Settings.FastLogs {
		interval = fastBatchInterval
	}
	return d.unsentLines >= manyLines || time.Since(d.lastBatch) >= interval && (d.unsentLines > 0 || d.newEvents.Load())
}

func (d *DeviceLogs) done(result outcome) {
	switch result {
	case failed:
		return
	case delivered:
		d.rejected = 0
	case givenUp:
		d.rejected += d.pending.entries
	}
	d.lastBatch = time.Now()
	d.advance()
}

// advance moves the position past the pending batch.
func (d *DeviceLogs) advance() {
	if d.sent.set(d.pending.end, d.pending.hasEvents); d.pending.more {
		d.hurry()
	}
	d.pending, d.spoolVersion, d.unsentLines = nil, "", 0
}

func (d *DeviceLogs) unsentEvents() (items []item) {
	events, err := d.journal.Read()
	if err != nil {
		d.newEvents.Store(true) // The store that cannot be read may be readable later.
	}
	for _, e := range d.sent.Events.Unseen(events) {
		text := fmt.Sprintf("%s %s: %s", e.Object, e.Code, e.Message)
		if e.Count > 0 {
			text += fmt.Sprintf(" (%d times since %s)", e.Count, e.Since.UTC().Format(time.RFC3339))
		}
		next := newItem(levelOf(e.Code), e.Service, e.Time, text)
		next.event, next.entry.Tags = &e, map[string]string{"object": e.Object, "code": string(e.Code), "boot": strconv.FormatUint(e.Boot, 10)}
		items = append(items, next)
	}
	return items
}

// levelOf returns the severity of an event. The codes of reasons and warnings are not listed here, and so are warnings.
func levelOf(code status.Code) logrus.Level {
	switch code {
	case journal.Boot, journal.ClockSet, journal.ServiceStarted, journal.ServiceStopped, journal.WarningCleared,
		journal.ConfigApplied, journal.ConfigConfirmed, journal.ControllerFound, journal.Online, journal.Inactive, journal.Removed,
		journal.CarrierUp, journal.LeaseAcquired, journal.LeaseChanged, journal.Healthy, journal.Failback, journal.TrialStarted, journal.TrialPassed,
		journal.NeighbourFound:
		return logrus.InfoLevel
	}
	return logrus.WarnLevel
}

// unsentLogLines returns the lines of all streams by their time, with each stream's lines in their own order.
func (d *DeviceLogs) unsentLogLines() (items []item) {
	streams := logspool.Read(d.dirs, d.sent.Lines)
	for {
		if streams = slices.DeleteFunc(streams, func(s logspool.Stream) bool { return len(s.Lines) == 0 }); len(streams) == 0 {
			return items
		}
		oldest := &streams[0]
		for i := range streams {
			if streams[i].Lines[0].Time.Before(oldest.Lines[0].Time) {
				oldest = &streams[i]
			}
		}
		line := oldest.Lines[0]
		if lost := line.Number - oldest.After - 1; lost > 0 {
			level := logrus.WarnLevel
			if line.Level >= logrus.DebugLevel {
				level = line.Level
			}
			gap := newItem(level, line.Process, line.Time, fmt.Sprintf("%d log lines were lost before they could be sent", lost))
			gap.stream, gap.number, gap.lost = oldest.Name, line.Number-1, lost
			items = append(items, gap)
		}
		next := newItem(line.Level, line.Process, line.Time, line.Text)
		next.stream, next.number, next.entry.Iid = oldest.Name, line.Number, strconv.Itoa(line.PID)
		items, oldest.After, oldest.Lines = append(items, next), line.Number, oldest.Lines[1:]
	}
}

func newItem(level logrus.Level, source string, at time.Time, text string) item {
	return item{level: level, entry: &eveapi.LogEntry{
		Severity: level.String(), Source: source, Timestamp: timestamppb.New(at), Content: string(redact.URLs([]byte(text))),
	}}
}

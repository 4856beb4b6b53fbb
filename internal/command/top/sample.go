package top

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/command/terminal"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/counters"
	"github.com/holdfast-edge/holdfast/internal/store/journal"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

const (
	// interval is the time between two readings.
	interval = time.Second
	// sampleEvents is the number of events in a sample.
	sampleEvents = 5
)

// source reads a node. It needs no service to be running.
type source struct {
	status   *status.Reader
	counters *counters.Reader
	journal  *journal.Reader
}

func newSource(dirs store.Dirs) source {
	return source{status.NewReader(dirs.Persist, dirs.Runtime), counters.NewReader(dirs), journal.NewReader(dirs)}
}

func (s source) read() (r reading) {
	var countersErr, eventsErr error
	r.node = s.status.Read()
	r.counters, countersErr = s.counters.Read(r.node)
	if r.time = time.Now(); countersErr != nil {
		r.problems = append(r.problems, countersErr.Error())
	}
	if r.events, eventsErr = s.journal.Read(); eventsErr != nil {
		r.problems = append(r.problems, "cannot read all events: "+eventsErr.Error())
	}
	return r
}

// Sample reads a node twice, a second apart, and returns its ports and apps with the highest rate first.
func Sample(ctx context.Context, dirs store.Dirs) (*Model, error) {
	source, m := newSource(dirs), &Model{}
	m.update(source.read())
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(interval):
	}
	m.update(source.read())
	m.Ports, m.Apps, m.Events = m.sorted(m.Ports, byRate), m.sorted(m.Apps, byRate), last(m.Events, sampleEvents)
	return m, nil
}

// Print prints all rows of a sample as plain tables.
func (m *Model) Print(out *terminal.Output) {
	out.Sentence(m.summary())
	for _, notice := range m.notices() {
		out.Sentence(notice)
	}
	printTable := func(header []string, rows [][]string) {
		if len(rows) > 0 {
			out.Line("")
			out.Table(header, rows)
		}
	}
	cells := func(row *Row) []string {
		sent, received := row.rateCells()
		return []string{row.Name, row.State, strings.TrimSpace(sent), strings.TrimSpace(received), fmt.Sprint(row.Drops)}
	}
	printTable([]string{"PORT", "HEALTH", "SENT", "RECEIVED", "DROPS"}, lists.Map(m.Ports, cells))
	printTable([]string{"APP", "STATE", "SENT", "RECEIVED", "DROPS", "NETWORK"}, lists.Map(m.Apps, func(row *Row) []string {
		return append(cells(row), strings.Join(row.Networks, ","))
	}))
	printTable([]string{"TIME", "OBJECT", "EVENT"}, lists.Map(m.Events, func(e journal.Event) []string {
		return []string{m.eventTime(e), e.Object, eventMessage(e)}
	}))
}

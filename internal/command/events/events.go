// Package events selects events from the journal, and formats them for people.
package events

import (
	"context"
	"fmt"
	"time"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/journal"
	"github.com/holdfast-edge/holdfast/internal/wakeup"
)

// Query selects events. Its zero value selects all events that the journal has now.
type Query struct {
	// Name is as for [journal.Entry.About].
	Name string
	// Since leaves out older events, unless it is nil.
	Since *time.Duration
	// Follow adds new events as they happen.
	Follow bool
}

// Each calls show for each selected event, oldest first, until show fails or ctx ends. If a part of the journal cannot be read, Each
// shows the rest. It then returns the error, or with Follow passes the error to warn and goes on.
func (q Query) Each(ctx context.Context, dirs store.Dirs, show func(journal.Event) error, warn func(error)) error {
	reader, changed := journal.NewReader(dirs), wakeup.New()
	if q.Follow {
		reader.Watch(ctx, changed.Notify)
	}
	var cursor journal.Cursor
	for warned := false; ; {
		all, readErr := reader.Read()
		selected := cursor.Unseen(all)
		if cursor == nil && q.Since != nil {
			selected = journal.Since(all, *q.Since)
		}
		for _, e := range selected {
			if q.Name != "" && !e.About(q.Name) {
				continue
			}
			if err := show(e); err != nil {
				return err
			}
		}
		if cursor = cursor.Past(all...); !q.Follow {
			return readErr
		}
		if readErr != nil && !warned {
			warn(readErr)
		}
		warned = readErr != nil
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		}
	}
}

// Line formats an event in the local time zone. It does not escape the text.
func Line(e journal.Event) string {
	line := fmt.Sprintf("%s %s [%s]", e.Time.Local().Format(time.DateTime), e.Object, e.Code)
	if e.Message != string(e.Code) {
		line += " " + e.Message
	}
	if e.Count > 0 {
		line += fmt.Sprintf(" (%d times since %s)", e.Count, e.Since.Local().Format(time.DateTime))
	}
	return line
}

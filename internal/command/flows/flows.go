// Package flows selects and describes the records of the flow log, for the flows command.
package flows

import (
	"context"
	"fmt"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/flowlog"
	"github.com/holdfast-edge/holdfast/internal/wakeup"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Query selects records. Its zero value selects all.
type Query struct {
	// Kind and ID name one app or one network.
	Kind    config.Kind
	ID      string
	Dropped bool
}

func (q Query) covers(e flowlog.Endpoint) bool {
	return q.Kind == "" || q.Kind == config.KindApp && e.AppID == q.ID || q.Kind == config.KindNetwork && e.NetworkID == q.ID
}

func (q Query) matches(r flowlog.Record) bool {
	return q.covers(r.Endpoint) && (!q.Dropped || r.Verdict == config.Drop)
}

// FindFormer returns the kind and the ID of the app or network that the newest record knows by a name, an ID, KIND/NAME or KIND/ID. So an
// app that has been removed can still be asked for.
func FindFormer(log *flowlog.Reader, name string) (kind config.Kind, id string, found bool) {
	is := func(kind config.Kind, names ...string) bool {
		return slices.ContainsFunc(names, func(own string) bool { return name == own || name == string(kind)+"/"+own })
	}
	for _, r := range slices.Backward(log.Records()) {
		switch {
		case is(config.KindApp, r.App, r.AppID):
			return config.KindApp, r.AppID, true
		case is(config.KindNetwork, r.Network, r.NetworkID):
			return config.KindNetwork, r.NetworkID, true
		}
	}
	return "", "", false
}

// Records returns the selected records, in the order of their first packets.
func (q Query) Records(log *flowlog.Reader) []flowlog.Record {
	return lists.Filter(log.Records(), q.matches)
}

// Losses says, for each selected interface, how much has no record because of the rate limits.
func (q Query) Losses(d store.Dirs) (sentences []string, err error) {
	counters, err := flowlog.ReadCounters(d)
	for _, lost := range counters.Losses {
		say := func(count uint64, what string) {
			if count > 0 && q.covers(lost.Endpoint) {
				sentences = append(sentences, fmt.Sprintf("app %q on network %q was over the rate limit; %s without a record: %d", lost.App, lost.Network, what, count))
			}
		}
		if say(lost.Drops, "dropped packets"); !q.Dropped {
			say(lost.Connections, "allowed connections")
		}
	}
	return sentences, err
}

// Follow calls show with the selected records that have begun or ended since the reader's last update, until ctx ends. The argument missed
// counts the records, selected or not, that have ended and been removed between two readings.
func (q Query) Follow(ctx context.Context, d store.Dirs, log *flowlog.Reader, show func(records []flowlog.Record, missed uint64) error) error {
	changed := wakeup.New()
	pubsub.Watch(ctx, changed.Notify, d.FlowLog())
	changed.Notify()
	for cursor := log.Since(flowlog.Cursor{}).Next; ; {
		known := make(map[string]bool, len(log.OpenRecords()))
		for key := range log.OpenRecords() {
			known[key] = true
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		}
		if err := log.Update(); err != nil {
			return err
		}
		news := log.Since(cursor)
		for key, r := range log.OpenRecords() {
			if !known[key] {
				news.Records = append(news.Records, r)
			}
		}
		slices.SortStableFunc(news.Records, func(a, b flowlog.Record) int { return a.Start.Compare(b.Start) })
		if err := show(lists.Filter(news.Records, q.matches), news.MissedRecords); err != nil {
			return err
		}
		cursor = news.Next
	}
}

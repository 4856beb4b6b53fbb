package flowlog

import (
	"cmp"
	"maps"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Counters is the rule counters and the losses of all interfaces, in the order of apps' names, interfaces and rules.
type Counters struct {
	Rules  []RuleCounters
	Losses []Losses
}

// ReadCounters reads the counters, and decodes no record. A node that has recorded nothing has no counters.
func ReadCounters(d store.Dirs) (Counters, error) {
	s := pubsub.NewSubscriber(d.FlowLog())
	rules, losses := Rules.Table(s), Lost.Table(s)
	err := s.Update().Err()
	return Counters{
		Rules: slices.SortedFunc(maps.Values(rules.Items()), func(a, b RuleCounters) int {
			return cmp.Or(a.compare(b.Endpoint), cmp.Compare(a.RuleID, b.RuleID))
		}),
		Losses: slices.SortedFunc(maps.Values(losses.Items()), func(a, b Losses) int { return a.compare(b.Endpoint) }),
	}, err
}

func (e Endpoint) compare(other Endpoint) int {
	return cmp.Or(cmp.Compare(e.App, other.App), cmp.Compare(e.Interface, other.Interface))
}

// Reader follows the records and answers. It keeps them all in memory, and holds nothing that must be closed.
type Reader struct {
	subscriber  *pubsub.Subscriber
	open, ended *pubsub.Table[Record]
	answers     *pubsub.Table[Answer]
	head        *pubsub.Table[Cursor]
}

// NewReader returns a reader that has read nothing yet.
func NewReader(d store.Dirs) *Reader {
	s := pubsub.NewSubscriber(d.FlowLog())
	return &Reader{s, OpenRecords.Table(s), EndedRecords.Table(s), Answers.Table(s), Head.Table(s)}
}

// Update reads what has changed. [pubsub.Watch] of [Store] says when that is worth doing.
func (r *Reader) Update() error { return r.subscriber.Update().Err() }

// Records returns the open and the ended records, in the order of their first packets.
func (r *Reader) Records() []Record {
	return byStart(slices.AppendSeq(slices.Collect(maps.Values(r.ended.Items())), maps.Values(r.open.Items())))
}

// OpenRecords returns the open records by a key that a record keeps for life. Do not change the map.
func (r *Reader) OpenRecords() map[string]Record { return r.open.Items() }

func byStart(records []Record) []Record {
	slices.SortFunc(records, func(a, b Record) int {
		return cmp.Or(a.Start.Compare(b.Start), a.compare(b.Endpoint), a.Local.Compare(b.Local), a.Remote.Compare(b.Remote))
	})
	return records
}

// News is what has been added after a cursor.
type News struct {
	// Records has the ended records. Both lists are in the order of Sequence.
	Records []Record
	Answers []Answer
	// MissedRecords and MissedAnswers count what came after the cursor, and has already been removed to make room.
	MissedRecords, MissedAnswers uint64
	// Next is the cursor after all of these.
	Next Cursor
}

// Since returns the ended records and the answers after a cursor, as of the last update.
func (r *Reader) Since(cursor Cursor) News {
	news := News{Next: r.head.Items()[store.Only]}
	if cursor.Log != news.Next.Log || cursor.Records > news.Next.Records || cursor.Answers > news.Next.Answers {
		cursor = Cursor{}
	}
	news.Records = after(r.ended.Items(), cursor.Records, func(r Record) uint64 { return r.Sequence })
	news.Answers = after(r.answers.Items(), cursor.Answers, func(a Answer) uint64 { return a.Sequence })
	news.MissedRecords = news.Next.Records - cursor.Records - uint64(len(news.Records))
	news.MissedAnswers = news.Next.Answers - cursor.Answers - uint64(len(news.Answers))
	return news
}

func after[T any](items map[string]T, last uint64, sequence func(T) uint64) (later []T) {
	for _, item := range items {
		if sequence(item) > last {
			later = append(later, item)
		}
	}
	slices.SortFunc(later, func(a, b T) int { return cmp.Compare(sequence(a), sequence(b)) })
	return later
}

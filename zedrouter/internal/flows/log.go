package flows

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/holdfast-edge/holdfast/internal/limit/quota"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/flowlog"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// The most that the log keeps of each kind. When a kind is full, the app that has the most of that kind loses its oldest.
const (
	maxOpenAllowed, maxOpenDropped   = 2048, 1024
	maxEndedAllowed, maxEndedDropped = 4096, 2048
	maxAnswers                       = 2048
)

// dropSilence is the time without a packet after which a dropped connection's record ends.
const dropSilence = 20 * time.Second

// origins has what a later process needs to continue each open record.
const origins pubsub.Topic[origin] = "origins"

// generations has the generation that is in force, under the key [store.Only].
const generations pubsub.Topic[uint64] = "generation"

type origin struct {
	Connection
	Source string `json:"source"`
	// ACL is the digest of the ACL that has decided.
	ACL uint64 `json:"acl"`
	// Payer is the app whose share of the log the record counts against: the client if that is an app of the same network.
	Payer string `json:"payer"`
}

type openRecord struct {
	flowlog.Record
	origin
	key string
}

// log is the writer of the store. It keeps the open records and the counters in memory, and of the ended records only the keys.
type log struct {
	store pubsub.Store
	// publisher is nil until there is something to write.
	publisher *pubsub.Publisher
	// pending has the changes that are not committed, or is nil.
	pending *pubsub.Batch
	head    flowlog.Cursor
	lastKey int64

	// earlier is the generation that the previous process had in force, if this process has started with another, and the time of that start.
	earlier struct {
		generation uint64
		until      time.Time
	}

	names *names
	open  map[Connection]*openRecord
	// openShares and endedShares are by verdict, so that an app's allowed connections never push out its drops.
	openShares   map[config.Action]*quota.Table[Connection, *openRecord]
	endedShares  map[config.Action]*quota.Table[string, struct{}]
	answerShares *quota.Table[string, struct{}]
	counters
	readings map[string]*reading
}

func newShares[Key comparable, Value any](total int, evicted func(Key, Value)) *quota.Table[Key, Value] {
	return &quota.Table[Key, Value]{Total: total, PerOwner: total, Evicted: evicted}
}

// openLog continues the log of an earlier process, if there is one.
func openLog(s pubsub.Store, names *names, first *datedSite) (*log, error) {
	l := &log{
		store: s, names: names, head: flowlog.Cursor{Log: rand.Text()}, lastKey: time.Now().UnixNano(),
		open: map[Connection]*openRecord{}, readings: map[string]*reading{}, counters: newCounters(),
	}
	truncate := func(_ Connection, r *openRecord) { r.Truncated = true; l.end(r) }
	remove := func(key string, _ struct{}) { flowlog.EndedRecords.Delete(l.batch(), key) }
	l.openShares = map[config.Action]*quota.Table[Connection, *openRecord]{
		config.Allow: newShares(maxOpenAllowed, truncate), config.Drop: newShares(maxOpenDropped, truncate),
	}
	l.endedShares = map[config.Action]*quota.Table[string, struct{}]{
		config.Allow: newShares(maxEndedAllowed, remove), config.Drop: newShares(maxEndedDropped, remove),
	}
	l.answerShares = newShares(maxAnswers, func(key string, _ struct{}) { flowlog.Answers.Delete(l.batch(), key) })
	if !exists(s) {
		return l, nil
	}
	if err := l.openPublisher(); err != nil {
		return nil, err
	}
	l.restore()
	if generation := published(l, generations)[store.Only]; generation != 0 && generation != first.generation {
		l.earlier.generation, l.earlier.until = generation, first.from
	}
	return l, nil
}

func exists(s pubsub.Store) bool {
	_, err := os.Stat(s.Dir)
	return !errors.Is(err, os.ErrNotExist)
}

func (l *log) openPublisher() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	l.publisher, err = pubsub.OpenPublisher(ctx, l.store)
	return err
}

// published returns a topic's values. It empties a topic that cannot be decoded, as after a return to an earlier release.
func published[T any](l *log, topic pubsub.Topic[T]) map[string]T {
	values, err := topic.Published(l.publisher)
	if err != nil {
		topic.Replace(l.batch(), nil)
		return nil
	}
	return values
}

func keysBySequence[T any](values map[string]T, sequence func(T) uint64) []string {
	return slices.SortedFunc(maps.Keys(values), func(a, b string) int { return cmp.Compare(sequence(values[a]), sequence(values[b])) })
}

func (l *log) restore() {
	l.head = cmp.Or(published(l, flowlog.Head)[store.Only], l.head)
	ended := published(l, flowlog.EndedRecords)
	for _, key := range keysBySequence(ended, func(r flowlog.Record) uint64 { return r.Sequence }) {
		l.endedShares[verdictOf(ended[key].Verdict == config.Drop)].Put(ended[key].AppID, key, struct{}{}, 1)
	}
	answers := published(l, flowlog.Answers)
	for _, key := range keysBySequence(answers, func(a flowlog.Answer) uint64 { return a.Sequence }) {
		l.answerShares.Put(answers[key].AppID, key, struct{}{}, 1)
		l.names.restore(answers[key])
	}
	from := published(l, origins)
	for key, record := range published(l, flowlog.OpenRecords) {
		l.track(&openRecord{record, from[key], key})
	}
	for key, value := range published(l, readings) {
		l.readings[key] = &reading{Reading: value}
	}
	l.restoreCounters()
}

func verdictOf(dropped bool) config.Action {
	if dropped {
		return config.Drop
	}
	return config.Allow
}

func (l *log) batch() *pubsub.Batch {
	if l.pending == nil {
		l.pending = &pubsub.Batch{}
	}
	return l.pending
}

// commit stores the pending changes. After an error they stay pending.
func (l *log) commit() error {
	if l.flushCounters(); l.pending == nil {
		return nil
	}
	if l.publisher == nil {
		if err := l.openPublisher(); err != nil {
			return err
		}
	}
	if l.site != nil {
		generations.Put(l.pending, store.Only, l.site.generation)
	}
	flowlog.Head.Put(l.pending, store.Only, l.head)
	err := l.publisher.Commit(l.pending)
	if err == nil {
		l.pending = nil
	}
	return err
}

func (l *log) close() {
	if l != nil && l.publisher != nil {
		_ = l.publisher.Close()
	}
}

func (l *log) newKey() string {
	l.lastKey++
	return strconv.FormatInt(l.lastKey, 36)
}

func (l *log) track(r *openRecord) {
	l.open[r.Connection] = r
	l.openShares[verdictOf(r.Dropped)].Put(r.Payer, r.Connection, r, 1)
}

// keepOpen stores a record that stays open.
func (l *log) keepOpen(r *openRecord) {
	flowlog.OpenRecords.Put(l.batch(), r.key, r.Record)
	if _, known := l.openShares[verdictOf(r.Dropped)].Get(r.Connection); !known {
		origins.Put(l.batch(), r.key, r.origin)
		l.track(r)
	}
}

func (l *log) end(r *openRecord) {
	delete(l.open, r.Connection)
	l.openShares[verdictOf(r.Dropped)].Delete(r.Connection)
	l.head.Records++
	r.Open, r.Sequence = false, l.head.Records
	flowlog.OpenRecords.Delete(l.batch(), r.key)
	origins.Delete(l.batch(), r.key)
	flowlog.EndedRecords.Put(l.batch(), r.key, r.Record)
	l.endedShares[verdictOf(r.Dropped)].Put(r.Payer, r.key, struct{}{}, 1)
}

func (l *log) endSilentDrops(now time.Time) {
	for _, r := range l.open {
		if r.Dropped && now.Sub(r.End).Abs() > dropSilence {
			l.end(r)
		}
	}
}

func (l *log) addAnswers(answers []flowlog.Answer, lost map[flowlog.Endpoint]uint64) {
	for _, answer := range answers {
		key := l.newKey()
		l.head.Answers++
		answer.Sequence = l.head.Answers
		flowlog.Answers.Put(l.batch(), key, answer)
		l.answerShares.Put(answer.AppID, key, struct{}{}, 1)
	}
	for endpoint, count := range lost {
		l.losses(endpoint).Answers += count
	}
}

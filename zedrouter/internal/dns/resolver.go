// Package dns is the resolver of apps' networks. It answers for apps and hosts, and forwards the rest.
//
// Whether an answer is local, cached or fresh, the firewall's host rules have its addresses before
// the app does. Everything that the resolver holds is on the account of the app that asked, and
// when it runs short, the app that holds the most gives way. No query is logged.
package dns

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/limit/quota"
	"github.com/holdfast-edge/holdfast/internal/proto/dnsclient"
	"github.com/holdfast-edge/holdfast/internal/proto/dnswire"
)

// What one app, and all together, can have at one time.
const (
	pendingPerApp, maxPending         = 150, 1024
	connectionsPerApp, maxConnections = 32, 512
)

// Resolver serves all networks of a node, so that its bounds hold for the whole process.
type Resolver struct {
	client  dnsclient.Client
	flights flights
	cache   *cache
	rules   *hostRules
	// pending has the queries that wait for an upstream or the firewall.
	pending, connections *slots
}

// NewResolver returns a resolver that leaves at least a quarter of the process's descriptors to others.
func NewResolver() *Resolver {
	files := unix.Rlimit{Cur: 1024}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files)
	return &Resolver{
		flights: flights{byKey: map[cacheKey]*flight{}}, cache: newCache(), rules: newHostRules(),
		pending:     newSlots(pendingPerApp, int(min(files.Cur/8*5/dnsclient.MaxSockets, maxPending))),
		connections: newSlots(connectionsPerApp, int(min(files.Cur/8, maxConnections))),
	}
}

// slots bounds one kind of work in progress.
type slots struct {
	mutex sync.Mutex
	table quota.Table[context.Context, context.CancelFunc]
}

func newSlots(perApp, total int) *slots {
	s := &slots{}
	s.table.PerOwner, s.table.Total = min(perApp, total), total
	s.table.Evicted = func(_ context.Context, cancel context.CancelFunc) { cancel() }
	return s
}

// take returns a context that ends if another app needs the slot more, or nil if the app may have none.
func (s *slots) take(app string) context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if !s.table.Admit(app, ctx, cancel) {
		return nil
	}
	return ctx
}

func (s *slots) release(ctx context.Context) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.table.Delete(ctx)
}

// request is a query on its way to an answer.
type request struct {
	zone  *Zone
	app   string
	query dnswire.Message
	name  string
	// key is empty for a query whose answer is not to be shared.
	key cacheKey
	// reply has no bytes while it is unknown.
	reply dnswire.Message
}

// progress is how far a request has come without waiting.
type progress int

const (
	// ignored is for what is no query, or cannot be answered yet. A client asks again.
	ignored progress = iota
	answered
	mustWait
)

// begin does all that needs no waiting. The request refers to message.
func (r *Resolver) begin(zone *Zone, from netip.Addr, message []byte) (request, progress) {
	query, ok := dnswire.Parse(message)
	if zone == nil || !ok || query.Flags(dnswire.Response) != 0 {
		return request{}, ignored
	}
	q := request{zone: zone, app: zone.appAt(from), query: query}
	switch {
	case query.Flags(dnswire.Opcode) != 0:
		q.reply = query.Rejection(dns.RcodeNotImplemented)
		return q, answered
	case len(query.Question()) == 0 || query.Cut:
		q.reply = query.Rejection(dns.RcodeFormatError)
		return q, answered
	}
	q.name = query.Name()
	if q.reply, ok = zone.answer(query, q.name); !ok {
		if zone.Undecided && len(zone.Upstreams) == 0 {
			return q, ignored
		}
		q.key = keyOf(zone, query)
		if q.reply, ok = r.cache.get(q.key, time.Now()); !ok {
			return q, mustWait
		}
	}
	if len(r.rules.lessonOf(&q).lacking) > 0 {
		return q, mustWait
	}
	return q, answered
}

// finish does the rest, and leaves the request with a reply. It uses forward only if it has none yet.
func (r *Resolver) finish(ctx context.Context, q *request, forward forwarding) {
	var err error
	if q.reply.Bytes == nil {
		q.reply, err = forward()
	}
	if err != nil || r.rules.teach(ctx, q) != nil {
		q.reply = q.query.Rejection(dns.RcodeServerFailure)
	}
}

// response returns the reply as the client must get it: with its own ID and spelling of the name.
func (q *request) response(size int) []byte {
	q.reply.SetID(q.query.ID())
	copy(q.reply.Question(), q.query.Question())
	return q.reply.Fit(size)
}

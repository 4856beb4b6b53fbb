// Package dns is the resolver of apps' networks. It answers for apps and hosts, and forwards the rest.
//
// Whether an answer is local, cached or forwarded, the firewall's host rules have its addresses before the app gets it.
// All memory and sockets count against the quota of the app that asked. When they run short, they are taken from the app that uses the
// most. Only the flow log learns of queries.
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

// The limits for one app, and for all apps together.
const (
	pendingPerApp, maxPending         = 150, 1024
	connectionsPerApp, maxConnections = 32, 512
)

// Resolver serves all networks of a node, so that its bounds hold for the whole process.
type Resolver struct {
	client   dnsclient.Client
	inFlight inFlightQueries
	cache    *cache
	rules    *hostRules
	// pending has the queries that wait for an upstream or the firewall.
	pending, connections *slots
}

// NewResolver returns a resolver that leaves at least a quarter of the process's descriptors to others.
func NewResolver() *Resolver {
	files := unix.Rlimit{Cur: 1024}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files)
	return &Resolver{
		inFlight: inFlightQueries{byKey: map[cacheKey]*inFlightQuery{}}, cache: newCache(), rules: newHostRules(),
		pending:     newSlots(pendingPerApp, int(min(files.Cur/8*5/dnsclient.MaxSockets, maxPending))),
		connections: newSlots(connectionsPerApp, int(min(files.Cur/8, maxConnections))),
	}
}

// slots limits how many queries or connections are in progress, for each app and in total.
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

// take reserves a slot for an app. It returns a context that ends if the slot is given to an app that uses fewer slots,
// or nil if the app is at its limit.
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

// request is a query while it is being answered.
type request struct {
	zone  *Zone
	from  netip.Addr
	app   string
	query dnswire.Message
	name  string
	// key is empty for a query whose answer is not to be shared.
	key cacheKey
	// reply has no bytes while it is unknown.
	reply dnswire.Message
}

// progress is the result of trying to answer a request without blocking.
type progress int

const (
	// ignored is for a message that is no query, or that cannot be answered yet. The client then retries.
	ignored progress = iota
	answered
	mustWait
)

// begin answers a query from the zone or the cache, if that needs no waiting. The request shares memory with message.
func (r *Resolver) begin(zone *Zone, from netip.Addr, message []byte) (request, progress) {
	query, ok := dnswire.Parse(message)
	if zone == nil || !ok || query.Flags(dnswire.Response) != 0 {
		return request{}, ignored
	}
	q := request{zone: zone, from: from, app: zone.appAt(from), query: query}
	switch {
	case query.Flags(dnswire.Opcode) != 0:
		q.reply = query.EmptyReply(dns.RcodeNotImplemented)
		return q, answered
	case len(query.Question()) == 0 || query.Incomplete:
		q.reply = query.EmptyReply(dns.RcodeFormatError)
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
	if outdated, _, _ := r.rules.outdatedWatchers(&q); len(outdated) > 0 {
		return q, mustWait
	}
	return q, answered
}

// finish waits for an upstream's reply and for the firewall, and sets the request's reply. It calls await only if the
// request has no reply yet.
func (r *Resolver) finish(ctx context.Context, q *request, await awaitReply) {
	var err error
	if q.reply.Bytes == nil {
		q.reply, err = await()
	}
	if err != nil || r.rules.updateFirewall(ctx, q) != nil {
		q.reply = q.query.EmptyReply(dns.RcodeServerFailure)
	}
}

// response returns the reply as the client must get it: with the query's ID and the query's spelling of the name.
func (q *request) response(size int) []byte {
	if q.zone.Answered != nil {
		if addresses, _ := q.reply.Addresses(); len(addresses) > 0 {
			q.zone.Answered(q.from, q.name, addresses)
		}
	}
	q.reply.SetID(q.query.ID())
	copy(q.reply.Question(), q.query.Question())
	return q.reply.Truncate(size)
}

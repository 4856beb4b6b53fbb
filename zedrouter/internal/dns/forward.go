package dns

import (
	"context"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/internal/proto/dnsclient"
	"github.com/holdfast-edge/holdfast/internal/proto/dnswire"
)

// inFlightQueries has the queries that wait for an upstream. Identical queries at the same time are sent only once,
// because each copy would give a spoofed reply another chance.
type inFlightQueries struct {
	mutex sync.Mutex
	byKey map[cacheKey]*inFlightQuery
}

type inFlightQuery struct {
	// done is made by the first client that waits, and closed once the other fields are final.
	done chan struct{}
	// completed is false if the app that sent the query gave up on it, so that a waiting request must send it again.
	completed bool
	reply     dnswire.Message
	err       error
}

// join returns the query in flight for a key, and whether it is new. For a new query the caller must call finish.
func (f *inFlightQueries) join(key cacheKey) (_ *inFlightQuery, isNew bool) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	joined := f.byKey[key]
	if joined == nil {
		joined = &inFlightQuery{}
		f.byKey[key] = joined
		return joined, true
	}
	if joined.done == nil {
		joined.done = make(chan struct{})
	}
	return joined, false
}

// finish gives the waiting clients a copy of the reply.
func (f *inFlightQueries) finish(key cacheKey) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if ended := f.byKey[key]; ended.done != nil {
		ended.reply = ended.reply.Clone()
		close(ended.done)
	}
	delete(f.byKey, key)
}

// awaitReply waits for an upstream's reply to a request. It must be called exactly once.
type awaitReply func() (dnswire.Message, error)

// startForwarding sends a request upstream without blocking. It runs the callback then on another goroutine, usually once
// the reply has come.
func (r *Resolver) startForwarding(ctx context.Context, q *request, then func(awaitReply)) {
	if q.key.query == "" {
		go then(func() (dnswire.Message, error) { return r.forward(ctx, q) })
	} else if own, isNew := r.inFlight.join(q.key); !isNew {
		go then(func() (dnswire.Message, error) { return r.awaitOther(ctx, q, own) })
	} else {
		r.client.Start(ctx, q.zone.Upstreams, q.key.message(), dnsclient.Served, func(wait func() (dnsclient.Reply, error)) {
			then(func() (dnswire.Message, error) { return r.awaitOwn(ctx, q, own, wait) })
		})
	}
}

// forward returns an upstream's reply to a request.
func (r *Resolver) forward(ctx context.Context, q *request) (dnswire.Message, error) {
	if q.key.query == "" {
		reply, err := r.client.Exchange(ctx, q.zone.Upstreams, q.query, dnsclient.Served)
		return reply.Message, err
	}
	joined, isNew := r.inFlight.join(q.key)
	if !isNew {
		return r.awaitOther(ctx, q, joined)
	}
	return r.awaitOwn(ctx, q, joined, func() (dnsclient.Reply, error) {
		return r.client.Exchange(ctx, q.zone.Upstreams, q.key.message(), dnsclient.Served)
	})
}

// awaitOwn waits for the reply to a query that this request has sent, and caches and shares it.
func (r *Resolver) awaitOwn(ctx context.Context, q *request, own *inFlightQuery, wait func() (dnsclient.Reply, error)) (dnswire.Message, error) {
	defer r.inFlight.finish(q.key)
	reply, err := wait()
	if err == nil {
		maxTTL := uint32(maxCacheTTL)
		if reply.Rank > 0 {
			maxTTL = maxFallbackTTL
		}
		r.cache.put(q.app, q.key, reply.Message, maxTTL, time.Now())
	}
	own.reply, own.err, own.completed = reply.Message, err, ctx.Err() == nil
	return reply.Message, err
}

// awaitOther waits for the reply to an identical query that another request has sent.
func (r *Resolver) awaitOther(ctx context.Context, q *request, other *inFlightQuery) (dnswire.Message, error) {
	select {
	case <-ctx.Done():
		return dnswire.Message{}, ctx.Err()
	case <-other.done:
	}
	if !other.completed {
		return r.forward(ctx, q)
	}
	return other.reply.Clone(), other.err
}

package dns

import (
	"context"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/internal/proto/dnsclient"
	"github.com/holdfast-edge/holdfast/internal/proto/dnswire"
)

// flights has the queries that are on their way upstream. One is sent for all who ask the same at
// the same time, as several would give a forger of replies as many chances.
type flights struct {
	mutex sync.Mutex
	byKey map[cacheKey]*flight
}

type flight struct {
	// landed is made by the first who waits, and closed once the other fields are final.
	landed chan struct{}
	// settled is false if the app that sent the query gave up on it, so that another must send it.
	settled bool
	reply   dnswire.Message
	err     error
}

// join returns the flight for a key, and whether it is new. The caller must land a new one.
func (f *flights) join(key cacheKey) (_ *flight, isNew bool) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	joined := f.byKey[key]
	if joined == nil {
		joined = &flight{}
		f.byKey[key] = joined
		return joined, true
	}
	if joined.landed == nil {
		joined.landed = make(chan struct{})
	}
	return joined, false
}

// land gives those who wait a copy of the reply.
func (f *flights) land(key cacheKey) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if ended := f.byKey[key]; ended.landed != nil {
		ended.reply = ended.reply.Clone()
		close(ended.landed)
	}
	delete(f.byKey, key)
}

// forwarding waits for an upstream's reply to a request. It must be called, once.
type forwarding func() (dnswire.Message, error)

// startForwarding does not wait. It calls then on another goroutine, usually once the reply has come.
func (r *Resolver) startForwarding(ctx context.Context, q *request, then func(forwarding)) {
	if q.key.query == "" {
		go then(func() (dnswire.Message, error) { return r.forward(ctx, q) })
	} else if own, isNew := r.flights.join(q.key); !isNew {
		go then(func() (dnswire.Message, error) { return r.follow(ctx, q, own) })
	} else {
		r.client.Start(ctx, q.zone.Upstreams, q.key.message(), dnsclient.Served, func(wait func() (dnsclient.Reply, error)) {
			then(func() (dnswire.Message, error) { return r.lead(ctx, q, own, wait) })
		})
	}
}

// forward returns an upstream's reply to a request.
func (r *Resolver) forward(ctx context.Context, q *request) (dnswire.Message, error) {
	if q.key.query == "" {
		reply, err := r.client.Exchange(ctx, q.zone.Upstreams, q.query, dnsclient.Served)
		return reply.Message, err
	}
	joined, isNew := r.flights.join(q.key)
	if !isNew {
		return r.follow(ctx, q, joined)
	}
	return r.lead(ctx, q, joined, func() (dnsclient.Reply, error) {
		return r.client.Exchange(ctx, q.zone.Upstreams, q.key.message(), dnsclient.Served)
	})
}

// lead waits for the reply to a flight, and shares it.
func (r *Resolver) lead(ctx context.Context, q *request, own *flight, wait func() (dnsclient.Reply, error)) (dnswire.Message, error) {
	defer r.flights.land(q.key)
	reply, err := wait()
	if err == nil {
		longest := uint32(maxCacheTTL)
		if reply.Rank > 0 {
			longest = maxFallbackTTL
		}
		r.cache.put(q.app, q.key, reply.Message, longest, time.Now())
	}
	own.reply, own.err, own.settled = reply.Message, err, ctx.Err() == nil
	return reply.Message, err
}

// follow waits for another request's flight.
func (r *Resolver) follow(ctx context.Context, q *request, other *flight) (dnswire.Message, error) {
	select {
	case <-ctx.Done():
		return dnswire.Message{}, ctx.Err()
	case <-other.landed:
	}
	if !other.settled {
		return r.forward(ctx, q)
	}
	return other.reply.Clone(), other.err
}

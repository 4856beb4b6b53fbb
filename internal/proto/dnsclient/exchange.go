package dnsclient

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/miekg/dns"

	"github.com/holdfast-edge/holdfast/internal/proto/dnswire"
)

// Reply is a resolver's message.
type Reply struct {
	dnswire.Message
	// Rank is the resolver's index in the caller's list. Above 0, a preferred resolver might have answered differently.
	Rank int
}

// hasAnswer reports whether the reply shows that its name exists.
func (r Reply) hasAnswer() bool { return len(r.Records) > 0 && r.Records[0].Section == dnswire.Answer }

// Exchange returns the first complete reply for which final is true. Otherwise it returns the best other
// reply, such as a refusal or a truncated one, or an [Error] if there was no reply at all.
// The reply has the query's question but not its ID.
func (c *Client) Exchange(ctx context.Context, servers []Server, query dnswire.Message, final func(dnswire.Message) bool) (Reply, error) {
	return c.newExchange(servers, query, final).wait(ctx)
}

// Start is the non-blocking form of [Client.Exchange], for a forwarder. It runs the callback "then" on another goroutine,
// usually once the reply has come. The callback must call wait, which returns what Exchange would.
func (c *Client) Start(
	ctx context.Context, servers []Server, query dnswire.Message, final func(dnswire.Message) bool, then func(wait func() (Reply, error)),
) {
	if e := c.newExchange(servers, query, final); len(servers) == 0 || !e.startPooled(ctx, then) {
		go then(func() (Reply, error) { return e.wait(ctx) })
	}
}

func (c *Client) newExchange(servers []Server, query dnswire.Message, final func(dnswire.Message) bool) *exchange {
	now := time.Now()
	return &exchange{
		client: c, query: query, final: final, servers: servers,
		began: now, next: now, deadline: now.Add(timeout), steps: plan(c.candidates(servers, now)),
	}
}

// wait runs the rest of the exchange, and returns its outcome.
func (e *exchange) wait(ctx context.Context) (Reply, error) {
	if len(e.servers) == 0 {
		return Reply{}, errors.New("there is no resolver")
	}
	if e.quality != conclusive {
		e.run(ctx)
	}
	if e.quality > none {
		return e.best, nil
	}
	return e.best, &Error{e.servers[0], cmp.Or(e.firstErr, os.ErrDeadlineExceeded)}
}

// quality orders replies from the least to the most useful.
type quality int

const (
	none quality = iota
	// serverFailure is SERVFAIL or REFUSED.
	serverFailure
	// notFinal is a reply that the caller's final function has rejected.
	notFinal
	truncated
	// earlyNXDomain is NXDOMAIN while a preferred resolver has yet to answer.
	earlyNXDomain
	// truncatedAnswer is a truncated reply with an answer, from a resolver that is preferred to one that says NXDOMAIN.
	truncatedAnswer
	conclusive
)

// exchange is the state of one query, across its attempts at all resolvers.
type exchange struct {
	client  *Client
	servers []Server
	query   dnswire.Message
	final   func(dnswire.Message) bool
	// next is when the first of steps is due.
	began, next, deadline time.Time
	steps                 []step
	open                  []*attempt
	results               chan result
	done                  chan struct{}

	best    Reply
	quality quality
	// firstErr is why the first of servers failed.
	firstErr error
}

// startPooled takes the first step on a socket of the pool, if it can. That step is nearly always enough.
func (e *exchange) startPooled(ctx context.Context, then func(func() (Reply, error))) bool {
	first := e.steps[0]
	if first.kind != overUDP || first.pause == 0 {
		return false
	}
	w, err := e.client.pool.take(first.server, e.began.Add(first.pause))
	if err != nil {
		return false
	}
	a := newAttempt(first, e.query, e.began, e.began)
	e.steps, e.next = e.steps[1:], e.began.Add(first.pause)
	a.socket, a.stop = w.socket, func() { _ = w.socket.Close() }
	sendErr := a.socket.Send(a.query.Bytes, netip.AddrPort{})
	detach := context.AfterFunc(ctx, a.stop)
	w.jobs <- func() (reusable bool) {
		then(func() (Reply, error) {
			reusable = e.awaitFirst(a, sendErr, detach)
			return e.wait(ctx)
		})
		return reusable
	}
	if sendErr != nil {
		a.stop()
	}
	return true
}

// awaitFirst waits for an attempt until the next step is due. It reports whether the attempt has
// left its socket open and unused. Calling detach keeps the context from stopping the attempt.
func (e *exchange) awaitFirst(a *attempt, sendErr error, detach func() bool) (reusable bool) {
	r := result{attempt: a, err: sendErr}
	if sendErr == nil {
		r = a.pollUDP(e.next)
	}
	running := detach()
	if !running && r.err != nil || r.timedOut() {
		e.open = append(e.open, a)
		return false
	}
	e.client.noteAnswer(r)
	e.handleResult(r)
	if reusable = running && e.quality == conclusive; !reusable {
		a.stop()
	}
	return reusable
}

func (e *exchange) run(ctx context.Context) {
	e.results, e.done = make(chan result), make(chan struct{})
	for _, a := range e.open {
		e.listen(a, func() result { return a.awaitUDP(time.Time{}) })
	}
	timer := time.NewTimer(timeout)
	for ctx.Err() == nil && !e.finished() {
		if len(e.steps) > 0 && (len(e.open) == 0 || !time.Now().Before(e.next)) {
			e.advance()
			continue
		}
		if timer.Reset(time.Until(e.deadline)); len(e.steps) > 0 && e.next.Before(e.deadline) {
			timer.Reset(time.Until(e.next))
		}
		select {
		case r := <-e.results:
			if i := slices.Index(e.open, r.attempt); i >= 0 {
				e.open = slices.Delete(e.open, i, i+1)
				e.handleResult(r)
			}
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	close(e.done)
	for _, a := range e.open {
		e.client.abandon(a)
	}
}

// finished reports whether no better reply can be expected. Once there is any reply, silent resolvers are not waited for.
func (e *exchange) finished() bool {
	if e.quality == conclusive || !time.Now().Before(e.deadline) {
		return true
	}
	if e.quality == earlyNXDomain {
		return !e.awaitsPreferred(e.best.Rank)
	}
	worthWaiting := func(s step) bool { return e.quality == none || !s.silent || s.server.LastResort }
	return !slices.ContainsFunc(e.open, func(a *attempt) bool { return worthWaiting(a.step) }) && !slices.ContainsFunc(e.steps, worthWaiting)
}

// awaitsPreferred reports whether a resolver that is preferred to the one of this rank may still answer.
func (e *exchange) awaitsPreferred(rank int) bool {
	return slices.ContainsFunc(e.open, func(a *attempt) bool { return a.mayOverrule(rank) }) ||
		slices.ContainsFunc(e.steps, func(s step) bool { return s.mayOverrule(rank) })
}

// advance takes the next step.
func (e *exchange) advance() {
	s := e.steps[0]
	e.steps, e.next = e.steps[1:], time.Now().Add(s.pause)
	if s.kind == repeat {
		for _, a := range e.open {
			if a.rank == s.rank && a.kind == overUDP {
				_ = a.socket.Send(a.query.Bytes, netip.AddrPort{})
			}
		}
		return
	}
	if len(e.open) == MaxSockets {
		// The oldest attempt stays open, as its resolver is the most preferred and has the best chance of a late answer.
		e.client.abandon(e.open[1])
		e.open = slices.Delete(e.open, 1, 2)
	}
	a := newAttempt(s, e.query, e.began, time.Now())
	if s.kind == ping {
		a = newAttempt(s, dnswire.Ping(), e.began, time.Now())
	}
	if s.kind == overTCP {
		var ctx context.Context
		ctx, a.stop = context.WithCancel(context.Background())
		e.listen(a, func() result { return a.exchangeTCP(ctx) })
	} else if err := a.sendUDP(); err == nil {
		e.listen(a, func() result { return a.awaitUDP(time.Time{}) })
	} else {
		e.handleResult(result{attempt: a, err: err})
		return
	}
	e.open = append(e.open, a)
}

func (e *exchange) listen(a *attempt, await func() result) {
	a.ended = make(chan struct{})
	go func() {
		r := await()
		a.stop()
		e.client.noteAnswer(r)
		close(a.ended)
		select {
		case e.results <- r:
		case <-e.done:
		}
	}()
}

// handleResult updates the exchange after an attempt has ended.
func (e *exchange) handleResult(r result) {
	if r.err == nil && r.kind != ping && r.complete() && r.reply.Flags(dnswire.Rcode) == dns.RcodeSuccess && e.final(r.reply) {
		e.best, e.quality = Reply{r.reply, r.rank}, conclusive
		return
	}
	if r.err == nil && Served(r.reply) && !r.server.LastResort {
		e.steps = slices.DeleteFunc(e.steps, func(s step) bool { return s.server.LastResort || s.kind == ping })
	}
	if r.kind == ping {
		return
	}
	// A resolver that has not been asked yet need not wait for one that has failed.
	if len(e.steps) > 0 && e.steps[0].kind == overUDP && !e.steps[0].server.LastResort {
		e.next = time.Now()
	}
	if r.err != nil {
		if r.rank == 0 && e.firstErr == nil && r.kind == overUDP {
			e.firstErr = r.err
		}
		return
	}
	e.steps = slices.DeleteFunc(e.steps, func(s step) bool { return s.rank == r.rank && s.kind != ping })
	if !r.complete() && r.kind == overUDP {
		e.steps, e.next = slices.Insert(e.steps, 0, step{&candidate{server: r.server, rank: r.rank}, overTCP, maxStagger}), time.Now()
	}
	e.keepIfBest(r)
}

// keepIfBest keeps a reply that is the best so far, and shortens the wait for a better one.
func (e *exchange) keepIfBest(r result) {
	reply, quality, wait := Reply{r.reply, r.rank}, conclusive, betterReplyWait
	switch {
	case !Served(r.reply):
		quality = serverFailure
	case !r.complete():
		if quality = truncated; e.quality == earlyNXDomain && r.rank < e.best.Rank {
			// Extend the deadline, so that the query over TCP can finish.
			if limit := e.began.Add(betterReplyWait); limit.After(e.deadline) {
				e.deadline = limit
			}
			if reply.hasAnswer() {
				quality = truncatedAnswer
			}
		}
		if len(r.reply.Records) == 0 {
			// Without the TC flag, the empty reply would mean that the name has no such records.
			r.reply.SetFlags(dnswire.Truncated, dnswire.Truncated)
		}
	case !e.final(r.reply):
		quality = notFinal
	case r.reply.Flags(dnswire.Rcode) != dns.RcodeNameError:
	case e.best.Rank < r.rank && e.best.hasAnswer() && (e.quality == truncated || e.quality == truncatedAnswer):
		quality, e.quality = earlyNXDomain, truncatedAnswer
	case e.awaitsPreferred(r.rank):
		quality, wait = earlyNXDomain, nxdomainWait
		e.steps = slices.DeleteFunc(e.steps, func(s step) bool { return !s.mayOverrule(r.rank) })
		// A lost query must be repeated in time for its answer to count.
		if again := e.began.Add(retryInterval); again.Before(e.next) {
			e.next = again
		}
	}
	if quality > e.quality {
		e.best, e.quality = reply, quality
	}
	// Allow at least three times this reply's round-trip time, since a slow resolver needs as long again for a query over TCP.
	if limit := e.began.Add(max(wait, 3*time.Since(r.sent))); limit.Before(e.deadline) {
		e.deadline = limit
	}
}

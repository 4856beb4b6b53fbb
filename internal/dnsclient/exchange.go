package dnsclient

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/miekg/dns"

	"github.com/holdfast-edge/holdfast/internal/dnswire"
)

// Exchange returns the first whole reply for which final is true. If none comes, it returns the
// best other reply, such as a refusal or one that is cut short, and only without any an [Error].
// The reply has the query's question but not its ID.
func (c *Client) Exchange(ctx context.Context, servers []Server, query dnswire.Message, final func(dnswire.Message) bool) (dnswire.Message, error) {
	if len(servers) == 0 {
		return dnswire.Message{}, errors.New("there is no resolver")
	}
	now := time.Now()
	e := &exchange{client: c, query: query, final: final, began: now, next: now, deadline: now.Add(timeout), steps: plan(c.candidates(servers, now))}
	if !e.tryFirst(ctx) {
		e.run(ctx)
	}
	switch {
	case e.grade > none:
		return e.best, nil
	case e.firstErr != nil:
		return e.best, &Error{servers[0], e.firstErr}
	}
	return e.best, &Error{servers[0], os.ErrDeadlineExceeded}
}

// grade orders replies by their worth.
type grade int

const (
	none grade = iota
	unserved
	unwanted
	partial
	// denial is "no such name" while a preferred resolver has yet to answer.
	denial
	conclusive
)

type exchange struct {
	client *Client
	query  dnswire.Message
	final  func(dnswire.Message) bool
	// next is when the first of steps is due.
	began, next, deadline time.Time
	steps                 []step
	open                  []*attempt
	results               chan result
	done                  chan struct{}

	best  dnswire.Message
	grade grade
	// firstErr is why the first of the caller's resolvers failed.
	firstErr error
}

// tryFirst takes the first step on the caller's goroutine, and reports whether that was enough.
// It nearly always is, and starting and waking goroutines would cost as much as all the rest.
func (e *exchange) tryFirst(ctx context.Context) bool {
	if e.steps[0].kind != overUDP || e.steps[0].pause == 0 {
		return false
	}
	a := newAttempt(e.steps[0], e.query, e.began)
	e.steps, e.next = e.steps[1:], a.sent.Add(a.pause)
	r := result{attempt: a, err: a.sendUDP()}
	if r.err == nil {
		detach := context.AfterFunc(ctx, a.stop)
		r = a.awaitUDP(e.next)
		if !detach() && r.err != nil || r.timedOut() {
			e.open = append(e.open, a)
			return false
		}
		a.stop()
	}
	e.client.noteAnswer(r)
	e.take(r)
	return e.grade == conclusive
}

func (e *exchange) run(ctx context.Context) {
	e.results, e.done = make(chan result), make(chan struct{})
	for _, a := range e.open {
		e.listen(a, func() result { return a.awaitUDP(time.Time{}) })
	}
	timer := time.NewTimer(timeout)
	for ctx.Err() == nil && !e.over() {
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
				e.take(r)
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

// over reports whether nothing better is to be expected. A poor reply does not wait for resolvers that are known to be silent.
func (e *exchange) over() bool {
	if e.grade == conclusive || !time.Now().Before(e.deadline) {
		return true
	}
	if e.grade == denial {
		return len(e.open) == 0
	}
	hopeful := func(s step) bool { return e.grade == none || !s.silent || s.server.LastResort }
	return !slices.ContainsFunc(e.open, func(a *attempt) bool { return hopeful(a.step) }) && !slices.ContainsFunc(e.steps, hopeful)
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
		// The oldest stays, as it is the most preferred and has the best chance of a late answer.
		e.client.abandon(e.open[1])
		e.open = slices.Delete(e.open, 1, 2)
	}
	a := newAttempt(s, e.query, e.began)
	if s.kind == ping {
		a = newAttempt(s, dnswire.Ping(), e.began)
	}
	if s.kind == overTCP {
		var ctx context.Context
		ctx, a.stop = context.WithCancel(context.Background())
		e.listen(a, func() result { return a.exchangeTCP(ctx) })
	} else if err := a.sendUDP(); err == nil {
		e.listen(a, func() result { return a.awaitUDP(time.Time{}) })
	} else {
		e.take(result{attempt: a, err: err})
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

// take acts on the end of an attempt.
func (e *exchange) take(r result) {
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
	if !r.whole() && r.kind == overUDP {
		e.steps, e.next = slices.Insert(e.steps, 0, step{candidate{server: r.server, rank: r.rank}, overTCP, maxStagger}), time.Now()
	}
	e.keep(r)
}

// keep holds on to a reply that is the best so far, and shortens the wait for a better one.
func (e *exchange) keep(r result) {
	grade, wait := conclusive, lateness
	switch {
	case !Served(r.reply):
		grade = unserved
	case !r.whole():
		grade = partial
		if len(r.reply.Records) == 0 {
			// Without the flag, this would say that the name has no such records.
			r.reply.SetFlags(dnswire.Truncated, dnswire.Truncated)
		}
	case !e.final(r.reply):
		grade = unwanted
	case r.reply.Flags(dnswire.Rcode) == dns.RcodeNameError && slices.ContainsFunc(e.open, func(a *attempt) bool { return a.rank < r.rank && !a.lags() }):
		grade, wait, e.steps = denial, denialWait, nil
	}
	if grade > e.grade {
		e.best, e.grade = r.reply, grade
	}
	// A resolver so slow that its reply comes near the limit needs as long again for TCP.
	if limit := e.began.Add(max(wait, 3*time.Since(r.sent))); limit.Before(e.deadline) {
		e.deadline = limit
	}
}

// Package dnsclient asks a list of resolvers one question, for the node itself and for its apps.
//
// It asks them in order, with a short delay between them, and takes the first answer however late it
// comes. It does not wait for a resolver that was silent or slow the last time, but still asks it now
// and then, so that it can regain its place. A truncated reply is fetched again over TCP.
// Each attempt has a random ID and port, and a reply counts only if it repeats the question.
package dnsclient

import (
	"net/netip"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/holdfast-edge/holdfast/internal/proto/dnswire"
)

// Server is a resolver, and how to reach it.
type Server struct {
	Address netip.AddrPort
	// Link and Source, where they are set, are the interface and address to send from.
	Link   string
	Source netip.Addr
	// LastResort marks a resolver that is not asked while any resolver without this mark works.
	LastResort bool
}

// Error says why a list of resolvers gave no reply. It describes the first resolver's failure.
type Error struct {
	Server Server
	Err    error
}

func (e *Error) Error() string {
	return "resolver " + e.Server.Address.Addr().String() + ": " + e.Err.Error()
}
func (e *Error) Unwrap() error { return e.Err }

// Served reports whether a reply is neither SERVFAIL nor REFUSED.
func Served(reply dnswire.Message) bool {
	code := reply.Flags(dnswire.Rcode)
	return code != dns.RcodeServerFailure && code != dns.RcodeRefused
}

// Client remembers how resolvers have answered. Its zero value is ready, and any goroutine may use it.
type Client struct {
	mutex   sync.Mutex
	history map[Server]history
	pool    pool
}

// maxRemembered is far more resolvers than a node has at one time.
const maxRemembered = 1024

// history is what is known of a resolver.
type history struct {
	// roundTrip is how long its latest answer took, and answered is when that arrived.
	roundTrip time.Duration
	answered  time.Time
	// silent is true if the resolver has left a query unanswered since its latest answer.
	silent bool
	// misses counts the unanswered queries since the latest answer, and missed is when the exchange of the last miss began.
	misses int
	missed time.Time
	// tcpSince is when the resolver answered a query over TCP but not over UDP, or zero.
	tcpSince time.Time
	// retried is when the resolver, although slow, was last asked at its usual place in the order.
	retried time.Time
	// listening is true while an attempt still waits for this resolver's reply although its exchange has ended.
	listening bool
}

// isSlow reports whether the next resolver should be asked without waiting for this one.
func (h history) isSlow() bool { return h.silent || h.roundTrip > maxStagger }

// noteSilence records an attempt that has timed out. Timeouts within one retryInterval count as one miss, as they share a cause.
func (h *history) noteSilence(a *attempt) {
	if !h.answered.Before(a.began) {
		return
	}
	if h.silent = true; a.began.Sub(h.missed) >= retryInterval {
		h.misses, h.missed = h.misses+1, a.began
	}
}

func (c *Client) update(server Server, change func(*history)) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	h := c.history[server]
	change(&h)
	c.store(server, h)
}

func (c *Client) store(server Server, h history) {
	if c.history == nil || len(c.history) > maxRemembered {
		c.history = map[Server]history{}
	}
	c.history[server] = h
}

// noteAnswer records the result of an attempt, if the result shows that the resolver works.
func (c *Client) noteAnswer(r result) {
	if r.err != nil || !Served(r.reply) {
		return
	}
	now := time.Now()
	c.update(r.server, func(h *history) {
		switch {
		case r.kind != overTCP || !h.tcpSince.IsZero() && now.Sub(h.tcpSince) > tcpMemory:
			h.tcpSince = time.Time{}
		case h.tcpSince.IsZero() && h.answered.Before(r.began):
			h.tcpSince = now
		}
		h.roundTrip, h.answered, h.silent, h.misses = now.Sub(r.sent), now, false, 0
	})
}

// abandon ends an attempt that its exchange no longer needs. For each slow resolver, one UDP attempt keeps waiting for
// the reply. Otherwise a resolver that is always second to answer would count as silent for ever.
func (c *Client) abandon(a *attempt) {
	listen := false
	c.update(a.server, func(h *history) {
		if time.Since(a.sent) >= minStagger {
			h.noteSilence(a)
		}
		if listen = !h.listening && h.isSlow() && a.kind == overUDP; listen {
			h.listening = true
		}
	})
	if !listen {
		a.stop()
		return
	}
	timer := time.AfterFunc(betterReplyWait-time.Since(a.sent), a.stop)
	go func() {
		<-a.ended
		expired := !timer.Stop()
		c.update(a.server, func(h *history) {
			if h.listening = false; expired {
				h.noteSilence(a)
			}
		})
	}()
}

// candidates returns the resolvers in the order in which to ask them. A slow one keeps its place
// for one query in each retryInterval, and is otherwise asked after the rest.
func (c *Client) candidates(servers []Server, now time.Time) []candidate {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	list := make([]candidate, 0, len(servers))
	var later []candidate
	for rank, server := range servers {
		next := candidate{server, rank, c.history[server]}
		if next.isSlow() && now.Sub(next.retried) < retryInterval {
			later = append(later, next)
			continue
		}
		if next.isSlow() {
			next.retried = now
			c.store(server, next.history)
		}
		list = append(list, next)
	}
	return append(list, later...)
}

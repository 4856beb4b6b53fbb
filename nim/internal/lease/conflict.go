package lease

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// These three are ANNOUNCE_NUM, ANNOUNCE_INTERVAL and DEFEND_INTERVAL of RFC 5227.
	announcements    = 2
	announceInterval = 2 * time.Second
	defendInterval   = 10 * time.Second

	// During a conflict the other host is probed every recheckInterval. The conflict ends once that host has been silent for
	// firstSilence. This time doubles with each conflict, up to longestSilence, so that no host can fill the log.
	recheckInterval              = 2 * time.Second
	firstSilence, longestSilence = 5 * time.Second, 5 * time.Minute
)

// Watcher notices when another host uses an IPv4 address that a link has (RFC 5227, section 2.4).
// While there is no conflict it only listens.
type Watcher struct {
	// Stop ends the watcher.
	Stop context.CancelFunc

	Link
	address  netip.Addr
	leased   bool
	wake     func()
	conflict atomic.Pointer[ConflictError]
}

// Watch runs a watcher until ctx ends or it is stopped, and calls wake when [Watcher.Conflict]
// changes. A leased address, which has been probed already, is announced and defended. A static one
// is probed and never announced, as it may rightly be the other host's.
func Watch(ctx context.Context, link Link, address netip.Addr, leased bool, wake func()) *Watcher {
	w := &Watcher{Link: link, address: address, leased: leased, wake: wake}
	ctx, w.Stop = context.WithCancel(ctx)
	go func() {
		// A socket fails when its link goes down, and then the watcher is about to be stopped.
		for n := 0; ; n++ {
			if w.run(ctx); !sleep(ctx, Backoff(time.Second, time.Minute, n)) {
				return
			}
		}
	}()
	return w
}

// Conflict returns the present conflict, or nil.
func (w *Watcher) Conflict() *ConflictError { return w.conflict.Load() }

func (w *Watcher) report(conflict *ConflictError) {
	if w.conflict.Swap(conflict) != conflict {
		w.wake()
	}
}

func (w *Watcher) run(ctx context.Context) {
	s, err := w.listenFor(ctx, w.address, false)
	if err != nil {
		return
	}
	defer s.close()
	// A packet that cannot be sent counts as lost.
	probe := func() { _ = w.ask(s, netip.Addr{}, host{address: w.address}) }
	announce := func() { _ = w.ask(s, w.address, host{address: w.address}) }
	// The probes for a static address are spread over seconds, as a link may pass nothing just after it comes up.
	sendInitial, initialLeft := probe, probes
	if w.leased {
		sendInitial, initialLeft = announce, announcements
	}
	var heard, defended time.Time
	for next, silence := time.Now(), firstSilence; ; {
		data, from, err := s.receive(next)
		if err == nil {
			owner, other := w.otherHost(w.address, data, from)
			if !other {
				continue
			}
			if heard = time.Now(); w.Conflict() == nil {
				w.report(&ConflictError{w.address, owner})
				next = heard.Add(recheckInterval)
			}
			if w.leased && heard.Sub(defended) >= defendInterval {
				announce()
				defended = heard
			}
			continue
		}
		switch next = (time.Time{}); {
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return
		case w.Conflict() != nil && time.Since(heard) < silence:
			probe()
			next = time.Now().Add(recheckInterval)
		case w.Conflict() != nil:
			w.report(nil)
			silence = min(2*silence, longestSilence)
		case initialLeft > 0:
			sendInitial()
			next, initialLeft = time.Now().Add(announceInterval), initialLeft-1
		}
	}
}

// proxyTimeout is how long a client looks for another lease after it has declined one that only
// the server or the gateway answered for.
const proxyTimeout = 10 * time.Second

// proxyARP is what a client knows of a server or gateway that answers ARP for the addresses granted to the
// client. Some modems and bridges answer for every address, and then declining never helps.
type proxyARP[L Grant[L]] struct {
	// suspected is true from the first ARP answer by the server or gateway until a granted address gets no answer.
	suspected bool
	// declined is the lease that was declined. The client uses it anyway at deadline, as its server may have no other address.
	declined L
	deadline time.Time
}

// acquire calls the protocol's acquire, but falls back on a lease that was declined for what may be proxy ARP.
func (c *Client[L]) acquire(ctx context.Context, first bool) (L, error) {
	if !c.proxy.declined.Valid() {
		return c.protocol.acquire(ctx, first)
	}
	if c.proxy.deadline.IsZero() {
		c.proxy.deadline = time.Now().Add(proxyTimeout)
	}
	limited, cancel := context.WithDeadline(ctx, c.proxy.deadline)
	defer cancel()
	granted, err := c.protocol.acquire(limited, first)
	if err != nil && errors.Is(limited.Err(), context.DeadlineExceeded) {
		granted, err = c.proxy.declined, nil
		c.proxy = proxyARP[L]{suspected: true}
	}
	return granted, err
}

// probeGranted is [Link.probe] with an allowance for proxy ARP: if the server or the gateway answers for two granted addresses
// in a row, the second answer is not a conflict.
func (c *Client[L]) probeGranted(ctx context.Context, granted L) error {
	const serverAndGateway = 2
	c.proxy.deadline = time.Time{} // A server still grants addresses, so the wait starts anew.
	for link, proxyAnswers := c.Link, 0; ; proxyAnswers++ {
		err := link.probe(ctx, granted.Prefix().Addr())
		conflict, found := errors.AsType[*ConflictError](err)
		switch {
		case err == nil:
			c.proxy.suspected = proxyAnswers > 0
			return nil
		case !found, proxyAnswers == serverAndGateway, !c.protocol.mayProxy(ctx, granted, conflict.MAC):
			return err
		case !c.proxy.suspected:
			c.proxy = proxyARP[L]{suspected: true, declined: granted}
			return err
		}
		// The proxy's answer may have hidden a slower one from a host that does have the address. Probe again, and ignore the proxy.
		link.Siblings = append(slices.Clip(link.Siblings), conflict.MAC)
	}
}

package lease

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

var errNoAnswer = errors.New("no server answers")

// exchange transmits a message again and again, and listens, until an answer ends it.
type exchange struct {
	socket *socket
	// send makes transmission n, counted from 0, and wait says how long to listen after it.
	send func(n int) error
	wait func(n int) time.Duration
	// onPacket takes a received packet, and reports whether the exchange is over.
	onPacket func(data []byte, from net.Addr) (done bool)
	// transmissions and deadline end the exchange, unless they are zero.
	transmissions int
	deadline      time.Time
	// sent is the time of the last transmission.
	sent time.Time
}

// endWithin brings the deadline forward. It never puts it off.
func (e *exchange) endWithin(d time.Duration) { e.deadline = earlier(time.Now().Add(d), e.deadline) }

func earlier(t, deadline time.Time) time.Time {
	if !deadline.IsZero() && deadline.Before(t) {
		return deadline
	}
	return t
}

// run returns nil if onPacket has ended the exchange, and [errNoAnswer] if the time has run out.
func (e *exchange) run() error {
	for n := 0; (e.transmissions == 0 || n < e.transmissions) && (e.deadline.IsZero() || time.Now().Before(e.deadline)); n++ {
		e.sent = time.Now()
		if err := e.send(n); err != nil && !isLoss(err) {
			return err
		}
		for next := e.sent.Add(e.wait(n)); ; {
			data, from, err := e.socket.receive(earlier(next, e.deadline))
			if errors.Is(err, os.ErrDeadlineExceeded) {
				break
			}
			if err != nil || e.onPacket(data, from) {
				return err
			}
		}
	}
	return errNoAnswer
}

// isLoss reports whether a failure to send means only that a queue has dropped the packet.
func isLoss(err error) bool { return errors.Is(err, unix.ENOBUFS) }

// jitter varies a time by up to a tenth, so that the nodes of a site that lost power fall out of step.
func jitter(d time.Duration) time.Duration { return d - d/10 + rand.N(d/5+1) }

// Backoff returns the wait after transmission n, counted from 0. It doubles from first up to
// limit, and varies by a tenth either way (RFC 8415, section 15).
func Backoff(first, limit time.Duration, n int) time.Duration {
	for ; n > 0 && first < limit; n-- {
		first *= 2
	}
	return jitter(min(first, limit))
}

func quickBackoff(n int) time.Duration { return Backoff(time.Second, longestPause, n) }

// searchBackoff is the wait of a client that looks for a server. It stays at 8 s until the port has
// had a carrier for about 40 s, as a switch with spanning tree passes nothing for the first 30 s.
func searchBackoff(limit time.Duration, n int) time.Duration {
	const plateauFrom, plateauTo = 3, 6
	return Backoff(time.Second, limit, max(min(n, plateauFrom), n-plateauTo+plateauFrom))
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

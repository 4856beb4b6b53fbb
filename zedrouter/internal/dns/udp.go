package dns

import (
	"errors"
	"net/netip"
	"os"
	"time"

	"github.com/holdfast-edge/holdfast/internal/limit/contain"
	"github.com/holdfast-edge/holdfast/internal/proto/datagram"
)

// ServeUDP answers queries on a socket until the socket is closed. It calls zone for each query.
func (r *Resolver) ServeUDP(socket *datagram.Socket, zone func() *Zone) {
	load := loadShedder{congested: socket.Congested, counts: map[string]int{}}
	handle := func(message []byte, from netip.AddrPort) bool {
		if now := zone(); now != nil && load.admit(now.appAt(from.Addr())) {
			r.serveDatagram(socket, now, from, message)
		}
		return true
	}
	for {
		if errors.Is(socket.Receive(time.Time{}, handle), os.ErrClosed) {
			return
		}
	}
}

// serveDatagram handles one UDP query without blocking. If a reply is lost, or the app has too many queries pending, the app retries.
func (r *Resolver) serveDatagram(socket *datagram.Socket, zone *Zone, from netip.AddrPort, message []byte) {
	defer contain.Panic("DNS")
	switch q, state := r.begin(zone, from.Addr(), message); state {
	case answered:
		_ = socket.Send(q.response(q.query.ReplySize()), from)
	case mustWait:
		r.answerLater(socket, from, q)
	case ignored:
	}
}

func (r *Resolver) answerLater(socket *datagram.Socket, to netip.AddrPort, q request) {
	ctx := r.pending.take(q.app)
	if ctx == nil {
		return
	}
	q.query = q.query.Clone()
	answer := func(await awaitReply) {
		defer r.pending.release(ctx)
		defer contain.Panic("DNS")
		r.finish(ctx, &q, await)
		_ = socket.Send(q.response(q.query.ReplySize()), to)
	}
	if q.reply.Bytes == nil {
		r.startForwarding(ctx, &q, answer)
	} else {
		go answer(nil)
	}
}

// loadShedder keeps one app's flood from filling the socket queue that a network's apps share. While the queue is congested,
// the queries of the app that sends the most are dropped unparsed, which is faster than the app can send them.
type loadShedder struct {
	congested func() bool
	// counts has the number of each app's queries since the last check for congestion, and total their sum.
	counts   map[string]int
	total    int
	heaviest string
}

func (s *loadShedder) admit(app string) bool {
	const window = 64
	s.counts[app]++
	if s.total++; s.total == window {
		if s.heaviest = ""; s.congested() {
			for sender, count := range s.counts {
				if count > s.counts[s.heaviest] {
					s.heaviest = sender
				}
			}
		}
		s.total = 0
		clear(s.counts)
	}
	return app != s.heaviest
}

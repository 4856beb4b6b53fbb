package dnsclient

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/holdfast-edge/holdfast/internal/proto/datagram"
	"github.com/holdfast-edge/holdfast/internal/proto/dnswire"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

// attempt is one query to one resolver, on a socket of its own.
type attempt struct {
	step
	query dnswire.Message
	// began is the start of the exchange, and sent is the start of the attempt.
	began, sent time.Time
	// socket is nil over TCP.
	socket *datagram.Socket
	// stop ends the attempt, and ended is closed once its result has been noted.
	stop  func()
	ended chan struct{}
}

type result struct {
	*attempt
	reply dnswire.Message
	err   error
}

func newAttempt(s step, query dnswire.Message, began, sent time.Time) *attempt {
	a := &attempt{step: s, query: query.Clone(), began: began, sent: sent}
	a.query.SetID(uint16(rand.Uint32())) // The generator is ChaCha8, seeded by the kernel.
	return a
}

// accept parses a message, and reports whether it is the reply to this attempt.
func (a *attempt) accept(message []byte) (dnswire.Message, bool) {
	reply, ok := dnswire.Parse(message)
	if !ok || reply.ID() != a.query.ID() || !reply.Answers(a.query) {
		return reply, false
	}
	if len(reply.Question()) == 0 {
		truncated := reply.Flags(dnswire.Truncated)
		reply = a.query.EmptyReply(reply.Flags(dnswire.Rcode))
		reply.SetFlags(dnswire.Truncated, truncated)
	}
	return reply, true
}

func (a *attempt) sendUDP() (err error) {
	if a.socket, err = datagram.Dial(a.server.Link, a.server.Source, a.server.Address); err != nil {
		return err
	}
	a.stop = func() { _ = a.socket.Close() }
	if err = a.socket.Send(a.query.Bytes, netip.AddrPort{}); err != nil {
		a.stop()
	}
	return err
}

// handleDatagram ignores a datagram that is not the attempt's reply, so that a forged one cannot end the attempt.
func (r *result) handleDatagram(message []byte, _ netip.AddrPort) (more bool) {
	reply, ok := r.accept(message)
	if ok {
		r.reply = reply.Clone()
	}
	return !ok
}

func (a *attempt) awaitUDP(deadline time.Time) result {
	r := result{attempt: a}
	r.err = a.socket.Receive(deadline, r.handleDatagram)
	return r
}

// pollUDP is a cheaper awaitUDP for a reply that has probably arrived already.
func (a *attempt) pollUDP(deadline time.Time) result {
	r := result{attempt: a}
	if r.err = a.socket.Poll(r.handleDatagram); r.err == nil && r.reply.Bytes == nil {
		return a.awaitUDP(deadline)
	}
	return r
}

func (a *attempt) exchangeTCP(ctx context.Context) result {
	var dialer net.Dialer
	if a.server.Link != "" {
		dialer.Control = kernel.OnDevice(a.server.Link)
	}
	if a.server.Source.IsValid() {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(a.server.Source, 0))
	}
	conn, err := dialer.DialContext(ctx, "tcp", a.server.Address.String())
	if err != nil {
		return result{attempt: a, err: err}
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	var message []byte
	if err = dnswire.WriteFrame(conn, a.query.Bytes); err == nil {
		message, err = dnswire.ReadFrame(conn)
	}
	reply, ok := a.accept(message)
	if err == nil && !ok {
		err = errors.New("its reply is not to the question")
	}
	return result{a, reply, err}
}

func (r result) timedOut() bool { return errors.Is(r.err, os.ErrDeadlineExceeded) }

func (r result) complete() bool { return !r.reply.Incomplete && r.reply.Flags(dnswire.Truncated) == 0 }

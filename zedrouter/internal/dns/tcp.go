package dns

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/miekg/dns"

	"github.com/holdfast-edge/holdfast/internal/limit/contain"
	"github.com/holdfast-edge/holdfast/internal/proto/dnswire"
)

const (
	// idleTimeout is how long a client may take to send a query, or to read a reply.
	idleTimeout = 10 * time.Second
	// maxQuerySize is far more than a query needs, even if it is signed.
	maxQuerySize = 4096
	// socketBuffer bounds what the kernel holds for a connection, in each direction.
	socketBuffer = 32 << 10
)

// ServeTCP answers queries on a listener until the listener is closed. It calls zone for each query.
func (r *Resolver) ServeTCP(listener *net.TCPListener, zone func() *Zone) {
	for {
		conn, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(100 * time.Millisecond) // Descriptors or memory may come free.
			continue
		}
		peer, _ := conn.RemoteAddr().(*net.TCPAddr)
		from := peer.AddrPort().Addr().Unmap()
		var ctx context.Context
		if now := zone(); now != nil {
			ctx = r.connections.take(now.appAt(from))
		}
		if ctx == nil {
			reset(conn)
			continue
		}
		go func() {
			defer r.connections.release(ctx)
			defer context.AfterFunc(ctx, func() { reset(conn) })()
			defer func() { _ = conn.Close() }()
			r.serveConnection(conn, from, zone)
		}()
	}
}

// reset closes a connection with a TCP reset, so that the kernel keeps nothing of it.
func reset(conn *net.TCPConn) { _, _ = conn.SetLinger(0), conn.Close() }

func (r *Resolver) serveConnection(conn *net.TCPConn, from netip.Addr, zone func() *Zone) {
	defer contain.Panic("DNS")
	_, _ = conn.SetReadBuffer(socketBuffer), conn.SetWriteBuffer(socketBuffer)
	for {
		_ = conn.SetDeadline(time.Now().Add(idleTimeout))
		message, err := dnswire.ReadFrame(io.LimitReader(conn, maxQuerySize))
		if err != nil {
			return
		}
		reply := r.resolve(zone(), from, message, dns.MaxMsgSize)
		if reply == nil {
			continue
		}
		_ = conn.SetDeadline(time.Now().Add(idleTimeout))
		if dnswire.WriteFrame(conn, reply) != nil {
			reset(conn)
			return
		}
	}
}

// resolve waits for the response to a message. It returns nil if there is none to give.
func (r *Resolver) resolve(zone *Zone, from netip.Addr, message []byte, size int) []byte {
	q, state := r.begin(zone, from, message)
	switch state {
	case ignored:
		return nil
	case mustWait:
		ctx := r.pending.take(q.app)
		if ctx == nil {
			return q.query.EmptyReply(dns.RcodeServerFailure).Bytes
		}
		defer r.pending.release(ctx)
		r.finish(ctx, &q, func() (dnswire.Message, error) { return r.forward(ctx, &q) })
	}
	return q.response(size)
}

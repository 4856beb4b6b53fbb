package metrics

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/internal/limit/quota"
)

// These limits protect the supervisor or zedagent, whose process runs the server. Anyone who reaches the listener can use it.
const (
	maxConnections, connectionsPerClient = 32, 8
	maxHeaderSize                        = 16 << 10
	requestTimeout                       = 30 * time.Second
	// requestSpacing is the least average time between two requests. A request that comes sooner waits.
	requestSpacing = 50 * time.Millisecond
)

// serve answers on a listener until ctx ends.
func serve(ctx context.Context, listener net.Listener, handler http.Handler) {
	turns := time.NewTicker(requestSpacing)
	defer turns.Stop()
	open := &connections{table: quota.Table[net.Conn, context.CancelFunc]{
		Total: maxConnections, PerOwner: connectionsPerClient,
		Evicted: func(conn net.Conn, cancel context.CancelFunc) {
			_ = conn.Close()
			cancel()
		},
	}}
	server := &http.Server{
		Handler: paced(handler, turns.C), ConnContext: open.add, ConnState: open.update,
		ReadTimeout: requestTimeout, WriteTimeout: requestTimeout, MaxHeaderBytes: maxHeaderSize,
		ErrorLog: log.New(io.Discard, "", 0),
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	_ = server.Serve(listener) // It returns only once it is closed.
}

// paced lets each request wait for a turn, in the order of arrival.
func paced(handler http.Handler, turns <-chan time.Time) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		select {
		case <-turns:
			handler.ServeHTTP(w, request)
		case <-request.Context().Done():
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
}

// connections tracks the open connections. To make room for a new connection, it closes the longest-idle connection of the
// client that has the most. Refusing the new connection would let idle connections keep the scraper out.
type connections struct {
	mutex sync.Mutex
	table quota.Table[net.Conn, context.CancelFunc]
}

func (c *connections) add(ctx context.Context, conn net.Conn) context.Context {
	client, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
	ctx, cancel := context.WithCancel(ctx)
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.table.Put(client, conn, cancel, 1)
	return ctx
}

func (c *connections) update(conn net.Conn, state http.ConnState) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	// The lookup also marks the connection as used.
	if cancel, open := c.table.Get(conn); open && state == http.StateClosed {
		cancel()
		c.table.Delete(conn)
	}
}

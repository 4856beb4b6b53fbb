package dnsclient

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/internal/proto/datagram"
)

// maxIdle bounds the sockets that are kept for the next query.
const maxIdle = 16

// pool keeps the sockets of queries that were answered at once, each with a goroutine that waits on
// it. Opening a socket, and handing a query to a new goroutine, would cost more than all the rest of
// forwarding it. A socket has no port while it is idle, and gets a random one for each query.
type pool struct {
	mutex sync.Mutex
	idle  []*worker
}

// worker is a socket that is only ever used for one resolver, and its goroutine.
type worker struct {
	server Server
	socket *datagram.Socket
	// taken is true once the worker has left the pool. The caller of take must then send the worker a job.
	taken atomic.Bool
	// A job reports whether the socket is still the worker's. If not, the job has closed it or passed it on.
	jobs chan func() (reusable bool)
}

// take returns a worker whose socket is connected to a resolver. Its job runs when a datagram or an
// error arrives, when the socket is closed, or at the deadline, and sometimes sooner.
func (p *pool) take(server Server, deadline time.Time) (*worker, error) {
	w := p.remove(func(w *worker) bool { return w.server == server })
	if w != nil {
		if err := w.socket.Reconnect(server.Link, server.Address); err != nil {
			w.jobs <- func() bool { return false }
			_ = w.socket.Close()
			return nil, err
		}
		w.socket.SetDeadline(deadline)
		return w, nil
	}
	socket, err := datagram.Dial(server.Link, server.Source, server.Address)
	if err != nil {
		return nil, err
	}
	w = &worker{server: server, socket: socket, jobs: make(chan func() bool, 1)}
	go p.work(w)
	return w, nil
}

// remove takes the latest idle worker that matches out of the pool.
func (p *pool) remove(matches func(*worker) bool) *worker {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for i, w := range slices.Backward(p.idle) {
		if matches(w) {
			p.idle = slices.Delete(p.idle, i, i+1)
			w.taken.Store(true)
			return w
		}
	}
	return nil
}

func (p *pool) put(w *worker) bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if len(p.idle) == maxIdle {
		return false
	}
	w.taken.Store(false)
	p.idle = append(p.idle, w)
	return true
}

// work runs jobs. It returns if the worker is still idle when the deadline of its last query passes.
func (p *pool) work(w *worker) {
	waitUntilTaken := w.socket.Waiter(w.taken.Load)
	for (<-w.jobs)() {
		if w.socket.Disconnect() != nil || !p.put(w) {
			_ = w.socket.Close()
			return
		}
		waitUntilTaken()
		if !w.taken.Load() && p.remove(func(other *worker) bool { return other == w }) != nil {
			_ = w.socket.Close()
			return
		}
	}
}

package ovs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/openflow"
)

// retryInterval is how often a daemon that is down is tried again.
const retryInterval = 200 * time.Millisecond

// monitor stays connected to one of OVS's daemons to be notified of changes, and so also knows whether the daemon is up.
type monitor struct {
	// listen calls changed once it is connected, and after each change. It returns nil if the daemon is merely down.
	listen func(ctx context.Context, changed func()) error
	// daemon and socket are names for error messages.
	daemon, socket string
	wake           func()

	// version rises at each change, and when the daemon comes or goes.
	version atomic.Uint64
	mutex   sync.Mutex
	// down is nil while the monitor is connected.
	down error
	// cancel is nil while the monitor is stopped. hangUp ends only the present connection.
	cancel, hangUp context.CancelFunc
}

// run starts or stops the monitor. It returns once the daemon has answered, or has failed to.
func (m *monitor) run(wanted bool) {
	m.mutex.Lock()
	running := m.cancel != nil
	if running && !wanted {
		m.cancel()
		m.cancel = nil
	}
	if running || !wanted {
		m.mutex.Unlock()
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	m.cancel, m.down = cancel, m.noAnswer()
	m.mutex.Unlock()
	tried := make(chan struct{})
	go m.keepConnected(ctx, sync.OnceFunc(func() { close(tried) }))
	select {
	case <-tried:
	case <-time.After(time.Second):
	}
}

func (m *monitor) noAnswer() error { return fmt.Errorf("%s does not answer on %s", m.daemon, m.socket) }

func (m *monitor) keepConnected(ctx context.Context, tried func()) {
	for ; ctx.Err() == nil; time.Sleep(retryInterval) {
		m.set(ctx, cmp.Or(m.follow(ctx, tried), m.noAnswer()))
		tried()
	}
}

// follow listens on one connection until it ends. Its error is nil if the daemon is merely down.
func (m *monitor) follow(ctx context.Context, connected func()) error {
	if _, err := os.Stat(m.socket); err != nil {
		return nil
	}
	connection, hangUp := context.WithCancel(ctx)
	defer hangUp()
	m.mutex.Lock()
	m.hangUp = hangUp
	m.mutex.Unlock()
	return m.listen(connection, func() {
		m.set(ctx, nil)
		connected()
	})
}

func (m *monitor) set(ctx context.Context, down error) {
	m.mutex.Lock()
	changed := ctx.Err() == nil && (down == nil || m.down == nil || down.Error() != m.down.Error())
	if changed {
		m.down = down
		m.version.Add(1)
	}
	m.mutex.Unlock()
	if changed {
		m.wake()
	}
}

func (m *monitor) err() error {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.cancel == nil {
		return m.noAnswer()
	}
	return m.down
}

// reconnect drops the connection after the daemon has failed a request. The daemon counts as down until it answers a new connection.
func (m *monitor) reconnect() {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.down = m.noAnswer(); m.hangUp != nil {
		m.hangUp()
	}
}

func (t tools) followDatabase(ctx context.Context, changed func()) error {
	if err := t.client().Monitor(ctx, columns, changed); !errors.Is(err, unix.ECONNREFUSED) {
		return err
	}
	return nil
}

// followFlows leaves out the tables in which OVS learns a flow for each connection.
func (s *Switch) followFlows(ctx context.Context, changed func()) error {
	s.portChanges.Add(1)
	_ = s.bridge().Monitor(ctx, perConnectionTables, func(e openflow.Event) {
		if e.Kind == openflow.PortDisabled {
			s.portChanges.Add(1)
			s.flowMonitor.wake()
		} else if s.flowEvent(e) {
			changed()
		}
	})
	return nil
}

package ovs

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// retry is how often a daemon that is down is tried.
const retry = 200 * time.Millisecond

// monitor hears of a daemon's changes, and so also knows if that is up.
type monitor struct {
	// listen calls changed once it is connected, and after each change. Its error is nil if the
	// daemon is merely down.
	listen func(ctx context.Context, changed func()) error
	// daemon and socket are for the error.
	daemon, socket string
	wake           func()

	version atomic.Uint64
	mutex   sync.Mutex
	// down is nil while it is connected.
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
	m.cancel, m.down = cancel, m.silence()
	m.mutex.Unlock()
	tried := make(chan struct{})
	go m.keep(ctx, sync.OnceFunc(func() { close(tried) }))
	select {
	case <-tried:
	case <-time.After(time.Second):
	}
}

func (m *monitor) silence() error { return fmt.Errorf("%s does not answer on %s", m.daemon, m.socket) }

func (m *monitor) keep(ctx context.Context, tried func()) {
	for ctx.Err() == nil {
		err := m.silence()
		if _, absent := os.Stat(m.socket); absent == nil {
			err = m.follow(ctx, tried)
		}
		m.set(ctx, err)
		tried()
		select {
		case <-ctx.Done():
		case <-time.After(retry):
		}
	}
}

// follow returns why the connection has ended.
func (m *monitor) follow(ctx context.Context, connected func()) error {
	connection, hangUp := context.WithCancel(ctx)
	defer hangUp()
	m.mutex.Lock()
	m.hangUp = hangUp
	m.mutex.Unlock()
	return cmp.Or(m.listen(connection, func() {
		m.set(ctx, nil)
		connected()
	}), m.silence())
}

func (m *monitor) set(ctx context.Context, down error) {
	m.mutex.Lock()
	news := ctx.Err() == nil && (down == nil || m.down == nil || down.Error() != m.down.Error())
	if news {
		m.down = down
		m.version.Add(1)
	}
	m.mutex.Unlock()
	if news {
		m.wake()
	}
}

func (m *monitor) err() error {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.cancel == nil {
		return m.silence()
	}
	return m.down
}

// distrust is for a daemon that has failed a request. It is not asked again until it has answered a new connection.
func (m *monitor) distrust() {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.down = m.silence(); m.hangUp != nil {
		m.hangUp()
	}
}

func (t tools) followDatabase(ctx context.Context, changed func()) error {
	if err := t.client().Monitor(ctx, columns, changed); !errors.Is(err, unix.ECONNREFUSED) {
		return err
	}
	return nil
}

func (s *Switch) followFlows(ctx context.Context, changed func()) error {
	// OVS tells of ports only to those who ask for some of each missed packet too.
	const missLength = "1"
	s.mutings.Add(1)
	command := s.command(ctx, "--unixctl=none monitor", missLength, "watch:!initial,!actions")
	output, err := command.StdoutPipe()
	if command.Stderr = command.Stdout; err == nil {
		err = command.Start()
	}
	if err != nil {
		return err
	}
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if line := lines.Text(); s.flowEvent(line) {
			changed()
		} else if mutedLine.MatchString(line) {
			s.mutings.Add(1)
			s.ofFlows.wake()
		}
	}
	_, _ = command.Process.Kill(), command.Wait()
	return nil
}

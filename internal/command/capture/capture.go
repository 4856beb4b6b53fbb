// Package capture writes the packets of a port, a network or an app in the pcap format.
//
// A capture is one packet socket. It changes no link, not even its promiscuous mode, so nothing outlives the process and no service
// sees a change. It follows the status: an app that joins a captured network is included within moments.
package capture

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/nodens"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

const (
	// checkInterval is how often a capture looks whether it has to end, or has other links.
	checkInterval = 100 * time.Millisecond
	// writeSize is the size at which waiting packets are written although more are queued.
	writeSize = 64 << 10
)

// Options says when a capture ends, and what it leaves out.
type Options struct {
	// Count and Duration set no limit if they are zero.
	Count    uint64
	Duration time.Duration
	// Without is the connection that carries the capture itself. Each of its captured packets would cause another.
	Without Connection
}

// Result counts a capture's packets.
type Result struct {
	// Lost counts the packets that came while the output was not read fast enough.
	Captured, Lost uint64
	// Gone is true if the capture has ended because the target or all of its links were removed.
	Gone bool
}

// Capture is an open capture. The kernel queues its packets until [Capture.Run] writes them.
type Capture struct {
	target Target
	dirs   store.Dirs
	status *status.Reader
	conn   *kernel.Conn
	socket *socket
	// taps is keyed by the link's index. earlier has the taps before the last change, for the frames that were queued by then.
	taps, earlier map[int]tap
	// outdated is set when the status or a link has changed.
	outdated atomic.Bool
	closers  []func()
}

// Open begins to capture a target.
func Open(ctx context.Context, dirs store.Dirs, target Target) (*Capture, error) {
	c := &Capture{target: target, dirs: dirs, status: status.NewReader(dirs.Persist, dirs.Runtime)}
	ctx, cancel := context.WithCancel(ctx)
	c.closers = append(c.closers, cancel)
	c.status.Watch(ctx, c.noteChange)
	err := nodens.Enter(dirs, c.openSockets)
	// A port can be captured even if no service has started.
	if errors.Is(err, nodens.ErrUnknown) {
		err = c.openSockets()
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Capture) noteChange() { c.outdated.Store(true) }

// openSockets opens all sockets, which stay in the network namespace of the calling thread.
func (c *Capture) openSockets() error {
	events, err := kernel.Listen(unix.NETLINK_ROUTE, []int{unix.RTNLGRP_LINK}, false, func(kernel.Event) bool { return true }, c.noteChange)
	if err != nil {
		return err
	}
	c.closers = append(c.closers, events.Close)
	if c.conn, err = kernel.Dial(); err != nil {
		return err
	}
	c.closers = append(c.closers, c.conn.Close)
	if c.taps, err = c.findTaps(); err != nil {
		return err
	}
	if len(c.taps) == 0 {
		return errors.New("it has no link on the node")
	}
	// A tunnel or a cellular modem has no Ethernet header.
	bareIP := false
	if c.target.Kind == config.KindPort {
		link, err := c.conn.LinkByName(c.Links()[0])
		if err != nil {
			return err
		}
		bareIP = link.Attrs().EncapType != "ether" && link.Attrs().EncapType != "loopback"
	}
	if c.socket, err = openSocket(bareIP); err != nil {
		return err
	}
	c.closers = append(c.closers, func() { _ = unix.Close(c.socket.fd) })
	return c.socket.listen(c.taps)
}

// Close ends the capture.
func (c *Capture) Close() {
	for _, release := range c.closers {
		release()
	}
}

// Links returns the names of the links that are captured.
func (c *Capture) Links() (names []string) {
	for _, index := range slices.Sorted(maps.Keys(c.taps)) {
		names = append(names, c.taps[index].link)
	}
	return names
}

func (c *Capture) findTaps() (map[int]tap, error) {
	var stored node.Stored
	var storeErr error
	if c.target.Kind == config.KindNetwork {
		stored, storeErr = node.Read(c.dirs)
	}
	links, err := c.conn.Links()
	taps := map[int]tap{}
	for _, t := range c.target.taps(c.status.Read(), stored.Running) {
		if link := links.ByName[t.link]; link != nil {
			taps[link.Index] = t
		}
	}
	return taps, errors.Join(storeErr, err)
}

// follow listens on the target's present links. It reports whether none of the earlier links is among them.
func (c *Capture) follow() (gone bool, err error) {
	if !c.outdated.Swap(false) {
		return false, nil
	}
	taps, err := c.findTaps()
	if err != nil {
		// What cannot be read now does not end the capture of the known links.
		c.outdated.Store(true)
		return false, nil
	}
	for index := range c.taps {
		if _, stays := taps[index]; stays {
			c.earlier, c.taps = c.taps, taps
			return false, c.socket.listen(taps)
		}
	}
	return true, nil
}

// Run writes the capture to out, each packet as soon as no other is waiting. It returns no error when ctx ends, a limit is reached,
// the target is gone, or out is a pipe that has been closed.
func (c *Capture) Run(ctx context.Context, out *os.File, options Options) (Result, error) {
	if options.Duration > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, options.Duration)
		defer cancel()
	}
	w := writer{Capture: c, Options: options, out: out, pending: appendFileHeader(nil, c.socket.bareIP)}
	err := w.run(ctx)
	if w.Lost = c.socket.lost(); errors.Is(err, unix.EPIPE) {
		err = nil
	}
	return w.Result, err
}

// writer copies a capture's packets to a file.
type writer struct {
	*Capture
	Options
	Result
	out     *os.File
	pending []byte
}

func (w *writer) complete() bool { return w.Count > 0 && w.Captured == w.Count }

func (w *writer) run(ctx context.Context) (err error) {
	// With no events asked for, poll reports only that the output's reader has gone.
	waitFor := []unix.PollFd{{Fd: int32(w.socket.fd), Events: unix.POLLIN}, {Fd: int32(w.out.Fd())}}
	for nextCheck := time.Now(); ctx.Err() == nil && !w.Gone; {
		if _, err := w.copyQueued(); err != nil || w.complete() {
			return err
		}
		if _, err := unix.Poll(waitFor, int(checkInterval.Milliseconds())); err != nil && !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("poll", err)
		}
		if waitFor[1].Revents != 0 {
			return nil
		}
		if began := time.Now(); began.After(nextCheck) {
			if w.Gone, err = w.follow(); err != nil {
				return err
			}
			// On a large node a check is slow, and must leave most of the time to the packets.
			nextCheck = time.Now().Add(checkInterval + 4*time.Since(began))
		}
	}
	// The packets that came before the end are still written.
	err = w.socket.listen(nil)
	for more := true; more && err == nil; {
		more, err = w.copyQueued()
	}
	return err
}

// copyQueued writes a batch of the queued packets, and reports whether more may be queued.
func (w *writer) copyQueued() (more bool, err error) {
	const batch = 1000
	for read := 0; read < batch && len(w.pending) < writeSize; read++ {
		var f frame
		if f, more, err = w.socket.read(); !more || w.complete() {
			more = false
			break
		}
		t, known := w.taps[f.link]
		if !known {
			t, known = w.earlier[f.link]
		}
		if f, wanted := t.take(f); known && wanted && !w.Without.carries(f) {
			w.pending = appendRecord(w.pending, f)
			w.Captured++
		}
	}
	if len(w.pending) > 0 {
		if _, err := w.out.Write(w.pending); err != nil {
			return false, fmt.Errorf("write the capture: %w", err)
		}
	}
	w.pending = w.pending[:0]
	return more, err
}

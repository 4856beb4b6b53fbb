package main

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/lab"
)

// The rows on forwarding count the CPU time of one thread that plays both ends. A veth hands a packet on within the
// sender's system call, so that time includes all of the node's work, and the scheduler has no part in it.

// manyNetworks has as many networks as a config may, and one app on the last. Only the app's last rule allows its traffic.
func manyNetworks() string {
	const count = 1000
	var text strings.Builder
	text.WriteString(onlyPort + "networks:\n")
	for n := range count {
		fmt.Fprintf(&text, "- {name: net%03d, port: eth0, subnet: 10.%d.%d.0/24}\n", n, n/256, n%256)
	}
	fmt.Fprintf(&text, "apps:\n- name: last\n  interfaces:\n  - network: net%03d\n    acl:\n", count-1)
	for r := 1; r < rulesPerApp; r++ {
		fmt.Fprintf(&text, "    - {action: allow, protocol: tcp, remote_port: %d}\n", 1000+r)
	}
	return text.String() + "    - {action: allow}\n"
}

// workload uses sockets for a few milliseconds, in the app's namespace. It returns how much it has done, in its row's unit.
type workload func(*sockets) (float64, error)

func forwardBoth(work workload) func(*stage) (sides, error) {
	return func(s *stage) (sides, error) {
		ours, err := s.forwarding("ours", work, func(b *box) (lab.Place, error) {
			if err := b.Start(); err != nil {
				return "", err
			}
			if _, err := b.apply(manyNetworks()); err != nil {
				return "", err
			}
			return lab.Place(b.Status().Apps[0].Netns), nil
		})
		bare, bareErr := s.forwarding("bare", work, (*box).bareBridge)
		awaitQuiet()
		return sides{ours, bare}, errors.Join(err, bareErr)
	}
}

// forwarding returns the side of a node on which setUp makes an app. The node's cable ends in an empty namespace, as the
// work of the lab's outside would count on both sides and flatter the ratio.
func (s *stage) forwarding(name string, work workload, setUp func(*box) (lab.Place, error)) (side, error) {
	b, err := s.newBox(nothing.text())
	far, farErr := s.newPlace(name)
	if err := errors.Join(err, farErr); err != nil {
		return nil, err
	}
	link, err := b.Connect("eth0", far)
	if err := errors.Join(err, ipBatch(far, fmt.Sprintf("address add 192.0.2.1/24 dev %s\naddress add 198.18.0.1/32 dev %[1]s\n", link))); err != nil {
		return nil, err
	}
	app, err := setUp(b)
	if err != nil {
		return nil, err
	}
	ends, err := s.openSockets(app, far)
	return func() (rate float64, err error) {
		err = app.Do(func() error {
			start := threadTime()
			amount, err := work(ends)
			rate = amount / (threadTime() - start).Seconds()
			return err
		})
		return rate, err
	}, err
}

func threadTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now)
	return time.Duration(now.Nano())
}

// sockets has a connected pair for each protocol: the app's end, and then the server's.
type sockets struct {
	path
	udp, tcp [2]int
	buffer   []byte
}

func (s *stage) openSockets(app, far lab.Place) (*sockets, error) {
	p, err := s.newPath(app, far)
	// keep takes a new socket. Its timeout turns a lost packet into an error.
	keep := func(socket int, failure error) int {
		if failure == nil {
			s.atEnd(func() { _ = unix.Close(socket) })
			failure = unix.SetsockoptTimeval(socket, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: 2})
		}
		err = errors.Join(err, failure)
		return socket
	}
	open := func(place lab.Place, kind int) int {
		var socket int
		failure := place.Do(func() (err error) {
			socket, err = unix.Socket(unix.AF_INET, kind|unix.SOCK_CLOEXEC, 0)
			return err
		})
		return keep(socket, failure)
	}
	e := &sockets{path: p, buffer: make([]byte, 60_000)}
	e.udp, e.tcp[0] = [2]int{open(app, unix.SOCK_DGRAM), open(far, unix.SOCK_DGRAM)}, open(app, unix.SOCK_STREAM)
	if err := errors.Join(err, unix.Bind(e.udp[1], server), unix.Connect(e.udp[0], server), unix.Send(e.udp[0], e.buffer[:1], 0),
		unix.SetsockoptInt(e.tcp[0], unix.IPPROTO_TCP, unix.TCP_NODELAY, 1), unix.Connect(e.tcp[0], server)); err != nil {
		return nil, err
	}
	served, _, acceptErr := unix.Accept4(p.listener, unix.SOCK_CLOEXEC)
	e.tcp[1] = keep(served, acceptErr)
	_, client, receiveErr := unix.Recvfrom(e.udp[1], e.buffer, 0)
	if err := errors.Join(err, receiveErr); err != nil {
		return nil, err
	}
	return e, unix.Connect(e.udp[1], client)
}

// datagrams sends 64 bytes at a time, each way in turn. Batches keep the cost of system calls out of the figure.
func (e *sockets) datagrams() (float64, error) {
	const turns, batch = 8, 32
	data := unix.Iovec{Base: &e.buffer[0], Len: 64}
	var messages [batch]struct {
		unix.Msghdr
		length uint32
	}
	for i := range messages {
		messages[i].Iov, messages[i].Iovlen = &data, 1
	}
	for turn := range turns {
		for step, call := range [...]uintptr{unix.SYS_SENDMMSG, unix.SYS_RECVMMSG} {
			count, _, errno := unix.Syscall6(call, uintptr(e.udp[(turn+step)%2]), uintptr(unsafe.Pointer(&messages)), batch, 0, 0, 0)
			if count != batch {
				return 0, fmt.Errorf("%d of %d datagrams got through: %w", int(count), batch, errno)
			}
		}
	}
	return turns * batch, nil
}

// transfer sends bytes from one end of the TCP connection, and reads them at the other.
func (e *sockets) transfer(from, size int) error {
	if err := unix.Send(e.tcp[from], e.buffer[:size], 0); err != nil {
		return err
	}
	count, _, err := unix.Recvfrom(e.tcp[1-from], e.buffer[:size], unix.MSG_WAITALL)
	if err == nil && count != size {
		err = fmt.Errorf("%d of %d bytes got through", count, size)
	}
	return err
}

func (e *sockets) requests() (float64, error) {
	return repeat(100, func() error { return errors.Join(e.transfer(0, 1), e.transfer(1, 1)) })
}

func (e *sockets) stream() (float64, error) {
	writes, err := repeat(60, func() error { return e.transfer(0, len(e.buffer)) })
	return writes * float64(8*len(e.buffer)), err
}

func (e *sockets) connections() (float64, error) {
	return repeat(30, func() error { return e.talk(func(int, int) error { return nil }) })
}

func repeat(count int, work func() error) (float64, error) {
	for range count {
		if err := work(); err != nil {
			return 0, err
		}
	}
	return float64(count), nil
}

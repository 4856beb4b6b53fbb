package main

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

// burst is short, as a machine's speed changes from one second to the next.
const burst = 30 * time.Millisecond

var server = &unix.SockaddrInet4{Addr: [4]byte{198, 18, 0, 1}, Port: servedPort}

func trafficRows() []row {
	const bare = "a bare bridge with NAT"
	return []row{
		{"throughput through large", bare, bitRate, 0.9, 201, throughBoth(path.stream, (*stage).barePath)},
		{"new connections through large", bare, connectionRate, 0.8, 201, throughBoth(path.connect, (*stage).barePath)},
		{"new connections through large, with flow logging", "the same without", connectionRate, 0.9, 201, throughBoth(path.connect, (*stage).pathWithoutFlowLog)},
		{"small UDP from the last of 1,000 networks (CPU)", bare, connectionRate, 0.75, 201, forwardBoth((*sockets).datagrams)},
		{"TCP requests from the last of 1,000 networks (CPU)", bare, connectionRate, 0.75, 201, forwardBoth((*sockets).requests)},
		{"TCP stream from the last of 1,000 networks (CPU)", bare, bitRate, 0.75, 201, forwardBoth((*sockets).stream)},
		{"new connections from the last of 1,000 networks (CPU)", bare, connectionRate, 0.75, 201, forwardBoth((*sockets).connections)},
	}
}

// path leads from an app to a listener in the outside. Its figures include the work of the two sockets.
type path struct {
	app      lab.Place
	listener int
}

func throughBoth(measure func(path) (float64, error), baseline func(*stage) (path, error)) func(*stage) (sides, error) {
	return func(s *stage) (sides, error) {
		work, err := s.pathThrough(large)
		if err != nil {
			return sides{}, err
		}
		other, err := baseline(s)
		awaitQuiet()
		return sides{func() (float64, error) { return measure(work) }, func() (float64, error) { return measure(other) }}, err
	}
}

// pathThrough returns the path from the last app of a site.
func (s *stage) pathThrough(site site) (path, error) {
	b, err := s.runningBox(site.text())
	if err != nil {
		return path{}, err
	}
	apps := b.Status().Apps
	app := apps[0]
	for _, other := range apps {
		if other.Interfaces[0].HostInterface == fmt.Sprint("hfv", len(apps)) {
			app = other
		}
	}
	return s.newPath(lab.Place(app.Netns), b.Outside)
}

func (s *stage) pathWithoutFlowLog() (path, error) { return s.pathThrough(large.withoutFlowLog()) }

func (s *stage) barePath() (path, error) {
	b, err := s.newBox(nothing.text())
	if err != nil {
		return path{}, err
	}
	app, err := b.bareBridge()
	if err != nil {
		return path{}, err
	}
	return s.newPath(app, b.Outside)
}

// bareBridge makes a bridge with NAT and without bridge netfilter, and returns the place of its one app.
func (b *box) bareBridge() (lab.Place, error) {
	app, err := b.stage.newPlace("app")
	if err != nil {
		return "", err
	}
	_, linksErr := b.tool(`link add br0 up type bridge
		link add app0 master br0 up type veth peer name eth0 netns `+string(app)+`
		address add 10.0.0.1/24 dev br0
		address add 192.0.2.10/24 dev eth0
		link set eth0 up
		route add default via 192.0.2.1`, "ip", "-batch", "-")
	_, natErr := b.tool("add table ip nat; add chain ip nat out { type nat hook postrouting priority 100; }; add rule ip nat out oif eth0 masquerade", "nft", "-f", "-")
	appErr := ipBatch(app, "link set eth0 up\naddress add 10.0.0.2/24 dev eth0\nroute add default via 10.0.0.1\n")
	return app, errors.Join(linksErr, natErr, appErr, b.Node.Do(func() error {
		return errors.Join(kernel.WriteSysctl("/proc/sys/net/ipv4/ip_forward", "1"), kernel.WriteSysctl("/proc/sys/net/bridge/bridge-nf-call-iptables", "0"))
	}))
}

func ipBatch(place lab.Place, commands string) error {
	command := exec.Command("ip", "-batch", "-")
	command.Stdin = strings.NewReader(commands)
	_, err := output(place, command)
	return err
}

func (s *stage) newPath(app, outside lab.Place) (path, error) {
	p := path{app: app}
	err := outside.Do(func() (err error) {
		if p.listener, err = unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0); err != nil {
			return err
		}
		s.atEnd(func() { _ = unix.Close(p.listener) })
		return errors.Join(unix.Bind(p.listener, server), unix.Listen(p.listener, 16))
	})
	return p, err
}

// talk opens a connection, and resets it after work, so that no port stays in use.
func (p path) talk(work func(client, served int) error) error {
	client, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	served := -1
	defer func() { _, _ = unix.Close(client), unix.Close(served) }()
	if err := errors.Join(unix.SetsockoptLinger(client, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}), unix.Connect(client, server)); err != nil {
		return err
	}
	if served, _, err = unix.Accept4(p.listener, unix.SOCK_CLOEXEC); err != nil {
		return err
	}
	return work(client, served)
}

// stream has a sender and a receiver side by side, with iperf3's size of a write.
func (p path) stream() (rate float64, err error) {
	const size = 128 << 10
	err = p.app.Do(func() error {
		return p.talk(func(client, served int) error {
			var sender errgroup.Group
			start, total := time.Now(), 0
			sender.Go(func() (err error) {
				for data := make([]byte, size); time.Since(start) < burst && err == nil; {
					_, err = unix.Write(client, data)
				}
				return errors.Join(err, unix.Shutdown(client, unix.SHUT_WR))
			})
			for buffer := make([]byte, size); ; {
				count, err := unix.Read(served, buffer)
				if total += count; count <= 0 {
					rate = 8 * float64(total) / time.Since(start).Seconds()
					return errors.Join(err, sender.Wait())
				}
			}
		})
	})
	return rate, err
}

// connect plays both ends on one thread, so the scheduler has no part in the figure.
func (p path) connect() (rate float64, err error) {
	err = p.app.Do(func() error {
		start, count := time.Now(), 0
		for ; time.Since(start) < burst; count++ {
			if err := p.talk(func(int, int) error { return nil }); err != nil {
				return err
			}
		}
		rate = float64(count) / time.Since(start).Seconds()
		return nil
	})
	return rate, err
}

package main

import (
	"bufio"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/wakeup"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/tests/internal/labtest"
)

// overlay is a format that takes the back end.
const overlay = onlyPort + `networks: [{name: mesh, type: overlay, backend: %s, port: eth0, vni: 7, subnet: 10.0.0.0/8}]
apps:
- {name: a, interfaces: [{network: mesh, ip: 10.0.0.1, acl: [action: allow]}]}
- {name: b, interfaces: [{network: mesh, ip: 10.0.0.2, acl: [action: allow]}]}
`

func ovsRows() []row {
	return []row{
		{"large on OVS from nothing", "those, one ovs-vsctl and one bundle", seconds, 1.5, 3, againstHand(large.on(config.OVS))},
		{"new connections between apps on OVS, with flow logging", "the same with flow_log: false", connectionRate, 0.9, 201, connectionsOnOVS},
		{"one more peer among 10,000 fed entries", "the same among 10", seconds, 3, 41, oneMorePeer},
		{"ovs-vswitchd is back: 50 apps online", "the promised limit", seconds, 1, 9, func(s *stage) (sides, error) {
			b, err := s.runningBox(tenth.on(config.OVS).text())
			return b.afterCrash(b.converge), err
		}},
		{"ovs-vswitchd is back: 10,000 fed entries online", "the promised limit", seconds, 1, 5, func(s *stage) (sides, error) {
			f, err := s.fedBox(config.OVS, 10_000)
			return f.afterCrash(f.converge), err
		}},
		{"ovs-vswitchd is back: traffic, with 100,000 fed entries", "the promised limit", seconds, 1, 3, func(s *stage) (sides, error) {
			f, err := s.fedBox(config.OVS, 100_000)
			return f.afterCrash(f.exchange), err
		}},
	}
}

func (b *box) converge() error {
	_, err := b.Converge(b.stage)
	return err
}

// exchange waits until a datagram passes from one app of the overlay to the other.
func (b *box) exchange() error {
	from, err := labtest.App(b.Lab, "a")
	to, toErr := labtest.App(b.Lab, "b")
	if err := errors.Join(err, toErr); err != nil {
		return err
	}
	socket, err := labtest.Serve(lab.Place(to.Netns), "udp", ":7", "b")
	if err != nil {
		return err
	}
	defer socket.Close()
	return lab.Eventually(b.stage, func() error {
		_, err := ask(b.stage, lab.Place(from.Netns), "udp", netip.AddrPortFrom(to.Interfaces[0].IP, 7))
		return err
	})
}

// afterCrash times from the start of the new daemon.
func (b *box) afterCrash(until func() error) sides {
	return sides{baseline: limit(2), work: func() (float64, error) {
		if err := b.converge(); err != nil {
			return 0, err
		}
		b.OVS.Kill(lab.Switch)
		if err := lab.Eventually(b.stage, func() error {
			if b.Status().Networks[0].State == status.Online {
				return errors.New("the crash is not noticed")
			}
			return nil
		}); err != nil {
			return 0, err
		}
		awaitQuiet()
		return timed(func() error { return errors.Join(b.OVS.Start(), until()) })()
	}}
}

// fedBox is a node with an overlay, and a feed that stays open.
type fedBox struct {
	*box
	feed    *bufio.Writer
	reader  *status.Reader
	changed wakeup.Signal
	// peers and macs are as the feed has first said.
	peers, macs int
}

// fedBox gives each entry a MAC and an address, at one of up to 100 peers.
func (s *stage) fedBox(backend config.Backend, entries int) (f fedBox, err error) {
	if f.box, err = s.runningBox(fmt.Sprintf(overlay, backend)); err != nil {
		return f, err
	}
	command := f.Command("fdb", "sync", "mesh")
	pipe, err := command.StdinPipe()
	if err := errors.Join(err, f.Node.Start(command)); err != nil {
		return f, err
	}
	s.atEnd(func() { _, _ = command.Process.Kill(), command.Wait() })
	f.feed, f.reader, f.changed = bufio.NewWriter(pipe), status.NewReader(f.Dirs.Persist, f.Dirs.Runtime), wakeup.New()
	f.reader.Watch(s, f.changed.Notify)
	f.peers, f.macs = min(entries, 100), entries
	for i := range entries {
		a, b, c := i>>16+1, byte(i>>8), byte(i)
		fmt.Fprintf(f.feed, `{"op": "add", "peer": "198.51.100.%d", "mac": "02:00:00:%02x:%02x:%02x", "ip": "10.%[2]d.%d.%d"}`+"\n", i%f.peers+1, a, b, c)
	}
	return f, f.say(`{"op": "complete"}`, 0)
}

// say sends a line, and waits until the node has converged with that many more peers and MACs than at first.
func (f fedBox) say(line string, more int) error {
	if _, err := f.feed.WriteString(line + "\n"); errors.Join(err, f.feed.Flush()) != nil {
		return errors.New("the feed has ended")
	}
	for {
		now := f.reader.Read()
		if o := now.Networks[0].Overlay; now.Converged && len(o.Peers) == f.peers+more && o.MACs == f.macs+more {
			return nil
		}
		select {
		case <-f.changed:
		case <-time.After(time.Second):
		case <-f.stage.Done():
			return fmt.Errorf("the node has not converged: %v", now.Pending)
		}
	}
}

func oneMorePeer(s *stage) (sides, error) {
	among := func(f fedBox) side {
		return func() (float64, error) {
			pause()
			took, err := timed(func() error {
				return f.say(`{"op": "add", "peer": "203.0.113.1", "mac": "02:01:00:00:00:01", "ip": "10.255.0.1"}`, 1)
			})()
			return took, errors.Join(err, f.say(`{"op": "remove", "peer": "203.0.113.1"}`, 0))
		}
	}
	many, err := s.fedBox(config.OVS, 10_000)
	few, fewErr := s.fedBox(config.OVS, 10)
	return sides{among(many), among(few)}, errors.Join(err, fewErr)
}

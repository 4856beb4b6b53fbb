package main

import (
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pubsub"
)

const fromNothing = "large from nothing"

func applyRows() []row {
	return []row{
		{fromNothing, "ip -batch and nft -f", seconds, 1.25, 5, againstHand(large)},
		{"replace all of large", fromNothing, seconds, 2, 5, replacement},
		{"edit one rule in large, commit to kernel", "the same with one app", seconds, 6, 41, edit},
		{"restart on large", fromNothing, seconds, 0.5, 5, restart},
		{"ten times the site: time", "a tenth of large", seconds, 12, 5, func(s *stage) (sides, error) {
			return sides{s.fromNothing(large), s.fromNothing(tenth)}, nil
		}},
	}
}

func (s *stage) fromNothing(site site) side {
	return func() (float64, error) {
		b, err := s.idleBox(site.text())
		if err != nil {
			return 0, err
		}
		defer b.close()
		return b.apply(site.text())
	}
}

func againstHand(site site) func(*stage) (sides, error) {
	return func(s *stage) (sides, error) {
		baseline, err := s.byHand(site.text())
		return sides{s.fromNothing(site), baseline}, err
	}
}

// onLarge has a new node for each round, which is gone before the baseline's turn.
func onLarge(s *stage, work func(*box) (float64, error)) sides {
	return sides{baseline: s.fromNothing(large), work: func() (float64, error) {
		b, err := s.runningBox(large.text())
		if err != nil {
			return 0, err
		}
		defer b.close()
		return work(b)
	}}
}

func replacement(s *stage) (sides, error) {
	return onLarge(s, func(b *box) (float64, error) { return b.apply(large.other().text()) }), nil
}

func restart(s *stage) (sides, error) {
	return onLarge(s, func(b *box) (float64, error) {
		awaitQuiet()
		var changes atomic.Int64
		note := func(event kernel.Event) bool {
			// The cable's own traffic is no change.
			isNeighbour := event.Type == unix.RTM_NEWNEIGH || event.Type == unix.RTM_DELNEIGH
			return (!isNeighbour || event.Data[8]&unix.NUD_PERMANENT != 0) && changes.Add(1) > 0
		}
		err := errors.Join(b.listen(unix.NETLINK_NETFILTER, note, unix.NFNLGRP_NFTABLES),
			b.listen(unix.NETLINK_ROUTE, note, unix.RTNLGRP_LINK, unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV4_RULE, unix.RTNLGRP_NEIGH))
		b.Stop(syscall.SIGKILL)
		took, restartErr := timed(func() error {
			err := b.Start()
			if err == nil {
				_, err = b.Converge(s)
			}
			return err
		})()
		if pause(); changes.Load() > 0 {
			err = fmt.Errorf("the restart has made %d changes", changes.Load())
		}
		return took, errors.Join(err, restartErr)
	}), nil
}

// listen hands note the node's events for as long as the box is open.
func (b *box) listen(family int, note func(kernel.Event) bool, groups ...int) error {
	return b.Node.Do(func() error {
		listener, err := kernel.Listen(family, groups, false, note, func() {})
		if closeLab := b.close; err == nil {
			b.close = func() { listener.Close(); closeLab() }
			b.stage.atEnd(listener.Close)
		}
		return err
	})
}

func edit(s *stage) (sides, error) {
	work, err := s.editor(large)
	baseline, baselineErr := s.editor(oneApp)
	return sides{work, baseline}, errors.Join(err, baselineErr)
}

// editor times a request from the start of its commit until the kernel tells of a transaction.
func (s *stage) editor(site site) (side, error) {
	b, err := s.runningBox(site.text())
	if err != nil {
		return nil, err
	}
	transactions := make(chan time.Time, 100)
	err = b.listen(unix.NETLINK_NETFILTER, func(event kernel.Event) bool {
		if event.Type&0xff == unix.NFT_MSG_NEWGEN {
			transactions <- time.Now()
		}
		return false
	}, unix.NFNLGRP_NFTABLES)
	requests, openErr := pubsub.OpenPublisher(s, b.Dirs.Requests())
	if err := errors.Join(err, openErr); err != nil {
		return nil, err
	}
	s.atEnd(func() { _ = requests.Close() })
	return func() (float64, error) {
		batch, err := editRule(requests)
		if err != nil {
			return 0, err
		}
		pause()
		start := time.Now()
		if err := requests.Commit(batch); err != nil {
			return 0, err
		}
		select {
		case <-s.Done():
			return 0, s.Err()
		case end := <-transactions:
			if _, err = b.Converge(s); len(transactions) > 0 {
				err = errors.New("the edit has taken more than one transaction")
			}
			return end.Sub(start).Seconds(), err
		}
	}, nil
}

func editRule(requests *pubsub.Publisher) (*pubsub.Batch, error) {
	c, _, err := store.PublishedConfig(requests)
	last, lastErr := store.Requests.Published(requests)
	if err := errors.Join(err, lastErr); err != nil {
		return nil, err
	}
	before, _, err := store.PublishedConfig(requests)
	ports := &c.Apps[len(c.Apps)/2].Interfaces[0].ACL[0].RemotePort
	ports.First, ports.Last = ports.First+1, ports.Last+1
	var batch pubsub.Batch
	store.ChangeConfig(&batch, before, c)
	store.Requests.Put(&batch, store.Only, store.Request{Serial: last[store.Only].Serial + 1, Source: "bench"})
	return &batch, err
}

package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pubsub"
)

const (
	// callPatience is for another call about the same attachment, and sweepPatience for one about another.
	callPatience, sweepPatience = 2 * time.Minute, 10 * time.Second
)

// release undoes an attachment, whose lock the caller holds. It goes on past errors, and keeps a
// record for as long as anything is left.
func (s *survey) release(ctx context.Context, r record) error {
	if !r.Detached {
		if r.IPAM.releasesOverLink() && !s.gone(r) {
			// A failure counts only in the second release, below, which every plugin gets.
			_ = s.releaseAddress(ctx, r)
		}
		// A VF that is away is cut off with its port, and keeps the record by which it is restored.
		err := s.detach(r)
		if r.Detached = err == nil; err != nil && !errors.Is(err, errAway) {
			return fmt.Errorf("take %s from container %s: %w", r.Interface, r.Container, err)
		}
	}
	// IPAM knows only the key, which a newer attachment may have by now. The port goes last, as it may be the only record.
	var err error
	if len(s.matching(func(o record) bool {
		return o.Key == r.Key && o.Network == r.Network && o.Nonce != r.Nonce && !s.gone(o)
	})) == 0 {
		err = s.releaseAddress(ctx, r)
	}
	if err == nil {
		r.IPAM, r.Failed = delegate{}, 0
	} else if r.Failed = store.SinceBoot(); s.keep(ctx, r) != nil {
		return err
	}
	if portErr := s.releasePort(ctx, r); portErr != nil || err != nil || !r.Detached {
		return errors.Join(err, portErr, s.keep(ctx, r))
	}
	delete(s.known, r.Nonce)
	if stored, _ := s.records.read(ctx); stored[r.Nonce] == nil {
		return nil
	}
	// A record that a full disk keeps goes with a later call.
	warn(s.drop(ctx, r))
	return nil
}

// releaseAddress turns to the call's own config if the recorded one fails, or is lost.
func (s *survey) releaseAddress(ctx context.Context, r record) error {
	err := r.IPAM.release(ctx, r.Origin, s.plugins)
	if (err != nil || r.Netns == "") && s.current.exists() && s.current.network() == r.Network {
		return s.current.release(ctx, r.Origin, s.plugins)
	}
	return err
}

func (s *survey) drop(ctx context.Context, r record) error {
	return s.records.editor.Edit(ctx, func(_ *pubsub.Publisher, b *pubsub.Batch) error {
		recordTopic.Delete(b, r.Nonce)
		return nil
	})
}

func (s *survey) keep(ctx context.Context, r record) error {
	return s.records.editor.Edit(ctx, func(_ *pubsub.Publisher, b *pubsub.Batch) error {
		recordTopic.Put(b, r.Nonce, r)
		return nil
	})
}

func (s *survey) detach(r record) error {
	if r.VF.PCI != "" {
		return s.releaseVF(r)
	}
	if s.veth(r) == nil {
		return nil
	}
	return deleteLink(r.Link)
}

// deleteLink returns once the link has gone. The rest of the call runs while the kernel frees it.
func deleteLink(name string) error {
	return kernel.WithConn(func(conn *kernel.Conn) error { return kernel.IgnoreAbsent(conn.DeleteLinkNoWait(name)) })
}

func (s *survey) releasePort(ctx context.Context, r record) error {
	database := cmp.Or(r.Database, s.database)
	ports, err := s.ports, s.unanswered
	if database != s.database {
		ports, err = readPorts(ctx, database, named(r.Link))
	}
	if port, exists := first(ports, func(p portRow) bool { return p.IDs["owner"] == owner && p.nonce() == r.Nonce }); exists {
		return removePort(ctx, database, port)
	}
	return err
}

// releaseWhere releases the attachments that match, each under its lock and after a new look.
func (s *survey) releaseWhere(ctx context.Context, patience time.Duration, matches func(*survey, record) bool) (err error) {
	for _, r := range s.matching(func(r record) bool { return matches(s, r) }) {
		err = errors.Join(err, s.locked(ctx, r.AppID(), patience, func() error {
			now, err := s.survey(ctx)
			if err != nil {
				return err
			}
			if r, known := now.known[r.Nonce]; known && matches(now, r) {
				return now.release(ctx, r)
			}
			return nil
		}))
	}
	return err
}

// needsSweep reports whether anything is left of a container that is gone.
func (s *survey) needsSweep() bool {
	return s.unanswered == nil && len(s.matching(s.due))+len(s.strays())+len(s.abandoned()) > 0
}

// sweep releases what is gone, without waiting for its DEL. Its caller must hold no lock.
func (n *node) sweep(ctx context.Context) error {
	s, err := n.survey(ctx)
	if err != nil || !s.needsSweep() {
		return err
	}
	// After a reboot many calls come at once, and one does the work of all.
	return n.locked(ctx, "what is gone", callPatience, func() error {
		if s, err = n.survey(ctx); err != nil {
			return err
		}
		for _, name := range s.strays() {
			err = errors.Join(err, deleteLink(name))
		}
		for _, port := range s.abandoned() {
			err = errors.Join(err, s.releaseInherited(ctx, port, ""))
		}
		return errors.Join(err, s.releaseWhere(ctx, sweepPatience, (*survey).due))
	})
}

// Teardown releases all attachments that have a record or a link.
func Teardown(ctx context.Context, dirs store.Dirs, root string) error {
	s, err := newNode(dirs, root, "", "").survey(ctx)
	if err != nil {
		return err
	}
	return s.releaseWhere(ctx, sweepPatience, func(*survey, record) bool { return true })
}

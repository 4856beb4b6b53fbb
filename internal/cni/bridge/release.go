package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/cni/ipamplugin"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ovsdb"
)

const (
	// ownLockTimeout bounds the wait for the lock of the call's own attachment. sweepLockTimeout bounds
	// the wait for the lock of another attachment that is to be cleaned up.
	ownLockTimeout, sweepLockTimeout = 2 * time.Minute, 10 * time.Second
)

// release undoes an attachment, whose lock the caller holds. It continues after errors, and keeps the
// record for as long as any part of the attachment is left.
func (s *snapshot) release(ctx context.Context, r record) error {
	if !r.Detached {
		if r.IPAM.ReleasesOverLink() && !s.isDead(r) {
			// Ignore a failure here. The address is released again below, as for every plugin, and that error is reported.
			_ = s.releaseAddress(ctx, r)
		}
		// If a VF has not returned to the node, its OVS port is still removed, but its record is kept so that the VF can be restored later.
		err := s.detach(r)
		if r.Detached = err == nil; err != nil && !errors.Is(err, errVFNotReturned) {
			return fmt.Errorf("take %s from container %s: %w", r.Interface, r.Container, err)
		}
	}
	// IPAM identifies an address only by container ID and interface name, so skip the release if a newer attachment has
	// the same two. The port is removed last, because its external_ids may be the only record.
	var err error
	if len(s.matching(func(o record) bool {
		return o.Key == r.Key && o.Network == r.Network && o.Nonce != r.Nonce && !s.isDead(o)
	})) == 0 {
		err = s.releaseAddress(ctx, r)
	}
	if err == nil {
		r.IPAM, r.Failed = ipamplugin.Plugin{}, 0
	} else if r.Failed = store.SinceBoot(); s.storeRecord(ctx, r) != nil {
		return err
	}
	if portErr := s.releasePort(ctx, r); portErr != nil || err != nil || !r.Detached {
		return errors.Join(err, portErr, s.storeRecord(ctx, r))
	}
	delete(s.known, r.Nonce)
	if stored, _ := s.readRecords(ctx); stored[r.Nonce] == nil {
		return nil
	}
	// If a full disk keeps the record from being deleted, a later call deletes it.
	call.Warn(s.deleteRecord(ctx, r))
	return nil
}

// releaseAddress calls the recorded IPAM plugin. If that fails or the record is lost, it uses the IPAM config of this call.
func (s *snapshot) releaseAddress(ctx context.Context, r record) error {
	r.IPAM.Path = cmp.Or(s.pluginPath, r.IPAM.Path)
	err := r.IPAM.Release(ctx, r.Origin)
	if (err != nil || r.Netns == "") && s.callIPAM.Exists() && s.callIPAM.Network() == r.Network {
		return s.callIPAM.Release(ctx, r.Origin)
	}
	return err
}

func (s *snapshot) detach(r record) error {
	if r.VF.PCI != "" {
		return s.releaseVF(r)
	}
	if link := s.links.ByName[r.Link]; link == nil || link.Group != reserved.ContainerGroup {
		return nil
	}
	return deleteLink(r.Link)
}

// deleteLink returns once the link has gone. The rest of the call runs while the kernel frees it.
func deleteLink(name string) error {
	return kernel.WithConn(func(conn *kernel.Conn) error { return kernel.IgnoreAbsent(conn.DeleteLinkNoWait(name)) })
}

func (s *snapshot) releasePort(ctx context.Context, r record) error {
	if r.isLegacy() {
		return nil
	}
	database := cmp.Or(r.Database, s.database)
	ports, err := s.ports, s.databaseErr
	if database != s.database {
		ports, err = readPorts(ctx, database, ovsdb.NameIs(r.Link))
	}
	if port, exists := lists.Find(ports, func(p ovsdb.Port) bool { return p.IDs["owner"] == owner && nonceOf(p) == r.Nonce }); exists {
		return removePort(ctx, database, port)
	}
	return err
}

// releaseWhere releases the attachments that match. It locks each attachment, and checks in a fresh snapshot that it still matches.
func (s *snapshot) releaseWhere(ctx context.Context, timeout time.Duration, matches func(*snapshot, record) bool) (err error) {
	for _, r := range s.matching(func(r record) bool { return matches(s, r) }) {
		err = errors.Join(err, call.Locked(ctx, s.dirs, r.AppID(), timeout, func() error {
			now, err := s.takeSnapshot(ctx)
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
func (s *snapshot) needsSweep() bool {
	return s.databaseErr == nil && len(s.matching(s.dueForSweep))+len(s.orphanVeths())+len(s.deadInheritedPorts()) > 0
}

// sweep releases the attachments of dead containers, without waiting for their DEL. Its caller must hold no lock.
func (n *node) sweep(ctx context.Context) error {
	s, err := n.takeSnapshot(ctx)
	if err != nil || !s.needsSweep() {
		return err
	}
	// After a reboot many calls come at once. This lock lets one call clean up for all of them.
	return call.Locked(ctx, n.dirs, "what is gone", ownLockTimeout, func() error {
		if s, err = n.takeSnapshot(ctx); err != nil {
			return err
		}
		for _, name := range s.orphanVeths() {
			err = errors.Join(err, deleteLink(name))
		}
		for _, port := range s.deadInheritedPorts() {
			err = errors.Join(err, s.removeInheritedPort(ctx, port, ""))
		}
		return errors.Join(err, s.releaseWhere(ctx, sweepLockTimeout, (*snapshot).dueForSweep))
	})
}

// Teardown releases all attachments that have a record or a link.
func Teardown(ctx context.Context, dirs store.Dirs, root string) error {
	s, err := newNode(dirs, root).takeSnapshot(ctx)
	if err != nil {
		return err
	}
	return s.releaseWhere(ctx, sweepLockTimeout, func(*snapshot, record) bool { return true })
}

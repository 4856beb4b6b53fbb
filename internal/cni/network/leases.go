package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-edge/holdfast/internal/attach"
	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/cni/ipamplugin"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// leaseTopic has the leases by the nonce of their attachment. It is in the plugin's own state.
const leaseTopic pubsub.Topic[lease] = "ipam-leases"

const (
	// otherLockTimeout bounds the wait for the lock of an attachment that the call is not about.
	otherLockTimeout = 10 * time.Second
	// retryInterval keeps an IPAM plugin that fails slowly from delaying every ADD.
	retryInterval = time.Minute
)

// lease records that an IPAM plugin may hold addresses for an attachment. It is stored before the plugin is called, so that a later call
// can release the addresses of a container that ends without a DEL.
type lease struct {
	container.Origin
	IPAM ipamplugin.Plugin `json:"ipam"`
	// Failed is the time since boot at which the plugin last failed to release the addresses.
	Failed time.Duration `json:"failed,omitempty"`
}

// leases reads and changes the stored leases.
type leases struct {
	client *attach.Client
	// pluginPath is the call's CNI_PATH. If it is empty, the path of the ADD is used.
	pluginPath string
}

func (s *leases) edit(ctx context.Context, change func(*pubsub.Batch)) error {
	editor := store.Editor{Store: s.client.Dirs.State(store.CNI), Failure: "cannot store the record"}
	return editor.Edit(ctx, func(_ *pubsub.Publisher, b *pubsub.Batch) error {
		change(b)
		return nil
	})
}

func (s *leases) store(ctx context.Context, l lease) error {
	return s.edit(ctx, func(b *pubsub.Batch) { leaseTopic.Put(b, l.Nonce, l) })
}

func (s *leases) forget(ctx context.Context, l lease) error {
	return s.edit(ctx, func(b *pubsub.Batch) { leaseTopic.Delete(b, l.Nonce) })
}

func (s *leases) matching(matches func(lease) bool) ([]lease, error) {
	subscriber := pubsub.NewSubscriber(s.client.Dirs.State(store.CNI))
	table := leaseTopic.Table(subscriber)
	if err := subscriber.Update().Err(); err != nil {
		return nil, fmt.Errorf("cannot read the records of addresses: %w", err)
	}
	return lists.Filter(store.Sorted(table.Items()), matches), nil
}

func (s *leases) plugin(l lease) ipamplugin.Plugin {
	l.IPAM.Path = cmp.Or(s.pluginPath, l.IPAM.Path)
	return l.IPAM
}

// release gives back the addresses of the leases that match, and deletes those leases. The caller holds their attachment's lock.
func (s *leases) release(ctx context.Context, matches func(lease) bool) error {
	found, err := s.matching(matches)
	for _, l := range found {
		// IPAM knows an address only by container ID and interface name, so a release would take a newer attachment's address.
		newer, readErr := s.matching(func(o lease) bool {
			return o.Key == l.Key && o.Network == l.Network && !matches(o) && !o.Namespace.GoneFrom(o.Netns)
		})
		failure := readErr
		if readErr == nil && len(newer) == 0 {
			failure = s.plugin(l).Release(ctx, l.Origin)
		}
		if failure != nil {
			l.Failed = store.SinceBoot()
			err = errors.Join(err, failure, s.store(ctx, l))
		} else {
			err = errors.Join(err, s.forget(ctx, l))
		}
	}
	return err
}

// lockAndRelease is release for a caller that holds no lock.
func (s *leases) lockAndRelease(ctx context.Context, matches func(lease) bool) error {
	found, err := s.matching(matches)
	for _, l := range found {
		err = errors.Join(err, call.Locked(ctx, s.client.Dirs, l.AppID(), otherLockTimeout, func() error {
			return s.release(ctx, func(stored lease) bool { return stored.Nonce == l.Nonce })
		}))
	}
	return err
}

// releaseEnded releases the leases of the containers that have lost both their namespace and their attachment. An ADD passes the
// key whose lock it holds. That attachment is then skipped, and so are the leases whose release has failed within retryInterval.
func (s *leases) releaseEnded(ctx context.Context, locked container.Key) error {
	attached, err := s.client.Attachments()
	if err != nil {
		return err
	}
	return s.lockAndRelease(ctx, func(l lease) bool {
		failedLately := locked != container.Key{} && l.Failed != 0 && (store.SinceBoot()-l.Failed).Abs() < retryInterval
		return l.Key != locked && !failedLately && l.Namespace.GoneFrom(l.Netns) && attached.Get(l.AppID()).Nonce != l.Nonce
	})
}

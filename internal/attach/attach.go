// Package attach is the one way to attach a container to a network of the node. The CNI plugin, the netavark plugin and the Docker
// driver translate their protocols into its calls.
//
// A call stores a request for zedrouter, and waits for zedrouter's answer. A call that fails withdraws its request. If a call is killed,
// zedrouter releases the attachment when the container's namespace ends, or at the next boot.
package attach

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Client serves one call of a container runtime. It is not safe for concurrent use.
type Client struct {
	// Dirs has the node's directories.
	Dirs store.Dirs
	// prefetched returns the reader of zedrouter's status that [Client.Prefetch] has started.
	prefetched func() *router
}

// Prefetch starts to read zedrouter's status, which takes about as long as the checks that come before [Client.Attach].
func (c *Client) Prefetch() {
	dirs := c.Dirs
	c.prefetched = sync.OnceValue(func() *router { return watchRouter(dirs) })
	go c.prefetched()
}

func (c *Client) router() *router {
	// A prefetch is of no use if it ran before this boot had an ID.
	if c.prefetched != nil && c.prefetched().store == c.Dirs.Status(store.Zedrouter) {
		return c.prefetched()
	}
	return watchRouter(c.Dirs)
}

// PinBoot reads the boot ID once for the rest of the call, so that a later read error is not mistaken for a reboot.
func (c *Client) PinBoot() (err error) {
	if c.Dirs, err = c.Dirs.WithBoot(); err != nil {
		return errorf(Unavailable, "%v", err)
	}
	return nil
}

// Attach asks zedrouter for an attachment, and returns once traffic can flow. The request's Origin comes from [Client.Identify].
// A second call with a higher Revision changes the attachment as far as [container.Attachment.Revised] allows. If either call fails, the
// container is detached.
func (c *Client) Attach(ctx context.Context, request container.Request) (container.Answer, error) {
	router := c.router()
	_ = router.wait(ctx, func() bool { return !errors.Is(router.unavailable(), errStarting) })
	if err := router.unavailable(); err != nil {
		return container.Answer{}, errorf(Unavailable, "%v", err)
	}
	var taken error
	err := container.Ask(ctx, c.Dirs, func(b *pubsub.Batch, earlier store.Encoded[container.Request]) {
		if other := earlier.Get(request.AppID()); other.Outlives(request.Netns) {
			taken = errorf(BadInterface, "container %s already has an interface %s in %s; it must be detached first", request.Container, request.Interface, other.Netns)
		} else {
			putRequest(b, request)
		}
	})
	if err = errors.Join(taken, err); err != nil {
		return container.Answer{}, err
	}
	answer, err := router.await(ctx, request)
	switch {
	case err != nil:
		err = errorf(Unavailable, "%v", err)
	case answer.Outcome == container.Attached:
		return answer, nil
	case answer.Outcome == container.Invalid:
		err = errorf(Invalid, "%s", answer.Reason)
	default:
		err = errorf(Unavailable, "%s", answer.Reason)
	}
	return container.Answer{}, errors.Join(err, c.Detach(context.WithoutCancel(ctx), request.Key, request.Network, request.Netns))
}

// putRequest adds a request to a batch, with its expiry and the features that it needs.
func putRequest(b *pubsub.Batch, request container.Request) {
	request.Expires, request.Needs = store.SinceBoot()+answerTimeout, config.App{Interfaces: []config.Interface{request.Wanted}}.UsedFeatures()
	container.Requests.Put(b, request.AppID(), request)
}

// Detach stores a removal request. If zedrouter is running, Detach waits for zedrouter to carry out the request. owner is the
// runtime's name for the network, and netns is the path of the container's namespace, or empty if the runtime does not give it.
func (c *Client) Detach(ctx context.Context, key container.Key, owner, netns string) error {
	return c.remove(ctx, owner, func(requests store.Encoded[container.Request]) ([]container.Key, error) {
		current := requests.Get(key.AppID())
		if current.Nonce == "" || current.Remove {
			attached, err := c.Attachments()
			if err != nil {
				return nil, err
			}
			current = attached.Get(key.AppID()).Request
		}
		// Remove nothing if this call is for an earlier container, or follows an attachment that failed because
		// another of the runtime's networks has the interface.
		if current.Nonce != "" && current.Network != owner || current.Outlives(netns) {
			return nil, nil
		}
		return []container.Key{key}, nil
	})
}

// DetachAllBut detaches the containers of one of the runtime's networks, except those in keep.
func (c *Client) DetachAllBut(ctx context.Context, owner string, keep map[container.Key]bool) error {
	return c.remove(ctx, owner, func(requests store.Encoded[container.Request]) (stale []container.Key, err error) {
		var known []container.Request
		for _, id := range slices.Sorted(maps.Keys(requests)) {
			known = append(known, requests.Get(id))
		}
		attached, err := c.Attachments()
		for id := range attached {
			known = append(known, attached.Get(id).Request)
		}
		for _, r := range known {
			if r.Network == owner && !r.Remove && !keep[r.Key] && !slices.Contains(stale, r.Key) {
				stale = append(stale, r.Key)
			}
		}
		return stale, err
	})
}

// remove stores a removal request for each key that choose returns, and waits for zedrouter if that is running.
func (c *Client) remove(ctx context.Context, owner string, choose func(requests store.Encoded[container.Request]) ([]container.Key, error)) error {
	if err := c.PinBoot(); err != nil {
		return err
	}
	var removals []container.Request
	var readErr error
	err := container.Ask(ctx, c.Dirs, func(b *pubsub.Batch, earlier store.Encoded[container.Request]) {
		var keys []container.Key
		keys, readErr = choose(earlier)
		for _, key := range keys {
			origin := container.Origin{Key: key, Network: owner, Nonce: rand.Text(), Boot: c.Dirs.Boot()}
			removals = append(removals, container.Request{Origin: origin, Remove: true, Expires: store.SinceBoot() + answerTimeout})
			container.Requests.Put(b, key.AppID(), removals[len(removals)-1])
		}
	})
	if router := watchRouter(c.Dirs); err == nil && router.running() {
		router.awaitRemovals(ctx, c.Dirs, removals)
	}
	return errors.Join(err, readErr)
}

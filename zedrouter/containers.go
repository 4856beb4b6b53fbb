package zedrouter

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// prunePatience keeps busy plugins from holding up a pass.
const prunePatience = 50 * time.Millisecond

// containers takes the CNI plugin's requests, and keeps the attachments that come of them.
type containers struct {
	*service.Service
	store    *pubsub.Subscriber
	requests *pubsub.Table[container.Request]

	// held is as stored. staying and newcomers are what is to be, and verdict what has come of that.
	held, staying map[string]container.Attachment
	newcomers     []container.Request
	verdict       container.Verdict
	// closed has the last word on each request that gives no attachment, until that is pruned.
	closed map[string]container.Answer
	// ended has the nonces of those among them that once had one. A later process must not grant them again.
	ended map[string]bool
	// answered is nil until a status has been stored.
	answered map[string]container.Answer
}

func openContainers(ctx context.Context, s *service.Service) (c *containers, err error) {
	c = &containers{Service: s, store: pubsub.NewSubscriber(s.Dirs.Containers()), closed: map[string]container.Answer{}, ended: map[string]bool{}}
	c.requests = container.Requests.Table(c.store)
	pubsub.Watch(ctx, s.Wake, s.Dirs.Containers())
	c.held, err = container.Attachments.Published(s.State)
	return c, err
}

// review decides who is to stay and who to come, given the apps that have links. It reports whether that is a change.
func (c *containers) review(linked func() (map[string]bool, error)) bool {
	c.store.Update()
	c.staying, c.newcomers = c.held, nil
	if len(c.held)+len(c.requests.Items()) == 0 {
		return false
	}
	hasLink, err := linked()
	if err != nil {
		return false
	}
	c.staying = map[string]container.Attachment{}
	boot, changed := c.Dirs.Boot(), false
	for id, a := range c.held {
		switch r := c.requests.Items()[id]; {
		case r.Removes(a), c.isNew(r) && !r.Expired(boot):
			changed = true
		case hasLink[id]:
			// A restart of holdfast's own container brings a new stamp too.
			changed, a.Boot = changed || a.Boot != boot, boot
			c.staying[id] = a
		case a.Ended(boot):
			changed = true
		default:
			c.staying[id] = a
		}
	}
	for _, r := range store.Sorted(c.requests.Items()) {
		id := r.AppID()
		if _, stays := c.staying[id]; stays || !c.isNew(r) {
			continue
		}
		// One that has its link is known from before our own record was lost.
		if hasLink[id] || !r.Expired(boot) && !r.Ended(boot) {
			c.newcomers = append(c.newcomers, r)
		} else {
			c.close(r, fmt.Sprintf("zedrouter does not see the container's namespace at %s", r.Netns))
		}
	}
	return changed || len(c.newcomers) > 0
}

// isNew is true of a request for an attachment that has been neither granted nor refused.
func (c *containers) isNew(r container.Request) bool {
	return r.Nonce != "" && !r.Remove && r.Nonce != c.held[r.AppID()].Nonce && r.Nonce != c.closed[r.AppID()].Nonce
}

func (c *containers) close(r container.Request, reason string) {
	c.closed[r.AppID()] = container.Answer{Nonce: r.Nonce, Outcome: container.Unavailable, Reason: reason}
}

// judge is the intake's, which hands back the last Running while it has no config to read.
func (c *containers) judge(next, running config.Config, given ipam.Allocations) config.Verdict {
	c.verdict = container.Accept(container.Without(next, c.held), running, given, c.staying, c.newcomers)
	return c.verdict.Verdict
}

func (c *containers) put(b *pubsub.Batch) {
	store.PutChanges(b, container.Attachments, c.held, c.verdict.Attachments, func(x, y container.Attachment) bool { return x.Origin == y.Origin })
}

// take follows the commit of what put has added.
func (c *containers) take() {
	for id, a := range c.held {
		if _, stays := c.verdict.Attachments[id]; !stays && c.requests.Items()[id].Nonce == a.Nonce {
			c.close(a.Request, "the container or its network has gone")
			c.ended[a.Nonce] = true
		}
	}
	maps.Copy(c.closed, c.verdict.Refused)
	c.held = c.verdict.Attachments
}

// prune drops the requests that are over, and for whose answer nobody waits.
func (c *containers) prune(ctx context.Context) error {
	over, boot := map[string]string{}, c.Dirs.Boot()
	for id, r := range c.requests.Items() {
		a, held := c.held[id]
		if c.ended[r.Nonce] || r.Expired(boot) && (held && a.Nonce != r.Nonce && !r.Removes(a) || !held && !c.isNew(r)) {
			over[id] = r.Nonce
		}
	}
	maps.DeleteFunc(c.closed, func(id string, a container.Answer) bool { return c.requests.Items()[id].Nonce != a.Nonce })
	maps.DeleteFunc(c.ended, func(nonce string, _ bool) bool { return !slices.Contains(slices.Collect(maps.Values(over)), nonce) })
	if len(over) == 0 || c.Dirs.Containers().PublisherAlive() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, prunePatience)
	defer cancel()
	return container.Ask(ctx, c.Dirs, func(b *pubsub.Batch, present map[string]container.Request) {
		for id, nonce := range over {
			if present[id].Nonce == nonce {
				container.Requests.Delete(b, id)
			}
		}
	})
}

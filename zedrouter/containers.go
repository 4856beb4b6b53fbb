package zedrouter

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// pruneTimeout keeps CNI plugins that hold the lock on the requests from delaying a pass.
const pruneTimeout = 50 * time.Millisecond

// containers reads the CNI plugin's requests, and keeps the attachments that it grants.
type containers struct {
	*service.Service
	store    *pubsub.Subscriber
	requests *pubsub.Table[container.Request]

	// attached has the stored attachments, and staying those of them that are to remain. newcomers has the requests for new
	// ones, and verdict the result of validating both.
	attached, staying map[string]container.Attachment
	newcomers         []container.Request
	verdict           container.Verdict
	// finalAnswers has the answer to each request that has no attachment, until the request is pruned.
	finalAnswers map[string]container.Answer
	// ended has the nonces of those requests that once had an attachment. A later process must not grant them again.
	ended map[string]bool
	// answered is nil until a status has been stored.
	answered map[string]container.Answer
}

func openContainers(ctx context.Context, s *service.Service) (c *containers, err error) {
	c = &containers{Service: s, store: pubsub.NewSubscriber(s.Dirs.Containers()), finalAnswers: map[string]container.Answer{}, ended: map[string]bool{}}
	c.requests = container.Requests.Table(c.store)
	pubsub.Watch(ctx, s.Wake, s.Dirs.Containers())
	c.attached, err = container.Attachments.Published(s.State)
	return c, err
}

// readRequests decides which attachments stay and which are new, given the apps that have links. It reports whether
// anything changes.
func (c *containers) readRequests(linked func() (map[string]bool, error)) bool {
	c.store.Update()
	c.staying, c.newcomers = c.attached, nil
	if len(c.attached)+len(c.requests.Items()) == 0 {
		return false
	}
	hasLink, err := linked()
	if err != nil {
		return false
	}
	c.staying = map[string]container.Attachment{}
	boot, changed := c.Dirs.Boot(), false
	for id, a := range c.attached {
		switch r := c.requests.Items()[id]; {
		case r.Removes(a), c.isNew(r) && !r.Expired(boot):
			changed = true
		case hasLink[id]:
			// The boot ID also changes when holdfast's own container restarts.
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
		// A container that has a link was attached before our record of it was lost.
		if hasLink[id] || !r.Expired(boot) && !r.Ended(boot) {
			c.newcomers = append(c.newcomers, r)
		} else {
			c.refuse(r, fmt.Sprintf("zedrouter does not see the container's namespace at %s", r.Netns))
		}
	}
	return changed || len(c.newcomers) > 0
}

// isNew is true of a request for an attachment that has been neither granted nor refused.
func (c *containers) isNew(r container.Request) bool {
	return r.Nonce != "" && !r.Remove && r.Nonce != c.attached[r.AppID()].Nonce && r.Nonce != c.finalAnswers[r.AppID()].Nonce
}

func (c *containers) refuse(r container.Request, reason string) {
	c.finalAnswers[r.AppID()] = container.Answer{Nonce: r.Nonce, Outcome: container.Unavailable, Reason: reason}
}

// validate checks a config together with the containers. While there is no config to read, next is the last running
// config, which has the containers in it.
func (c *containers) validate(next, running config.Config, given ipam.Allocations) config.Verdict {
	c.verdict = container.Accept(container.Without(next, c.attached), running, given, c.staying, c.newcomers)
	return c.verdict.Verdict
}

func (c *containers) put(b *pubsub.Batch) {
	store.PutChanges(b, container.Attachments, c.attached, c.verdict.Attachments, func(x, y container.Attachment) bool { return x.Origin == y.Origin })
}

// committed is called once the batch from put has been stored.
func (c *containers) committed() {
	for id, a := range c.attached {
		if _, stays := c.verdict.Attachments[id]; !stays && c.requests.Items()[id].Nonce == a.Nonce {
			c.refuse(a.Request, "the container or its network has gone")
			c.ended[a.Nonce] = true
		}
	}
	maps.Copy(c.finalAnswers, c.verdict.Refused)
	c.attached = c.verdict.Attachments
}

// prune deletes the requests that are finished or expired, and whose answer nobody waits for.
func (c *containers) prune(ctx context.Context) error {
	over, boot := map[string]string{}, c.Dirs.Boot()
	for id, r := range c.requests.Items() {
		a, attached := c.attached[id]
		if c.ended[r.Nonce] || r.Expired(boot) && (attached && a.Nonce != r.Nonce && !r.Removes(a) || !attached && !c.isNew(r)) {
			over[id] = r.Nonce
		}
	}
	maps.DeleteFunc(c.finalAnswers, func(id string, a container.Answer) bool { return c.requests.Items()[id].Nonce != a.Nonce })
	maps.DeleteFunc(c.ended, func(nonce string, _ bool) bool { return !slices.Contains(slices.Collect(maps.Values(over)), nonce) })
	if len(over) == 0 || c.Dirs.Containers().PublisherAlive() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, pruneTimeout)
	defer cancel()
	return container.Ask(ctx, c.Dirs, func(b *pubsub.Batch, present map[string]container.Request) {
		for id, nonce := range over {
			if present[id].Nonce == nonce {
				container.Requests.Delete(b, id)
			}
		}
	})
}

func (c *containers) forSite() map[string]*site.Container {
	byID := make(map[string]*site.Container, len(c.attached))
	for id, a := range c.attached {
		byID[id] = &site.Container{
			ID: a.Container, Interface: a.Interface, Network: a.Network, NetworkID: a.Wanted.Network,
			Nonce: a.Nonce, Netns: a.Netns, Namespace: site.NamespaceID(a.Namespace), Slot: a.Slot,
		}
	}
	return byID
}

package zedrouter

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/admission"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/datapath"
)

// pruneTimeout keeps CNI plugins that hold the lock on the requests from delaying a pass.
const pruneTimeout = 50 * time.Millisecond

// containers reads the CNI plugin's requests, and keeps the attachments that it grants.
type containers struct {
	*service.Service
	store    *pubsub.Subscriber
	requests *pubsub.Table[container.Request]

	// attached has the stored attachments. changed has a new version for some of them, or nil for an attachment to remove. newcomers has
	// the requests for new attachments.
	attached  map[string]container.Attachment
	changed   map[string]*container.Attachment
	newcomers []container.Request
	// steady is true if the last readRequests found nothing to change or to poll for. linksVersion and boot are from that call.
	steady       bool
	linksVersion uint64
	boot         string
	// finalAnswers has the answer to each request that has no attachment, until the request is pruned.
	finalAnswers map[string]container.Answer
	// ended has the nonces of the requests in finalAnswers that once had an attachment. A later process must not grant them again.
	ended   map[string]bool
	answers service.StatusPublisher[container.Answer]
	// withoutApp has the IDs of the answers that do not come from an app's status.
	withoutApp map[string]bool
}

func openContainers(ctx context.Context, s *service.Service) (c *containers, err error) {
	c = &containers{Service: s, store: pubsub.NewSubscriber(s.Dirs.Containers()), finalAnswers: map[string]container.Answer{}, ended: map[string]bool{}}
	c.answers.Topic = container.Answers
	c.requests = container.Requests.Table(c.store)
	pubsub.Watch(ctx, s.Wake, s.Dirs.Containers())
	c.attached, err = container.Attachments.Published(s.State)
	return c, err
}

// readRequests decides which attachments stay, which change and which are new, given the links that exist, the running config and its
// allocations. It reports whether anything changes.
func (c *containers) readRequests(backend *datapath.Backend, running config.Config, given ipam.Allocations) bool {
	c.store.Update()
	c.changed, c.newcomers, c.steady = nil, nil, c.steady && len(c.requests.Changed()) == 0 && !c.Auditing()
	if len(c.attached)+len(c.requests.Items()) == 0 {
		return false
	}
	withLink, version, err := backend.LinkedApps()
	boot := c.Dirs.Boot()
	if err != nil || c.steady && version == c.linksVersion && boot == c.boot {
		return false
	}
	c.changed, c.steady, c.linksVersion, c.boot = map[string]*container.Attachment{}, true, version, boot
	for id, a := range c.attached {
		_, hasLink := withLink[id]
		c.review(id, a, hasLink, a.Handover && (!hasLink || backend.AwaitsHandover(id)), func(r container.Request) container.Attachment {
			return container.Revise(r, c.attached, running, given)
		})
	}
	c.findNewcomers(withLink)
	c.steady = c.steady && len(c.changed)+len(c.newcomers) == 0
	return len(c.changed)+len(c.newcomers) > 0
}

// review decides what becomes of one attachment. untaken is true if its runtime is to take the container's end, and does not have it.
func (c *containers) review(id string, a container.Attachment, hasLink, untaken bool, revise func(container.Request) container.Attachment) {
	switch r := c.requests.Items()[id]; {
	case r.Removes(a), c.isNew(r) && !r.Expired(c.boot), !hasLink && a.Ended(c.boot):
		c.changed[id] = nil
	case r.Nonce == a.Nonce && r.Revision > a.Revision:
		c.changed[id] = new(revise(r))
	case untaken && a.Expired(c.boot):
		// The runtime was killed before it took the link, or gave the link back while zedrouter was down.
		c.changed[id] = nil
	case !hasLink || untaken:
		c.steady = false // No event announces the end of its namespace or of its time, so keep polling.
	case a.Boot != c.boot:
		// The boot ID also changes when holdfast's own container restarts.
		c.changed[id] = new(a)
		c.changed[id].Boot = c.boot
	}
}

func (c *containers) findNewcomers(withLink map[string]ipam.App) {
	for id, r := range c.requests.Items() {
		_, stays := c.attached[id]
		if next, changed := c.changed[id]; changed {
			stays = next != nil
		}
		if stays || !c.isNew(r) {
			continue
		}
		// A container that has a link was attached before our record of it was lost.
		if _, hasLink := withLink[id]; hasLink || !r.Expired(c.boot) && !r.Ended(c.boot) {
			c.newcomers = append(c.newcomers, r)
		} else {
			c.refuse(r, fmt.Sprintf("zedrouter does not see the container's namespace at %s", r.Netns))
		}
	}
	slices.SortFunc(c.newcomers, func(a, b container.Request) int { return cmp.Compare(a.AppID(), b.AppID()) })
}

// isNew is true of a request for an attachment that has been neither granted nor refused.
func (c *containers) isNew(r container.Request) bool {
	id := r.AppID()
	return r.Nonce != "" && !r.Remove && r.Nonce != c.attached[id].Nonce && r.Nonce != c.finalAnswers[id].Nonce
}

func (c *containers) refuse(r container.Request, reason string) {
	c.finalAnswers[r.AppID()] = container.Answer{Nonce: r.Nonce, Outcome: container.Unavailable, Reason: reason}
}

func (c *containers) put(b *pubsub.Batch, v admission.Outcome) {
	store.PutChanges(b, container.Attachments, site.Within(c.attached, v.Part), v.Attachments, func(x, y container.Attachment) bool {
		return x.Origin == y.Origin && x.Revision == y.Revision
	})
}

// committed is called once the batch from put has been stored.
func (c *containers) committed(v admission.Outcome) {
	for id, a := range site.Within(c.attached, v.Part) {
		if _, stays := v.Attachments[id]; !stays && c.requests.Items()[id].Nonce == a.Nonce {
			c.refuse(a.Request, "the container or its network has gone")
			c.ended[a.Nonce] = true
		}
		delete(c.attached, id)
	}
	maps.Copy(c.finalAnswers, v.Refused)
	maps.Copy(c.attached, v.Attachments)
	c.steady = false
}

// prune deletes the requests that are finished or expired, and whose answer nobody waits for.
func (c *containers) prune(ctx context.Context) error {
	over, boot := map[string]string{}, c.Dirs.Boot()
	for id, r := range c.requests.Items() {
		a, attached := c.attached[id]
		if c.ended[r.Nonce] || (attached && a.Nonce != r.Nonce && !r.Removes(a) || !attached && !c.isNew(r)) && r.Expired(boot) {
			over[id] = r.Nonce
		}
	}
	maps.DeleteFunc(c.finalAnswers, func(id string, a container.Answer) bool { return c.requests.Items()[id].Nonce != a.Nonce })
	ended := c.ended
	c.ended = map[string]bool{}
	for _, nonce := range over {
		if ended[nonce] {
			c.ended[nonce] = true
		}
	}
	if len(over) == 0 || c.Dirs.Containers().PublisherAlive() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, pruneTimeout)
	defer cancel()
	return container.Ask(ctx, c.Dirs, func(b *pubsub.Batch, present store.Encoded[container.Request]) {
		for id, nonce := range over {
			if present.Get(id).Nonce == nonce {
				container.Requests.Delete(b, id)
			}
		}
	})
}

func (c *containers) forSite(part site.Part) map[string]*site.Container {
	byID := map[string]*site.Container{}
	for id, a := range site.Within(c.attached, part) {
		byID[id] = &site.Container{
			ID: a.Container, Interface: a.Interface, Network: a.Network, NetworkID: a.Wanted.Network,
			Nonce: a.Nonce, Netns: a.Netns, Namespace: site.NamespaceID(a.Namespace), Slot: a.Slot, Handover: a.Handover,
			Revision: a.Revision, Aliases: a.Aliases, Prefixes: a.Prefixes, DelegatedAddresses: a.Delegated.Addresses,
			DelegatedRoutes: lists.Map(a.Delegated.Routes, func(r container.Route) site.AppRoute { return site.AppRoute(r) }),
		}
		if a.PodNamespace != "" {
			byID[id].Pod, byID[id].PodNamespace = a.Name, a.PodNamespace
		}
	}
	return byID
}

package attach

import (
	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/internal/sys/disk"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Attachments returns the attachments that zedrouter has stored, by app ID. It works while zedrouter is down.
func (c *Client) Attachments() (store.Encoded[container.Attachment], error) {
	state := pubsub.NewSubscriber(c.Dirs.State(store.Zedrouter))
	attached := store.FollowEncoded(container.Attachments, state)
	if err := state.Update().Err(); err != nil {
		return nil, errorf(Unavailable, "cannot read zedrouter's containers: %v", err)
	}
	return attached, nil
}

// Answer returns what zedrouter reports of an attachment at present. It returns false if zedrouter is down or has no report.
func (c *Client) Answer(a container.Attachment) (container.Answer, bool) {
	router := watchRouter(c.Dirs)
	answer := router.answers.Get(a.AppID())
	return answer, router.running() && answer.Nonce == a.Nonce
}

// Try reports whether a container with this interface could be attached now. It validates a made-up container as
// zedrouter would, without storing a request.
func (c *Client) Try(wanted config.Interface) error {
	router := watchRouter(c.Dirs)
	if err := router.unavailable(); err != nil {
		return errorf(Unavailable, "%v", err)
	}
	stored, err := node.Read(c.Dirs)
	if disk.Transient(err) {
		return errorf(Unavailable, "%v", err)
	}
	id, _ := container.FindNetwork(stored.Running.Networks, wanted.Network)
	switch problem, exists := router.blockedNetworks.Items()[id]; {
	case problem.AffectsAttached:
		return errorf(Outage, "%s", problem.Reason)
	case exists:
		return errorf(Unavailable, "%s", problem.Reason)
	}
	sample := container.Request{Name: "trial", Wanted: wanted}
	accepted := container.Accept(container.Without(stored.Running, stored.Containers), stored.Running, stored.Allocations, stored.Containers, []container.Request{sample})
	if refusal, refused := accepted.Refused[sample.AppID()]; refused {
		return errorf(Unavailable, "%s", refusal.Reason)
	}
	return nil
}

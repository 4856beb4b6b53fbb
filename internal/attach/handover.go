package attach

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// ErrNotAttached is the error of [Client.Revise] for an attachment that does not exist.
var ErrNotAttached = errors.New("the interface is not attached; its link or its network may have been removed")

// IdentifyHandover is [Client.Identify] for a runtime that moves the interface into the container and configures it. Before the runtime
// takes the link, set the request's Netns with [Client.Revise]. zedrouter releases the attachment if the link is still, or again, in
// the node's namespace a minute after the last call.
func (c *Client) IdentifyHandover(key container.Key, owner string) (container.Origin, error) {
	if len(key.Container) > maxContainerID {
		return container.Origin{}, errorf(BadContainerID, "the container's ID is past the limit of %d bytes", maxContainerID)
	}
	err := c.PinBoot()
	return container.Origin{Key: key, Network: owner, Nonce: rand.Text(), Handover: true, Boot: c.Dirs.Boot()}, err
}

// HandoverLink returns the name of the link in the node's namespace that the runtime is to take.
func HandoverLink(answer container.Answer) string {
	return reserved.HandoverLink(reserved.LinkNumber(answer.Link))
}

// Revise changes an attachment's request as far as [container.Revise] allows, and returns once the change is in force. The attachment
// stays if the call fails. Calls for one attachment must not overlap.
func (c *Client) Revise(ctx context.Context, key container.Key, change func(*container.Request)) (container.Answer, error) {
	attached, err := c.Attachments()
	if err != nil {
		return container.Answer{}, err
	}
	request, gone := attached.Get(key.AppID()).Request, false
	err = container.Ask(ctx, c.Dirs, func(b *pubsub.Batch, earlier store.Encoded[container.Request]) {
		last := earlier.Get(key.AppID())
		if gone = request.Nonce == "" || last.Remove; gone {
			return
		}
		if last.Nonce == request.Nonce && last.Revision > request.Revision {
			request = last // zedrouter has yet to read it.
		}
		change(&request)
		request.Revision++
		putRequest(b, request)
	})
	if err != nil {
		return container.Answer{}, err
	} else if gone {
		return container.Answer{}, ErrNotAttached
	}
	answer, err := watchRouter(c.Dirs).await(ctx, request)
	switch {
	case err != nil:
		return answer, errorf(Unavailable, "%v", err)
	case answer.Outcome != container.Attached:
		return answer, errorf(Unavailable, "%s", answer.Reason)
	case answer.PortsRefused != "":
		return answer, errorf(Unavailable, "%s", answer.PortsRefused)
	}
	return answer, nil
}

// AwaitNetwork waits until zedrouter has started and an outage of the network has ended, but for no longer than patience. It is for a
// runtime that tries only once to start a container, as at a boot.
func (c *Client) AwaitNetwork(ctx context.Context, network string, patience time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	router, id := watchRouter(c.Dirs), ""
	_ = router.wait(ctx, func() bool {
		if err := router.unavailable(); err != nil {
			return errors.Is(err, errUnconfigured) && !c.hasConfig()
		}
		if id == "" && len(router.blockedNetworks.Items()) > 0 {
			stored, _ := node.Read(c.Dirs)
			id, _ = container.FindNetwork(stored.Running.Networks, network)
		}
		return !router.blockedNetworks.Items()[id].AffectsAttached
	})
}

func (c *Client) hasConfig() bool {
	stored, _ := node.Read(c.Dirs)
	return stored.Exists
}

package controller

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast-edge/holdfast/internal/proto/identity"
	"github.com/holdfast-edge/holdfast/internal/proto/reach"
)

// Route is what an [Uploader] needs to reach the controller as a [Client] last did. The zero value means that there is no contact.
type Route struct {
	UUID   string
	Uplink *reach.Uplink
	device identity.Signer
}

// Route returns the client's identity, and the port through which the controller has last answered.
func (c *Client) Route() Route {
	if c.UUID == "" || c.answered == nil {
		return Route{}
	}
	return Route{UUID: c.UUID, Uplink: c.answered, device: c.device}
}

// ErrThrottled is wrapped in the error of an upload that the controller has answered with 429.
var ErrThrottled = errors.New("the controller asks for fewer requests")

// Uploader sends logs on a connection of its own, so that a slow upload delays no request of the [Client]. It never
// tries another port than that of the route, so a failed upload does not move to a port that costs more. Only one goroutine may use it.
type Uploader struct {
	transport transport
	uplink    *reach.Uplink
}

// NewUploader returns an uploader that has no connection yet.
func NewUploader(p identity.Provision) *Uploader {
	server, _ := url.Parse(p.URL)
	return &Uploader{transport: transport{server: server, ca: p.TLSCA}}
}

// Upload signs a payload and posts it to one of the node's endpoints, such as "flowlog".
func (u *Uploader) Upload(ctx context.Context, route Route, endpoint string, payload []byte) error {
	if u.uplink != route.Uplink {
		u.uplink = route.Uplink
		u.transport.SetUplinks([]reach.Uplink{*route.Uplink})
	}
	envelope, err := sealBytes(payload, route.device)
	if err != nil {
		return err
	}
	body, _ := proto.Marshal(envelope)
	answer, err := u.transport.send(ctx, "/id/"+route.UUID+"/"+endpoint, body, maxSmallReply)
	switch {
	case err != nil:
		return err
	case answer.code == http.StatusTooManyRequests:
		return fmt.Errorf("%w: %w", ErrThrottled, answer.refusal())
	}
	return answer.verdict()
}

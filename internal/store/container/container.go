// Package container is what the CNI plugin and the services tell each other of containers.
//
// The plugin's requests and zedrouter's attachments each make up for the loss of the other: a
// container leaves only by a request that says so, with its network, or when it is seen to be gone.
package container

import (
	"context"
	"time"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// All of these are keyed by [Key.AppID].
const (
	// Requests is in the plugin's request store.
	Requests pubsub.Topic[Request] = "requests"
	// Attachments is in zedrouter's state, beside the apps that it makes of them.
	Attachments pubsub.Topic[Attachment] = "attachments"
	// Answers is in zedrouter's status.
	Answers pubsub.Topic[Answer] = "attachment-answers"
)

// Key is what a runtime knows an attachment by.
type Key struct {
	Container string `json:"container"`
	Interface string `json:"interface"`
}

// AppID is the ID of the attachment's app.
func (k Key) AppID() string { return ipam.ContainerPrefix + k.Container + ":" + k.Interface }

// Origin says whose an attachment is, and since when.
type Origin struct {
	Key
	// Network is the name of the CNI config.
	Network string `json:"network"`
	// Nonce sets one call apart from another with the same key.
	Nonce     string             `json:"nonce"`
	Netns     string             `json:"netns,omitempty"`
	Namespace kernel.NamespaceID `json:"namespace,omitzero"`
	// Boot is the stamp of the runtime directory.
	Boot string `json:"boot"`
}

// Ended reports whether a container that is seen to have lost its link will never need it again.
func (o Origin) Ended(boot string) bool { return o.Boot != boot || o.Namespace.GoneFrom(o.Netns) }

// Outlives reports whether a call that names a namespace is about another life of the container than this one.
func (o Origin) Outlives(netns string) bool {
	return netns != "" && o.Netns != "" && o.Namespace.GoneFrom(netns) && !o.Namespace.GoneFrom(o.Netns)
}

// Request asks zedrouter to attach a container, or to remove it.
type Request struct {
	Origin
	Remove bool `json:"remove,omitempty"`
	// Expires counts from the boot. The plugin has stopped waiting by then.
	Expires time.Duration    `json:"expires"`
	Name    string           `json:"name,omitempty"`
	Wanted  config.Interface `json:"wanted,omitzero"`
	// Needs has the features that Wanted uses.
	Needs config.Features `json:"needs,omitempty"`
}

// Expired reports whether nobody waits for an answer any more.
func (r Request) Expired(boot string) bool { return r.Boot != boot || store.SinceBoot() > r.Expires }

// Removes reports whether the request is the DEL of an attachment, and not that of another config with the same key.
func (r Request) Removes(a Attachment) bool { return r.Remove && r.Network == a.Network }

// Attachment is a request that zedrouter has granted. Its Wanted has the network's ID.
type Attachment struct {
	Request
	// Slot keeps apart the routes of several interfaces in one namespace.
	Slot int `json:"slot,omitempty"`
}

// Ask holds the lock of the request store for one commit. Fill gets the requests that are there.
func Ask(ctx context.Context, dirs store.Dirs, fill func(b *pubsub.Batch, earlier map[string]Request)) error {
	editor := store.Editor{Store: dirs.Containers(), Failure: "cannot store the request"}
	return editor.Edit(ctx, func(p *pubsub.Publisher, b *pubsub.Batch) error {
		earlier, _ := Requests.Published(p)
		fill(b, earlier)
		return nil
	})
}

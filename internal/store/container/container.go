// Package container has the data about containers that the CNI plugin and the services exchange.
//
// Either the plugin's requests or zedrouter's attachments can be lost without harm: a container is removed
// only by a request to remove it, together with its network, or when its namespace is seen to be gone.
package container

import (
	"context"
	"net/netip"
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
	// Attachments is in zedrouter's state, beside the app that zedrouter creates for each attachment.
	Attachments pubsub.Topic[Attachment] = "attachments"
	// Answers is in zedrouter's status.
	Answers pubsub.Topic[Answer] = "attachment-answers"
)

// Key identifies an attachment, by the container runtime's names for the container and its interface.
type Key struct {
	Container string `json:"container"`
	Interface string `json:"interface"`
}

// AppID is the ID of the attachment's app.
func (k Key) AppID() string { return ipam.ContainerPrefix + k.Container + ":" + k.Interface }

// Origin identifies the container, the CNI call and the boot that an attachment comes from.
type Origin struct {
	Key
	// Network is the name of the CNI config.
	Network string `json:"network"`
	// Nonce distinguishes CNI calls that have the same key.
	Nonce     string             `json:"nonce"`
	Netns     string             `json:"netns,omitempty"`
	Namespace kernel.NamespaceID `json:"namespace,omitzero"`
	// Handover is true if the runtime moves the interface into the container and configures it, as Docker does. zedrouter then makes
	// the container's end in the node's namespace. Netns is empty until the runtime is about to take that end, and Namespace is zero.
	Handover bool `json:"handover,omitempty"`
	// Boot is the boot ID, as [store.Dirs.Boot] gives it.
	Boot string `json:"boot"`
}

// Ended reports whether the container is gone for good: it is from another boot, or its namespace no longer exists. Call it
// for a container that has lost its link. A link that has been handed over cannot be replaced, as the runtime would not take another.
func (o Origin) Ended(boot string) bool {
	if o.Handover {
		return o.Boot != boot || o.Netns != ""
	}
	return o.Boot != boot || o.Namespace.GoneFrom(o.Netns)
}

// SharesNamespace reports whether zedrouter configures two interfaces in the same namespace.
func (o Origin) SharesNamespace(other Origin) bool {
	return !o.Handover && !other.Handover && o.Namespace == other.Namespace
}

// Outlives reports whether this container's namespace still exists, and is not the namespace at netns. A CNI call for netns
// is then about another instance of the container.
func (o Origin) Outlives(netns string) bool {
	return netns != "" && o.Netns != "" && o.Namespace.GoneFrom(netns) && !o.Namespace.GoneFrom(o.Netns)
}

// Request asks zedrouter to attach a container, or to remove it.
type Request struct {
	Origin
	Remove bool `json:"remove,omitempty"`
	// Expires is the time since the boot at which the plugin stops waiting.
	Expires time.Duration `json:"expires"`
	// Revision rises when a caller changes the request for an attachment that it has been granted.
	Revision int `json:"revision,omitempty"`
	// Name is the container's name, and PodNamespace its Kubernetes namespace, if it has one. Aliases are further names in DNS.
	Name         string   `json:"name,omitempty"`
	PodNamespace string   `json:"pod_namespace,omitempty"`
	Aliases      []string `json:"aliases,omitempty"`

	Wanted config.Interface `json:"wanted,omitzero"`
	// Prefixes has those addresses of Wanted for which the runtime has also given a prefix length.
	Prefixes []netip.Prefix `json:"prefixes,omitempty"`
	// Delegated is the result of an IPAM plugin, on a switch network or an overlay.
	Delegated Addressing `json:"delegated,omitzero"`
	// Needs has the features that Wanted uses.
	Needs config.Features `json:"needs,omitempty"`
}

// Addressing is the addresses and routes of a container's interface.
type Addressing struct {
	Addresses []netip.Prefix `json:"addresses,omitempty"`
	Routes    []Route        `json:"routes,omitempty"`
}

// AppName is the name of the attachment's app. A pod's name is POD.NAMESPACE.
func (r Request) AppName() string {
	if r.PodNamespace == "" {
		return r.Name
	}
	const longest = 128 // A longer name would make the app invalid.
	return r.Name[:min(len(r.Name), longest-len(r.PodNamespace)-1)] + "." + r.PodNamespace
}

// Expired reports whether nobody waits for an answer any more.
func (r Request) Expired(boot string) bool { return r.Boot != boot || store.SinceBoot() > r.Expires }

// Removes reports whether the request is the CNI DEL for attachment a. A DEL for another CNI config with the same key is not.
func (r Request) Removes(a Attachment) bool { return r.Remove && r.Network == a.Network }

// Attachment is a request that zedrouter has granted. Its Wanted has the network's ID.
type Attachment struct {
	Request
	// Slot numbers the interfaces in one namespace, so that their routes do not collide.
	Slot int `json:"slot,omitempty"`
	// PortsRefused is why the attachment lacks the published ports that the latest revision has asked for.
	PortsRefused string `json:"ports_refused,omitempty"`
}

// Revised returns the attachment with those fields of a later revision of its request that may change and that need no validation
// against other apps.
func (a Attachment) Revised(r Request) Attachment {
	a.Revision, a.Name, a.Aliases, a.Delegated = r.Revision, r.Name, r.Aliases, r.Delegated
	if a.Handover {
		a.Netns, a.Expires = r.Netns, r.Expires
	}
	return a
}

// Ask commits one batch to the request store. Under the lock, fill gets the requests that are stored already.
func Ask(ctx context.Context, dirs store.Dirs, fill func(b *pubsub.Batch, earlier store.Encoded[Request])) error {
	editor := store.Editor{Store: dirs.Containers(), Failure: "cannot store the request"}
	return editor.Edit(ctx, func(p *pubsub.Publisher, b *pubsub.Batch) error {
		fill(b, store.PublishedEncoded(Requests, p))
		return nil
	})
}

// NetworkOutages has each network to which no container can be attached now, by its ID. It is in zedrouter's status.
const NetworkOutages pubsub.Topic[NetworkOutage] = "attachment-obstacles"

// NetworkOutage is why no container can be attached to a network.
type NetworkOutage struct {
	Reason string `json:"reason"`
	// AffectsAttached is true if the containers that are attached already are cut off too.
	AffectsAttached bool `json:"harms,omitempty"`
}

// Outcome is how far a request has come.
type Outcome string

// The outcomes.
const (
	Waiting  Outcome = "waiting"
	Attached Outcome = "attached"
	Removed  Outcome = "removed"
	// An Invalid request would be refused again, while an Unavailable one may succeed later.
	Invalid     Outcome = "invalid"
	Unavailable Outcome = "unavailable"
)

// Answer is zedrouter's reply to the request that has the same Nonce and Revision.
type Answer struct {
	Nonce    string  `json:"nonce"`
	Revision int     `json:"revision,omitempty"`
	Outcome  Outcome `json:"outcome"`
	Reason   string  `json:"reason,omitempty"`
	// PortsRefused is [Attachment.PortsRefused].
	PortsRefused string `json:"ports_refused,omitempty"`

	// Link is the node's end of the container's veth pair.
	Link      string         `json:"link,omitempty"`
	MAC       config.MAC     `json:"mac,omitzero"`
	MTU       int            `json:"mtu,omitempty"`
	Addresses []netip.Prefix `json:"addresses,omitempty"`
	Gateways  []netip.Prefix `json:"gateways,omitempty"`
	Routes    []Route        `json:"routes,omitempty"`
	DNS       []netip.Addr   `json:"dns,omitempty"`
	Domain    string         `json:"domain,omitempty"`
}

// Route is a route that a container has been given.
type Route struct {
	To  netip.Prefix `json:"to"`
	Via netip.Addr   `json:"via"`
}

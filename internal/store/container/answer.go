package container

import (
	"net/netip"

	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Obstacles has each network that can take no container now, by its ID. It is in zedrouter's status.
const Obstacles pubsub.Topic[Obstacle] = "attachment-obstacles"

// Obstacle is why a network can take no container.
type Obstacle struct {
	Reason string `json:"reason"`
	// Harms is true if those that it has are cut off too.
	Harms bool `json:"harms,omitempty"`
}

// Outcome is how far a request has come.
type Outcome string

// The outcomes.
const (
	Waiting  Outcome = "waiting"
	Attached Outcome = "attached"
	Removed  Outcome = "removed"
	// Invalid will be refused again, and Unavailable may not be.
	Invalid     Outcome = "invalid"
	Unavailable Outcome = "unavailable"
)

// Answer is zedrouter's word on the request with that nonce.
type Answer struct {
	Nonce   string  `json:"nonce"`
	Outcome Outcome `json:"outcome"`
	Reason  string  `json:"reason,omitempty"`

	// Link is the node's end.
	Link      string         `json:"link,omitempty"`
	MAC       config.MAC     `json:"mac,omitzero"`
	MTU       int            `json:"mtu,omitempty"`
	Addresses []netip.Prefix `json:"addresses,omitempty"`
	Gateways  []netip.Prefix `json:"gateways,omitempty"`
	Routes    []Route        `json:"routes,omitempty"`
	DNS       []netip.Addr   `json:"dns,omitempty"`
	Domain    string         `json:"domain,omitempty"`
}

// Route is one that a container has been given.
type Route struct {
	To  netip.Prefix `json:"to"`
	Via netip.Addr   `json:"via"`
}

// Package flowlog is the store of apps' connections, DNS answers and rule counters. zedrouter writes the store, and any process may read it.
//
// The store is under the runtime directory, so it never wears the flash, outlives a restart of zedrouter, and ends with the boot. zedrouter
// bounds the number of records.
package flowlog

import (
	"net/netip"
	"time"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// The topics. A record keeps its key when it moves from OpenRecords to EndedRecords.
const (
	OpenRecords  pubsub.Topic[Record]       = "open"
	EndedRecords pubsub.Topic[Record]       = "ended"
	Answers      pubsub.Topic[Answer]       = "answers"
	Rules        pubsub.Topic[RuleCounters] = "rules"
	Lost         pubsub.Topic[Losses]       = "losses"
	// Head has the cursor after the newest record and answer, under the key [store.Only].
	Head pubsub.Topic[Cursor] = "head"
)

// Endpoint names an app's interface.
type Endpoint struct {
	App   string `json:"app"`
	AppID string `json:"app_id"`
	// Interface is the interface's position in the app, counted from zero, or a container's slot.
	Interface int `json:"interface"`
	// Link is the node's end of the interface, such as hfv3.
	Link      string `json:"link"`
	Network   string `json:"network"`
	NetworkID string `json:"network_id"`
}

// Record is one connection, as the ACL of one interface has seen it. A connection between two apps has a record for each app.
type Record struct {
	Endpoint
	// Direction is out if the app has opened the connection, and otherwise in.
	Direction config.Direction `json:"direction"`
	Protocol  config.Protocol  `json:"protocol"`
	// Local is the app's end. Remote is the other end, as the app has dialled it or, in an inbound connection, before masquerade. The ports
	// are zero in a protocol that has none.
	Local  netip.AddrPort `json:"local"`
	Remote netip.AddrPort `json:"remote"`
	// Host is the name that the app had asked the resolver for, if the answer had the remote address.
	Host string `json:"host,omitempty"`
	// Published is the node's port that an inbound connection was sent to before DNAT.
	Published uint16        `json:"published,omitempty"`
	Verdict   config.Action `json:"verdict"`
	// Rule is the deciding rule's position in the ACL of the config with this Generation, counted from one. Rule is zero if no rule of the
	// config has matched, and RuleID then says which implicit rule has decided.
	Rule       int    `json:"rule"`
	RuleID     acl.ID `json:"rule_id"`
	Generation uint64 `json:"generation"`
	// Traffic of a dropped connection is what was dropped.
	Traffic
	// Start is the time of the first packet, and End the time at which a packet was last noticed.
	Start time.Time `json:"start"`
	End   time.Time `json:"end"`
	Open  bool      `json:"open"`
	// Truncated is true if the record was ended to make room, so that it lacks the rest of the connection's traffic.
	Truncated bool `json:"truncated,omitempty"`
	// Sequence numbers the ended records in the order in which they ended.
	Sequence uint64 `json:"sequence,omitempty"`
}

// Traffic counts IP packets with their headers. Sent is from the app, and Received towards the app.
type Traffic struct {
	SentBytes       uint64 `json:"sent_bytes"`
	ReceivedBytes   uint64 `json:"received_bytes"`
	SentPackets     uint64 `json:"sent_packets"`
	ReceivedPackets uint64 `json:"received_packets"`
}

// Answer is a reply with addresses that the resolver has given to an app. The same reply is recorded at most once a minute.
type Answer struct {
	Endpoint
	Time      time.Time    `json:"time"`
	Name      string       `json:"name"`
	Addresses []netip.Addr `json:"addresses"`
	Sequence  uint64       `json:"sequence"`
}

// RuleCounters is what one rule of an interface has decided since the interface's ACL last changed. A rule that has decided nothing has no
// counters.
type RuleCounters struct {
	Endpoint
	// Rule and RuleID are as in a [Record].
	Rule   int    `json:"rule"`
	RuleID acl.ID `json:"rule_id"`
	// Connections counts the connections that the rule has allowed, and Drops the packets that it has dropped, with or without a record.
	Connections uint64 `json:"connections"`
	Drops       uint64 `json:"drops"`
	// Packets and Bytes count both directions of the allowed connections that have a record.
	Packets uint64 `json:"packets"`
	Bytes   uint64 `json:"bytes"`
}

// Losses counts what an interface has no record of, because the interface or the node was over a rate limit.
type Losses struct {
	Endpoint
	// Connections counts allowed connections, Drops dropped packets, and Answers DNS answers.
	Connections uint64 `json:"connections"`
	Drops       uint64 `json:"drops"`
	Answers     uint64 `json:"answers"`
}

// RuleNumber returns the position in the ACL of the rule with an ID, or zero for an implicit rule.
func RuleNumber(id acl.ID) int {
	if id > acl.LateRule {
		return 0
	}
	return int(id)
}

// Cursor is a place among the ended records and the answers. The zero cursor is before the first.
type Cursor struct {
	// Log identifies the store. After a reboot the store is a new one, whose sequences begin again.
	Log     string `json:"log"`
	Records uint64 `json:"records"`
	Answers uint64 `json:"answers"`
}

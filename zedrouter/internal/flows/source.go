// Package flows keeps the flow log: a record of each connection that an ACL has allowed or dropped, the names that apps have looked up, and
// the counters of rules. A [Source] for each back end reports the connections.
package flows

import (
	"errors"
	"net/netip"
	"time"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Source reads what a back end has recorded of apps' connections.
type Source interface {
	// Poll tells the sink what has happened since the last call. The collector calls it from a goroutine of its own, about once a second,
	// while any network has flow logging on.
	Poll(Sink) error
}

// ErrUnavailable is in the error of a poll if the back end is down. The status of its networks says so too, so there is no warning.
var ErrUnavailable = errors.New("the back end is unavailable")

// Sink takes what a [Source] has read. It is valid only during [Source.Poll].
type Sink interface {
	// Site returns the newest site.
	Site() *site.Site
	// Interface returns the interface whose link had a number at a time, or nil.
	Interface(number int, at time.Time) *site.Interface
	// Increase returns by how much a counter of the back end has grown since the last poll, even if zedrouter has restarted since. A counter
	// that is new, has fallen or has another Since counts from zero. A counter is forgotten after two successful polls that do not name it.
	Increase(counter string, now Reading) Count
	// Add adds traffic to a connection's open record, and to the rule's counters. Traffic without an open record begins a record, so a
	// sighting without traffic can only end one. The collector itself ends the record of a dropped connection that has fallen silent.
	Add(Sighting)
	// Unrecorded counts allowed connections and dropped packets that get no record. The rule's ID is zero if it is unknown.
	Unrecorded(rule Rule, connections, drops uint64)
	// Open returns this source's open records of allowed connections, with all their traffic so far. The source must end each of them.
	Open() []Sighting
}

// Rule is a term of an interface's ACL, in one direction.
type Rule struct {
	// Interface is the number of the interface's link.
	Interface int              `json:"interface"`
	Direction config.Direction `json:"direction"`
	ID        acl.ID           `json:"id"`
}

// Connection identifies an open record.
type Connection struct {
	Rule     Rule            `json:"rule"`
	Dropped  bool            `json:"dropped,omitempty"`
	Protocol config.Protocol `json:"protocol"`
	// Client and Destination are the source and the destination of the first packet, before NAT. In a protocol without ports, the ports
	// may have whatever tells connections apart, such as ICMP's ID.
	Client      netip.AddrPort `json:"client"`
	Destination netip.AddrPort `json:"destination"`
}

// Count is a number of IP packets, and their bytes.
type Count struct {
	Packets uint64 `json:"packets"`
	Bytes   uint64 `json:"bytes"`
}

// Reading is the value of a back end's counter.
type Reading struct {
	Count
	// Since is when the counter was made, within a second. It may always be zero.
	Since time.Time `json:"since,omitzero"`
}

// Sighting is news of a connection.
type Sighting struct {
	Connection
	// Server is the destination after DNAT, or zero if that is unknown.
	Server netip.AddrPort
	// FromClient and FromServer are the traffic since the last sighting.
	FromClient, FromServer Count
	// Start is the time of the first packet, and Last that of the latest. Zero stands for the time of the poll.
	Start, Last time.Time
	Ended       bool
}

package flows

import (
	"encoding/hex"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/firewall"
)

const (
	// A connection is looked up at each poll until it has been silent for quietAfter, and then every quietInterval. conntrack keeps an entry
	// for at least 10 s after its last packet, so no packet is missed.
	quietAfter, quietInterval = 30 * time.Second, 4 * time.Second
	// retryWait is how long a record stays open for another attempt, if conntrack has never had the connection. That is so when the server
	// has refused the connection, or the server's ACL has dropped it.
	retryWait = 3 * time.Second
)

// Netfilter is the [Source] for the ACLs in nftables. It takes new and dropped connections from the sets that the rules fill, and the traffic
// of allowed connections from their conntrack entries. Its zero value is ready, and opens its sockets at the first poll.
type Netfilter struct {
	sets      *nft.Reader
	conntrack *kernel.ConnectionFinder
	flowSets  []firewall.FlowSet
	// entries has the ID of each open record's conntrack entry, once that has been found.
	entries   map[Connection]uint32
	losses    lossCounter
	lastQuiet time.Time
}

// Close releases the sockets.
func (n *Netfilter) Close() {
	if n.sets != nil {
		n.sets.Close()
		n.conntrack.Close()
	}
}

func (n *Netfilter) open() error {
	conntrack, err := kernel.OpenConnectionFinder()
	if err != nil {
		return err
	}
	sets, err := nft.OpenReader()
	if err != nil {
		conntrack.Close()
		return err
	}
	n.sets, n.conntrack, n.flowSets = sets, conntrack, firewall.FlowSets()
	return nil
}

func ruleOf(tag reserved.RuleTag) Rule {
	rule := Rule{Interface: tag.Number(), Direction: config.Out, ID: acl.ID(tag.Rule())}
	if tag&reserved.TagInbound != 0 {
		rule.Direction = config.In
	}
	return rule
}

func tagOf(rule Rule) reserved.RuleTag {
	return reserved.NewRuleTag(rule.Interface, uint16(rule.ID), rule.Direction == config.In)
}

// Poll implements [Source].
func (n *Netfilter) Poll(sink Sink) error {
	if n.sets == nil {
		if err := n.open(); err != nil {
			return err
		}
	}
	totals, recorded := byTag{}, byTag{}
	err := n.sets.Recent(reserved.AppFirewall, firewall.FlowTotals, func(e nft.RecentElement) {
		if len(e.Key) == 4 {
			tag, increase := n.losses.increase(sink, e, time.Now())
			totals[tag] += increase
		}
	})
	opened := map[Connection]Sighting{}
	for _, set := range n.flowSets {
		// An element of the totals outlasts all that its rule has listed, so an idle node reads one empty set.
		if len(totals) == 0 {
			break
		}
		err = errors.Join(err, n.sets.Recent(reserved.AppFirewall, set.Set, func(e nft.RecentElement) {
			switch seen, tag, isNews := sightingOf(sink, set, e); {
			case seen.Dropped:
				sink.Add(seen)
				recorded[tag] += seen.FromClient.Packets
				n.losses.noteDropped(seen.Connection, e, time.Now())
			case isNews:
				opened[seen.Connection] = seen
			}
		}))
	}
	err = errors.Join(err, n.followAllowed(sink, opened, recorded))
	n.losses.count(sink, totals, recorded, time.Now())
	return err
}

// sightingOf returns the packets that an element has counted since the last poll. For an allowed connection those are first packets.
func sightingOf(sink Sink, set firewall.FlowSet, e nft.RecentElement) (seen Sighting, tag reserved.RuleTag, isNews bool) {
	flow, ok := set.Parse(e.Key)
	if !ok {
		return seen, 0, false
	}
	now := time.Now()
	added := now.Add(-e.Age)
	seen = Sighting{
		Connection: Connection{ruleOf(flow.Tag), flow.Tag&reserved.TagDropped != 0, flow.Protocol, flow.Client, flow.Destination}, Start: now, Last: now,
		FromClient: sink.Increase(hex.EncodeToString(e.Key), Reading{Count{e.Packets, e.Bytes}, added}),
	}
	if seen.FromClient.Packets == e.Packets {
		seen.Start = added
	}
	if e.Packets == 1 {
		seen.Last = added
	}
	return seen, flow.Tag, seen.FromClient.Packets > 0
}

// followAllowed begins the records of the connections that have been opened, and brings the open records up to date.
func (n *Netfilter) followAllowed(sink Sink, opened map[Connection]Sighting, recorded byTag) error {
	now, open, due := time.Now(), map[Connection]Sighting{}, slices.Collect(maps.Keys(opened))
	withQuiet := now.Sub(n.lastQuiet) >= quietInterval
	if withQuiet {
		n.lastQuiet = now
	}
	for _, record := range sink.Open() {
		open[record.Connection] = record
		if _, reopened := opened[record.Connection]; !reopened && (withQuiet || now.Sub(record.Last) < quietAfter) {
			due = append(due, record.Connection)
		}
	}
	entries := make(map[Connection]uint32, len(open))
	for connection, id := range n.entries {
		if _, isOpen := open[connection]; isOpen {
			entries[connection] = id
		}
	}
	n.entries = entries
	states, err := n.find(sink, due)
	if err != nil {
		return err
	}
	for _, connection := range due {
		record, isOpen := open[connection]
		if first, isNew := opened[connection]; isNew {
			recorded[tagOf(connection.Rule)] += n.begin(sink, first, states[connection], isOpen && n.wasTracked(record))
		} else {
			n.update(sink, record, states[connection], now)
		}
	}
	return nil
}

// find looks connections up in conntrack, but not those of an interface that has gone or no longer has flow logging.
func (n *Netfilter) find(sink Sink, connections []Connection) (map[Connection]*kernel.ConnectionState, error) {
	var keys []kernel.ConnectionKey
	var owners []Connection
	for _, c := range connections {
		if i := sink.Interface(c.Rule.Interface, time.Now()); i != nil && !i.Net.NoFlowLog {
			for _, zone := range firewall.ConntrackZones(i.Net) {
				keys = append(keys, kernel.ConnectionKey{Protocol: uint8(c.Protocol), Original: kernel.Tuple{From: c.Client, To: c.Destination}, Zone: zone})
				owners = append(owners, c)
			}
		}
	}
	found, err := n.conntrack.Find(keys)
	states := make(map[Connection]*kernel.ConnectionState, len(found))
	for i, state := range slices.Backward(found) {
		if state != nil {
			states[owners[i]] = state
		}
	}
	return states, err
}

// wasTracked reports whether conntrack has had an open record's connection. After a restart only the replies show that.
func (n *Netfilter) wasTracked(record Sighting) bool {
	_, found := n.entries[record.Connection]
	return found || record.FromServer.Packets > 0
}

// begin records the first packets of a connection, and returns for how many of them the record accounts. An open record with the same
// tuple is of an earlier connection, unless neither connection has got as far as conntrack: then the client has merely tried again.
func (n *Netfilter) begin(sink Sink, first Sighting, state *kernel.ConnectionState, earlierWasTracked bool) uint64 {
	if state != nil || earlierWasTracked {
		delete(n.entries, first.Connection)
		sink.Add(Sighting{Connection: first.Connection, Ended: true})
	}
	if state == nil {
		sink.Add(first)
		return first.FromClient.Packets
	}
	if state.OriginalPackets > 0 {
		first.FromClient, first.FromServer = Count{state.OriginalPackets, state.OriginalBytes}, Count{state.ReplyPackets, state.ReplyBytes}
	}
	if state.OriginalPackets+state.ReplyPackets > 1 {
		first.Last = time.Time{}
	}
	first.Server, n.entries[first.Connection] = state.Server, state.ID
	sink.Add(first)
	return 1
}

// update adds to an open record what its conntrack entry has counted since, and ends the record with the connection.
func (n *Netfilter) update(sink Sink, record Sighting, state *kernel.ConnectionState, now time.Time) {
	seen := Sighting{Connection: record.Connection}
	switch id, known := n.entries[record.Connection]; {
	case state == nil:
		seen.Ended = n.wasTracked(record) || now.Sub(record.Last).Abs() > retryWait
	case known && id != state.ID:
		seen.Ended = true
	default:
		seen.FromClient = Count{state.OriginalPackets, state.OriginalBytes}.minus(record.FromClient)
		seen.FromServer = Count{state.ReplyPackets, state.ReplyBytes}.minus(record.FromServer)
		// An end may ignore a reset that conntrack has believed, so a closed connection must also have fallen silent.
		seen.Ended, n.entries[record.Connection] = state.Closed && seen.FromClient.Packets+seen.FromServer.Packets == 0, state.ID
	}
	sink.Add(seen)
}

package flows

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/store/flowlog"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// readings has the last value of each counter of a source, so that the next process does not count the same packets again.
const readings pubsub.Topic[Reading] = "readings"

// missesToForget is more than one, because a listing of a set that rules are filling may skip an element.
const missesToForget = 2

type reading struct {
	Reading
	// misses counts the polls in a row that have not named the counter.
	misses int
}

// sink is the [Sink] for one poll of one source.
type sink struct {
	*log
	source string
	sites  []*datedSite
	now    time.Time
}

func (s *sink) Site() *site.Site { return s.site.Site }

func (s *sink) Interface(number int, at time.Time) *site.Interface {
	if m, _ := s.memberAt(number, at); m != nil {
		return m.Interface
	}
	return nil
}

// memberAt looks for an interface in the site that was in force at a time, and else in the newest site that has it.
func (s *sink) memberAt(number int, at time.Time) (found *member, generation uint64) {
	for _, dated := range slices.Backward(s.sites) {
		if m := dated.find(number); m != nil && dated.from.Before(at.Add(clockSlack)) {
			return m, dated.generation
		} else if m != nil {
			found, generation = m, dated.generation
		}
	}
	return found, generation
}

func (s *sink) Increase(counter string, now Reading) Count {
	// The time that a source derives from a counter's age varies with the delay of the reading.
	const sameCounter = 5 * time.Second
	key, increase := s.source+" "+counter, now.Count
	if last := s.readings[key]; last != nil && now.Packets >= last.Packets && now.Since.Sub(last.Since).Abs() < sameCounter {
		if increase = now.minus(last.Count); increase == (Count{}) {
			last.misses = -1
			return increase
		}
	}
	s.readings[key] = &reading{now, -1}
	readings.Put(s.batch(), key, now)
	return increase
}

// forgetReadings ends a source's successful poll.
func (l *log) forgetReadings(source string) {
	for key, r := range l.readings {
		if owner, _, _ := strings.Cut(key, " "); owner != source {
			continue
		}
		if r.misses++; r.misses == missesToForget {
			delete(l.readings, key)
			readings.Delete(l.batch(), key)
		}
	}
}

// minus subtracts, and gives zero in place of a negative number.
func (c Count) minus(other Count) Count {
	return Count{c.Packets - min(c.Packets, other.Packets), c.Bytes - min(c.Bytes, other.Bytes)}
}

func (s *sink) Add(seen Sighting) {
	r, packets := s.open[seen.Connection], seen.FromClient.Packets+seen.FromServer.Packets
	if m := s.site.find(seen.Rule.Interface); r != nil && r.Dropped && packets > 0 && m != nil && m.aclDigest() != r.ACL {
		// The rule's number may now be another rule's.
		s.end(r)
		r = nil
	}
	isNew := r == nil
	if isNew && packets > 0 {
		r = s.begin(seen)
	}
	if r == nil || packets == 0 && !seen.Ended {
		return
	}
	if packets > 0 {
		r.add(seen, cmp.Or(seen.Last, s.now))
		if rule := s.ruleCounters(r.Endpoint, r.ACL, r.RuleID); r.Dropped {
			rule.Drops += packets
		} else {
			rule.Packets, rule.Bytes = rule.Packets+packets, rule.Bytes+seen.FromClient.Bytes+seen.FromServer.Bytes
			if isNew {
				rule.Connections++
			}
		}
	}
	if seen.Ended {
		s.end(r)
	} else {
		s.keepOpen(r)
	}
}

// begin returns a record without traffic, or nil if the interface is unknown.
func (s *sink) begin(seen Sighting) *openRecord {
	rule, start := seen.Rule, cmp.Or(seen.Start, s.now)
	m, generation := s.memberAt(rule.Interface, start)
	if m == nil {
		return nil
	}
	r := &openRecord{key: s.newKey(), origin: origin{seen.Connection, s.source, m.aclDigest(), m.App.ID}, Record: flowlog.Record{
		Endpoint: endpointOf(m.Interface), Direction: rule.Direction, Protocol: seen.Protocol, Local: seen.Client, Remote: seen.Destination,
		Verdict: verdictOf(seen.Dropped), Rule: flowlog.RuleNumber(rule.ID), RuleID: rule.ID, Generation: generation, Start: start, End: start, Open: true,
	}}
	if start.Add(clockSlack).Before(s.earlier.until) {
		r.Generation, r.ACL = s.earlier.generation, 0
	}
	if rule.Direction == config.In {
		if client := lists.First(m.Net.Members, func(i *site.Interface) bool { return i.Allocation.AddressFor(seen.Client.Addr()) == seen.Client.Addr() }); client != nil {
			r.Payer = client.App.ID
		}
		r.Local, r.Remote = cmp.Or(seen.Server, publishedServer(m.Interface, seen.Connection)), seen.Client
		if r.Local != seen.Destination && seen.Protocol.HasPorts() {
			r.Published = seen.Destination.Port()
		}
	}
	if !seen.Protocol.HasPorts() {
		r.Local, r.Remote = netip.AddrPortFrom(r.Local.Addr(), 0), netip.AddrPortFrom(r.Remote.Addr(), 0)
	}
	r.Host = s.names.nameOf(r.AppID, r.Remote.Addr(), start)
	return r
}

// publishedServer returns the destination after DNAT of an inbound connection that conntrack has no entry for, as far as the config tells.
func publishedServer(i *site.Interface, c Connection) netip.AddrPort {
	to, own := c.Destination, i.Allocation.AddressFor(c.Destination.Addr())
	for _, p := range i.Publish {
		if own.IsValid() && to.Addr() != own && !to.Addr().IsMulticast() && p.Protocol == c.Protocol && p.Port == to.Port() {
			return netip.AddrPortFrom(own, p.To)
		}
	}
	return to
}

func (r *openRecord) add(seen Sighting, last time.Time) {
	sent, received := seen.FromClient, seen.FromServer
	if r.Direction == config.In {
		sent, received = received, sent
	}
	r.SentPackets, r.SentBytes = r.SentPackets+sent.Packets, r.SentBytes+sent.Bytes
	r.ReceivedPackets, r.ReceivedBytes = r.ReceivedPackets+received.Packets, r.ReceivedBytes+received.Bytes
	if last.After(r.Start) {
		r.End = last
	}
}

func (s *sink) Unrecorded(rule Rule, connections, drops uint64) {
	m, _ := s.memberAt(rule.Interface, s.now)
	if m == nil || connections+drops == 0 {
		return
	}
	endpoint := endpointOf(m.Interface)
	counters, losses := s.ruleCounters(endpoint, m.aclDigest(), rule.ID), s.losses(endpoint)
	counters.Connections, counters.Drops = counters.Connections+connections, counters.Drops+drops
	losses.Connections, losses.Drops = losses.Connections+connections, losses.Drops+drops
}

func (s *sink) Open() (open []Sighting) {
	for _, r := range s.open {
		if r.Dropped || r.Source != s.source {
			continue
		}
		seen := Sighting{Connection: r.Connection, FromClient: Count{r.SentPackets, r.SentBytes}, FromServer: Count{r.ReceivedPackets, r.ReceivedBytes}}
		if seen.Start, seen.Last = r.Start, r.End; r.Direction == config.In {
			seen.FromClient, seen.FromServer = seen.FromServer, seen.FromClient
		}
		open = append(open, seen)
	}
	return open
}

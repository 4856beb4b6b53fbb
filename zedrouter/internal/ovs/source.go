package ovs

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/openflow"
	"github.com/holdfast-edge/holdfast/pkg/config"
	flowsource "github.com/holdfast-edge/holdfast/zedrouter/internal/flows"
)

// pollTimeout bounds how long an ovs-vswitchd that hangs can hold up the other sources.
const pollTimeout = 3 * time.Second

// FlowSource returns the source of the connections that OVS decides on. It shares no state with the switch, so any one goroutine may poll it.
func (s *Switch) FlowSource() flowsource.Source { return &source{bridge: s.bridge()} }

// source reads the tables of the flow log.
type source struct {
	bridge openflow.Bridge
	// idle is true if the last poll found no record. Nothing is lost without records, as they are what fills a budget.
	idle   bool
	losses [2]lossListing
}

// lossListing has the counters of one side's losses that are not zero, as of a sum.
type lossListing struct {
	sum      openflow.Counters
	counters []openflow.Flow
	listed   time.Time
}

func (s *source) Poll(sink flowsource.Sink) error {
	found, err := s.read(sink.Site())
	if err != nil {
		return fmt.Errorf("read the flow log of OVS: %w", err)
	}
	reportRecords(sink, found, time.Now())
	for index, side := range sides {
		s.losses[index].report(sink, side)
	}
	return nil
}

// read returns the records, and updates the losses. An idle node makes one request, and gets an empty reply.
func (s *source) read(now *site.Site) (found []openflow.Flow, err error) {
	if !slices.ContainsFunc(now.Networks, func(n *site.Network) bool { return n.OnOVS() && !n.NoFlowLog }) {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), pollTimeout)
	defer cancel()
	if found, err = s.list(ctx, records); err == nil && (len(found) > 0 || !s.idle) {
		err = s.readLosses(ctx)
	}
	isAny := func(causes ...error) bool {
		return slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
	}
	switch {
	case isAny(unix.ENOENT, unix.ECONNREFUSED):
		return nil, nil // The flows have gone with the bridge or with ovs-vswitchd, and the networks' status says so.
	case err != nil && ctx.Err() != nil, isAny(io.EOF, io.ErrUnexpectedEOF, unix.ECONNRESET, unix.EPIPE, unix.EAGAIN):
		err = errors.Join(flowsource.ErrUnavailable, err) // ovs-vswitchd hangs, or is going down.
	}
	s.idle = err == nil && len(found) == 0
	return found, err
}

// list returns our flows of a table that have counted a packet.
func (s *source) list(ctx context.Context, t table) (used []openflow.Flow, err error) {
	err = s.bridge.Flows(ctx, uint8(t), func(f openflow.Flow) {
		if isOurs(f.Cookie) && f.Packets > 0 {
			used = append(used, f)
		}
	})
	return used, err
}

func (s *source) readLosses(ctx context.Context) error {
	for index, side := range sides {
		sum, err := s.bridge.Sum(ctx, uint8(side.losses))
		if err != nil {
			return err
		}
		if sum != s.losses[index].sum {
			counters, err := s.list(ctx, side.losses)
			if err != nil {
				return err
			}
			s.losses[index] = lossListing{sum, counters, time.Now()}
		}
	}
	return nil
}

func (l lossListing) report(sink flowsource.Sink, s side) {
	for _, f := range l.counters {
		reading := flowsource.Reading{Count: flowsource.Count{Packets: f.Packets}, Since: l.listed.Add(-f.Age)}
		d, more := s.decisionIn(&f), sink.Increase(fmt.Sprintf("lost %x", f.Cookie), reading).Packets
		switch rule := s.rule(f.Registers[s.own], d); {
		case more == 0:
		case d&refused != 0:
			sink.Unrecorded(rule, 0, more)
		default:
			sink.Unrecorded(rule, more, 0)
		}
	}
}

func (s side) decisionIn(f *openflow.Flow) decision {
	return decision(f.Registers[keyDecisions] >> s.decisionShift)
}

func (s side) rule(port uint32, d decision) flowsource.Rule {
	return flowsource.Rule{Interface: int(uint16(port) &^ portKindMask), Direction: s.direction, ID: acl.ID(d &^ (decided | refused))}
}

// record is a flow of the table records.
type record struct{ *openflow.Flow }

func (r record) has(keyBit int) bool { return r.Registers[keyProtocol]>>keyBit&1 != 0 }

func (r record) endpoint(address register, port uint32) netip.AddrPort {
	var bytes []byte
	for _, word := range r.Registers[address : address+4] {
		bytes = binary.BigEndian.AppendUint32(bytes, word)
	}
	if !r.has(keyIPv6Bit) {
		bytes = bytes[12:]
	}
	ip, _ := netip.AddrFromSlice(bytes)
	return netip.AddrPortFrom(ip, uint16(port))
}

// connections returns the connection once for each ACL that has decided on it.
func (r record) connections() (list []flowsource.Connection) {
	for _, s := range sides {
		if d := s.decisionIn(r.Flow); d&decided != 0 {
			list = append(list, flowsource.Connection{
				Rule: s.rule(r.Registers[keyEnds]>>s.decisionShift, d), Dropped: d&refused != 0, Protocol: config.Protocol(r.Registers[keyProtocol]),
				Client: r.endpoint(keyClientAddress, r.Registers[keyPorts]), Destination: r.endpoint(keyServerAddress, r.Registers[keyPorts]>>16),
			})
		}
	}
	return list
}

// increase returns the IP packets and bytes since the last poll.
func (r record) increase(sink flowsource.Sink, start time.Time) flowsource.Count {
	headerSize := uint64(14)
	if r.has(keyTaggedBit) {
		headerSize += 4
	}
	name := fmt.Sprintf("%x", slices.Concat(r.Registers[:keyEnds+1], r.Registers[keyClientAddress:]))
	return sink.Increase(name, flowsource.Reading{Count: flowsource.Count{Packets: r.Packets, Bytes: r.Bytes - min(r.Bytes, r.Packets*headerSize)}, Since: start})
}

// reportRecords joins the two directions of each connection. A connection has ended once its flows have expired.
func reportRecords(sink flowsource.Sink, found []openflow.Flow, now time.Time) {
	sightings := map[flowsource.Connection]flowsource.Sighting{}
	for index := range found {
		r := record{&found[index]}
		start, last := now.Add(-r.Age), now.Add(-min(r.Idle, r.Age))
		more := r.increase(sink, start)
		for _, c := range r.connections() {
			s, known := sightings[c]
			if s.Connection, s.Server = c, c.Destination; !known || start.Before(s.Start) {
				s.Start = start
			}
			if last.After(s.Last) {
				s.Last = last
			}
			count := &s.FromClient
			if r.has(keyReplyBit) {
				count = &s.FromServer
			}
			count.Packets, count.Bytes = count.Packets+more.Packets, count.Bytes+more.Bytes
			sightings[c] = s
		}
	}
	for _, open := range sink.Open() {
		if _, listed := sightings[open.Connection]; !listed {
			sink.Add(flowsource.Sighting{Connection: open.Connection, Last: open.Last, Ended: true})
		}
	}
	for _, s := range sightings {
		if s.FromClient.Packets+s.FromServer.Packets > 0 {
			sink.Add(s)
		}
	}
}

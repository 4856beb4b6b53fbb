package openflow

import (
	"context"
	"slices"
)

// EventKind says what a monitor has seen.
type EventKind int

// The kinds of event. The first three are changes of a flow, and have their numbers from the protocol.
const (
	Added EventKind = iota
	Deleted
	Modified
	// Started is the first event of a monitor.
	Started
	// OVS pauses a monitor that falls behind. Before it resumes, OVS sends the net change of the time between.
	Paused
	Resumed
	// PortDisabled means that a port has changed, and does not receive or does not forward.
	PortDisabled
)

// Event is a notification from a bridge. Only a change of a flow has a table and a cookie.
type Event struct {
	Kind   EventKind
	Table  uint8
	Cookie uint64
}

// Monitor reports changes of the bridge's ports, and of the flows in all tables but the ignored tables, until the connection or ctx ends.
func (b Bridge) Monitor(ctx context.Context, ignored []uint8, report func(Event)) error {
	// Table 254 is OVS's own.
	const tables, addedDeletedModified = 254, 0x0e
	var monitors []byte
	for table := range uint8(tables) {
		if !slices.Contains(ignored, table) {
			monitors = append(monitors, []byte{3: table, 5: addedDeletedModified, 6: 0xff, 7: 0xff, 10: table, 15: 0}...)
		}
	}
	// OVS sends port status messages only to clients that set a nonzero miss_send_len.
	askForPorts := message{setConfig, requestID, []byte{0, 0, 0, 1}}.encode()
	return b.exchange(ctx, append(askForPorts, niciraStats(flowMonitor, monitors)...), eventReader(report))
}

func eventReader(report func(Event)) func(message) (bool, error) {
	const (
		updateSize                    = 24
		pausedSubtype, resumedSubtype = 22, 23
		portConfig, noRecvOrNoFwd     = 32, 1<<2 | 1<<5
	)
	return func(m message) (bool, error) {
		switch {
		case m.kind == statsReply && m.id == requestID:
			report(Event{Kind: Started})
		case m.kind == statsReply:
			return false, eachEntry(m, updateSize, func(entry []byte) error {
				report(Event{min(EventKind(network.Uint16(entry[2:])), Modified), entry[14], network.Uint64(entry[16:])})
				return nil
			})
		case m.kind == vendor && len(m.body) >= 8 && network.Uint32(m.body[4:]) == pausedSubtype:
			report(Event{Kind: Paused})
		case m.kind == vendor && len(m.body) >= 8 && network.Uint32(m.body[4:]) == resumedSubtype:
			report(Event{Kind: Resumed})
		case m.kind == portStatus && len(m.body) >= portConfig+4 && network.Uint32(m.body[portConfig:])&noRecvOrNoFwd != 0:
			report(Event{Kind: PortDisabled})
		}
		return false, nil
	}
}

package openflow

import (
	"context"
	"time"
)

// Counters are the counters of a flow, or the sums for a table. The bytes are those of whole Ethernet frames.
type Counters struct{ Packets, Bytes uint64 }

// Flow is a flow in a table, without its actions.
type Flow struct {
	Cookie uint64
	// Registers has the values that the flow requires of reg0 to reg15, or zero. The flow's other matches are left out.
	Registers [16]uint32
	Counters
	// Age is the time since the flow was added. Idle is the time since its last packet, in whole seconds.
	Age, Idle time.Duration
}

func wholeTable(table uint8) []byte { return []byte{0: 0xff, 1: 0xff, 4: table, 7: 0} }

// Sum adds up the counters of a table's flows.
func (b Bridge) Sum(ctx context.Context, table uint8) (sum Counters, err error) {
	err = b.exchange(ctx, niciraStats(aggregateStats, wholeTable(table)), sumReader(&sum))
	return sum, err
}

func sumReader(sum *Counters) func(message) (bool, error) {
	return func(m message) (bool, error) {
		if m.kind != statsReply {
			return false, nil
		}
		entry := m.body[statsHeaderSize:]
		if len(entry) < 16 {
			return false, errMalformed
		}
		*sum = Counters{network.Uint64(entry), network.Uint64(entry[8:])}
		return true, nil
	}
}

// Flows calls visit for each flow of a table. It holds only one message of the listing in memory at a time.
func (b Bridge) Flows(ctx context.Context, table uint8, visit func(Flow)) error {
	return b.exchange(ctx, niciraStats(flowStats, wholeTable(table)), flowReader(visit))
}

func flowReader(visit func(Flow)) func(message) (bool, error) {
	const fixedSize, moreFollow = 48, 1
	return func(m message) (bool, error) {
		if m.kind != statsReply {
			return false, nil
		}
		return network.Uint16(m.body[2:])&moreFollow == 0, eachEntry(m, fixedSize, func(entry []byte) (err error) {
			f := Flow{
				Age: time.Duration(network.Uint32(entry[4:]))*time.Second + time.Duration(network.Uint32(entry[8:])),
				// OVS adds one to the idle time, and sends zero if the time is unknown.
				Idle:   time.Duration(max(network.Uint16(entry[20:]), 1)-1) * time.Second,
				Cookie: network.Uint64(entry[24:]), Counters: Counters{network.Uint64(entry[32:]), network.Uint64(entry[40:])},
			}
			matchEnd := fixedSize + int(network.Uint16(entry[18:]))
			if matchEnd > len(entry) {
				return errMalformed
			}
			if f.Registers, err = registersIn(entry[fixedSize:matchEnd]); err == nil {
				visit(f)
			}
			return err
		})
	}
}

// registersIn reads a match. Each of its fields has 16 bits of class, 7 of number, one that says that a mask follows the value, and 8 of size.
func registersIn(match []byte) (registers [16]uint32, err error) {
	const fieldHeaderSize, niciraClass = 4, 1
	for len(match) > 0 {
		if len(match) < fieldHeaderSize || len(match) < fieldHeaderSize+int(match[3]) {
			return registers, errMalformed
		}
		number, value := int(match[2]>>1), match[fieldHeaderSize:fieldHeaderSize+int(match[3])]
		if network.Uint16(match) == niciraClass && number < len(registers) && len(value) >= 4 {
			registers[number] = network.Uint32(value)
		}
		match = match[fieldHeaderSize+len(value):]
	}
	return registers, nil
}

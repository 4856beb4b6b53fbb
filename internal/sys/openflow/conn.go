// Package openflow reads from a bridge of Open vSwitch: the counters of a table's flows, and notifications of changes. It changes nothing.
//
// ovs-ofctl can do both, but a poll would start a process, and ovs-ofctl's monitor cannot leave out a table.
// The package speaks OpenFlow 1.0 with the Nicira extensions, as ovs-ofctl does by default.
package openflow

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/sys/ovsdb"
)

// The types of message.
const (
	hello        = 0
	failure      = 1
	echoRequest  = 2
	echoReply    = 3
	vendor       = 4
	setConfig    = 9
	portStatus   = 12
	statsRequest = 16
	statsReply   = 17
)

// The subtypes of Nicira's statistics.
const (
	flowStats      = 0
	aggregateStats = 1
	flowMonitor    = 2
)

const (
	version    = 1
	headerSize = 8
	// statsHeaderSize is the size of what precedes the entries in the body of a request or reply for statistics.
	statsHeaderSize = 16
	// requestID is the transaction ID of all that we send. Notifications have zero.
	requestID = 1
)

var (
	network      = binary.BigEndian
	errMalformed = errors.New("OVS has sent a malformed OpenFlow message")
)

// Bridge is the path of a bridge's management socket.
type Bridge string

type message struct {
	kind uint8
	id   uint32
	body []byte
}

func (m message) encode() []byte {
	header := network.AppendUint16([]byte{version, m.kind}, uint16(headerSize+len(m.body)))
	return append(network.AppendUint32(header, m.id), m.body...)
}

func niciraStats(subtype uint8, entries []byte) []byte {
	header := [statsHeaderSize]byte{0: 0xff, 1: 0xff, 6: 0x23, 7: 0x20, 11: subtype}
	return message{statsRequest, requestID, append(header[:], entries...)}.encode()
}

// exchange connects, sends requests, and passes each message to handle until handle says that it is done.
func (b Bridge) exchange(ctx context.Context, requests []byte, handle func(message) (done bool, err error)) error {
	conn, err := ovsdb.Connect(ctx, "unix:"+string(b))
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err = conn.Write(slices.Concat(message{hello, requestID, nil}.encode(), requests)); err == nil {
		err = receive(conn, handle)
	}
	if err != nil && ctx.Err() != nil {
		return errors.New("ovs-vswitchd has not answered")
	}
	return err
}

// receive reads messages, and answers echo requests. A message's body is valid only until handle returns.
func receive(conn io.ReadWriter, handle func(message) (done bool, err error)) error {
	var header [headerSize]byte
	var m message
	for input := bufio.NewReader(conn); ; {
		if _, err := io.ReadFull(input, header[:]); err != nil {
			return err
		}
		size := int(network.Uint16(header[2:])) - headerSize
		if size < 0 {
			return errMalformed
		}
		m = message{header[1], network.Uint32(header[4:]), slices.Grow(m.body[:0], size)[:size]}
		done := false
		_, err := io.ReadFull(input, m.body)
		switch {
		case err != nil:
		case m.kind == echoRequest:
			_, err = conn.Write(message{echoReply, m.id, m.body}.encode())
		case m.kind == failure:
			err = fmt.Errorf("OVS has refused a request, with the OpenFlow error %.4x", m.body)
		case m.kind == statsReply && size < statsHeaderSize:
			err = errMalformed
		default:
			done, err = handle(m)
		}
		if done || err != nil {
			return err
		}
	}
}

// eachEntry calls handle for each entry of a reply with statistics. An entry begins with its size.
func eachEntry(reply message, minSize int, handle func(entry []byte) error) error {
	for rest := reply.body[statsHeaderSize:]; len(rest) > 0; {
		if len(rest) < minSize {
			return errMalformed
		}
		size := int(network.Uint16(rest))
		if size < minSize || size > len(rest) {
			return errMalformed
		}
		if err := handle(rest[:size]); err != nil {
			return err
		}
		rest = rest[size:]
	}
	return nil
}

package openflow

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"testing"
	"time"
)

// connection is a bridge that has sent some bytes.
type connection struct {
	io.Reader
	io.Writer
}

func statsReplyOf(id uint32, more uint8, entries ...[]byte) []byte {
	return message{statsReply, id, slices.Concat([]byte{3: more, statsHeaderSize - 1: 0}, slices.Concat(entries...))}.encode()
}

var (
	// listedFlow has reg1=0x50 and reg7=0x8001/0xffff, beside a field of another class with the number of reg0.
	listedFlow = []byte{
		1: 80, 7: 2, 13: 9, 15: 30, 19: 26, 21: 3, 31: 7, 39: 5, 47: 215,
		48: 0, 0, 0, 2, 0, 9, 0, 1, 2, 4, 0, 0, 0, 0x50, 0, 1, 15, 8, 0, 0, 0x80, 1, 0, 0, 0xff, 0xff, 79: 0,
	}
	listing = slices.Concat(message{hello, 0, nil}.encode(), statsReplyOf(requestID, 1, listedFlow), message{echoRequest, 8, []byte{1}}.encode(), statsReplyOf(requestID, 0, listedFlow))
	events  = slices.Concat(
		statsReplyOf(requestID, 0), statsReplyOf(0, 0, []byte{1: 24, 14: 35, 23: 7}, []byte{1: 24, 3: 1, 14: 36, 23: 8}),
		message{vendor, 0, []byte{7: 22}}.encode(), message{vendor, 0, []byte{7: 23}}.encode(),
		message{portStatus, 0, []byte{55: 0}}.encode(), message{portStatus, 0, []byte{35: 1 << 5, 55: 0}}.encode())
)

func TestAListingMaySpanMessages(t *testing.T) {
	var got []Flow
	var written bytes.Buffer
	err := receive(connection{bytes.NewReader(listing), &written}, flowReader(func(f Flow) { got = append(got, f) }))
	want := Flow{7, [16]uint32{1: 0x50, 7: 0x8001}, Counters{5, 215}, 2 * time.Second, 2 * time.Second}
	if err != nil || !slices.Equal(got, []Flow{want, want}) {
		t.Errorf("got %+v and %v", got, err)
	}
	if !bytes.Equal(written.Bytes(), message{echoReply, 8, []byte{1}}.encode()) {
		t.Errorf("the answer to the echo request is %x", written.Bytes())
	}
}

func TestACutListingIsAnError(t *testing.T) {
	for size := range len(listing) {
		if receive(connection{bytes.NewReader(listing[:size]), io.Discard}, flowReader(func(Flow) {})) == nil {
			t.Errorf("the first %d bytes pass for a listing", size)
		}
	}
}

func TestEventsAreReportedInOrder(t *testing.T) {
	var got []Event
	err := receive(connection{bytes.NewReader(events), io.Discard}, eventReader(func(e Event) { got = append(got, e) }))
	want := []Event{{Kind: Started}, {Added, 35, 7}, {Deleted, 36, 8}, {Kind: Paused}, {Kind: Resumed}, {Kind: PortDisabled}}
	if !errors.Is(err, io.EOF) || !slices.Equal(got, want) {
		t.Errorf("got %v and %v", got, err)
	}
}

// FuzzReceive looks for input on which a reader panics, or reports more than the input has room for.
func FuzzReceive(f *testing.F) {
	f.Add(listing)
	f.Add(events)
	f.Fuzz(func(t *testing.T, input []byte) {
		flows, events := 0, 0
		for _, handle := range []func(message) (bool, error){flowReader(func(Flow) { flows++ }), eventReader(func(Event) { events++ }), sumReader(new(Counters))} {
			_ = receive(connection{bytes.NewReader(input), io.Discard}, handle)
		}
		if 48*flows > len(input) || 16*events > len(input) {
			t.Errorf("%d bytes have given %d flows and %d events", len(input), flows, events)
		}
	})
}

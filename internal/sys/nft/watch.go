package nft

import (
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

// watch classifies the events of other programs' transactions. Events in other programs' tables cause no reading of ours.
type watch struct {
	socket *socket
	// touched is true after an event in our tables. lost is true after the event queue has overflowed, which may have hidden such an event.
	touched, lost atomic.Bool
	// ruleEdits counts the events of our rules, and the overflows.
	ruleEdits atomic.Uint64
	// foreign is the callback of [Driver.OnForeignEvent].
	foreign atomic.Pointer[func(kernel.Event) bool]
}

// note records an event, and reports whether it needs a pass now. Events that a busy program can repeat wait for the periodic pass.
func (w *watch) note(event kernel.Event) bool {
	if event.Type == 0 {
		w.noteForeign(event)
		w.ruleEdits.Add(1)
		return !w.lost.Swap(true)
	}
	kind := event.Type & 0xff
	if event.Sender == w.socket.port || kind == unix.NFT_MSG_NEWGEN || len(event.Data) < genericHeaderSize {
		return false
	}
	// Every kind of event has the table's name as its first attribute.
	f, attrs := Family(event.Data[0]), event.Data[genericHeaderSize:]
	if w.socket.owns(f, attrs) {
		if kind == unix.NFT_MSG_NEWRULE || kind == unix.NFT_MSG_DELRULE {
			w.ruleEdits.Add(1)
		}
		w.touched.Store(true)
		return true
	}
	return w.noteForeign(event)
}

func (w *watch) noteForeign(event kernel.Event) bool {
	note := w.foreign.Load()
	return note != nil && (*note)(event)
}

func (s *socket) owns(f Family, attrs []byte) bool {
	return (f == Inet || f == Bridge) && textAt(attrs, unix.NFTA_TABLE_NAME) == s.table
}

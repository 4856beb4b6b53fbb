package nft

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

// maxBlockers bounds the warnings about other programs' chains.
const maxBlockers = 8

var errInterrupted = errors.New("the ruleset has changed while it was listed")

// watch classifies the events of other programs' transactions. Events in other programs' tables are
// ignored, unless they are about a chain that can block our apps.
type watch struct {
	socket *socket
	// touched is true after an event in our tables. lost is true after the event queue has overflowed, which may have hidden such an event.
	touched, lost atomic.Bool
	// ruleEdits counts the events of our rules, and the overflows.
	ruleEdits atomic.Uint64
	// hooksChanged is true if blockers may be out of date. blockers is nil while the chains are being listed.
	hooksChanged atomic.Bool
	blockers     atomic.Pointer[[]string]
}

// note records an event, and reports whether it needs a pass now. Events that a busy program can repeat wait for the periodic pass.
func (w *watch) note(event kernel.Event) bool {
	if event.Type == 0 {
		w.hooksChanged.Store(true)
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
	if kind != unix.NFT_MSG_NEWCHAIN && kind != unix.NFT_MSG_DELCHAIN {
		return false
	}
	known := w.blockers.Load()
	was, is := known != nil && slices.Contains(*known, describeChain(f, attrs)), kind == unix.NFT_MSG_NEWCHAIN && blocks(f, attrs)
	return (known == nil || was != is) && !w.hooksChanged.Swap(true)
}

func (w *watch) knownBlockers() []string {
	if known := w.blockers.Load(); known != nil {
		return *known
	}
	return nil
}

// setBlockers replaces the known blockers, and returns the earlier list.
func (w *watch) setBlockers(blockers *[]string) []string {
	earlier := w.knownBlockers()
	w.blockers.Store(blockers)
	return earlier
}

func (s *socket) owns(f Family, attrs []byte) bool {
	return (f == Inet || f == Bridge) && textAt(attrs, unix.NFTA_TABLE_NAME) == s.table
}

var blockingFamilies = map[Family]string{Inet: "inet", Bridge: "bridge", unix.NFPROTO_IPV4: "ip"}

// blocks reports whether a chain drops forwarded packets by default.
func blocks(f Family, attrs []byte) bool {
	hook := kernel.Attribute(attrs, unix.NFTA_CHAIN_HOOK)
	return hook != nil && blockingFamilies[f] != "" &&
		numberAt(hook, unix.NFTA_HOOK_HOOKNUM) == unix.NF_INET_FORWARD && numberAt(attrs, unix.NFTA_CHAIN_POLICY) != policyAccept
}

func describeChain(f Family, attrs []byte) string {
	return fmt.Sprintf("chain %q of table %s %q", textAt(attrs, unix.NFTA_CHAIN_NAME), blockingFamilies[f], textAt(attrs, unix.NFTA_CHAIN_TABLE))
}

func (s *socket) readBlockers() (blockers []string, err error) {
	err = s.list(unix.NFT_MSG_GETCHAIN, unix.NLM_F_DUMP, 0, nil, func(f Family, attrs []byte) {
		if blocks(f, attrs) && !s.owns(f, attrs) && len(blockers) < maxBlockers {
			blockers = append(blockers, describeChain(f, attrs))
		}
	})
	if err == nil && s.interrupted {
		err = errInterrupted
	}
	return blockers, err
}

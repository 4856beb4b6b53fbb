package store

import (
	"path/filepath"

	"github.com/holdfast-edge/holdfast/pubsub"
)

// The topics of [Dirs.LLDP], keyed by interface name.
const (
	// NeighbourStatus has values of type status.Neighbour.
	NeighbourStatus = "neighbour-status"
	// MalformedLLDP counts the LLDP frames that were skipped in this boot.
	MalformedLLDP pubsub.Topic[uint64] = "malformed-lldp"
)

// LLDP is the store in which nim publishes what it hears from switches. Any host on a LAN can change its content. So it is under
// Runtime, which spares the flash, and apart from nim's other stores, whose changes wake zedrouter.
func (d Dirs) LLDP() pubsub.Store {
	return pubsub.Store{Dir: filepath.Join(d.Runtime, Nim, "lldp")}
}

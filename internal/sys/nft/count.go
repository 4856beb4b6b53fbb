package nft

import (
	"encoding/binary"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

const (
	// CountsPrefix begins the names of the sets in which rules count packets by a key. Their elements do not expire.
	CountsPrefix = "counts_"
	maxCounts    = 1 << 16
)

func countsSetAttrs(attrs []byte) []byte {
	return nest(number(attrs, unix.NFTA_SET_FLAGS, unix.NFT_SET_EVAL), unix.NFTA_SET_DESC, number(nil, unix.NFTA_SET_DESC_SIZE, maxCounts))
}

// Count counts the packet for its key in a set of counts. It does not match if the set is full.
func (s Set) Count(key ...Field) Expr { return s.update(key, &expr.Counter{}) }

// Counts returns the packets for each key of a set of counts.
func (d *Driver) Counts(s Set) (map[string]uint64, error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	counts := map[string]uint64{}
	return counts, d.socket.readElements(s.Family, s.Name, func(element []byte) {
		if key := kernel.Attribute(element, unix.NFTA_SET_ELEM_KEY, unix.NFTA_DATA_VALUE); len(key) == int(s.keyType().Bytes) {
			counts[string(key)] = counted(kernel.Attribute(element, unix.NFTA_SET_ELEM_EXPR))
		}
	})
}

// counted returns the packet count of a counter expression, and zero for any other expression.
func counted(step []byte) uint64 {
	if count := kernel.Attribute(step, unix.NFTA_EXPR_DATA, unix.NFTA_COUNTER_PACKETS); textAt(step, unix.NFTA_EXPR_NAME) == "counter" && len(count) == 8 {
		return binary.BigEndian.Uint64(count)
	}
	return 0
}

// Count adds up the packets that the counters of a chain have seen.
func (d *Driver) Count(f Family, chain string) (packets uint64, err error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	rules, err := d.socket.readRules(f, chain)
	for _, rule := range rules[chain] {
		for _, step := range kernel.Attributes(rule.code) {
			packets += counted(step)
		}
	}
	return packets, err
}

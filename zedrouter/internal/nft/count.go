package nft

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/kernel"
)

// Count adds up the packets that the counters of a chain have seen.
func (d *Driver) Count(f Family, chain string) (packets uint64, err error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	filter := text(text(nil, unix.NFTA_RULE_TABLE, tableName), unix.NFTA_RULE_CHAIN, chain)
	err = d.socket.list(unix.NFT_MSG_GETRULE, unix.NLM_F_DUMP, f, filter, func(_ Family, attrs []byte) {
		for _, step := range kernel.Attributes(kernel.Attribute(attrs, unix.NFTA_RULE_EXPRESSIONS)) {
			if count := kernel.Attribute(step, unix.NFTA_EXPR_DATA, unix.NFTA_COUNTER_PACKETS); textAt(step, unix.NFTA_EXPR_NAME) == "counter" && len(count) == 8 {
				packets += binary.BigEndian.Uint64(count)
			}
		}
	})
	return packets, err
}

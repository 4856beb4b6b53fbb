package kernel

import (
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// LinkCounters is the beginning of the kernel's rtnl_link_stats64.
type LinkCounters struct {
	RxPackets, TxPackets, RxBytes, TxBytes, RxErrors, TxErrors, RxDropped, TxDropped uint64
}

const (
	statsHeaderSize = 12
	linkStats64     = 1 // IFLA_STATS_LINK_64
	// listStatsFrom is the number of links from which one listing is faster than a request for each link.
	listStatsFrom = 64
)

// statsHeader is the kernel's if_stats_msg, which asks for the counters of the link with this index.
type statsHeader int

func (statsHeader) Len() int { return statsHeaderSize }

func (index statsHeader) Serialize() []byte {
	return binary.NativeEndian.AppendUint32(binary.NativeEndian.AppendUint32(make([]byte, 4), uint32(index)), 1<<(linkStats64-1))
}

// Counters reads the counters of the links with these indexes, and leaves out each link that does not exist.
func (c *Conn) Counters(indexes ...int) (map[int]LinkCounters, error) {
	found, wanted := make(map[int]LinkCounters, len(indexes)), make(map[int]bool, len(indexes))
	for _, index := range indexes {
		wanted[index] = true
	}
	note := func(message []byte) {
		if index, stats := nativeInt32(message[4:]), Attribute(message[statsHeaderSize:], linkStats64); wanted[index] && len(stats) >= 8*8 {
			word := func(i int) uint64 { return binary.NativeEndian.Uint64(stats[8*i:]) }
			found[index] = LinkCounters{word(0), word(1), word(2), word(3), word(4), word(5), word(6), word(7)}
		}
	}
	if len(wanted) >= listStatsFrom {
		// A listing that a change has interrupted may lack links. The loop below asks for those, and reports a lasting error.
		_ = c.dump(unix.RTM_GETSTATS, note, statsHeader(0))
	}
	for index := range wanted {
		if _, listed := found[index]; listed {
			continue
		}
		messages, err := c.request(unix.RTM_GETSTATS, 0, statsHeader(index)).Execute(unix.NETLINK_ROUTE, unix.RTM_NEWSTATS)
		if err != nil && !errors.Is(err, unix.ENODEV) {
			return nil, fmt.Errorf("read the counters of link %d: %w", index, err)
		}
		for _, message := range messages {
			note(message)
		}
	}
	return found, nil
}

// LinkIndex returns the index of the link with this name.
func (c *Conn) LinkIndex(name string) (int, error) {
	link, err := c.readLink(linkKey{name: name})
	if err != nil {
		return 0, fmt.Errorf("read link %s: %w", name, err)
	}
	return link.Index, nil
}

package nft

import (
	"encoding/binary"
	"errors"
	"time"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

const (
	// RecentPrefix begins the names of the sets in which rules note recent traffic, for a reader that polls.
	RecentPrefix = "recent_"
	// RecentTimeout is when an element of such a set expires, so that the reader never has to delete one.
	RecentTimeout = 15 * time.Second
	// recentGCInterval is how often the kernel frees expired elements. Its default would wake an idle node every second.
	recentGCInterval = 10 * time.Second
)

func recentSetAttrs(attrs []byte) []byte {
	attrs = number(attrs, unix.NFTA_SET_FLAGS, unix.NFT_SET_EVAL|unix.NFT_SET_TIMEOUT)
	attrs = attr(attrs, unix.NFTA_SET_TIMEOUT, binary.BigEndian.AppendUint64(nil, uint64(RecentTimeout.Milliseconds())))
	attrs = number(attrs, unix.NFTA_SET_GC_INTERVAL, uint32(recentGCInterval.Milliseconds()))
	return nest(attrs, unix.NFTA_SET_DESC, number(nil, unix.NFTA_SET_DESC_SIZE, maxCounts))
}

// Enlist is [Set.Count], but does not put off the element's expiry. [Set.Has] also counts the packet for an element that it finds.
func (s Set) Enlist(key ...Field) Expr { return s.write(unix.NFT_DYNSET_OP_ADD, key, &expr.Counter{}) }

// RecentElement is an element with a counter, in a set of recent traffic.
type RecentElement struct {
	// Key has each part padded to four bytes. Its memory is reused.
	Key            []byte
	Packets, Bytes uint64
	// Age is the time since [Set.Enlist] has added the element, or since [Set.Count] has last counted in it.
	Age time.Duration
}

// Recent lists a set of recent traffic. A set that does not exist is empty. While rules add to a large set, a listing may repeat
// or skip an element.
func (r *Reader) Recent(table string, s Set, visit func(RecentElement)) error {
	r.socket.table = table
	return kernel.IgnoreAbsent(r.socket.readElements(s.Family, s.Name, func(element []byte) {
		counter := kernel.Attribute(element, unix.NFTA_SET_ELEM_EXPR, unix.NFTA_EXPR_DATA)
		visit(RecentElement{
			Key:     kernel.Attribute(element, unix.NFTA_SET_ELEM_KEY, unix.NFTA_DATA_VALUE),
			Packets: longNumberAt(counter, unix.NFTA_COUNTER_PACKETS), Bytes: longNumberAt(counter, unix.NFTA_COUNTER_BYTES),
			Age: RecentTimeout - time.Duration(longNumberAt(element, unix.NFTA_SET_ELEM_EXPIRATION))*time.Millisecond,
		})
	}))
}

func longNumberAt(data []byte, path ...int) uint64 {
	if payload := kernel.Attribute(data, path...); len(payload) == 8 {
		return binary.BigEndian.Uint64(payload)
	}
	return 0
}

// KernelLacks reports whether the kernel refuses the objects as it does when it lacks an option. It tries them in a transaction that is never
// committed. The objects must include their table.
func KernelLacks(objects ...*Object) bool {
	s, err := dial("trial")
	if err != nil {
		return false
	}
	defer unix.Close(s.fd)
	t := &transaction{socket: s, dryRun: true}
	for _, o := range objects {
		t.current++
		t.put(nil, o)
	}
	return meansMissingOption(errors.Join(t.commit(len(objects))...))
}

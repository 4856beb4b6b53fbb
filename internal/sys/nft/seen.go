package nft

import (
	"bytes"
	"encoding/binary"
	"errors"
	"time"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

const (
	// SeenPrefix begins the names of the sets that the kernel fills as packets pass.
	SeenPrefix  = "seen_"
	seenTimeout = 24 * time.Hour
	maxSeen     = 1 << 14
)

func seenSetAttrs(attrs []byte) []byte {
	attrs = number(attrs, unix.NFTA_SET_FLAGS, unix.NFT_SET_EVAL|unix.NFT_SET_TIMEOUT)
	attrs = attr(attrs, unix.NFTA_SET_TIMEOUT, binary.BigEndian.AppendUint64(nil, uint64(seenTimeout.Milliseconds())))
	return nest(attrs, unix.NFTA_SET_DESC, number(nil, unix.NFTA_SET_DESC_SIZE, maxSeen))
}

// Remember puts the key in a set that rules fill. It does not match if the set is full.
func (s Set) Remember(key ...Field) Expr { return s.update(key) }

// update adds the key to the set if it is missing, and evaluates the expressions that its element has.
func (s Set) update(key []Field, ofElement ...expr.Any) Expr {
	return s.write(unix.NFT_DYNSET_OP_UPDATE, key, ofElement...)
}

func (s Set) write(operation uint32, key []Field, ofElement ...expr.Any) Expr {
	e := s.withKey(key, &expr.Dynset{SrcRegKey: unix.NFT_REG_1, SetName: s.Name, Operation: operation, Exprs: ofElement})
	e[0].needs[0] = need{writtenSet: s.Name}
	return e
}

// Metered matches as long as the packets with the key come no faster than this. The set is one that
// rules fill, and has a token bucket for each key.
func (s Set) Metered(perSecond, burst uint32, key ...Field) Expr {
	metered := s.update(key, &expr.Limit{Type: expr.LimitTypePkts, Rate: uint64(perSecond), Unit: expr.LimitTimeSecond, Burst: burst})
	metered[0].needs = append(metered[0].needs, need{kernelOption: "CONFIG_NFT_LIMIT"})
	return metered
}

// SeenElement is an element of a set that rules fill.
type SeenElement struct {
	// Key has each part padded to four bytes.
	Key []byte
	// Age is the time since a packet last had the key.
	Age time.Duration
}

// Seen lists a set that rules fill.
func (d *Driver) Seen(s Set) (elements []SeenElement, err error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	err = d.socket.readElements(s.Family, s.Name, func(element []byte) {
		seen := SeenElement{Key: bytes.Clone(kernel.Attribute(element, unix.NFTA_SET_ELEM_KEY, unix.NFTA_DATA_VALUE))}
		if left := kernel.Attribute(element, unix.NFTA_SET_ELEM_EXPIRATION); len(left) == 8 {
			seen.Age = seenTimeout - time.Duration(binary.BigEndian.Uint64(left))*time.Millisecond
		}
		elements = append(elements, seen)
	})
	return elements, err
}

// Forget deletes elements of a set that rules fill. If one of them has expired meanwhile, it deletes none.
func (d *Driver) Forget(s Set, elements []SeenElement) error {
	if len(elements) == 0 {
		return nil
	}
	d.mutex.Lock()
	defer d.mutex.Unlock()
	t := d.begin(1)
	for _, seen := range elements {
		t.delete(s.Element(seen.Key))
	}
	return errors.Join(t.commit(1)...)
}

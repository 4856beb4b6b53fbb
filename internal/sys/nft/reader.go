package nft

import (
	"bytes"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

var (
	errInterrupted = errors.New("the ruleset has changed while it was listed")
	errStopped     = errors.New("the listing was stopped")
)

// Reader reads the objects of any program's tables, as netlink attributes. The attributes that a callback gets are reused afterwards.
type Reader struct{ socket *socket }

// OpenReader returns a reader with a socket of its own.
func OpenReader() (*Reader, error) {
	s, err := dial("")
	return &Reader{s}, err
}

// Close releases the socket.
func (r *Reader) Close() { _ = unix.Close(r.socket.fd) }

// Chains lists all chains. It returns an error if the listing may have skipped some.
func (r *Reader) Chains(visit func(f Family, attrs []byte)) error {
	err := r.socket.list(unix.NFT_MSG_GETCHAIN, unix.NLM_F_DUMP, 0, nil, visit)
	if err == nil && r.socket.interrupted {
		return errInterrupted
	}
	return err
}

// Chain reads one chain.
func (r *Reader) Chain(f Family, table, name string, visit func(f Family, attrs []byte)) error {
	return r.socket.list(unix.NFT_MSG_GETCHAIN, 0, f, text(text(nil, unix.NFTA_CHAIN_TABLE, table), unix.NFTA_CHAIN_NAME, name), visit)
}

// Rules lists the expressions of each rule of a chain, while visit returns true. If visit stops the listing, Rules returns an error.
func (r *Reader) Rules(f Family, table, chain string, visit func(expressions []byte) bool) error {
	filter := text(text(nil, unix.NFTA_RULE_TABLE, table), unix.NFTA_RULE_CHAIN, chain)
	err := r.socket.list(unix.NFT_MSG_GETRULE, unix.NLM_F_DUMP, f, filter, func(_ Family, attrs []byte) {
		r.socket.stopped = r.socket.stopped || !visit(kernel.Attribute(attrs, unix.NFTA_RULE_EXPRESSIONS))
	})
	if r.socket.stopped {
		// Only closing its socket ends a listing.
		if next, dialErr := dial(""); dialErr == nil {
			r.Close()
			r.socket = next
		}
	}
	return err
}

// Table reads one table.
func (r *Reader) Table(f Family, name string) ([]byte, error) {
	return r.get(unix.NFT_MSG_GETTABLE, f, text(nil, unix.NFTA_TABLE_NAME, name))
}

// Set reads one set, without its elements.
func (r *Reader) Set(f Family, table, name string) ([]byte, error) {
	return r.get(unix.NFT_MSG_GETSET, f, text(text(nil, unix.NFTA_SET_TABLE, table), unix.NFTA_SET_NAME, name))
}

// Element reads the element of a set that has a key, or whose interval contains the key. The error is [unix.ENOENT] if there is none.
func (r *Reader) Element(f Family, table, set string, key []byte) ([]byte, error) {
	element := nest(nil, unix.NFTA_LIST_ELEM, nest(nil, unix.NFTA_SET_ELEM_KEY, attr(nil, unix.NFTA_DATA_VALUE, key)))
	filter := text(text(nil, unix.NFTA_SET_ELEM_LIST_TABLE, table), unix.NFTA_SET_ELEM_LIST_SET, set)
	attrs, err := r.get(unix.NFT_MSG_GETSETELEM, f, nest(filter, unix.NFTA_SET_ELEM_LIST_ELEMENTS, element))
	return kernel.Attribute(attrs, unix.NFTA_SET_ELEM_LIST_ELEMENTS, unix.NFTA_LIST_ELEM), err
}

func (r *Reader) get(kind uint16, f Family, filter []byte) (found []byte, err error) {
	err = r.socket.list(kind, 0, f, filter, func(_ Family, attrs []byte) { found = bytes.Clone(attrs) })
	return found, err
}

package e2e

import (
	"encoding/binary"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// A kernel cannot be made to refuse the deletion of a link or an address. So we intercept each
// sendto call of the node, and refuse in the kernel's place.

var refusable = map[string]uint32{"nothing": 0, "link-deletes": unix.RTM_DELLINK, "address-deletes": unix.RTM_DELADDR}

// refuse WHAT starts the node, if need be, and makes that kind of request fail from now on.
func (s *script) refuse(_ bool, args []string) {
	if s.refused == nil {
		refused := new(atomic.Uint32)
		s.refused = refused
		s.ts.Check(intercept([]uint32{unix.SYS_SENDTO}, func() error { return s.Start() }, func(call systemCall) unix.Errno {
			header := call.memory(call.args[1], 6)
			if kind := uint32(binary.NativeEndian.Uint16(header[4:])); call.args[5] == unix.SizeofSockaddrNetlink && kind != 0 && kind == refused.Load() {
				return unix.EBUSY
			}
			return 0
		}))
	}
	s.refused.Store(refusable[args[0]])
}

package e2e

import (
	"encoding/binary"
	"errors"
	"os"
	"runtime"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A kernel cannot be made to refuse the deletion of a link or an address. So the node is started
// under a seccomp filter that hands us each sendto call, and we refuse in the kernel's place.

var refusable = map[string]uint32{"nothing": 0, "link-deletes": unix.RTM_DELLINK, "address-deletes": unix.RTM_DELADDR}

// refuse WHAT starts the node, if need be, and makes that kind of request fail from now on.
func (s *script) refuse(_ bool, args []string) {
	if s.refused == nil {
		s.refused = new(atomic.Uint32)
		started := make(chan error)
		go func() {
			runtime.LockOSThread() // The filter stays on the thread, which therefore ends here.
			listener, err := interceptSends()
			if err == nil {
				go answerSends(listener, s.refused)
				err = s.Start()
			}
			started <- err
		}()
		s.ts.Check(<-started)
	}
	s.refused.Store(refusable[args[0]])
}

func interceptSends() (int, error) {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_SENDTO, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return 0, os.NewSyscallError("seccomp", errno)
	}
	return int(fd), nil
}

type seccompCall struct {
	id   uint64
	pid  uint32
	_    [20]byte
	args [6]uint64
}

type seccompAnswer struct {
	id    uint64
	_     int64
	errno int32
	flags uint32
}

func answerSends(listener int, refused *atomic.Uint32) {
	defer unix.Close(listener)
	for {
		ready := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		if _, err := unix.Poll(ready, -1); errors.Is(err, unix.EINTR) {
			continue
		}
		if ready[0].Revents&unix.POLLIN == 0 {
			return // No process is left under the filter.
		}
		var call seccompCall
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&call))); errno != 0 {
			continue
		}
		answer := seccompAnswer{id: call.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
		var header [6]byte
		_, _ = unix.ProcessVMReadv(int(call.pid), []unix.Iovec{{Base: &header[0], Len: 6}}, []unix.RemoteIovec{{Base: uintptr(call.args[1]), Len: 6}}, 0)
		if kind := uint32(binary.NativeEndian.Uint16(header[4:])); call.args[5] == unix.SizeofSockaddrNetlink && kind != 0 && kind == refused.Load() {
			answer.errno, answer.flags = -int32(unix.EBUSY), 0
		}
		_, _, _ = unix.Syscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&answer)))
	}
}

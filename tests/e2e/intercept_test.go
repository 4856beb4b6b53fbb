package e2e

import (
	"errors"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// systemCall is the kernel's struct seccomp_notif.
type systemCall struct {
	id     uint64
	thread uint32
	_      uint32
	number uint32
	_      [12]byte
	args   [6]uint64
}

// seccompAnswer is the kernel's struct seccomp_notif_resp.
type seccompAnswer struct {
	id    uint64
	_     int64
	errno int32
	flags uint32
}

// memory reads from the caller. What lies past the end of its mapping is left zero.
func (c systemCall) memory(address uint64, size int) []byte {
	data := make([]byte, size)
	local := unix.Iovec{Base: &data[0]}
	local.SetLen(size)
	_, _ = unix.ProcessVMReadv(int(c.thread), []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(address), Len: size}}, 0)
	return data
}

// intercept runs start under a seccomp filter. Whenever a process that it has started makes one of
// the system calls, decide returns the error for it, or zero to let the kernel carry it out.
func intercept(calls []uint32, start func() error, decide func(systemCall) unix.Errno) error {
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // The filter stays on the thread, which therefore ends here.
		listener, err := installFilter(calls)
		if err == nil {
			go answerCalls(listener, decide)
			err = start()
		}
		started <- err
	}()
	return <-started
}

func installFilter(calls []uint32) (listener int, err error) {
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}
	for _, number := range calls {
		filter = append(filter,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: number, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	// Before Linux 5.19, which has the second flag, a signal can make a call start again and miss its answer.
	for _, flags := range []uintptr{unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER} {
		fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
		if errno == 0 {
			return int(fd), nil
		}
		err = os.NewSyscallError("seccomp", errno)
	}
	return 0, err
}

func answerCalls(listener int, decide func(systemCall) unix.Errno) {
	defer unix.Close(listener)
	for {
		ready := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		if _, err := unix.Poll(ready, -1); errors.Is(err, unix.EINTR) {
			continue
		}
		if ready[0].Revents&unix.POLLIN == 0 {
			return // No process is left under the filter.
		}
		var call systemCall
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&call))); errno != 0 {
			continue
		}
		answer := seccompAnswer{id: call.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
		if errno := decide(call); errno != 0 {
			answer.errno, answer.flags = -int32(errno), 0
		}
		_, _, _ = unix.Syscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&answer)))
	}
}

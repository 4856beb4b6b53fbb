package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
)

func init() { commandSets = append(commandSets, addFreezeCommands) }

func addFreezeCommands(add func(string, int, command)) {
	add("freeze", 1, func(s *script, _ bool, args []string) { s.ts.Check(syscall.Kill(s.pidOf(args[0]), syscall.SIGSTOP)) })
	add("thaw", 1, func(s *script, _ bool, args []string) { s.ts.Check(syscall.Kill(s.pidOf(args[0]), syscall.SIGCONT)) })
}

// pidOf takes the name of a service, or "supervisor".
func (s *script) pidOf(name string) (pid int) {
	for _, service := range s.Status().Services {
		if service.Name == name {
			pid = service.PID
		} else if name == "supervisor" && service.PID != 0 {
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", service.PID))
			_, parent, _ := strings.Cut(string(status), "\nPPid:")
			_, _ = fmt.Sscan(parent, &pid)
		}
	}
	if pid <= 1 {
		s.ts.Fatalf("%s is not running", name)
	}
	return pid
}

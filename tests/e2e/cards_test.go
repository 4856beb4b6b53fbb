package e2e

import (
	"fmt"
	"os"
	"strconv"
	"syscall"

	"github.com/holdfast-edge/holdfast/tests/internal/pcisim"
)

func addCardCommands(add func(string, int, command)) {
	add("card", 2, func(s *script, _ bool, args []string) {
		most, _ := strconv.Atoi(option(args, "most"))
		s.ts.Check(s.hardware().Insert(args[0], args[1], most))
	})
	add("lack", 0, func(s *script, _ bool, args []string) { s.hardware().Restrict(args...) })
	add("hang", 1, func(s *script, _ bool, args []string) { s.hardware().Hang(args[0]) })
	add("release", 0, func(s *script, _ bool, _ []string) { s.hardware().Release() })
	add("kill-helpers", 0, func(s *script, _ bool, _ []string) { s.hardware().KillDaemons() })
	add("writes", 0, func(s *script, _ bool, _ []string) {
		out := s.ts.Stdout()
		for _, write := range s.hardware().Writes() {
			fmt.Fprintln(out, write)
		}
	})
}

// hardware gives the lab a simulated sysfs at its first call, which must come before "start".
func (s *script) hardware() *pcisim.Machine {
	if s.machine != nil {
		return s.machine
	}
	s.machine = pcisim.New()
	programs := s.ts.MkAbs("programs")
	unmount, err := s.machine.Mount(s.Sysfs, programs)
	s.ts.Check(err)
	s.Settings = append(s.Settings, "PATH="+programs+":"+os.Getenv("PATH"))
	s.ts.Setenv("PATH", programs+":"+s.ts.Getenv("PATH"))
	s.ts.Setenv("PCI", s.Sysfs+"/bus/pci/devices")
	s.ts.Defer(func() {
		s.machine.Release()
		s.Stop(syscall.SIGKILL)
		_ = unmount()
	})
	return s.machine
}

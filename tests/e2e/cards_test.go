package e2e

import (
	"fmt"
	"maps"
	"os"
	"strconv"
	"sync"
	"syscall"

	"github.com/holdfast-edge/holdfast/tests/internal/pcisim"
)

func init() { commandSets = append(commandSets, addCardCommands) }

func addCardCommands(add func(string, int, command)) {
	add("card", 2, func(s *script, _ bool, args []string) {
		machine := s.hardware()
		if args[1] != "igb" {
			s.reserve(args[0])
		}
		most, _ := strconv.Atoi(option(args, "most"))
		s.ts.Check(machine.Insert(args[0], args[1], most))
	})
	add("lack", 0, func(s *script, _ bool, args []string) { s.hardware().Restrict(args...) })
	add("vfio-users", 0, func(s *script, _ bool, args []string) { s.hardware().Hold(args...) })
	add("hang", 1, func(s *script, _ bool, args []string) { s.hardware().Hang(args[0]) })
	add("release", 0, func(s *script, _ bool, _ []string) { s.hardware().Release() })
	add("meddle", 3, func(s *script, _ bool, args []string) { s.hardware().Meddle(args[0], args[1], args[2]) })
	add("kill-helpers", 0, func(s *script, _ bool, _ []string) { s.hardware().KillDaemons() })
	add("writes", 0, func(s *script, _ bool, _ []string) {
		out := s.ts.Stdout()
		for _, write := range s.hardware().Writes() {
			fmt.Fprintln(out, write)
		}
	})
}

// reservations has the scenario that uses each accelerator's address.
var reservations = struct {
	*sync.Cond
	holders map[string]*script
}{sync.NewCond(new(sync.Mutex)), map[string]*script{}}

// reserve waits until no other scenario has a card at an address. All nodes see the same processes,
// and each would stop the other's pf_bb_config. Scenarios that share two take them in one order.
func (s *script) reserve(pci string) {
	reservations.L.Lock()
	defer reservations.L.Unlock()
	for reservations.holders[pci] != nil && reservations.holders[pci] != s {
		reservations.Wait()
	}
	reservations.holders[pci] = s
}

func (s *script) endReservations() {
	reservations.L.Lock()
	defer reservations.L.Unlock()
	maps.DeleteFunc(reservations.holders, func(_ string, holder *script) bool { return holder == s })
	reservations.Broadcast()
}

// hardware gives the lab a simulated sysfs at its first call, which must come before "start".
func (s *script) hardware() *pcisim.Machine {
	if s.machine != nil {
		return s.machine
	}
	s.machine = pcisim.New()
	s.ts.Defer(s.endReservations)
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

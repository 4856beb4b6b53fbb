package e2e

import (
	"fmt"
	"os"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
)

func init() {
	commandSets = append(commandSets, func(add func(string, int, command)) { add("netns-of", 2, (*script).netnsOf) })
}

// netnsOf NAME COMMAND... runs a command that prints the path of a namespace in the OS of boot-os. The place ./NAME is then that namespace.
func (s *script) netnsOf(_ bool, args []string) {
	var path strings.Builder
	s.ts.Check(harness.Execute(s.launcher("node"), s.command(args[1:]), &path, s.ts.Stderr()))
	link := s.ts.MkAbs(args[0])
	s.ts.Check(os.RemoveAll(link))
	s.ts.Check(os.Symlink(fmt.Sprintf("/proc/%d/root%s", s.system.init.Process.Pid, strings.TrimSpace(path.String())), link))
}

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/tests/internal/testkubelet"
)

func init() {
	commandSets = append(commandSets, func(add func(string, int, command)) { add("kubelet", 1, (*script).kubeletCommand) })
}

// installKubelet must come before "start". The scenario's own directory is too deep for the path of a socket.
func (s *script) installKubelet() {
	dir, err := os.MkdirTemp("", "kubelet")
	s.ts.Check(err)
	s.KubeletPlugins = filepath.Join(dir, "device-plugins")
	s.kubelet = testkubelet.New(s.KubeletPlugins)
	s.ts.Setenv("PLUGINS", s.KubeletPlugins)
	s.ts.Defer(func() {
		s.kubelet.Stop()
		_ = os.RemoveAll(dir)
	})
}

// kubeletCommand is the command kubelet, which acts on a stand-in for the kubelet.
func (s *script) kubeletCommand(negated bool, args []string) {
	switch verb, args := args[0], args[1:]; {
	case verb == "install":
		s.installKubelet()
	case verb == "start":
		s.ts.Check(s.kubelet.Start(slices.Contains(args, "cut-off")))
	case verb == "stop":
		s.kubelet.Stop()
	case verb == "delete" && len(args) == 1:
		s.kubelet.Delete(args[0])
	case verb == "sees" && len(args) == 1:
		pattern, devices := regexp.MustCompile("(?m)"+args[0]), ""
		s.ts.Check(lab.Eventually(s.patient(), func() error {
			if devices = s.kubelet.Devices(); pattern.MatchString(devices) == negated {
				return fmt.Errorf("the kubelet's devices are:\n%s", devices)
			}
			return nil
		}))
		_, _ = fmt.Fprint(s.ts.Stdout(), devices)
	case verb == "admit" && len(args) >= 3:
		given, err := s.kubelet.Admit(s.patient(), args[0], args[1], args[2:])
		if (err != nil) != negated {
			s.ts.Fatalf("unexpected result: %s%v", given, err)
		}
		_, _ = fmt.Fprint(s.ts.Stdout(), given)
		fmt.Fprintln(s.ts.Stderr(), err)
	default:
		s.ts.Fatalf("usage: kubelet install | start [cut-off] | stop | sees PATTERN | admit POD RESOURCE PCI... | delete POD")
	}
}

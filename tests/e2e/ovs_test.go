package e2e

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/tests/internal/labtest"
)

func init() { commandSets = append(commandSets, addOVSCommands) }

func addOVSCommands(add func(string, int, command)) {
	add("ovs", 1, (*script).ovs)
	add("use", 1, (*script).use)
	add("renumber", 0, (*script).renumber)
}

// ovs start|kill|freeze|thaw [DAEMON...] acts on the node's Open vSwitch.
func (s *script) ovs(_ bool, args []string) {
	switch args[0] {
	case "start":
		s.ts.Check(s.OVS.Start())
	case "kill":
		s.OVS.Kill(args[1:]...)
	case "freeze":
		s.ts.Check(s.OVS.Signal(args[1], syscall.SIGSTOP))
	case "thaw":
		s.ts.Check(s.OVS.Signal(args[1], syscall.SIGCONT))
	default:
		s.ts.Fatalf("ovs cannot %s", args[0])
	}
}

// use NAME turns to another node, which is made the first time. The first node is "first".
func (s *script) use(_ bool, args []string) {
	if s.nodes[args[0]] == nil {
		dir := s.ts.MkAbs(args[0])
		s.ts.Check(os.Mkdir(dir, 0o700))
		l, err := lab.New(dir, harness.Program())
		s.ts.Check(err)
		l.FirstCable, s.nodes[args[0]] = 10*len(s.nodes), l
		s.ts.Defer(func() { _ = l.Close() })
	}
	s.Lab = s.nodes[args[0]]
}

var (
	tableNumber = regexp.MustCompile(`(table=|resubmit\(,)([1-9]\d)\b`)
	ownCookie   = regexp.MustCompile(`cookie=0x6866[[:xdigit:]]{12}`)
)

// renumber turns the flows into those of another release: each table but the first has another
// number, and so each flow another cookie. It is one bundle, so it loses nothing itself.
func (s *script) renumber(bool, []string) {
	run := func(stdin string, args ...string) string {
		var out bytes.Buffer
		command := s.command(append([]string{"ovs-ofctl", "-O", "OpenFlow14", "--no-names"}, args...))
		command.Stdin = strings.NewReader(stdin)
		s.ts.Check(harness.Execute(s.Node, command, &out, s.ts.Stderr()))
		return out.String()
	}
	const ours = "cookie=0x6866000000000000/0xffff000000000000"
	flows := tableNumber.ReplaceAllString(run("", "--no-stats", "dump-flows", "hfovs", ours), "${1}1$2")
	flows = ownCookie.ReplaceAllStringFunc(flows, func(text string) string {
		cookie, _ := strconv.ParseUint(strings.TrimPrefix(text, "cookie="), 0, 64)
		return fmt.Sprintf("cookie=%#x", cookie^1)
	})
	run("delete "+ours+"\n"+flows, "--bundle", "add-flows", "hfovs", "-")
}

// App looks on the other nodes too.
func (s *script) App(name string) (status.App, error) {
	app, err := labtest.App(s.Lab, name)
	for _, other := range s.nodes {
		if err != nil {
			app, err = labtest.App(other, name)
		}
	}
	return app, err
}

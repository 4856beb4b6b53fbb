package vm

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/holdfast-edge/holdfast/internal/testkit/seeded"
)

// powerScript is the state of one scenario that runs on the host, with a guest and a disk of its own.
type powerScript struct {
	persist  disk
	hardware hardware
	machine  *machine
	// startup is the shell scripts that each boot runs.
	startup []string
	random  *rand.Rand
	configs ledger
	stream  *stream
	cuts    int
}

type powerKey struct{}

func TestPower(t *testing.T) {
	commands := map[string]func(*testscript.TestScript, bool, []string){}
	for name, run := range map[string]func(*powerScript, *testscript.TestScript, bool, []string){
		"boot":      (*powerScript).boot,
		"guest":     (*powerScript).guest,
		"power-cut": (*powerScript).powerCut,
		"apply":     (*powerScript).apply,
		"stream":    (*powerScript).startStream,
		"recovered": (*powerScript).recovered,
	} {
		commands[name] = func(ts *testscript.TestScript, negated bool, args []string) {
			s := ts.Value(powerKey{}).(*powerScript)
			switch {
			case negated && name != "guest" && name != "recovered":
				ts.Fatalf("%s cannot be negated", name)
			case (name == "boot") != (s.machine == nil):
				ts.Fatalf("a scenario has one boot, before all else in the guest")
			case s.stream != nil && name != "power-cut":
				ts.Fatalf("only power-cut can follow stream")
			}
			run(s, ts, negated, args)
		}
	}
	var files []string
	for name := range strings.SplitSeq(*power, ",") {
		files = append(files, scenarioFiles(t, filepath.Join("testdata/power", name+".txtar"))...)
	}
	seed := seeded.Seed(t)
	// testscript runs scenarios in parallel, and one guest is all that a small machine can carry.
	var oneGuest sync.Mutex
	testscript.Run(t, testscript.Params{Files: files, Cmds: commands, RequireExplicitExec: true, Setup: func(env *testscript.Env) error {
		oneGuest.Lock()
		env.Defer(oneGuest.Unlock)
		persist, err := newDisk(env.WorkDir)
		s := &powerScript{persist: persist, random: rand.New(rand.NewPCG(seed, 0))}
		env.Defer(func() {
			if s.machine != nil {
				s.machine.close()
			}
		})
		env.Values[powerKey{}] = s
		env.Setenv("POWER", filepath.Join(tree, "tests/vm/testdata/power"))
		return err
	}})
}

// boot [-sriov] FILE... starts the guest. These shell scripts run in it now, and after each power cut.
// With -sriov it has sriovDevices.
func (s *powerScript) boot(ts *testscript.TestScript, _ bool, files []string) {
	if len(files) > 0 && files[0] == "-sriov" {
		s.hardware, files = sriovHardware, files[1:]
	}
	for _, file := range files {
		s.startup = append(s.startup, ts.ReadFile(file))
	}
	s.powerOn(ts)
}

func (s *powerScript) powerOn(ts *testscript.TestScript) {
	var err error
	s.machine, err = boot(s.persist, s.hardware)
	ts.Check(err)
	for _, script := range s.startup {
		if output, err := s.machine.run("set -e\n" + script); err != nil {
			ts.Fatalf("startup: %v\n%s", err, output)
		}
	}
}

// guest COMMAND... runs a command in the guest. All that it prints is stdout.
func (s *powerScript) guest(ts *testscript.TestScript, negated bool, args []string) {
	if len(args) == 0 {
		ts.Fatalf("guest needs a command")
	}
	output, err := s.machine.run(quote(args...))
	fmt.Fprintf(ts.Stdout(), "%s", output)
	expect(ts, negated, err)
}

// power-cut kills the machine, and boots a new one on its disk.
func (s *powerScript) powerCut(ts *testscript.TestScript, _ bool, _ []string) {
	if s.stream == nil {
		s.machine.cutPower()
	} else {
		ts.Check(s.stream.cut())
		ts.Logf("cut during config %d, with %d acknowledged", s.configs.sent, s.configs.acknowledged)
		s.stream = nil
	}
	s.cuts++
	s.machine.close()
	s.powerOn(ts)
}

// apply applies the next numbered config, and waits for the node to converge.
func (s *powerScript) apply(ts *testscript.TestScript, _ bool, _ []string) {
	ts.Check(s.configs.applyNext(s.machine, true))
}

// stream applies numbered configs until the power is cut. It returns at a random moment.
func (s *powerScript) startStream(ts *testscript.TestScript, _ bool, _ []string) {
	var err error
	s.stream, err = startStream(s.machine, &s.configs, s.cuts, s.random)
	ts.Check(err)
}

// recovered checks that the node is on the last acknowledged config or a later one, whole.
// The verdict is stdout.
func (s *powerScript) recovered(ts *testscript.TestScript, negated bool, _ []string) {
	number, err := checkRecovery(s.machine, s.configs)
	if err == nil {
		fmt.Fprintf(ts.Stdout(), "the node is on config %d\n", number)
	} else {
		fmt.Fprintln(ts.Stdout(), err)
	}
	if err != nil && !negated && !errors.Is(err, errNoAnswer) {
		log, _ := s.machine.run("tail -n 40 /run/node.log")
		ts.Logf("the node's log ends:\n%s", log)
	}
	expect(ts, negated, err)
}

// expect never takes a guest that has stopped for the failure that a scenario wants.
func expect(ts *testscript.TestScript, failure bool, err error) {
	if (err != nil) != failure || errors.Is(err, errNoAnswer) {
		ts.Fatalf("unexpected result: %v", err)
	}
}

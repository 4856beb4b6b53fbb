package e2e

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/tests/internal/labtest"
	"github.com/holdfast-edge/holdfast/tests/internal/pcisim"
	"github.com/holdfast-edge/holdfast/tests/internal/testfleet"
	"github.com/holdfast-edge/holdfast/tests/internal/testkubelet"
)

// script is the state of one scenario. CONTRIBUTING.md lists the commands.
type script struct {
	*lab.Lab
	ts            *testscript.TestScript
	conversations map[string]*lab.Conversation
	streams       map[string]func() string
	refused       *atomic.Uint32
	disk          *faultyDisk
	machine       *pcisim.Machine
	containers    *containerRuntime
	system        *nodeOS
	controller    *testfleet.Controller
	kubelet       *testkubelet.Kubelet
	nodes         map[string]*lab.Lab
	// atEnd adds a check that fails the scenario when that has run.
	atEnd func(check func() error)
}

// command is a script command. It gets at least as many arguments as it is registered with.
type command func(s *script, negated bool, args []string)

// commandSets has a function from each file that defines script commands.
var commandSets []func(add func(name string, least int, run command))

type scriptKey struct{}

var scenarios = flag.String("scenarios", "testdata", "the directory of the scenarios to run")

// backendWord, in a scenario's files, makes it one of the suite that runs on each back end.
const backendWord = "BACKEND"

func TestScenarios(t *testing.T) { runScenarios(t, config.Linux, "") }

func TestScenariosOnOVS(t *testing.T) { runScenarios(t, config.OVS, backendWord) }

func scenariosIn(dir, word string) []string {
	files, _ := filepath.Glob(filepath.Join(dir, "*.txtar"))
	return slices.DeleteFunc(files, func(file string) bool {
		text, _ := os.ReadFile(file)
		return !strings.Contains(string(text), word)
	})
}

// chooseBackend also drops the lines that end in a note that they are for the other one.
func chooseBackend(dir string, backend config.Backend) (err error) {
	others := regexp.MustCompile(`(?m)^.*# only on ` + map[config.Backend]string{config.Linux: "ovs", config.OVS: "linux"}[backend] + `\n`)
	files, _ := filepath.Glob(filepath.Join(dir, "*.yaml"))
	for _, file := range files {
		text, readErr := os.ReadFile(file)
		err = errors.Join(err, readErr, os.WriteFile(file, []byte(strings.ReplaceAll(others.ReplaceAllString(string(text), ""), backendWord, string(backend))), 0o600))
	}
	return err
}

func runScenarios(t *testing.T, backend config.Backend, word string) {
	testscript.Run(t, scenarioParams(backend, scenariosIn(*scenarios, word)))
}

func scenarioParams(backend config.Backend, files []string) testscript.Params {
	holds := func(condition string) (bool, error) {
		if condition == string(config.Linux)+"-backend" || condition == string(config.OVS)+"-backend" {
			return condition == string(backend)+"-backend", nil
		}
		return kernelHas(condition)
	}
	commands := map[string]func(*testscript.TestScript, bool, []string){}
	add := func(name string, least int, run command) {
		commands[name] = func(ts *testscript.TestScript, negated bool, args []string) {
			if len(args) < least {
				ts.Fatalf("%s needs %d arguments", name, least)
			}
			s := ts.Value(scriptKey{}).(*script)
			s.ts = ts
			run(s, negated, args)
		}
	}
	for _, addSet := range commandSets {
		addSet(add)
	}
	root, _ := filepath.Abs("../..")
	return testscript.Params{Files: files, Cmds: commands, Condition: holds, RequireExplicitExec: true, Setup: func(env *testscript.Env) error {
		l, err := lab.New(env.WorkDir, cmp.Or(env.Getenv("PROGRAM"), harness.Program()))
		if err = errors.Join(err, chooseBackend(env.WorkDir, backend)); err != nil {
			return err
		}
		checks := []func() error{harness.WatchMachineDirs()}
		env.Defer(func() {
			if test, ok := env.T().(interface{ Failed() bool }); ok && test.Failed() {
				env.T().Log("the node's log ends:\n" + harness.LogTail(l))
			}
			err := l.Close()
			for _, check := range checks {
				err = errors.Join(err, check())
			}
			if err != nil {
				env.T().Fatal(err)
			}
		})
		atEnd := func(check func() error) { checks = append(checks, check) }
		env.Values[scriptKey{}] = &script{Lab: l, atEnd: atEnd, nodes: map[string]*lab.Lab{"first": l}, conversations: map[string]*lab.Conversation{}, streams: map[string]func() string{}}
		env.Vars = append(env.Vars, l.Environment()...)
		env.Vars = append(env.Vars, "SAMPLES="+root+"/tests/samples", "EXAMPLES="+root+"/examples", "NODE="+string(l.Node),
			"PATH="+filepath.Dir(harness.Program())+":"+os.Getenv("PATH"))
		return nil
	}}
}

// The built-in commands stop and skip end a scenario early, as a success.
func TestScenariosRunToTheirEnd(t *testing.T) {
	files, _ := filepath.Glob(filepath.Join(*scenarios, "*.txtar"))
	for _, file := range files {
		text, err := os.ReadFile(file)
		if line := regexp.MustCompile(`(?m)^(\[.*\] *)?(stop|skip)\b.*`).Find(text); line != nil || err != nil {
			t.Errorf("%s: %s %v", file, line, err)
		}
	}
}

func init() { commandSets = append(commandSets, addNodeCommands) }

func addNodeCommands(add func(string, int, command)) {
	add("plug", 1, func(s *script, _ bool, args []string) { s.plug(args[0]) })
	add("start", 0, func(s *script, _ bool, args []string) {
		if s.controller != nil {
			args = slices.Concat(s.controller.Flags, args)
		}
		s.ts.Check(s.Start(args...))
	})
	add("halt", 1, func(s *script, _ bool, args []string) { s.Stop(signals[args[0]]) })
	add("signal", 2, func(s *script, _ bool, args []string) {
		if s.system != nil {
			s.ts.Fatalf("after boot-os the status has the PIDs of another namespace")
		}
		s.ts.Check(labtest.Signal(s.patient(), s.Lab, signals[args[0]], args[1:]...))
	})
	add("reboot", 0, func(s *script, _ bool, _ []string) {
		s.powerOffOS()
		if s.ts.Check(s.Reboot()); s.machine != nil {
			s.machine.Reboot()
		}
		if s.containers != nil {
			s.ts.Check(s.containers.rebooted())
		}
	})
	add("converge", 0, func(s *script, _ bool, _ []string) { s.converge() })
	add("push", 1, func(s *script, _ bool, args []string) {
		s.plug(args[0])
		s.on(false, append([]string{"node", "holdfast", "apply", "--timeout=" + patience.String()}, args...))
		s.converge()
	})
	add("holdfast", 0, func(s *script, negated bool, args []string) {
		s.on(negated, append([]string{"node", "holdfast"}, args...))
	})
	add("exits", 2, (*script).exits)
	add("on", 2, (*script).on)
	add("until", 3, (*script).until)
	add("refuse", 1, (*script).refuse)
	add("leases", 1, func(s *script, _ bool, args []string) {
		var err error
		s.LeaseTime, err = time.ParseDuration(args[0])
		s.ts.Check(err)
	})
	add("repaired", 3, (*script).repaired)
	add("snapshot", 1, func(s *script, _ bool, args []string) {
		snapshot, err := harness.Snapshot(s.Lab)
		s.ts.Check(err)
		s.ts.Check(os.WriteFile(s.ts.MkAbs(args[0]), []byte(snapshot), 0o600))
	})
	add("edit", 4, func(s *script, _ bool, args []string) {
		text := s.ts.ReadFile(args[0])
		changed := strings.NewReplacer(args[2:]...).Replace(text)
		if changed == text {
			s.ts.Fatalf("nothing in %s is replaced", args[0])
		}
		s.ts.Check(os.WriteFile(s.ts.MkAbs(args[1]), []byte(changed), 0o600))
	})
}

var signals = map[string]syscall.Signal{"KILL": syscall.SIGKILL, "TERM": syscall.SIGTERM, "STOP": syscall.SIGSTOP}

func (s *script) within(limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	s.ts.Defer(cancel)
	return ctx
}

func (s *script) patient() context.Context { return s.within(patience) }

func (s *script) plug(file string) {
	document, err := config.Read(file, strings.NewReader(s.ts.ReadFile(file)))
	s.ts.Check(err)
	s.ts.Check(s.Plug(document.Config))
}

// converge also sets variables such as ip_web, for the first interface of each app.
func (s *script) converge() {
	now, err := s.Converge(s.patient())
	s.ts.Check(err)
	set := func(prefix, name, value string) { s.ts.Setenv(prefix+"_"+strings.ReplaceAll(name, "-", "_"), value) }
	for _, n := range now.Networks {
		set("bridge", n.Name, n.Bridge)
	}
	for _, port := range now.Ports {
		set("holder", port.Name, port.Link())
	}
	for _, app := range now.Apps {
		if len(app.Interfaces) > 0 {
			set("ip", app.Name, app.Interfaces[0].IP.String())
			set("ip6", app.Name, app.Interfaces[0].IP6.String())
			set("mac", app.Name, app.Interfaces[0].MAC.String())
			set("link", app.Name, app.Interfaces[0].HostInterface)
		}
	}
}

// place is node, outside, an app's name, or the path of a namespace.
func (s *script) place(name string) lab.Place {
	switch {
	case name == "node":
		return s.Node
	case name == "outside":
		return s.Outside
	case strings.Contains(name, "/"):
		return lab.Place(s.ts.MkAbs(name))
	}
	app, err := s.App(name)
	s.ts.Check(err)
	return lab.Place(app.Netns)
}

func (s *script) command(args []string) *exec.Cmd {
	command := exec.Command(args[0], args[1:]...)
	if args[0] == "holdfast" {
		command = s.Command(args[1:]...)
	}
	command.Dir = s.ts.MkAbs(".")
	command.Env = s.Command().Env
	command.Env = append(command.Env, "PATH="+s.ts.Getenv("PATH"))
	return command
}

// launcher returns what starts commands in a place. On the node that is the OS of boot-os, if there is one.
func (s *script) launcher(place string) lab.Launcher {
	if place == "node" && s.Launcher != nil {
		return s.Launcher
	}
	return s.place(place)
}

// on PLACE COMMAND... runs a command there.
func (s *script) on(negated bool, args []string) {
	if err := harness.Execute(s.launcher(args[0]), s.command(args[1:]), s.ts.Stdout(), s.ts.Stderr()); (err != nil) != negated {
		s.ts.Fatalf("unexpected result: %v", err)
	}
}

// exits STATUS ARGS... runs holdfast, which must end with that status.
func (s *script) exits(_ bool, args []string) {
	err := harness.Execute(s.launcher("node"), s.command(append([]string{"holdfast"}, args[1:]...)), s.ts.Stdout(), s.ts.Stderr())
	if err == nil || err.Error() != "exit status "+args[0] {
		s.ts.Fatalf("unexpected result: %v", err)
	}
}

// repaired SERVICE PLACE COMMAND... makes a change, which the service must undo and count.
func (s *script) repaired(_ bool, args []string) {
	repairs := func() uint64 {
		services := s.Status().Services
		return services[slices.IndexFunc(services, func(service status.Service) bool { return service.Name == args[0] })].Repairs
	}
	wanted, err := harness.Snapshot(s.Lab)
	s.ts.Check(err)
	before := repairs()
	s.on(false, args[1:])
	s.ts.Check(lab.Eventually(s.patient(), func() error {
		if repairs() == before {
			return errors.New("no repair is counted")
		}
		now, err := harness.Snapshot(s.Lab)
		if err == nil && now != wanted {
			err = errors.New("not put back:\n" + harness.Difference(wanted, now))
		}
		return err
	}))
	s.converge()
}

// until PATTERN PLACE COMMAND... repeats a command until its output matches, or with ! does not.
func (s *script) until(negated bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	var output strings.Builder
	err := lab.Eventually(s.patient(), func() error {
		output.Reset()
		_ = harness.Execute(s.launcher(args[1]), s.command(args[2:]), &output, &output)
		if pattern.MatchString(output.String()) == negated {
			return context.DeadlineExceeded
		}
		return nil
	})
	_, _ = s.ts.Stdout().Write([]byte(output.String()))
	s.ts.Check(err)
}

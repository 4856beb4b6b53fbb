package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// releasedProgram is built by "make released". A test has no network to fetch its modules with.
const releasedProgram = "../../bin/released/e8800f9/holdfast"

// TestUpgradeAndDowngradeLoseNoPacket runs scenarios in which the node's program is a symbolic link,
// $PROGRAM, that "install" points at $RELEASED or $CURRENT.
func TestUpgradeAndDowngradeLoseNoPacket(t *testing.T) {
	t.Parallel()
	released, err := filepath.Abs(releasedProgram)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(released); errors.Is(err, fs.ErrNotExist) {
		t.Skipf("there is no %s: `make released` builds it, if git has that commit, which a shallow clone does not", released)
	}
	for _, backend := range []config.Backend{config.Linux, config.OVS} {
		t.Run(string(backend), func(t *testing.T) {
			t.Parallel()
			params := scenarioParams(backend, []string{"testdata/upgrade/released.txtar", "testdata/upgrade/many-networks.txtar", "testdata/upgrade/new-keys.txtar", "testdata/upgrade/nat.txtar", "testdata/upgrade/docker.txtar", "testdata/upgrade/forwarding.txtar"})
			setUp := params.Setup
			params.Setup = func(env *testscript.Env) error {
				env.Setenv("PROGRAM", filepath.Join(env.WorkDir, "holdfast"))
				env.Setenv("RELEASED", released)
				env.Setenv("CURRENT", harness.Program())
				return setUp(env)
			}
			testscript.Run(t, params)
		})
	}
}

func init() { commandSets = append(commandSets, addUpgradeCommands) }

func addUpgradeCommands(add func(string, int, command)) { add("install", 1, (*script).install) }

// install FILE stops the services, starts those of another program, and waits until that reports convergence.
func (s *script) install(_ bool, args []string) {
	s.Stop(signals["TERM"])
	link := s.ts.Getenv("PROGRAM")
	s.ts.Check(errors.Join(os.RemoveAll(link), os.Symlink(args[0], link)))
	s.ts.Check(s.Start())
	s.on(false, []string{"node", "holdfast", "status", "--wait=" + patience.String()})
	installed, err := os.Stat(args[0])
	s.ts.Check(err)
	for _, service := range s.Status().Services {
		running, err := os.Stat(fmt.Sprintf("/proc/%d/exe", service.PID))
		if err != nil || !os.SameFile(running, installed) {
			s.ts.Fatalf("%s does not run %s: %v", service.Name, args[0], err)
		}
	}
}

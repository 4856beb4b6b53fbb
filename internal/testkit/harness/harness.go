// Package harness runs a test binary in private namespaces, with holdfast built from this tree.
package harness

import (
	"debug/buildinfo"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/lab"
)

// programVariable names a holdfast binary to test in place of a new build. cnitool must be in the same directory as that binary.
const programVariable = "HOLDFAST_TEST_PROGRAM"

// Program returns the path of the holdfast binary under test.
func Program() string { return os.Getenv(programVariable) }

// Main is the body of a TestMain.
func Main(m *testing.M) { os.Exit(Run(m.Run)) }

// Run runs work in private namespaces, and returns its exit status. The machine's /persist and /run are
// hidden there, and Run fails if anything writes to holdfast's default directories.
func Run(work func() int) int {
	code, err := run(work)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return code
}

func run(work func() int) (int, error) {
	if lab.Isolated() {
		if err := lab.Prepare(); err != nil {
			return 0, err
		}
		if err := HideMachineDirs(); err != nil {
			return 0, err
		}
		checkMachineDirs := WatchMachineDirs()
		code, err := watchForRaces(work)
		return code, errors.Join(err, checkMachineDirs())
	}
	if Program() == "" {
		dir, err := os.MkdirTemp("", "holdfast-build")
		if err != nil {
			return 0, err
		}
		defer os.RemoveAll(dir)
		program := filepath.Join(dir, "holdfast")
		if out, err := exec.Command("go", "build", "-o", dir, "github.com/holdfast-edge/holdfast/cmd/holdfast", "tool").CombinedOutput(); err != nil {
			return 0, fmt.Errorf("build holdfast: %w\n%s", err, out)
		}
		if err := os.Setenv(programVariable, program); err != nil {
			return 0, err
		}
	}
	return lab.Isolate()
}

// watchForRaces runs work, and fails if any program that was built with the race detector has reported a race.
func watchForRaces(work func() int) (int, error) {
	reports := filepath.Join(os.TempDir(), "race")
	if err := os.Setenv("GORACE", "atexit_sleep_ms=0 log_path="+reports); err != nil {
		return 0, err
	}
	code := work()
	files, err := filepath.Glob(reports + ".*")
	for _, file := range files {
		report, _ := os.ReadFile(file)
		err = errors.Join(err, errors.New(string(report)))
	}
	return code, err
}

// NewLab returns a lab that ends with the test, and shows the node's log if the test fails.
func NewLab(t testing.TB) *lab.Lab {
	t.Helper()
	l, err := lab.New(t.TempDir(), Program())
	if err != nil {
		t.Fatal(err)
	}
	checkMachineDirs := WatchMachineDirs()
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the node's log ends:\n%s", LogTail(l))
		}
		if err := errors.Join(l.Close(), checkMachineDirs()); err != nil {
			t.Error(err)
		}
	})
	return l
}

// LogTail returns the end of a node's log.
func LogTail(l *lab.Lab) string {
	log, _ := os.ReadFile(l.LogPath)
	return string(log[max(len(log)-4000, 0):])
}

// Execute runs a command in a place's namespace, and waits for the command to exit.
func Execute(place lab.Launcher, command *exec.Cmd, stdout, stderr io.Writer) error {
	command.Stdout, command.Stderr = stdout, stderr
	if err := place.Start(command); err != nil {
		return err
	}
	return command.Wait()
}

// WatchesForRaces reports whether the program under test was built with the race detector.
func WatchesForRaces() bool {
	info, err := buildinfo.ReadFile(Program())
	return err == nil && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

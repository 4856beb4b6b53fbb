package e2e

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
)

func TestTheMachinesDirectoriesAreHidden(t *testing.T) {
	for _, dir := range []string{"/", "/persist", "/run"} {
		var fs unix.Statfs_t
		if err := unix.Statfs(dir, &fs); err != nil || fs.Type != unix.TMPFS_MAGIC {
			t.Errorf("%s is not the harness's own: file system %#x, %v", dir, fs.Type, err)
		}
	}
}

// The test starts itself again under a harness of its own, and there forgets to name a lab's directories.
func TestAWriteToTheDefaultDirectoriesFailsTheRun(t *testing.T) {
	const variable = "HOLDFAST_TEST_FORGETFUL"
	if os.Getenv(variable) != "" {
		if TestTheMachinesDirectoriesAreHidden(t); t.Failed() {
			return
		}
		apply := exec.Command(harness.Program(), "apply", "--no-wait", "-")
		apply.Env, apply.Stdin = []string{}, strings.NewReader("{version: 1, ports: [name: eth0]}")
		if output, err := apply.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		return
	}
	inner := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	inner.Env = append(os.Environ(), variable+"=1")
	output, err := inner.CombinedOutput()
	if err == nil || !strings.Contains(string(output), "/persist/holdfast/requests/config/log.jsonl") {
		t.Errorf("the write is not reported: %v\n%s", err, output)
	}
	if _, err := os.Stat("/persist/holdfast"); !os.IsNotExist(err) {
		t.Errorf("the write has left its harness: %v", err)
	}
}

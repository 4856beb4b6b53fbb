// Package vm tests holdfast on Debian's kernel in QEMU, for what namespaces cannot show: kernel
// features that this machine may lack, a real disk, and power cuts. It needs no root, and no KVM.
package vm

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"
)

var patience = flag.Duration("patience", 5*time.Minute, "how long a boot, or one test or command in the guest, may take")

// tree is the root of the repository, and programs the directory of those built for the guest.
var tree, programs string

func TestMain(m *testing.M) {
	var err error
	if tree, err = realPath("../.."); err == nil {
		programs, err = os.MkdirTemp("", "holdfast-vm")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(programs)
	m.Run()
}

// The built-in commands stop and skip end a scenario early, as a success.
func TestNoScenarioEndsEarly(t *testing.T) {
	early := regexp.MustCompile(`(?m)^(\[.*\] *)?(stop|skip)\b.*`)
	for _, file := range scenarioFiles(t, "testdata/*/*.txtar") {
		text, err := os.ReadFile(file)
		if line := early.Find(text); line != nil || err != nil {
			t.Errorf("%s: %s %v", file, line, err)
		}
	}
}

func scenarioFiles(t *testing.T, pattern string) []string {
	t.Helper()
	files, _ := filepath.Glob(pattern)
	if len(files) == 0 {
		t.Fatalf("no scenario matches %s", pattern)
	}
	return files
}

// realPath has no symbolic links, which would lead elsewhere in the guest.
func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

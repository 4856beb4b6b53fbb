package vm

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// findTool also looks where only root's PATH leads.
func findTool(name string) (string, error) {
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed; run 'make packages'", name)
}

// runTool runs a program of the host in dir, and returns its standard output.
func runTool(dir string, stdin []byte, name string, args ...string) ([]byte, error) {
	path, err := findTool(name)
	if err != nil {
		return nil, err
	}
	var stderr bytes.Buffer
	command := exec.Command(path, args...)
	command.Dir, command.Stdin, command.Stderr = dir, bytes.NewReader(stdin), &stderr
	command.Env = append(os.Environ(), "LC_ALL=C", "CGO_ENABLED=0")
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w\n%s", name, strings.Join(args, " "), err, &stderr)
	}
	return output, nil
}

// buildPrograms builds what the guest runs, and returns its directory.
var buildPrograms = sync.OnceValues(func() (string, error) {
	// "go test" reuses a result until something changes that the test itself has looked at.
	err := filepath.WalkDir(tree, func(path string, _ fs.DirEntry, err error) error {
		if path == filepath.Join(tree, ".git") || path == filepath.Join(tree, "bin") {
			return fs.SkipDir
		}
		return err
	})
	if err != nil {
		return "", err
	}
	// The guest copies the programs at each boot, so they go without debugging information.
	if _, err := runTool(tree, nil, "go", "build", "-ldflags=-s", "-o", programs, "./cmd/holdfast", "./tests/vm/nosync", "tool"); err != nil {
		return "", err
	}
	if _, err := runTool(tree, nil, "go", "test", "-c", "-vet=off", "-ldflags=-s", "-o", programs, "./tests/e2e"); err != nil {
		return "", err
	}
	return realPath(programs)
})

//go:build image

// Package image tests what is shipped: the binaries, the package, the container images and the
// units. "make test-image" builds what it needs.
package image

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
)

var (
	version  = flag.String("version", "", "the version that make has stamped in")
	patience = flag.Duration("patience", 5*time.Minute, "the bound of every wait")
)

func TestMain(m *testing.M) {
	code, err := isolated(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func isolated(m *testing.M) (int, error) {
	if !lab.Isolated() {
		return lab.Isolate()
	}
	if err := lab.Prepare(); err != nil {
		return 0, err
	}
	if err := harness.HideMachineDirs(); err != nil {
		return 0, err
	}
	// podman writes to these, and to /run, whatever its flags say.
	for _, dir := range []string{"/dev/shm", "/sys/fs/cgroup", "/var/lib/containers"} {
		if err := unix.Mount("private", dir, "tmpfs", 0, ""); err != nil && !os.IsNotExist(err) {
			return 0, fmt.Errorf("hide %s: %w", dir, err)
		}
	}
	checkMachineDirs := harness.WatchMachineDirs()
	code := m.Run()
	return code, checkMachineDirs()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// inTree returns the one path in the checkout that matches a pattern.
func inTree(t *testing.T, pattern string) string {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join("../..", pattern))
	if len(paths) != 1 {
		t.Fatalf("%d files match %s; run this through make", len(paths), pattern)
	}
	path, err := filepath.Abs(paths[0])
	check(t, err)
	return path
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), *patience)
	t.Cleanup(cancel)
	return ctx
}

// run runs a program outside the checkout, and returns all that it printed.
func run(t *testing.T, args ...string) string {
	t.Helper()
	command := exec.CommandContext(patient(t), args[0], args[1:]...)
	command.Dir, command.WaitDelay = os.TempDir(), time.Second
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(args, " "), err, output)
	}
	return string(output)
}

func expect(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			t.Errorf("nothing matches %q in:\n%s", pattern, text)
		}
	}
}

func versionLine(suffix string) string {
	return "^holdfast " + regexp.QuoteMeta(*version+suffix) + "$"
}

// installed returns a copy of one of debian.sh's trees, with the package.
func installed(t *testing.T, tree string) string {
	t.Helper()
	root := filepath.Join(t.TempDir(), "root")
	run(t, "cp", "-a", inTree(t, "bin/_image/"+tree), root)
	run(t, "cp", inTree(t, "bin/dist/*_amd64.deb"), filepath.Join(root, "root/holdfast.deb"))
	inside(t, root, "dpkg --force-unsafe-io --install /root/holdfast.deb")
	return root
}

// inside runs a script with another root. Unlike chroot, pivot_root lets it change its mounts' propagation.
func inside(t *testing.T, root, script string) string {
	t.Helper()
	return run(t, "unshare", "--mount", "sh", "-ec", `
		mount --bind "$0" "$0"
		cd "$0"
		mount -t proc proc proc
		mount --rbind /dev dev
		pivot_root . mnt
		umount --lazy /mnt
		exec env -i PATH=/usr/sbin:/usr/bin sh -ec "$1"`, root, script)
}

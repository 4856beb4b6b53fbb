package harness

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/lab"
)

var (
	// hiddenDirs are replaced by empty directories in memory.
	hiddenDirs = []string{"/persist", "/run"}
	// forbiddenDirs are where holdfast writes if it is not told a lab's directories. Writes to the rest of
	// /run are allowed, as other programs keep their PID files and locks there.
	forbiddenDirs = []string{"/persist", "/run/holdfast", "/run/cdi"}
	// keptPaths are the entries of hiddenDirs that stay visible, because the test's own files are in them.
	keptPaths []string
)

// HideMachineDirs gives an isolated process an empty /persist and /run. It follows [lab.Prepare].
//
// A mount needs a directory to cover, and the machine may have no /persist. So the process moves to
// a new root in memory, in which everything else of the machine's root is mounted.
func HideMachineDirs() error {
	if !lab.Isolated() {
		return errors.New("only a process in private namespaces can hide directories")
	}
	workDir, err := os.Getwd()
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if keptPaths, err = entriesToKeep(workDir, self, os.TempDir(), Program()); err != nil {
		return err
	}
	root, err := os.MkdirTemp("", "root")
	if err != nil {
		return err
	}
	if err := buildRoot(root); err != nil {
		return fmt.Errorf("build a root without the machine's /persist and /run: %w", err)
	}
	// These are the steps of switch_root. Unlike after a plain chroot, user namespaces can still be made.
	if err := os.Chdir(root); err != nil {
		return err
	}
	if err := unix.Mount(".", "/", "", unix.MS_MOVE, ""); err != nil {
		return fmt.Errorf("move the new root into place: %w", err)
	}
	return errors.Join(unix.Chroot("."), os.Chdir(workDir), os.Remove(root))
}

// entriesToKeep returns the entries of hiddenDirs that hold any of these paths.
func entriesToKeep(paths ...string) (kept []string, err error) {
	for _, path := range paths {
		for _, dir := range hiddenDirs {
			below, inside := strings.CutPrefix(path, dir+"/")
			if !inside {
				continue
			}
			name, _, _ := strings.Cut(below, "/")
			if name == "holdfast" {
				return nil, fmt.Errorf("tests cannot use %s, which is in a directory of this machine's own holdfast", path)
			}
			kept = append(kept, filepath.Join(dir, name))
		}
	}
	slices.Sort(kept)
	return slices.Compact(kept), nil
}

func buildRoot(root string) error {
	// The new root lies inside one of the trees that are bind-mounted into it. MS_UNBINDABLE keeps it from being copied with that tree.
	if err := errors.Join(unix.Mount("root", root, "tmpfs", 0, "mode=755"), unix.Mount("", root, "", unix.MS_UNBINDABLE, "")); err != nil {
		return err
	}
	for _, dir := range hiddenDirs {
		if err := os.Mkdir(root+dir, 0o755); err != nil {
			return err
		}
		if err := unix.Mount("private", root+dir, "tmpfs", 0, "mode=755"); err != nil {
			return fmt.Errorf("%s: %w", dir, err)
		}
	}
	entries, err := filepath.Glob("/*")
	if err != nil {
		return err
	}
	entries = slices.DeleteFunc(entries, func(path string) bool { return slices.Contains(hiddenDirs, path) })
	for _, path := range slices.Concat(entries, keptPaths) {
		if err := mirror(path, root+path); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return unix.Mount("", root, "", unix.MS_PRIVATE, "")
}

// mirror makes a directory, file or symbolic link appear at a second path.
func mirror(from, to string) error {
	info, err := os.Lstat(from)
	switch {
	case err != nil:
		return err
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := os.Readlink(from)
		if err != nil {
			return err
		}
		return os.Symlink(target, to)
	case info.IsDir():
		err = os.Mkdir(to, 0o755)
	default:
		err = os.WriteFile(to, nil, 0o600)
	}
	if err != nil {
		return err
	}
	return unix.Mount(from, to, "", unix.MS_BIND|unix.MS_REC, "")
}

// WatchMachineDirs returns a check that fails if anything has been written to /persist, /run/holdfast or /run/cdi since this call.
// Parallel tests share those directories, so a test that writes there fails the other tests too.
func WatchMachineDirs() (check func() error) {
	before := modificationTimes()
	return func() error {
		var written []string
		for path, modified := range modificationTimes() {
			if !modified.Equal(before[path]) {
				written = append(written, path)
			}
		}
		if len(written) == 0 {
			return nil
		}
		slices.Sort(written)
		return fmt.Errorf("this test, or one that ran beside it, would have written to the machine's own %s", strings.Join(written, ", "))
	}
}

func modificationTimes() map[string]time.Time {
	times := map[string]time.Time{}
	for _, dir := range forbiddenDirs {
		// An entry that cannot be read has just been removed, which shows in the modification time of its directory.
		_ = filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
			switch {
			case err != nil:
			case !slices.Contains(keptPaths, path):
				times[path] = info.ModTime()
			case info.IsDir():
				return filepath.SkipDir
			}
			return nil
		})
	}
	return times
}

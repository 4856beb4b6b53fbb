package fec

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestATokenThatCannotBeReadIsNotReplaced(t *testing.T) {
	path, spare := filepath.Join(t.TempDir(), "token"), filepath.Join(t.TempDir(), "spare")
	first, err := Token(path, spare)
	// Reading that gives EIO, as nothing is mapped at address zero.
	if err := errors.Join(err, os.Remove(path), os.Symlink("/proc/self/mem", path)); err != nil {
		t.Fatal(err)
	}
	if token, err := Token(path, spare); token != first || err != nil {
		t.Errorf("with the spare: %q, %v", token, err)
	}
	if token, err := Token(path, spare+"-absent"); !errors.Is(err, unix.EIO) {
		t.Errorf("without the spare: %q, %v", token, err)
	}
	if _, err := os.Readlink(path); err != nil {
		t.Errorf("the file has been replaced: %v", err)
	}
}

func TestAnErrorDoesNotPassForAHelperThatHasEnded(t *testing.T) {
	var limit unix.Rlimit
	if err := errors.Join(unix.Getrlimit(unix.RLIMIT_NOFILE, &limit), unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max})); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Setrlimit(unix.RLIMIT_NOFILE, &limit) }()
	for _, last := range []int{0, os.Getpid()} {
		if pid, err := Find("0000:00:00.0", last); !errors.Is(err, unix.EMFILE) {
			t.Errorf("after %d: %d, %v", last, pid, err)
		}
	}
}

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/tests/internal/labtest"
)

// A harm has the open file, since a publisher may move that aside between two of its steps.
type harm func(file *os.File, size int64) error

var harms = map[string]harm{
	"truncated": func(file *os.File, size int64) error { return file.Truncate(size / 4) },
	"zeroed":    func(file *os.File, size int64) error { _, err := file.Write(make([]byte, size)); return err },
	"deleted":   func(file *os.File, _ int64) error { return os.Remove(file.Name()) },
	"huge":      func(file *os.File, _ int64) error { return errors.Join(file.Truncate(0), file.Truncate(8<<30)) },
}

func (h harm) doTo(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return h(file, info.Size())
}

func TestDamageToAnyOneFileDoesNoHarm(t *testing.T) {
	t.Parallel()
	for name, harm := range harms {
		for _, running := range []bool{true, false} {
			t.Run(fmt.Sprint(name, " running=", running), func(t *testing.T) {
				t.Parallel()
				damageEachFile(t, harm, running)
			})
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func damageEachFile(t *testing.T, harm harm, running bool) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	source, err := os.Open("../../examples/site.yaml")
	check(t, err)
	defer source.Close()
	document, err := config.Read("site", source)
	check(t, err)
	l := harness.NewLab(t)
	check(t, l.Start())
	_, err = l.Apply(ctx, document.Config)
	check(t, err)
	wanted, err := harness.Snapshot(l)
	check(t, err)
	web, err := labtest.App(l, "web")
	check(t, err)
	ping, err := lab.Place(web.Netns).Ping(outsideHosts[2])
	check(t, err)

	files, _ := filepath.Glob(filepath.Join(l.Dirs.Persist, "*", "*", "*"))
	// Two for the requests and for each service's state and events, and one for each status but devicemgr's.
	if want := 2 + 5*len(store.Services) - 1; len(files) != want {
		t.Fatalf("files under persist: %v, want %d", files, want)
	}
	for _, path := range files {
		ctx, cancel = context.WithTimeout(t.Context(), patience)
		defer cancel()
		if !running {
			l.Stop(syscall.SIGKILL)
		}
		check(t, harm.doTo(path))
		if !running {
			check(t, l.Start())
		}
		named := false
		check(t, lab.Eventually(ctx, func() error {
			now := l.Status()
			if named = named || strings.Contains(strings.Join(now.Warnings, " "), path); !named || !now.Converged {
				return fmt.Errorf("after damage to %s: warnings %q, pending %q", path, now.Warnings, now.Pending)
			}
			if !running {
				return nil
			}
			return mended(path)
		}))
		if !running {
			// Perhaps in the midst of the recovery.
			l.Stop(syscall.SIGKILL)
			check(t, l.Start())
			_, err := l.Converge(ctx)
			check(t, errors.Join(err, lab.Eventually(ctx, func() error { return mended(path) })))
		}
	}
	now, err := harness.Snapshot(l)
	check(t, errors.Join(err, ping.Flowing(ctx)))
	if loss := ping.Stop(); loss.Lost > 0 || now != wanted || l.Status().Generation != 1 {
		t.Errorf("%+v, generation %d\n%s", loss, l.Status().Generation, harness.Difference(wanted, now))
	}
}

// mended is nil once a file is a log again.
func mended(path string) error {
	if info, err := os.Stat(path); err != nil || info.Size() > 1<<20 {
		return fmt.Errorf("%s is not mended", path)
	}
	data, _ := os.ReadFile(path)
	if lines := strings.Split(string(data), "\n"); len(lines) < 2 || !strings.HasPrefix(lines[len(lines)-2], `{"commit":`) || lines[len(lines)-1] != "" {
		return fmt.Errorf("%s is not mended", path)
	}
	return nil
}

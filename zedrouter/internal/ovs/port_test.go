package ovs

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// fakeVsctl stands in for ovs-vsctl 3.6, which Debian 12 lacks. It notes its calls, and fails by the ports' names.
const fakeVsctl = `#!/bin/sh
echo "$*" >>"$OVS_RUNDIR/calls"
case "$*" in
*refused*) exit 1 ;;
*unopenable*) exit 65 ;;
esac
`

func TestPortThatOVSCannotOpenIsNotAddedAgain(t *testing.T) {
	for second, want := range map[string]struct {
		calls int
		fails bool
	}{"sound": {1, false}, "unopenable": {1, false}, "refused": {3, true}} {
		dir := t.TempDir()
		t.Setenv("PATH", dir)
		if err := os.WriteFile(filepath.Join(dir, "ovs-vsctl"), []byte(fakeVsctl), 0o700); err != nil {
			t.Fatal(err)
		}
		d := portDriver{&Switch{tools: tools{dir}, ofFlows: &monitor{}}}
		errs := d.commit(t.Context(), []reconcile.Change[port]{{Want: &port{name: "first"}}, {Want: &port{name: second}}}, kernel.Links{})
		calls, _ := os.ReadFile(filepath.Join(dir, "calls"))
		if len(errs) != 2 || errs[0] != nil || (errs[1] != nil) != want.fails || strings.Count(string(calls), "\n") != want.calls {
			t.Errorf("beside a port that is %s: errors %v after the calls\n%s", second, errs, calls)
		}
	}
}

package ovs

import (
	"context"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ovsdb"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// startDatabase runs a private ovsdb-server without an ovs-vswitchd, and returns ovs-vsctl for it.
func startDatabase(t *testing.T) (*Switch, func(command string) string) {
	s := &Switch{tools: tools{t.TempDir()}, flowMonitor: &monitor{}}
	run := func(script string) *exec.Cmd {
		command := exec.Command("sh", "-ec", "PATH=$PATH:/usr/sbin; "+script)
		command.Env = append(command.Environ(), "OVS_RUNDIR="+s.dir, "OVS_DBDIR="+s.dir)
		return command
	}
	server := run("ovsdb-tool create; exec ovsdb-server --remote=punix:db.sock")
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
	if err := lab.Eventually(t.Context(), func() error { return run("ovs-vsctl --no-wait init -- set Open_vSwitch . datapath_types=netdev").Run() }); err != nil {
		t.Fatal(err)
	}
	return s, func(command string) string {
		t.Helper()
		output, err := run("ovs-vsctl --no-wait " + command).CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v: %s", command, err, output)
		}
		return strings.Join(strings.Fields(string(output)), " ")
	}
}

func TestPortChangesSpareWhatOthersHaveInTheDatabase(t *testing.T) {
	s, vsctl := startDatabase(t)
	if err := (bridgeDriver{s}).Apply(t.Context(), reconcile.Change[bridge]{Want: &bridge{userspace: true}}); err != nil {
		t.Fatal(err)
	}
	commit := func(changes ...reconcile.Change[port]) []error {
		return portDriver{s}.commit(t.Context(), changes, kernel.Links{})
	}
	vsctl("add-br theirs -- add-port theirs taken")
	errs := commit(reconcile.Change[port]{Want: &port{name: "a", number: 1}}, reconcile.Change[port]{Want: &port{name: "taken", number: 2}})
	if errs[0] != nil || errs[1] == nil || !strings.Contains(errs[1].Error(), "another program has") || vsctl("list-ports hfovs -- list-ports theirs") != "a taken" {
		t.Errorf("beside a name that is taken, the errors are %v", errs)
	}

	vsctl("set Interface a external_ids:theirs=1")
	errs = commit(reconcile.Change[port]{Have: &port{name: "a"}, Want: &port{name: "a", vlan: 7}})
	if got := vsctl("get Interface a external_ids:theirs external_ids:" + vlanKey); errs[0] != nil || got != `"1" "7"` {
		t.Errorf("after an update: %v, %s", errs, got)
	}

	db, err := s.readDatabase(t.Context())
	vsctl("del-port a -- add-port hfovs a")
	errs = commit(reconcile.Change[port]{Have: &port{name: "a", row: db.portRows["a"]}})
	if got := vsctl("list-ports hfovs"); err != nil || errs[0] != nil || got != "a" {
		t.Errorf("another program's later port of the same name is gone: %v, %v", err, errs)
	}
}

func TestChangeWaitsForTheSwitch(t *testing.T) {
	s, vsctl := startDatabase(t)
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if err := s.client().Reconfigure(ctx); err == nil {
		t.Error("a change is done although no switch has applied it")
	}
	done, next := make(chan error), ovsdb.NewClause("next_cfg", "==", 11)
	vsctl("set Open_vSwitch . next_cfg=10")
	go func() {
		done <- s.client().Reconfigure(t.Context(), ovsdb.SetKey("Open_vSwitch", ovsdb.AllRows, "external_ids", "k", "v"))
	}()
	vsctl("wait-until Open_vSwitch . external_ids:k=v")
	if err := s.client().Transact(t.Context(), ovsdb.Update("Open_vSwitch", next, map[string]int{"cur_cfg": 11})); err != nil {
		t.Fatal(err)
	}
	if err := <-done; err != nil {
		t.Error(err)
	}
}

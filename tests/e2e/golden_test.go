package e2e

import (
	"context"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/diff"

	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

var rewriteGolden = flag.Bool("rewrite-golden", false, "write the golden snapshots instead of comparing with them")

// TestGoldenSnapshots compares what each config in tests/samples/golden makes of a new node with NAME.txt.
// A config that says "backend: linux" runs a second time on Open vSwitch, for NAME.ovs.txt.
func TestGoldenSnapshots(t *testing.T) {
	t.Parallel()
	files, _ := filepath.Glob("../samples/golden/*.yaml")
	if len(files) == 0 {
		t.Fatal("there are no configs in ../samples/golden")
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		base, onLinux := strings.TrimSuffix(file, ".yaml"), string(text)
		t.Run(filepath.Base(base), func(t *testing.T) { compareWithGolden(t, onLinux, base+".txt") })
		if onOVS := strings.ReplaceAll(onLinux, "backend: linux", "backend: ovs"); onOVS != onLinux {
			t.Run(filepath.Base(base)+".ovs", func(t *testing.T) { compareWithGolden(t, onOVS, base+".ovs.txt") })
		}
	}
}

func compareWithGolden(t *testing.T, yaml, goldenFile string) {
	t.Parallel()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	document, err := config.Read(t.Name(), strings.NewReader(yaml))
	must(err)
	l := harness.NewLab(t)
	// The kernel has a datapath for OVS on some machines only.
	l.OVS.Userspace = true
	defaults, err := readSysctls(l.Node)
	must(err)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	must(l.Start())
	_, err = l.Apply(ctx, document.Config)
	must(err)
	got, err := dumpNode(l, defaults)
	must(err)
	if *rewriteGolden {
		must(os.WriteFile(goldenFile, []byte(got), 0o644))
		return
	}
	want, err := os.ReadFile(goldenFile)
	must(err)
	if difference := diff.Diff(goldenFile, want, "the node", []byte(got)); difference != nil {
		t.Errorf("the node differs from its snapshot; if that is intended, run the test with -rewrite-golden\n%s", difference)
	}
}

package vm

import (
	"errors"
	"flag"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/testkit/seeded"
)

var (
	transitions  = flag.Int("transitions", 3, "how many random configs to push")
	flowRounds   = flag.Int("flow-rounds", 0, "how many rounds of the test of flows against trace to run")
	e2e          = flag.String("e2e", "reboot", "the scenarios of tests/e2e to run in the guest too, as names or patterns with commas between")
	power        = flag.String("power", "containers,devices,trial", "likewise, the scenarios with power cuts")
	ownScenarios = flag.String("kernel", "bond,eve-*,import,provider-vlan,sctp", "likewise, those that need the guest's kernel")
	onOVS        = flag.String("ovs", "acl", "likewise, those to run on the kernel's datapath of OVS")
)

// TestScenarios runs tests of tests/e2e in one guest, with their labs on its disk.
func TestScenarios(t *testing.T) {
	var files []string
	for name := range strings.SplitSeq(*ownScenarios, ",") {
		files = append(files, scenarioFiles(t, filepath.Join(tree, "tests/vm/testdata/kernel", name+".txtar"))...)
	}
	for name := range strings.SplitSeq(*e2e, ",") {
		files = append(files, scenarioFiles(t, filepath.Join(tree, "tests/e2e/testdata", name+".txtar"))...)
	}
	guest := &sharedGuest{owner: t}
	for _, file := range files {
		name := strings.TrimSuffix(filepath.Base(file), ".txtar")
		t.Run(name, func(t *testing.T) {
			guest.test(t, "TestScenarios/"+name, "-scenarios", hostRoot+filepath.Dir(file))
		})
	}
	for _, file := range kernelOVSFiles(t) {
		name := strings.TrimSuffix(filepath.Base(file), ".txtar")
		t.Run(name+" on OVS", func(t *testing.T) {
			guest.test(t, "TestScenariosOnOVS/"+name, "-scenarios", hostRoot+filepath.Dir(file))
		})
	}
	t.Run("AnyConfig", func(t *testing.T) {
		guest.test(t, "TestAnyConfigCanFollowAnyOther", "-transitions", fmt.Sprint(*transitions))
	})
	if *flowRounds > 0 {
		t.Run("Flows", func(t *testing.T) {
			guest.test(t, "TestFlowsAgreeWithTrace", "-flow-rounds", fmt.Sprint(*flowRounds))
		})
	}
}

func kernelOVSFiles(t *testing.T) (files []string) {
	for name := range strings.SplitSeq(*onOVS, ",") {
		if own, _ := filepath.Glob(filepath.Join(tree, "tests/vm/testdata/kernel", name+".txtar")); len(own) > 0 {
			files = append(files, own...)
		} else {
			files = append(files, scenarioFiles(t, filepath.Join(tree, "tests/e2e/testdata", name+".txtar"))...)
		}
	}
	return files
}

// sharedGuest boots for the first test that needs it, and again after one that has brought it down.
type sharedGuest struct {
	owner   *testing.T
	machine *machine
}

func (g *sharedGuest) start(t *testing.T) {
	persist, err := newDisk(g.owner.TempDir())
	if err == nil {
		g.machine, err = boot(persist, plainHardware)
	}
	if err != nil {
		t.Fatal(err)
	}
	g.owner.Cleanup(g.machine.close)
	release, err := g.machine.run("uname -r")
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("booted Linux %s", release)
}

// test runs one test of tests/e2e, which must say that it has passed.
func (g *sharedGuest) test(t *testing.T, name string, flags ...string) {
	if g.machine == nil {
		g.start(t)
	}
	only := "^" + strings.ReplaceAll(regexp.QuoteMeta(name), "/", "$/^") + "$"
	output, err := g.machine.run(fmt.Sprintf(
		"cd %s && TMPDIR=/persist HOLDFAST_TEST_PROGRAM=/run/bin/holdfast HOLDFAST_TEST_SEED=%d e2e.test -test.v -test.run %s %s",
		quote(hostRoot+tree+"/tests/e2e"), seeded.Seed(t), quote(only), quote(flags...)))
	if errors.Is(err, errNoAnswer) {
		g.machine.close()
		g.machine = nil
	}
	if err == nil && !strings.Contains(output, "--- PASS: "+name+" (") {
		err = fmt.Errorf("%s did not run", name)
	}
	if err != nil {
		// The margin keeps the guest's results from being read as the host's.
		t.Fatalf("%v\n| %s", err, strings.ReplaceAll(output, "\n", "\n| "))
	}
}

package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/sys/fec"
	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
	"github.com/holdfast-edge/holdfast/internal/testkit/seeded"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/tests/internal/pcisim"
)

// randomDevices leaves out keys only if asked to, since what those would decide is left as it is.
func randomDevices(t *testing.T, random *rand.Rand, withGaps bool) (config.Config, string) {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	optional := func(keys string) string {
		if withGaps {
			return pick("", keys, keys)
		}
		return keys
	}
	vfs := func(drivers ...string) string {
		some := ", vfs: " + pick("2", "3") + optional(", vf_driver: "+pick(drivers...)) + pick("", ", resource: example.com/a", ", resource: example.com/b")
		single := some + ", vf: [{index: " + pick("0", "1") + ", driver: " + pick(drivers...) + "}]"
		return optional(pick(", vfs: 0", some, some, single, single))
	}
	queues := pick("", ", pf_bb_config_text: '[MODE]'", ", pf_bb_config_text: '[VFBUNDLES]'")
	accelerator := pick(", driver: none, vfs: 0", ", driver: vfio-pci"+vfs("vfio-pci", "none")+queues, ", driver: "+pick("igb_uio", "pci-pf-stub")+vfs("vfio-pci", "igb_uio", "none")+queues)
	nic := pick(", driver: vfio-pci"+vfs("vfio-pci"), ", driver: ice"+vfs("vfio-pci", "iavf", "none")+optional(", mode: "+pick("legacy", "switchdev")))
	var devices []string
	for _, device := range []string{"{name: " + pick("fec", "other") + ", pci: '11:00.0'" + accelerator + "}", "{name: nic, pci: '12:00.0'" + nic + "}"} {
		if random.IntN(5) > 0 {
			devices = append(devices, device)
		}
	}
	text := "version: 1\ndevices: [" + strings.Join(devices, ", ") + "]"
	document, err := config.Read("random", strings.NewReader(text))
	if err != nil || len(document.Problems) > 0 {
		t.Fatalf("%s: %v %v", text, err, document)
	}
	return document.Config, text
}

func bindings(l *lab.Lab) string {
	var lines []string
	functions, _ := filepath.Glob(filepath.Join(l.Sysfs, "bus/pci/devices/*"))
	for _, function := range functions {
		driver, _ := os.Readlink(filepath.Join(function, "driver"))
		autoprobe, _ := os.ReadFile(filepath.Join(function, "sriov_drivers_autoprobe"))
		mode, _ := os.ReadFile(filepath.Join(function, "eswitch_mode"))
		daemon, _ := fec.Find(filepath.Base(function), 0)
		lines = append(lines, fmt.Sprintf("%s %s %q %q %t", filepath.Base(function), filepath.Base(driver), autoprobe, mode, daemon != 0))
	}
	specs, _ := filepath.Glob(filepath.Join(l.CDIDir, "*"))
	return strings.Join(append(lines, specs...), "\n")
}

func TestAnyDevicesCanFollowAnyOthers(t *testing.T) {
	t.Parallel()
	l, machine, programs := harness.NewLab(t), pcisim.New(), t.TempDir()
	unmount, err := machine.Mount(l.Sysfs, programs)
	check(t, err)
	t.Cleanup(func() {
		l.Stop(syscall.SIGKILL)
		_ = unmount()
	})
	l.Settings = []string{"PATH=" + programs + ":" + os.Getenv("PATH")}
	check(t, machine.Insert("0000:11:00.0", "acc100", 0))
	check(t, machine.Insert("0000:12:00.0", "e810", 0))
	check(t, l.Start())
	random, before := rand.New(rand.NewPCG(seeded.Seed(t), 0)), "nothing"
	for range max(*transitions/4, 1) {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		// The first config is cut short by a kill, and the second follows on what that has left.
		for _, last := range []bool{false, true} {
			c, text := randomDevices(t, random, !last)
			_, err := node.Submit(ctx, l.Dirs, node.Submission{Config: c, Source: "test"})
			check(t, err)
			if before += "\n" + text; !last {
				time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
				l.Stop(syscall.SIGKILL)
				check(t, l.Start())
			}
		}
		_, err := l.Converge(ctx)
		followed := bindings(l)
		check(t, l.Reboot())
		machine.Reboot()
		check(t, l.Start())
		if err == nil {
			_, err = l.Converge(ctx)
		}
		if fresh := bindings(l); err != nil || fresh != followed {
			t.Fatalf("%v\nafter\n%s\nthe cards are\n%s\nand after a fresh boot\n%s", err, before, followed, fresh)
		}
		before = before[strings.LastIndex(before, "version"):]
	}
}

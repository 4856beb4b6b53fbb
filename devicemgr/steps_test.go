package devicemgr

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

const testPF = "0000:03:00.0"

// nicWith returns a NIC on driver igb that has two VFs on igbvf, with the target of a device's keys and an app's.
func nicWith(t *testing.T, device, app string) cardState {
	t.Helper()
	text := fmt.Sprintf("version: 1\ndevices: [{name: nic, pci: %q, %s}]\napps: [{name: web, %s}]\n", testPF, device, app)
	document, err := config.Read("test", strings.NewReader(text))
	if err != nil || document.Config.Devices[0].Invalid != "" {
		t.Fatal(err, document)
	}
	s := cardState{
		Inventory: status.Inventory{Function: status.Function{PCI: testPF, Driver: "igb", Interface: "eth1"}, Class: "020000", TotalVFs: 7, NumVFs: 2},
		target:    targets(document.Config, "/netns", func(string) bool { return true })[testPF],
		links:     kernel.Links{ByName: map[string]*kernel.Link{"eth1": {Name: "eth1", Up: true}}},
	}
	for i := range s.NumVFs {
		name := fmt.Sprint("eth1v", i)
		s.VFs = append(s.VFs, status.VF{Index: i, Function: status.Function{PCI: fmt.Sprint("vf", i), Driver: "igbvf", Interface: name}})
		s.links.ByName[name] = &kernel.Link{Name: name, MTU: 1500}
	}
	return s
}

func TestPlannerListsEachDifferenceInOrder(t *testing.T) {
	const claim = "devices: [{device: nic, vf: 1}]"
	assigned := func(s *cardState) {
		s.record.Functions = map[int]vfRecord{1: {App: s.target.assignments[1].app}}
		s.inApps = map[int]*kernel.Link{1: nil}
	}
	for _, c := range []struct {
		name, device, app string
		change            func(*cardState)
		want              []string
	}{
		{name: "a card that matches", device: "driver: igb, vfs: 2"},
		{name: "a config that names nothing"},
		{name: "driver before count", device: "driver: vfio-pci, vfs: 4", want: []string{
			"driver is igb, expected vfio-pci [vf0 vf1 0000:03:00.0]", "it has 2 VFs, expected 4 [vf0 vf1]",
		}},
		{name: "mode before count", device: "mode: switchdev, vfs: 0", want: []string{
			"mode is legacy, expected switchdev [vf0 vf1]", "it has 2 VFs, expected 0 [vf0 vf1]",
		}},
		{name: "one VF's driver", device: "vfs: 2, vf: [{index: 1, driver: vfio-pci}]", want: []string{"VF 1 (vf1) is on igbvf, expected vfio-pci [vf1]"}},
		{name: "a VLAN unbinds nothing", device: "vfs: 2, vf: [{index: 0, vlan: 7}]", want: []string{"VF 0 (vf0) differs in vlan []"}},
		{name: "a MAC needs a new interface", device: "vfs: 2, vf: [{index: 0, mac: '02:00:00:00:00:01'}]", want: []string{
			"VF 0 (vf0) has an interface with MAC 00:00:00:00:00:00 [vf0]",
		}},
		{name: "another program's VLAN stays", change: func(s *cardState) { s.VFs[0].VLAN = 9 }},
		{name: "our VLAN is removed with its key", want: []string{"VF 0 (vf0) differs in vlan []"}, change: func(s *cardState) {
			s.VFs[0].VLAN, s.record.Functions = 9, map[int]vfRecord{0: {Set: vlanSetting}}
		}},
		{name: "a container's VF is left alone", device: "vfs: 2, vf: [{index: 0, vlan: 7}]", change: func(s *cardState) {
			s.inContainers = map[string]string{"vf0": "pod"}
		}},
		{name: "a claim is recorded first", device: "vfs: 2", app: claim, want: []string{`VF 1 (vf1) is not yet that of app "web" []`}},
		{name: "then the VF moves", device: "vfs: 2", app: claim, change: assigned, want: []string{`VF 1 (vf1) is not in the namespace of app "web" []`}},
		{name: "a released VF is reset", want: []string{`VF 1 (vf1) is still that of app "old" [vf1]`}, change: func(s *cardState) {
			s.record.Functions = map[int]vfRecord{1: {App: "old"}}
		}},
		{name: "a removed card is restored", want: []string{"it has 2 VFs, expected 0 [vf0 vf1]", "interface eth1 is up, and was down []"}, change: func(s *cardState) {
			s.record = cardRecord{Driver: "igb", VFs: new(0), BroughtUp: true}
			s.target = s.record.originalTarget(testPF)
		}},
	} {
		s := nicWith(t, c.device, c.app)
		if c.change != nil {
			c.change(&s)
		}
		var got []string
		for _, step := range s.steps() {
			var unbinds []string
			for _, f := range step.unbinds {
				unbinds = append(unbinds, f.PCI)
			}
			got = append(got, fmt.Sprint(step.difference, " ", unbinds))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: the steps, with what each unbinds, are\n%q, want\n%q", c.name, got, c.want)
		}
	}
}

func TestBlockedDriverChangeBlocksOnlyTheStepsThatNeedThePF(t *testing.T) {
	steps := nicWith(t, "driver: ixgbe, vfs: 4, vf: [{index: 0, vlan: 7}]", "").steps()
	next, runnable := firstRunnable(steps, map[string]error{steps[0].id: errors.New("in use")})
	if !runnable || next.difference != "VF 0 (vf0) differs in vlan" {
		t.Errorf("the next step is %q", next.difference)
	}
}

func TestTargetsThatTheCardCannotMeetAreRefused(t *testing.T) {
	for device, want := range map[string]string{
		"vfs: 7":          "<nil>",
		"vfs: 8":          "the card has 7 VFs at most",
		"mode: switchdev": "driver igb has no switchdev mode",
	} {
		if got := fmt.Sprint(nicWith(t, device, "").validateTarget()); !strings.HasPrefix(got, want) {
			t.Errorf("%s gives %s, want %s", device, got, want)
		}
	}
}

func TestOnlyTheRetryOfARestartProgramsACardUnderPods(t *testing.T) {
	s := nicWith(t, "driver: vfio-pci, pf_bb_config_text: '[MODE]'", "")
	if err := s.job.Load(); err != nil {
		t.Fatal(err)
	}
	for restarting, want := range map[string]int{"": 3, "another job": 3, s.jobID(): 0} {
		s.record.Restarting = restarting
		if taken := s.programmingSteps()[0].takes(); len(taken) != want {
			t.Errorf("while %q is being restarted, the step takes %q", restarting, taken)
		}
	}
}

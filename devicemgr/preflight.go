package devicemgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/devicemgr/internal/inventory"
	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// This file has the checks that come before any change, so that a card which cannot be configured as asked stays untouched.

func (d *driver) preflight(ctx context.Context, s cardState) error {
	if err := cmp.Or(s.validateTarget(), d.checkKernelSupport(s)); err != nil {
		return err
	}
	return d.loadDrivers(ctx, s)
}

// checkStep returns an error if a step must not run now.
func (d *driver) checkStep(s cardState, next step) error {
	if s.target.HasQueueConfig() && next.stage != independent {
		if err := s.checkPFBBConfig(); err != nil {
			return err
		}
	}
	if next.assigns.PCI != "" {
		if port, err := d.portOn(s, next.assigns, false); err != nil {
			return waitError{err}
		} else if port != "" {
			return fmt.Errorf("%s carries port %q, so no app can have it; claim another VF", next.assigns.PCI, port)
		}
	}
	for _, f := range next.unbinds {
		if port, err := d.portOn(s, f, true); err != nil {
			return waitError{err}
		} else if port != "" && f.Driver != "" && !next.keepsDriver {
			return fmt.Errorf("%s carries management port %q, and is never unbound; move management to another card first", f.PCI, port)
		}
	}
	for _, pci := range next.takes() {
		if pod, held := s.inPods[pci]; held {
			return waitError{fmt.Errorf("%s: %s holds %s; delete the pod", next.difference, pod.Holder(), pci)}
		}
	}
	for _, f := range slices.Concat(next.unbinds, next.resets) {
		if d.inUse(s, f) {
			return waitError{fmt.Errorf("%s: a process holds %s open through %s; stop its app", next.difference, f.PCI, f.Driver)}
		}
	}
	return nil
}

// inUse reports whether an app has a function open. Unbinding such a function from vfio would block in the kernel until the
// app closes it, and not even SIGKILL would end devicemgr.
func (d *driver) inUse(s cardState, f status.Function) bool {
	switch {
	case f.Driver == config.UIO:
		return d.root.Function(f.PCI).OpenThroughUIO()
	case s.daemonRunning && f.IOMMUGroup == s.IOMMUGroup:
		return false // It is pf_bb_config that has the PF's group open.
	}
	return config.IsVFIO(f.Driver) && d.root.Function(f.PCI).OpenThroughVFIO()
}

// validateTarget returns an error if this card cannot do what the config asks.
func (s cardState) validateTarget() error {
	t, driver := s.target, cmp.Or(s.target.Driver, driverName(s.Driver))
	count := int(valueOr(t.VFs, 0))
	switch {
	case t.restoring:
	case count > s.TotalVFs:
		return fmt.Errorf("the card has %d VFs at most, not %d; lower vfs, or enable SR-IOV in its firmware", s.TotalVFs, count)
	case count > 0 && driver == config.NoDriver:
		return errors.New("the card has no driver, and only a driver makes VFs; name one in driver")
	}
	for _, vfDriver := range t.VFDrivers() {
		switch {
		case vfDriver == config.VFIO || vfDriver == config.NoDriver:
		case driver == config.VFIO:
			return fmt.Errorf("the VFs of a PF on %s cannot be on %s; use vf_driver: %[1]s", config.VFIO, vfDriver)
		case inventory.IsFEC(s.Class) && vfDriver != config.UIO:
			return fmt.Errorf("an accelerator's VFs cannot be on %s; use vf_driver: %s or %s", vfDriver, config.VFIO, config.UIO)
		}
	}
	return s.validateNICTarget(driver)
}

func (s cardState) validateNICTarget(driver string) error {
	t := s.target
	named := slices.ContainsFunc(t.VF, config.VF.HasNICSettings) || t.Mode == config.Switchdev
	for _, claim := range t.assignments {
		named = named || claim.MAC != config.MAC{} || claim.VLAN != 0
	}
	switch {
	case named && (!inventory.IsNIC(s.Class) || !config.HasNetdev(driver)):
		return errors.New("mode and the settings of VFs are for a NIC on its own driver; remove them")
	case t.Mode == config.Switchdev && driver == s.Driver && s.Mode == "":
		return fmt.Errorf("driver %s has no switchdev mode; use mode: legacy", driver)
	}
	return nil
}

// checkKernelSupport returns an error if the lack of an IOMMU, or kernel lockdown, rules out the target's drivers.
func (d *driver) checkKernelSupport(s cardState) error {
	t := s.target
	drivers := append(t.VFDrivers(), t.Driver)
	switch {
	case t.restoring:
	case slices.ContainsFunc(drivers, config.IsVFIO) && s.IOMMUGroup == "" && d.root.Parameter("vfio", "enable_unsafe_noiommu_mode") != "Y":
		return fmt.Errorf("%s needs an IOMMU, and the card is in no group; enable VT-d or AMD-Vi in the firmware, and boot with intel_iommu=on", config.VFIO)
	case (slices.Contains(drivers, config.UIO) || t.Driver == config.PFStub && inventory.IsFEC(s.Class)) && d.root.LockedDown():
		return fmt.Errorf("kernel lockdown refuses %s and %s for this card; use %s for the PF and the VFs, or turn off Secure Boot", config.UIO, config.PFStub, config.VFIO)
	}
	return nil
}

const (
	vfioModule = "vfio_pci"
	// enableSRIOV is the module parameter that lets a PF on vfio-pci make VFs. The driver reads it at each use, so it can be set later.
	enableSRIOV = "enable_sriov"
	// disableIdleD3 is the module parameter that keeps unused functions out of the power state D3, which an ACC100 must not
	// enter. vfio-pci reads it only when the module is loaded. A later write changes what sysfs shows, and nothing else.
	disableIdleD3 = "disable_idle_d3"
)

// loadDrivers loads the modules of a target's drivers, and checks the parameters of vfio-pci.
func (d *driver) loadDrivers(ctx context.Context, s cardState) error {
	t := s.target
	onVFIO := cmp.Or(t.Driver, s.Driver) == config.VFIO
	makesVFs := onVFIO && valueOr(t.VFs, 0) > 0
	for _, driver := range append([]string{t.Driver}, t.VFDrivers()...) {
		var parameters []string
		if driver == config.VFIO && makesVFs {
			parameters = append(parameters, enableSRIOV+"=1")
		}
		if err := d.loadDriver(ctx, driver, parameters...); err != nil {
			return err
		}
	}
	if makesVFs && d.root.Parameter(vfioModule, enableSRIOV) != "Y" {
		if _ = d.root.SetParameter(vfioModule, enableSRIOV, "Y"); d.root.Parameter(vfioModule, enableSRIOV) != "Y" {
			return fmt.Errorf("%s runs without %s; boot with %s.%[2]s=1", config.VFIO, enableSRIOV, vfioModule)
		}
	}
	if inventory.NeedsD0(s.Card) && !t.restoring && (makesVFs || onVFIO && t.HasQueueConfig()) && d.idlesInD3(s) {
		return fmt.Errorf("%s was loaded without %s, which an %s needs and which cannot be set later; boot with %s.%[2]s=1", config.VFIO, disableIdleD3, s.Model, vfioModule)
	}
	return nil
}

// idlesInD3 reports whether vfio-pci puts unused functions in D3. It also reads the card's power state, since another program
// may have written the parameter after the module was loaded.
func (d *driver) idlesInD3(s cardState) bool {
	return d.root.Parameter(vfioModule, disableIdleD3) != "Y" || s.Driver == config.VFIO && d.root.Function(s.PCI).Attribute("power_state") == "D3hot"
}

func (d *driver) loadDriver(ctx context.Context, driver string, parameters ...string) error {
	if driver == "" || driver == config.NoDriver || d.root.HasDriver(driver) {
		return nil
	}
	// disable_idle_d3 can be set only when the module is loaded, which is once for each boot. So set it if any card needs it,
	// whichever card the module is loaded for.
	if driver == config.VFIO {
		cards, err := inventory.List(d.root)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(cards, func(pci string) bool { return inventory.NeedsD0(d.root.Function(pci).Card()) }) {
			parameters = append(parameters, disableIdleD3+"=1")
		}
	}
	modprobe := exec.CommandContext(ctx, "modprobe", append([]string{driver}, parameters...)...)
	stdout, stderr, err := bounded.Output(modprobe, bounded.MiB)
	if errors.Is(err, exec.ErrNotFound) && d.root.Real() {
		kernel.RequestModule(driver)
	}
	if d.root.HasDriver(driver) {
		return nil
	}
	output := ""
	if line, _, _ := strings.Cut(strings.TrimSpace(string(stderr)+string(stdout)), "\n"); line != "" {
		output = fmt.Sprintf(" (%.200q)", line)
	}
	return fmt.Errorf("the kernel has no driver %s%s; add its module to the image, or name another", driver, output)
}

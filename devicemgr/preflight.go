package devicemgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/devicemgr/internal/fec"
	"github.com/holdfast-edge/holdfast/devicemgr/internal/inventory"
	"github.com/holdfast-edge/holdfast/internal/bounded"
	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/internal/layout"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// What is checked before a card is changed, so that one that cannot be as asked stays as it was.

const vfioModule = "vfio_pci"

func (d *driver) preflight(ctx context.Context, s sight) error {
	if err := cmp.Or(s.misfit(), d.unsafeDrivers(s)); err != nil {
		return err
	}
	return d.loadDrivers(ctx, s)
}

// hindrance says why one step must not be taken now.
func (d *driver) hindrance(s sight, next step) error {
	if s.target.PFBBConfig != "" && next.stage != anyTime {
		if err := s.helperMisfit(); err != nil {
			return err
		}
	}
	if next.claims.PCI != "" {
		if port, err := d.portOn(s, next.claims, false); err != nil {
			return waiting{err}
		} else if port != "" {
			return fmt.Errorf("%s carries port %q, so no app can have it; claim another VF", next.claims.PCI, port)
		}
	}
	for _, f := range next.unbinds {
		if port, err := d.portOn(s, f, true); err != nil {
			return waiting{err}
		} else if port != "" && f.Driver != "" && !next.spares {
			return fmt.Errorf("%s carries management port %q, and is never unbound; move management to another card first", f.PCI, port)
		}
		// pf_bb_config holds the PF, and is stopped before that is unbound.
		if d.inUse(f) && (f.PCI != s.PCI || !s.served) {
			return waiting{fmt.Errorf("%s: a process holds %s open through vfio", next.difference, f.PCI)}
		}
	}
	return nil
}

// misfit says why this card cannot be what the config asks.
func (s sight) misfit() error {
	t, driver := s.target, cmp.Or(s.target.Driver, driverName(s.Driver))
	count := int(valueOr(t.VFs, 0))
	switch {
	case t.leaving:
	case count > s.TotalVFs:
		return fmt.Errorf("the card has %d VFs at most, not %d; lower vfs, or enable SR-IOV in its firmware", s.TotalVFs, count)
	case count > 0 && driver == config.NoDriver:
		return errors.New("the card has no driver, and only a driver makes VFs; name one in driver")
	case driver == config.VFIO && !slices.Contains([]string{"", config.VFIO, config.NoDriver}, t.VFDriver):
		return fmt.Errorf("the VFs of a PF on %s cannot be on %s; use vf_driver: %[1]s", config.VFIO, t.VFDriver)
	case inventory.IsFEC(s.Class) && !slices.Contains([]string{"", config.VFIO, config.UIO, config.NoDriver}, t.VFDriver):
		return fmt.Errorf("an accelerator's VFs cannot be on %s; use vf_driver: %s or %s", t.VFDriver, config.VFIO, config.UIO)
	}
	return s.nicMisfit(driver)
}

func (s sight) helperMisfit() error {
	if s.job.Card == "" {
		return fmt.Errorf("card %s is no accelerator that %s knows; remove pf_bb_config", s.Card, fec.Program)
	}
	if _, err := exec.LookPath(fec.Program); err != nil {
		return fmt.Errorf("%s is not in PATH; add it to the image", fec.Program)
	}
	if s.jobErr != nil {
		return fmt.Errorf("pf_bb_config: %w", s.jobErr)
	}
	return nil
}

func (s sight) nicMisfit(driver string) error {
	t := s.target
	named := len(t.VF) > 0 || t.Mode == config.Switchdev
	for _, h := range t.holders {
		named = named || h.MAC != config.MAC{} || h.VLAN != 0
	}
	switch {
	case named && (!inventory.IsNIC(s.Class) || !config.HasNetdev(driver)):
		return errors.New("mode and the settings of VFs are for a NIC on its own driver; remove them")
	case t.Mode == config.Switchdev && driver == s.Driver && s.Mode == "":
		return fmt.Errorf("driver %s has no switchdev mode; use mode: legacy", driver)
	}
	return nil
}

// unsafeDrivers says why this kernel does not allow the drivers.
func (d *driver) unsafeDrivers(s sight) error {
	t := s.target
	drivers := []string{t.Driver, t.VFDriver}
	switch {
	case t.leaving:
	case slices.Contains(drivers, config.VFIO) && s.IOMMUGroup == "" && d.root.Parameter("vfio", "enable_unsafe_noiommu_mode") != "Y":
		return fmt.Errorf("%s needs an IOMMU, and the card is in no group; enable VT-d or AMD-Vi in the firmware, and boot with intel_iommu=on", config.VFIO)
	case (slices.Contains(drivers, config.UIO) || t.Driver == config.PFStub && inventory.IsFEC(s.Class)) && d.root.LockedDown():
		return fmt.Errorf("kernel lockdown refuses %s and %s for this card; use %s for the PF and the VFs, or turn off Secure Boot", config.UIO, config.PFStub, config.VFIO)
	}
	return nil
}

func (d *driver) loadDrivers(ctx context.Context, s sight) error {
	t := s.target
	var parameters []string
	if cmp.Or(t.Driver, s.Driver) == config.VFIO && valueOr(t.VFs, 0) > 0 {
		if parameters = []string{"enable_sriov"}; s.Model == "ACC100" {
			parameters = append(parameters, "disable_idle_d3")
		}
	}
	for _, driver := range []string{t.Driver, t.VFDriver} {
		if err := d.loadDriver(ctx, driver, parameters...); err != nil {
			return err
		}
	}
	for _, name := range parameters {
		if d.root.Parameter(vfioModule, name) != "Y" {
			_ = d.root.SetParameter(vfioModule, name, "Y")
		}
		if d.root.Parameter(vfioModule, name) != "Y" {
			return fmt.Errorf("%s runs without %s; boot with %s.%[2]s=1", config.VFIO, name, vfioModule)
		}
	}
	return nil
}

// loadDriver switches on parameters only of vfio-pci.
func (d *driver) loadDriver(ctx context.Context, driver string, parameters ...string) error {
	if driver == "" || driver == config.NoDriver || d.root.HasDriver(driver) {
		return nil
	}
	modprobe := exec.CommandContext(ctx, "modprobe", driver)
	for _, name := range parameters {
		if driver == config.VFIO {
			modprobe.Args = append(modprobe.Args, name+"=1")
		}
	}
	stdout, stderr, err := bounded.Output(modprobe, bounded.MiB)
	if errors.Is(err, exec.ErrNotFound) && d.root.Real() {
		kernel.RequestModule(driver)
	}
	if d.root.HasDriver(driver) {
		return nil
	}
	said := ""
	if line, _, _ := strings.Cut(strings.TrimSpace(string(stderr)+string(stdout)), "\n"); line != "" {
		said = fmt.Sprintf(" (%.200q)", line)
	}
	return fmt.Errorf("the kernel has no driver %s%s; add its module to the image, or name another", driver, said)
}

// portOn returns the port that rests on a function, or "". It asks nim's own store too, as the ports may
// run on an earlier config, or be about to return to one.
func (d *driver) portOn(s sight, f status.Function, onlyManagement bool) (name string, err error) {
	ofNim := layout.NewAppLessView(d.dirs.State(layout.Nim))
	fallback := layout.FallbackPorts.Table(ofNim.Subscriber)
	interfaces, err := d.root.Function(f.PCI).ReadInterfaces()
	if err = cmp.Or(err, ofNim.Update().Err()); err != nil {
		return "", fmt.Errorf("cannot tell whether %s carries a port: %w", f.PCI, err)
	}
	is := func(p config.Port) bool {
		return p.PCI == f.PCI || slices.ContainsFunc(interfaces, func(name string) bool {
			return p.Interface == name || s.links.ByName[name] != nil && p.MAC != config.MAC{} && s.links.ByName[name].Hardware == p.MAC
		})
	}
	for _, ports := range [][]config.Port{*d.ports.Load(), ofNim.Config().Ports, layout.Sorted(fallback.Items())} {
		for _, port := range ports {
			if (port.Management || !onlyManagement) && restsOn(config.Config{Ports: ports}, port, is, len(ports)) {
				return cmp.Or(port.Name, port.ID), nil
			}
		}
	}
	return "", nil
}

func restsOn(c config.Config, port config.Port, is func(config.Port) bool, depth int) bool {
	return is(port) || depth > 0 && slices.ContainsFunc(c.Beneath(port), func(lower config.Port) bool { return restsOn(c, lower, is, depth-1) })
}

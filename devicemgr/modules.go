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
)

// This file loads drivers, and sets the parameters of vfio-pci.

const (
	vfioModule = "vfio_pci"
	// enableSRIOV lets a PF on vfio-pci make VFs. The driver reads it each time.
	enableSRIOV = "enable_sriov"
	// disableIdleD3 keeps unused functions out of the power state D3, which an ACC100 must not enter.
	// The driver copies it when it is loaded. A later write changes what sysfs shows, and nothing else.
	disableIdleD3 = "disable_idle_d3"
)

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
	// The parameter can be given only now, until the next reboot. So it is given if any card needs it, whichever card the
	// module is loaded for.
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

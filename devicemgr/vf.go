package devicemgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// This file has the steps that change a virtual function (VF).

// netdevTimeout is how long to wait for a driver that creates its interface in the background.
const netdevTimeout = 10 * time.Second

// kernelDefault stands for the driver that the kernel would give a function by itself.
const kernelDefault = "its own driver"

// namedDriver returns the driver that the config names for a VF, or "".
func (s cardState) namedDriver(vf status.VF) string {
	if s.ignoreVFDriverConfig {
		return ""
	}
	return s.target.DriverOfVF(uint16(vf.Index))
}

// hasPerVFDriver reports whether a VF's driver is named in its own entry of the config's vf list.
func (s cardState) hasPerVFDriver(vf status.VF) bool {
	return s.target.settingsOf(vf.Index).Driver != ""
}

// wantedDriver returns the driver that a VF is to have, or "" if any will do.
func (s cardState) wantedDriver(vf status.VF) string {
	record := s.record.Functions[vf.Index]
	_, claimed := s.target.assignments[vf.Index]
	// Once the driver key is removed from a VF's entry in the config, the VF gets the driver that it has after a boot. A VF that
	// is bound to a network driver needs no change.
	keyRemoved := record.PerVFDriver && !s.hasPerVFDriver(vf) && !s.hasNetdev(vf)
	switch named := s.namedDriver(vf); {
	case named != "":
		return named
	case s.target.restoring && record.Bound:
		return kernelDefault
	case keyRemoved && s.Driver == config.VFIO:
		return config.VFIO // The kernel binds each VF of a PF on vfio-pci to that driver.
	case keyRemoved:
		return kernelDefault
	case vf.Driver == "" && record.Rebind != "":
		return record.Rebind
	case vf.Driver == "" && claimed:
		return kernelDefault
	}
	return ""
}

// nextVFStep returns the next thing to do to a VF, if there is any.
func (s cardState) nextVFStep(vf status.VF) (step, bool) {
	record, claim, plan := s.record.Functions[vf.Index], s.target.assignments[vf.Index], s.planSettings(vf)
	inApp, hasNamespace := s.inApps[vf.Index]
	rebindStep := func(format string, args ...any) (step, bool) {
		next := step{difference: fmt.Sprintf(format, args...), run: func(ctx context.Context, d *driver) error { return s.rebindVF(ctx, d, vf) }}
		if vf.Driver != "" {
			next.unbinds, next.keepsDriver = []status.Function{vf.Function}, cmp.Or(s.wantedDriver(vf), vf.Driver) == vf.Driver
		}
		return next, true
	}
	recordStep := func(difference string, change func(*vfRecord)) (step, bool) {
		return step{difference: difference, run: func(_ context.Context, d *driver) error {
			d.records.editVF(s.PCI, vf.Index, change)
			return nil
		}}, true
	}
	link, released, want := s.linkOf(vf), record.Set&^plan.named, s.target.settingsOf(vf.Index)
	switch wanted := s.wantedDriver(vf); {
	case wanted != "" && wanted != driverName(vf.Driver):
		return rebindStep("is on %s, expected %s", driverName(vf.Driver), wanted)
	case record.PerVFDriver != s.hasPerVFDriver(vf):
		return recordStep("has its driver from another key", func(f *vfRecord) { f.PerVFDriver = s.hasPerVFDriver(vf) })
	case s.usedOutsideConfig(vf):
		return step{}, false
	case record.App != "" && record.App != claim.app:
		return rebindStep("is still that of app %q", record.App)
	case link != nil && (want.MAC != config.MAC{} && link.MAC != want.MAC || released&macSetting != 0):
		// A VF's interface takes a new MAC only when it is created.
		return rebindStep("has an interface with MAC %s", link.MAC)
	case plan.changing|released != 0:
		return step{difference: "differs in " + (plan.changing | released).String(), run: func(_ context.Context, d *driver) error {
			return s.applySettings(d, vf, allSettings)
		}}, true
	case s.differsInMTU(vf):
		return step{difference: "differs in mtu", run: func(_ context.Context, d *driver) error { return s.setMTU(d, vf) }}, true
	case claim.app != record.App:
		return recordStep(fmt.Sprintf("is not yet that of app %q", claim.app), func(f *vfRecord) { f.App = claim.app })
	case !hasNamespace:
		return step{}, false
	case link == nil || inApp != nil && inApp.Name != claim.link:
		return rebindStep("is not interface %s of app %q", claim.link, claim.app)
	case inApp == nil:
		return step{difference: fmt.Sprintf("is not in the namespace of app %q", claim.app), assigns: vf.Function, run: func(_ context.Context, d *driver) error {
			return d.moveToApp(link, claim)
		}}, true
	}
	return step{}, false
}

// differsInMTU reports whether a VF's MTU must be set or restored. A configured MTU is not compared while the VF's interface
// is in an unknown namespace, because other steps bring the interface back first.
func (s cardState) differsInMTU(vf status.VF) bool {
	named, link := int(s.target.settingsOf(vf.Index).MTU), s.linkOf(vf)
	if named == 0 {
		return s.record.Functions[vf.Index].MTU != 0
	}
	return !s.hasNetdev(vf) || link != nil && link.MTU != named
}

// setMTU gives a VF's interface the MTU that the config names, or else the one that it had before.
func (s cardState) setMTU(d *driver, vf status.VF) error {
	named, link := int(s.target.settingsOf(vf.Index).MTU), s.linkOf(vf)
	port, err := d.portOn(s, vf.Function, false)
	switch {
	case err != nil:
		return waitError{err}
	case named != 0 && port != "":
		return fmt.Errorf("it carries port %q; move mtu to that port", port)
	case named != 0 && link == nil:
		return fmt.Errorf("on driver %s it has no network interface; name its driver, or remove mtu", driverName(vf.Driver))
	case named != 0:
		d.records.editVF(s.PCI, vf.Index, func(f *vfRecord) { f.MTU = cmp.Or(f.MTU, link.MTU) })
		return s.changeMTU(vf, named)
	case link != nil && port == "":
		if err := s.changeMTU(vf, s.record.Functions[vf.Index].MTU); err != nil {
			return err
		}
	}
	d.records.editVF(s.PCI, vf.Index, func(f *vfRecord) { f.MTU = 0 })
	return nil
}

func (s cardState) changeMTU(vf status.VF, mtu int) (err error) {
	change := func(conn *kernel.Conn) error {
		return conn.SetLink(s.linkOf(vf).Name, kernel.Uint32(unix.IFLA_MTU, mtu))
	}
	if s.inApps[vf.Index] == nil {
		err = kernel.WithConn(change)
	} else {
		err = kernel.InNamespace(s.target.assignments[vf.Index].namespace, func() error { return kernel.WithConn(change) })
	}
	if err != nil {
		return fmt.Errorf("driver %s does not take MTU %d; the PF's may have to rise first: %w", vf.Driver, mtu, err)
	}
	return nil
}

// rebindVF unbinds a VF, applies its settings, and binds it again. Unbinding destroys the VF's interface in whichever
// namespace it is, so the next app inherits nothing from the last.
func (s cardState) rebindVF(ctx context.Context, d *driver, vf status.VF) error {
	f, driver := d.root.Function(vf.PCI), cmp.Or(s.wantedDriver(vf), driverName(vf.Driver))
	chosen := s.namedDriver(vf) != ""
	d.records.editVF(s.PCI, vf.Index, func(f *vfRecord) {
		f.Rebind, f.Bound, f.PerVFDriver = cmp.Or(vf.Driver, f.Rebind), f.Bound || chosen, f.PerVFDriver || s.hasPerVFDriver(vf)
	})
	err := rebind(f, driver, !chosen, func() error {
		// Only the MAC needs the VF unbound. If another setting fails, the next step retries it without unbinding, and reports it.
		_ = s.applySettings(d, vf, allSettings&^macSetting)
		return s.applySettings(d, vf, macSetting)
	})
	if err != nil {
		return err
	}
	d.records.editVF(s.PCI, vf.Index, func(f *vfRecord) { f.Rebind, f.App, f.Bound, f.PerVFDriver = "", "", chosen, s.hasPerVFDriver(vf) })
	_, claimed := s.target.assignments[vf.Index]
	if vf.Driver = f.Driver(); vf.Driver == "" && driver == kernelDefault && claimed {
		return errors.New("the kernel has no driver for it; load one, or name one in vf_driver")
	}
	for deadline := time.Now().Add(netdevTimeout); s.hasNetdev(vf) && len(f.Interfaces()) == 0 && f.Driver() == vf.Driver; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) || ctx.Err() != nil {
			return fmt.Errorf("driver %s has made no network interface within %v", vf.Driver, netdevTimeout)
		}
	}
	return nil
}

// moveToApp moves a VF's interface into its app's namespace. That is one netlink request, so after a crash the interface is
// either still on the node, or in the app and up.
func (d *driver) moveToApp(link *kernel.Link, claim assignment) error {
	namespace, err := kernel.OpenNamespace(claim.namespace)
	if err != nil {
		return err
	}
	defer namespace.Close()
	if err = d.host.MoveLink(link.Index, int(namespace.Fd()), claim.link); errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("%s already has an interface %s", claim.namespace, claim.link)
	}
	return err
}

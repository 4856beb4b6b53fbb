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

// The steps that change a virtual function.

// netdevPatience is for a driver that makes its interface in the background.
const netdevPatience = 10 * time.Second

// ownChoice stands for the driver that the kernel would give a function by itself.
const ownChoice = "its own driver"

// namedDriver returns the driver that the config names for a VF, or "".
func (s sight) namedDriver(vf status.VF) string {
	if s.keepsVFDrivers {
		return ""
	}
	return s.target.DriverOfVF(uint16(vf.Index))
}

// hasOwnKey reports whether a VF's driver is named in its entry of vf.
func (s sight) hasOwnKey(vf status.VF) bool { return s.target.settingsOf(vf.Index).Driver != "" }

// driverOf returns the driver that a VF is to have, or "" if any will do.
func (s sight) driverOf(vf status.VF) string {
	done := s.custody.Functions[vf.Index]
	_, claimed := s.target.holders[vf.Index]
	// Once its own key is gone, a VF gets the driver that it has after a boot. A network driver is that already.
	keyRemoved := done.OwnKey && !s.hasOwnKey(vf) && !s.hasNetdev(vf)
	switch named := s.namedDriver(vf); {
	case named != "":
		return named
	case s.target.leaving && done.Bound:
		return ownChoice
	case keyRemoved && s.Driver == config.VFIO:
		return config.VFIO // The kernel gives that to each VF of such a PF.
	case keyRemoved:
		return ownChoice
	case vf.Driver == "" && done.Rebind != "":
		return done.Rebind
	case vf.Driver == "" && claimed:
		return ownChoice
	}
	return ""
}

// stepOf returns the next thing to do to a VF, if there is any.
func (s sight) stepOf(vf status.VF) (step, bool) {
	done, h, plan := s.custody.Functions[vf.Index], s.target.holders[vf.Index], s.planSettings(vf)
	inApp, hasNamespace := s.inApps[vf.Index]
	renewal := func(format string, args ...any) (step, bool) {
		next := step{difference: fmt.Sprintf(format, args...), take: func(ctx context.Context, d *driver) error { return s.renew(ctx, d, vf) }}
		if vf.Driver != "" {
			next.unbinds, next.spares = []status.Function{vf.Function}, cmp.Or(s.driverOf(vf), vf.Driver) == vf.Driver
		}
		return next, true
	}
	note := func(difference string, change func(*function)) (step, bool) {
		return step{difference: difference, take: func(_ context.Context, d *driver) error {
			d.book.editVF(s.PCI, vf.Index, change)
			return nil
		}}, true
	}
	link, released, want := s.linkOf(vf), done.Set&^plan.named, s.target.settingsOf(vf.Index)
	switch wanted := s.driverOf(vf); {
	case wanted != "" && wanted != driverName(vf.Driver):
		return renewal("is on %s, expected %s", driverName(vf.Driver), wanted)
	case done.OwnKey != s.hasOwnKey(vf):
		return note("has its driver from another key", func(f *function) { f.OwnKey = s.hasOwnKey(vf) })
	case s.heldElsewhere(vf):
		return step{}, false
	case done.Holder != "" && done.Holder != h.app:
		return renewal("is still that of app %q", done.Holder)
	case link != nil && (want.MAC != config.MAC{} && link.MAC != want.MAC || released&macSetting != 0):
		// Its interface takes a new MAC only when it is made.
		return renewal("has an interface with MAC %s", link.MAC)
	case plan.changing|released != 0:
		return step{difference: "differs in " + (plan.changing | released).String(), take: func(_ context.Context, d *driver) error {
			return s.applySettings(d, vf, allSettings)
		}}, true
	case s.differsInMTU(vf):
		return step{difference: "differs in mtu", take: func(_ context.Context, d *driver) error { return s.setMTU(d, vf) }}, true
	case h.app != done.Holder:
		return note(fmt.Sprintf("is not yet that of app %q", h.app), func(f *function) { f.Holder = h.app })
	case !hasNamespace:
		return step{}, false
	case link == nil || inApp != nil && inApp.Name != h.link:
		return renewal("is not interface %s of app %q", h.link, h.app)
	case inApp == nil:
		return step{difference: fmt.Sprintf("is not in the namespace of app %q", h.app), claims: vf.Function, take: func(_ context.Context, d *driver) error {
			return d.handOver(link, h)
		}}, true
	}
	return step{}, false
}

// differsInMTU is false while a VF's interface is out of sight, as other steps bring that back.
func (s sight) differsInMTU(vf status.VF) bool {
	named, link := int(s.target.settingsOf(vf.Index).MTU), s.linkOf(vf)
	if named == 0 {
		return s.custody.Functions[vf.Index].MTU != 0
	}
	return !s.hasNetdev(vf) || link != nil && link.MTU != named
}

// setMTU gives a VF's interface the MTU that the config names, or else the one that it had before.
func (s sight) setMTU(d *driver, vf status.VF) error {
	named, link := int(s.target.settingsOf(vf.Index).MTU), s.linkOf(vf)
	port, err := d.portOn(s, vf.Function, false)
	switch {
	case err != nil:
		return waiting{err}
	case named != 0 && port != "":
		return fmt.Errorf("it carries port %q; move mtu to that port", port)
	case named != 0 && link == nil:
		return fmt.Errorf("on driver %s it has no network interface; name its driver, or remove mtu", driverName(vf.Driver))
	case named != 0:
		d.book.editVF(s.PCI, vf.Index, func(f *function) { f.MTU = cmp.Or(f.MTU, link.MTU) })
		return s.changeMTU(vf, named)
	case link != nil && port == "":
		if err := s.changeMTU(vf, s.custody.Functions[vf.Index].MTU); err != nil {
			return err
		}
	}
	d.book.editVF(s.PCI, vf.Index, func(f *function) { f.MTU = 0 })
	return nil
}

func (s sight) changeMTU(vf status.VF, mtu int) (err error) {
	change := func(conn *kernel.Conn) error {
		return conn.SetLink(s.linkOf(vf).Name, kernel.Uint32(unix.IFLA_MTU, mtu))
	}
	if s.inApps[vf.Index] == nil {
		err = kernel.WithConn(change)
	} else {
		err = kernel.InNamespace(s.target.holders[vf.Index].namespace, func() error { return kernel.WithConn(change) })
	}
	if err != nil {
		return fmt.Errorf("driver %s does not take MTU %d; the PF's may have to rise first: %w", vf.Driver, mtu, err)
	}
	return nil
}

// renew takes a VF through being unbound. That ends its interface wherever it is, with all that
// its last holder has done to it, before it gets the next one's settings.
func (s sight) renew(ctx context.Context, d *driver, vf status.VF) error {
	f, driver := d.root.Function(vf.PCI), cmp.Or(s.driverOf(vf), driverName(vf.Driver))
	chosen := s.namedDriver(vf) != ""
	d.book.editVF(s.PCI, vf.Index, func(f *function) {
		f.Rebind, f.Bound, f.OwnKey = cmp.Or(vf.Driver, f.Rebind), f.Bound || chosen, f.OwnKey || s.hasOwnKey(vf)
	})
	err := rebind(f, driver, !chosen, func() error {
		// Only the MAC needs the VF unbound. The next step reports any other that fails, and retries it without unbinding.
		_ = s.applySettings(d, vf, allSettings&^macSetting)
		return s.applySettings(d, vf, macSetting)
	})
	if err != nil {
		return err
	}
	d.book.editVF(s.PCI, vf.Index, func(f *function) { f.Rebind, f.Holder, f.Bound, f.OwnKey = "", "", chosen, s.hasOwnKey(vf) })
	_, claimed := s.target.holders[vf.Index]
	if vf.Driver = f.Driver(); vf.Driver == "" && driver == ownChoice && claimed {
		return errors.New("the kernel has no driver for it; load one, or name one in vf_driver")
	}
	for deadline := time.Now().Add(netdevPatience); s.hasNetdev(vf) && len(f.Interfaces()) == 0 && f.Driver() == vf.Driver; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) || ctx.Err() != nil {
			return fmt.Errorf("driver %s has made no network interface within %v", vf.Driver, netdevPatience)
		}
	}
	return nil
}

// handOver is one request, so a kill leaves the interface either here or there and up.
func (d *driver) handOver(link *kernel.Link, h holder) error {
	namespace, err := kernel.OpenNamespace(h.namespace)
	if err != nil {
		return err
	}
	defer namespace.Close()
	if err = d.host.MoveLink(link.Index, int(namespace.Fd()), h.link); errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("%s already has an interface %s", h.namespace, h.link)
	}
	return err
}

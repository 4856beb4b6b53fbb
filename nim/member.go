package nim

import (
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ledger"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

const memberKind = "master"

// member is a link's membership of one of nim's bonds or bridges. With no master, the link must be in none of them.
type member struct {
	kernel.Ownership
	link string
	membership
}

type membership struct {
	master string
	// bpduGuard applies in a bridge, and primary in a bond.
	bpduGuard, primary bool
}

func (m member) Name() string { return "of " + m.link }

func memberNeed(link, why string) reconcile.Need {
	return kernel.Need(memberKind, member{link: link}.Name(), why)
}

type memberDriver struct {
	kernel.SerialDriver[member]
	ledger *ledger.Ledger
	// wanted has the links that the present intent speaks of.
	wanted map[string]bool
}

func newMemberDriver(host *kernel.Host, ledger *ledger.Ledger) *memberDriver {
	d := &memberDriver{ledger: ledger}
	d.SerialDriver = kernel.SerialDriver[member]{Host: host, Change: d.change}
	return d
}

func (d *memberDriver) Observe() (map[string]member, error) {
	links, err := d.Host.Links()
	observed := map[string]member{}
	for name, l := range links.ByName {
		m, master := member{Ownership: kernel.Ownership{For: name}, link: name}, links.ByIndex[l.Master]
		if master.MadeByNim() {
			m.membership = membership{master.Name, l.AsPort.BPDUGuard, master.Bond != nil && master.Bond.Primary == l.Index}
		}
		// zedrouter puts a link of its own in each bridge.
		if d.wanted[name] || m.master != "" && !l.MadeByZedrouter() {
			observed[m.Name()] = m
		}
	}
	return observed, err
}

func (*memberDriver) Compare(have, want member) reconcile.Difference {
	// Making one member the primary ends that for the other.
	have.primary = have.primary && want.primary
	return kernel.UpdateUnless(have.membership == want.membership)
}

func (d *memberDriver) change(links kernel.Links, change reconcile.Change[member]) error {
	want := change.Want
	if want == nil {
		want = &member{link: change.Have.link}
	}
	l := links.ByName[want.link]
	if l == nil {
		return unix.ENODEV
	}
	if links.ByIndex[l.Master].MadeByNim() && links.Name(l.Master) != want.master {
		if err := d.Host.SetLink(l.Name, kernel.Uint32(unix.IFLA_MASTER, 0)); err != nil {
			return err
		}
	}
	master := links.ByName[want.master]
	switch {
	case want.master == "":
		return nil
	case master == nil:
		return unix.ENODEV
	case l.Master != 0 && !links.ByIndex[l.Master].MadeByNim():
		return fmt.Errorf("another program has put it in %s", links.Name(l.Master))
	case master.Bond != nil:
		return d.joinBond(l, master, want.primary)
	}
	if err := d.Host.SetLink(l.Name, kernel.Uint32(unix.IFLA_MASTER, master.Index)); err != nil {
		return err
	}
	return d.Host.SetLink(l.Name, kernel.PortAttr(kernel.Flag(unix.IFLA_BRPORT_GUARD, want.bpduGuard)))
}

func (d *memberDriver) joinBond(l, bond *kernel.Link, primary bool) error {
	if l.Master != bond.Index {
		// A link must be down to join a bond. The bond brings it up, and takes it down when it leaves, so record its state
		// first.
		d.ledger.Note(kernel.Setting{Link: l.Name, Key: kernel.UpSetting}.LedgerKey(), strconv.FormatBool(l.Up))
		_ = d.ledger.Store() // Tried again, and reported, after the pass.
		if err := d.Host.SetLinkUp(l.Name, false); err != nil {
			return err
		}
		if err := d.Host.SetLink(l.Name, kernel.Uint32(unix.IFLA_MASTER, bond.Index)); err != nil {
			return err
		}
	}
	if !primary {
		return nil
	}
	return d.Host.SetLink(bond.Name, kernel.KindAttr(kernel.BondKind, kernel.Uint32(unix.IFLA_BOND_PRIMARY, l.Index)))
}

// Package devicemgr is the service that gives PCI devices their drivers and virtual functions, and
// hands those to apps.
package devicemgr

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/holdfast-edge/holdfast/devicemgr/internal/expected"
	"github.com/holdfast-edge/holdfast/devicemgr/internal/inventory"
	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/oplog"
	"github.com/holdfast-edge/holdfast/internal/sys/sysfs"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Options say where the service finds its node.
type Options struct {
	// Persist and Runtime are the node's two directories.
	Persist, Runtime string
	// Sysfs defaults to /sys.
	Sysfs string
	// Log defaults to logrus's standard logger.
	Log logrus.FieldLogger
}

const claimTopic pubsub.Topic[[]status.Claim] = store.ClaimStatus

type manager struct {
	*service.Service
	intake     *service.Intake
	driver     *driver
	reconciler *reconcile.Reconciler
	kind       *reconcile.Kind[card]
	board      service.Board[status.Device]
	// cards is the inventory as of the last sweep or change, by PCI address.
	cards map[string]status.Inventory
	// applied is the last generation that has been read back from the cards.
	applied uint64
}

func open(ctx context.Context, options Options) (*manager, error) {
	s, err := service.Open(ctx, store.Devicemgr, store.Dirs{Persist: options.Persist, Runtime: options.Runtime}, options.Log)
	if err != nil {
		return nil, err
	}
	d := &driver{
		root: sysfs.Root(cmp.Or(options.Sysfs, "/sys")), dirs: s.Dirs,
		work: map[string]work{}, failures: map[string]map[string]failure{}, helpers: map[string]int{},
		containers: container.FollowFunctions(s.Dirs),
	}
	d.ports.Store(new([]config.Port))
	if d.book, err = openBook(s.State); err == nil {
		d.helperDir, err = filepath.Abs(filepath.Join(s.Dirs.Runtime, store.Devicemgr, "pf_bb_config"))
	}
	// Links change all the time, and the next sweep is soon enough for the few that are cards'.
	if err == nil {
		d.host, err = kernel.OpenHost(func() {}, kernel.ZedrouterInterest)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	m := &manager{Service: s, driver: d, reconciler: reconcile.New(reconcile.Options{Wake: s.Wake, Deadline: cardDeadline, Applied: oplog.Item})}
	m.kind = reconcile.Register[card](m.reconciler, "card", d)
	m.board = service.Board[status.Device]{Topic: status.Devices, Kind: config.KindDevice, Object: func(d status.Device) status.Object { return d.Object }}
	return m, nil
}

// close does not wait for a step under way, which may hang. Each is safe to cut short.
func (m *manager) close() {
	m.driver.host.Close()
	m.Close()
}

// Run runs the service until ctx ends. It leaves the devices as they are, and pf_bb_config running.
func Run(ctx context.Context, options Options) error {
	m, err := open(ctx, options)
	if err != nil {
		return err
	}
	defer m.close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if m.intake, err = m.NewIntake(ctx, store.NewClaimView(m.Dirs.State(store.Zedagent))); err != nil {
		return err
	}
	// zedrouter's news may be an app's namespace.
	pubsub.Watch(ctx, m.Wake, m.Dirs.Status(store.Zedrouter))
	return m.Loop(ctx, m.pass)
}

func (m *manager) pass(ctx context.Context) {
	accepted := m.intake.Update(func(b *pubsub.Batch, running config.Config, _ store.Revision) error {
		expected.Put(b, running.Devices)
		return nil
	})
	m.driver.ports.Store(new(m.intake.Running.Ports))
	wanted, report := targets(m.intake.Running, m.Dirs.Namespaces()), &reconcile.Report{}
	if m.intake.Generation != 0 {
		report = m.apply(ctx, m.reconciler.Reconcile, wanted)
		m.CountRepairs(report)
		m.WarnOf("card-records-not-stored", m.driver.book.store())
	}
	if m.cards == nil || accepted || m.Sweeping() || report.Changes > 0 {
		m.takeInventory()
	}
	if report.Settled() {
		m.applied = m.intake.Generation
	}
	var b pubsub.Batch
	devices := m.describe(wanted, report)
	claimTopic.Replace(&b, m.describeClaims(devices))
	if committed := m.board.Put(&b, m.Log, devices); m.Report(&b, store.ServiceProgress{Generation: m.applied}) {
		committed()
	}
}

func (m *manager) takeInventory() {
	addresses, err := inventory.List(m.driver.root)
	m.WarnOf("pci-unreadable", err)
	m.cards = map[string]status.Inventory{}
	for _, pci := range addresses {
		m.cards[pci] = inventory.Read(m.driver.root, pci)
	}
}

// apply drives the cards that are ours: to their targets, or back to how they were found.
func (m *manager) apply(ctx context.Context, pass func(context.Context, *reconcile.Intent) *reconcile.Report, wanted map[string]target) *reconcile.Report {
	d := m.driver
	d.targets = maps.Clone(wanted)
	for pci, known := range d.book.all() {
		if _, named := wanted[pci]; !named && !m.hasUnknownDevice() {
			d.targets[pci] = known.asFound(pci)
		}
	}
	intent := &reconcile.Intent{}
	for pci, t := range d.targets {
		if m.recognise(t) {
			m.kind.Want(intent, card{target: t})
		} else {
			delete(d.targets, pci)
		}
	}
	report := pass(ctx, intent)
	for pci, t := range d.targets {
		if t.leaving && len(report.Unsettled[pci]) == 0 {
			d.book.edit(pci, func(c *custody) { *c = custody{} })
			delete(d.sights, pci)
		}
	}
	return report
}

// hasUnknownDevice reports whether the config has a device that is invalid and has never run.
// That may be any card under a new name, so none is given back meanwhile.
func (m *manager) hasUnknownDevice() bool {
	return m.intake != nil && slices.ContainsFunc(m.intake.Problems, func(p config.Problem) bool {
		_, runs := config.ByID(m.intake.Running.Devices)[p.ID]
		return p.Kind == config.KindDevice && !runs
	})
}

// recognise reports whether the card at a target's address is the one that the target is for.
// A device's card is the first that it finds there.
func (m *manager) recognise(t target) bool {
	book := m.driver.book
	known := book.all()[t.PCI]
	there, err := m.driver.root.Function(t.PCI).ReadCard()
	switch {
	case err != nil:
		return false // The record of how the card was found stays, and the next pass looks again.
	case t.leaving && there != known.Card:
		book.edit(t.PCI, func(c *custody) { *c = custody{} })
		return false
	case there == "" || there != known.Card && t.ID == known.ID:
		return false
	case there != known.Card:
		book.edit(t.PCI, func(c *custody) { *c = custody{ID: t.ID, Name: t.Name, Card: there} })
	case t.ID != known.ID || t.Name != known.Name:
		book.edit(t.PCI, func(c *custody) { c.ID, c.Name = t.ID, t.Name })
	}
	return true
}

// Teardown gives back all cards as they were found. The service must not be running.
func Teardown(ctx context.Context, options Options) error {
	m, err := open(ctx, options)
	if err != nil {
		return err
	}
	defer m.close()
	if report := m.apply(ctx, m.reconciler.Settle, map[string]target{}); !report.Settled() {
		return errors.New(m.Name + " " + service.Unfinished(report))
	}
	return m.driver.book.store()
}

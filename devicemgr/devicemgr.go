// Package devicemgr is the service that binds PCI devices to their drivers, creates their SR-IOV virtual functions (VFs), and
// assigns those to apps. It offers the VFs to containers too, through CDI and as a device plugin of the kubelet.
//
// It records a card's original state before it changes anything, and restores that when the card leaves the config. It never
// unbinds a function that carries a management port, that a pod holds, or that a process has open. A card that hangs delays no
// other card.
package devicemgr

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/holdfast-edge/holdfast/devicemgr/internal/cdi"
	"github.com/holdfast-edge/holdfast/devicemgr/internal/deviceplugin"
	"github.com/holdfast-edge/holdfast/devicemgr/internal/expected"
	"github.com/holdfast-edge/holdfast/devicemgr/internal/inventory"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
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

// Options configure the service.
type Options struct {
	// Persist and Runtime are the node's two directories.
	Persist, Runtime string
	// Sysfs defaults to /sys.
	Sysfs string
	// CDIDir is where the CDI specs of VFs are written. It defaults to /run/cdi.
	CDIDir string
	// KubeletPlugins is the kubelet's directory for device plugins. It defaults to /var/lib/kubelet/device-plugins.
	KubeletPlugins string
	// Log defaults to logrus's standard logger.
	Log logrus.FieldLogger
}

const claimTopic pubsub.Topic[[]status.Claim] = store.ClaimStatus

type manager struct {
	*service.Service
	accepted   *service.AcceptedConfig
	driver     *driver
	reconciler *reconcile.Reconciler
	kind       *reconcile.Kind[card]
	statuses   service.StatusPublisher[status.Device]
	ports      portReader
	specs      cdi.Dir
	kubelet    *deviceplugin.Kubelet
	// cards is the inventory as of the last poll or change, by PCI address.
	cards map[string]status.Inventory
	// applied is the last generation that has been read back from the cards.
	applied uint64
}

func open(ctx context.Context, options Options) (*manager, error) {
	s, err := service.Open(ctx, store.Devicemgr, store.Dirs{Persist: options.Persist, Runtime: options.Runtime}, options.Log)
	if err != nil {
		return nil, err
	}
	firstOfBoot := pubsub.NewSubscriber(s.Dirs.Status(store.Devicemgr)).Update().Availability == pubsub.NeverPublished
	d := &driver{
		root: sysfs.Root(cmp.Or(options.Sysfs, "/sys")), dirs: s.Dirs,
		running: map[string]runningStep{}, failures: map[stepKey]failure{}, daemonPIDs: map[string]int{},
		records: &recordStore{state: s.State}, containers: container.FollowFunctions(s.Dirs, firstOfBoot),
	}
	d.ports.Store(new([]config.Port))
	if d.records.cards, err = recordTopic.Published(s.State); err == nil {
		d.daemonDir, err = filepath.Abs(filepath.Join(s.Dirs.Runtime, store.Devicemgr, "pf_bb_config"))
	}
	var allocations map[string]container.Allocation
	if err == nil {
		allocations, err = container.Allocations.Published(s.State)
	}
	var tag string
	if err == nil {
		tag, err = nodeTag(s.Dirs.Persist)
	}
	// Link events are frequent, so they do not wake the service. The next poll notices a change of a card's links soon enough.
	if err == nil {
		d.host, err = kernel.OpenHost(func() {}, kernel.CardSubscription)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	m := &manager{Service: s, driver: d, reconciler: reconcile.New(reconcile.Options{Wake: s.Wake, Deadline: cardDeadline, Applied: oplog.Item})}
	d.pool = deviceplugin.NewPool(deviceplugin.Node{
		Boot: s.Dirs.Boot(), Tag: tag, Store: m.storeAllocations, InContainers: d.containers.Held, Wake: s.Wake,
		IsOpen: func(pci string) bool { return d.root.Function(pci).OpenThroughVFIO() },
	}, allocations)
	m.kubelet = deviceplugin.NewKubelet(cmp.Or(options.KubeletPlugins, reserved.KubeletPluginDir), d.pool)
	m.specs = cdi.Dir{Path: cmp.Or(options.CDIDir, reserved.CDIDir), Tag: tag}
	m.ports = newPortReader(s.Dirs)
	m.kind = reconcile.Register[card](m.reconciler, "card", d)
	m.statuses = service.StatusPublisher[status.Device]{Topic: status.Devices, Kind: config.KindDevice, Object: func(d status.Device) status.Object { return d.Object }}
	return m, nil
}

// close shuts the manager down. It does not wait for a running step, because a step may hang. Every step is safe to interrupt.
func (m *manager) close() {
	m.kubelet.Serve(nil)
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
	if m.accepted, err = m.LoadAcceptedConfig(ctx, store.NewClaimView(m.Dirs.SharedState(store.Zedagent))); err != nil {
		return err
	}
	// A change of zedrouter's status may mean that an app's namespace now exists.
	pubsub.Watch(ctx, m.Wake, m.Dirs.Status(store.Zedrouter))
	return m.Loop(ctx, m.pass)
}

func (m *manager) pass(ctx context.Context) {
	if m.Auditing() {
		m.driver.host.RereadAll()
	}
	accepted := m.accepted.Update(func(b *pubsub.Batch, running config.Config, _ store.Revision) error {
		expected.Put(b, running.Devices)
		return nil
	})
	m.driver.ports.Store(new(m.accepted.Running.Ports))
	wanted, report := targets(m.accepted.Running, m.Dirs.Namespaces(), namespaceExists), &reconcile.Report{}
	if m.accepted.Generation != 0 {
		report = m.apply(ctx, m.reconciler.Reconcile, wanted)
		m.CountRepairs(report)
		m.WarnOf("card-records-not-stored", m.driver.records.store())
	}
	if m.cards == nil || accepted || m.Sweeping() || report.Changes > 0 {
		m.takeInventory()
	}
	if len(m.accepted.Running.Devices) > 0 {
		m.KeepPolling()
	}
	if report.Settled() {
		m.applied = m.accepted.Generation
	}
	var b pubsub.Batch
	devices := m.describe(wanted, m.shareVFs(), report)
	claimTopic.Replace(&b, m.describeClaims(devices))
	if committed := m.statuses.Put(&b, m.Service, devices); m.Report(&b, store.ServiceProgress{Generation: m.applied}) {
		committed()
	}
}

func namespaceExists(path string) bool {
	_, err := kernel.IdentifyNamespace(path)
	return err == nil
}

func (m *manager) takeInventory() {
	addresses, err := inventory.List(m.driver.root)
	m.WarnOf("pci-unreadable", err)
	m.cards = map[string]status.Inventory{}
	for _, pci := range addresses {
		m.cards[pci] = inventory.Read(m.driver.root, pci)
	}
}

// apply reconciles each managed card to its target, or to its original state if it has left the config.
func (m *manager) apply(ctx context.Context, pass func(context.Context, *reconcile.Intent) *reconcile.Report, wanted map[string]target) *reconcile.Report {
	d := m.driver
	d.targets = maps.Clone(wanted)
	for pci, record := range d.records.all() {
		if _, named := wanted[pci]; !named && !m.hasUnknownDevice() {
			d.targets[pci] = record.originalTarget(pci)
		}
	}
	intent := &reconcile.Intent{}
	for pci, t := range d.targets {
		if m.matchCard(t) {
			m.kind.Want(intent, card{target: t})
		} else {
			delete(d.targets, pci)
		}
	}
	report := pass(ctx, intent)
	for pci, t := range d.targets {
		if t.restoring && len(report.Unsettled[pci]) == 0 {
			d.records.edit(pci, func(c *cardRecord) { *c = cardRecord{} })
			delete(d.states, pci)
		}
	}
	return report
}

// hasUnknownDevice reports whether the config has an invalid device that has never been in effect. That device could be any
// card under a new name, so no card is restored until the config is corrected.
func (m *manager) hasUnknownDevice() bool {
	return m.accepted != nil && slices.ContainsFunc(m.accepted.Problems, func(p config.Problem) bool {
		_, runs := config.ByID(m.accepted.Running.Devices)[p.ID]
		return p.Kind == config.KindDevice && !runs
	})
}

// matchCard reports whether the card at a target's PCI address is the one that the target is for, and updates the card's
// record. A device is tied to the vendor and device ID that were first found at its address.
func (m *manager) matchCard(t target) bool {
	records := m.driver.records
	record := records.all()[t.PCI]
	present, err := m.driver.root.Function(t.PCI).ReadCard()
	switch {
	case err != nil:
		return false // The record of the card's original state stays, and the next pass retries.
	case t.restoring && present != record.Card:
		records.edit(t.PCI, func(c *cardRecord) { *c = cardRecord{} })
		return false
	case present == "" || present != record.Card && t.ID == record.ID:
		return false
	case present != record.Card:
		records.edit(t.PCI, func(c *cardRecord) { *c = cardRecord{ID: t.ID, Name: t.Name, Card: present} })
	case t.ID != record.ID || t.Name != record.Name:
		records.edit(t.PCI, func(c *cardRecord) { c.ID, c.Name = t.ID, t.Name })
	}
	return true
}

// Teardown restores all cards to their original state, even if pods hold their VFs. The service must not be running.
func Teardown(ctx context.Context, options Options) error {
	m, err := open(ctx, options)
	if err != nil {
		return err
	}
	defer m.close()
	err = m.withdrawVFs()
	if report := m.apply(ctx, m.reconciler.Settle, map[string]target{}); !report.Settled() {
		return errors.Join(err, errors.New(m.Name+" "+service.Unfinished(report)))
	}
	return errors.Join(err, m.driver.records.store())
}

// Package nim is the network interface manager: the service that sets up a node's ports, with their bonds, VLANs, bridges,
// addresses and routes, and reports their status.
//
// It puts each new port config on trial, and falls back to the last one that worked if the probe cannot be reached. It records
// the original value of whatever it changes on a link that it has not made. A disk that fails never stops it from configuring
// the ports.
package nim

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/holdfast-edge/holdfast/internal/proto/reach"
	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/internal/service/transition"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Options has the service's directories and its logger.
type Options struct {
	// Persist and Runtime are the node's two directories.
	Persist, Runtime string
	// Log defaults to logrus's standard logger.
	Log logrus.FieldLogger
}

// maxRounds bounds the rounds of one pass, so that status is published even while the kernel keeps changing.
const maxRounds = 4

type nim struct {
	*service.Service
	*system
	publisher service.StatusPublisher[status.Port]

	config   *store.ConfigView
	accepted *service.AcceptedConfig
	trial    *trialRunner
	leases   *leases
	routers  *routers
	health   *healthWatch
	lldp     *lldpWatch
	changes  changeLog
	bondMACs map[string]config.MAC
}

func open(ctx context.Context, options Options) (*nim, error) {
	s, err := service.Open(ctx, store.Nim, store.Dirs{Persist: options.Persist, Runtime: options.Runtime}, options.Log)
	if err != nil {
		return nil, err
	}
	n := &nim{Service: s, publisher: service.StatusPublisher[status.Port]{
		Topic: status.Ports, Kind: config.KindPort, Object: func(p status.Port) status.Object { return p.Object }, Events: transition.Port,
	}}
	ledger, err := s.Ledger()
	if err == nil {
		n.system, err = openSystem(ledger, s.Dirs.Boot(), s.Log, s.Wake)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return n, nil
}

func (n *nim) close() {
	n.reconciler.Wait()
	n.host.Close()
	n.Close()
}

// Run runs the service until ctx ends. It leaves the ports as they are.
func Run(ctx context.Context, options Options) error {
	n, err := open(ctx, options)
	if err != nil {
		return err
	}
	defer n.close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if err := n.load(ctx); err != nil {
		return err
	}
	defer n.routers.events.Close()
	n.lldp = newLLDPWatch(n.Service)
	defer n.lldp.monitor.Close()
	return n.Loop(ctx, n.pass)
}

func (n *nim) load(ctx context.Context) (err error) {
	// Networks are read too, for their subnets and for the bridges that they need.
	n.config = store.NewAppLessView(n.Dirs.SharedState(store.Zedagent))
	if n.accepted, err = n.LoadAcceptedConfig(ctx, n.config); err != nil {
		return err
	}
	var leasesErr, macsErr error
	n.leases, leasesErr = openLeases(n.Service)
	n.bondMACs, macsErr = bondMACTopic.Published(n.State)
	n.trial, err = loadTrialRunner(n.Service, n.accepted.Running, n.accepted.Revision)
	if err := errors.Join(leasesErr, macsErr, err); err != nil {
		return err
	}
	now, err := n.readHost()
	if err != nil {
		return err
	}
	n.health = newHealthWatch(n.Service, now)
	n.routers, err = loadRouters(n.Service)
	return err
}

// accept takes a new config, if there is one, and stores the state of its trial in the same commit.
func (n *nim) accept() {
	var next trialState
	before := n.config.Revision()
	if n.accepted.Update(func(b *pubsub.Batch, running config.Config, revision store.Revision) error {
		next = n.trial.stateFor(running, revision, n.accepted.Generation)
		next.put(b)
		return nil
	}) {
		n.trial.setState(next)
	}
	// Applying the same config again asks for a new trial.
	if now := n.config.Revision(); now.Generation == before.Generation && now.Request > before.Request {
		n.trial.retry()
	}
}

func (n *nim) pass(ctx context.Context) {
	if n.Auditing() {
		n.host.RereadAll()
	}
	n.accept()
	var b pubsub.Batch
	if n.accepted.Generation == 0 {
		n.Report(&b, store.ServiceProgress{})
		return
	}
	topo, result, err := n.runRound(ctx)
	// The intent depends on what was observed, such as carriers and addresses. So repeat until a round changes nothing.
	for round := 1; err == nil && result.provisional && round < maxRounds; round++ {
		topo, result, err = n.runRound(ctx)
	}
	if n.WarnOf("kernel-unreadable", err); err != nil {
		return
	}
	statuses, uplinks := result.describe(topo)
	n.WarnOf("resolv-conf-not-written", writeResolverFile(result.resolverFile, topo.resolvers.file()))
	n.lldp.update(ctx, topo, result.links)
	if n.changes.backups == nil {
		n.changes.resume(n.Service)
	}
	n.changes.update(n.Log, topo, statuses)
	unhealthy, onBackup := healthWarnings(topo)
	n.Warn("port-unhealthy", unhealthy...)
	n.Warn("backup-port", onBackup...)
	n.Warn("foreign-setting", n.leftovers(topo, result.hostState)...)
	if n.trial.advance(ctx, uplinks) {
		n.Wake()
		return
	}
	for _, u := range uplinks {
		s := statuses[u.ID]
		s.Vital = n.trial.probeAddresses
		statuses[u.ID] = s
	}
	if n.trial.record.OnFallback() {
		describeFallback(statuses, resolveTopology(n.trial.wanted, result.hostState), topo, n.trial.fallbackReason())
	}
	for _, s := range statuses {
		if !s.Done() && !s.Optional {
			n.KeepPolling()
		}
	}
	refusal, onTrial := describeProblems(statuses, n.accepted.Problems), n.trial.unfinished()
	progress := store.ServiceProgress{Generation: n.accepted.Generation, Unfinished: cmp.Or(refusal, onTrial, service.Unfinished(result.report), awaitedHealth(topo))}
	if refusal != "" {
		progress.Code = string(status.CodePortsRefused)
	} else if onTrial != "" {
		progress.Code = string(status.Code("ports-trial"))
	}
	if result.provisional {
		progress.Unfinished = cmp.Or(progress.Unfinished, "is reading its changes back")
		n.Wake()
	}
	reach.Uplinks.Put(&b, store.Only, uplinksForZedagent(uplinks))
	status.Probes.Replace(&b, store.Single(n.trial.record.Probe))
	committed := n.publisher.Put(&b, n.Service, statuses)
	// A move of the default route comes after the events of the ports, which are its cause.
	n.Record(n.changes.moves...)
	if n.changes.moves = nil; n.Report(&b, progress) {
		committed()
	}
}

// runRound observes the kernel, updates leases and health, and reconciles once.
func (n *nim) runRound(ctx context.Context) (*topology, roundResult, error) {
	before, err := n.readHost()
	if err != nil {
		return nil, roundResult{}, err
	}
	c := n.trial.inForce()
	if n.trial.record.LastResort {
		c = lastResort(n.trial.wanted, before, n.ownsAddress)
	}
	topo := resolveTopology(c, before)
	var b pubsub.Batch
	n.leases.update(ctx, &b, topo, before, slices.Concat(n.trial.wanted.ports, n.trial.fallback.ports))
	n.bondMACs = chooseBondMACs(topo, n.bondMACs)
	bondMACTopic.Replace(&b, n.bondMACs)
	n.routers.update(&b, topo, before)
	result := roundResult{hostState: before, resolverFile: n.Dirs.Resolvers()}
	n.health.update(ctx, topo, result, n.trial.wanted.probe)
	topo.resolvers = topo.chooseResolvers(result.observedStatus)
	// The batch's values are used even if they cannot be stored: a full disk must not cut the node off.
	n.WarnOf("leases-not-stored", n.State.Commit(&b))

	result.report, err = n.apply(ctx, n.reconciler.Reconcile, topo, before, n.bondMACs)
	n.WarnOf("ledger-not-stored", err)
	n.CountRepairs(result.report)
	result.hostState, err = n.readHost()
	result.provisional = result.report.Changes > 0 || !result.unchangedSince(before, topo)
	return topo, result, err
}

// Teardown undoes everything that the service has set on ports. The service must not be running.
func Teardown(ctx context.Context, options Options) error {
	n, err := open(ctx, options)
	if err != nil {
		return err
	}
	defer n.close()
	// As in a pass, the round that finds nothing to do is the one that empties the ledger.
	for round, changes := 0, 1; changes > 0 && round < maxRounds; round++ {
		var now hostState
		if now, err = n.readHost(); err != nil {
			return err
		}
		var report *reconcile.Report
		if report, err = n.apply(ctx, n.reconciler.Settle, &topology{}, now, nil); !report.Settled() {
			return errors.New(n.Name + " " + service.Unfinished(report))
		}
		changes = report.Changes
	}
	if removeErr := os.Remove(n.Dirs.Resolvers()); !errors.Is(removeErr, fs.ErrNotExist) {
		err = errors.Join(err, removeErr)
	}
	return err
}

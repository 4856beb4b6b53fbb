// Package nim is the service that sets up a node's ports, and reports on them.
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
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Options say where the service finds its node.
type Options struct {
	// Persist and Runtime are the node's two directories.
	Persist, Runtime string
	// Log defaults to logrus's standard logger.
	Log logrus.FieldLogger
}

// maxRounds keeps a kernel that never rests from holding up the status.
const maxRounds = 4

type nim struct {
	*service.Service
	*system
	board service.Board[status.Port]

	config   *store.ConfigView
	intake   *service.Intake
	judge    *judge
	leases   *leases
	routers  *routers
	health   *healthWatch
	changes  changeLog
	bondMACs map[string]config.MAC
}

func open(ctx context.Context, options Options) (*nim, error) {
	s, err := service.Open(ctx, store.Nim, store.Dirs{Persist: options.Persist, Runtime: options.Runtime}, options.Log)
	if err != nil {
		return nil, err
	}
	n := &nim{Service: s, board: service.Board[status.Port]{
		Topic: status.Ports, Kind: config.KindPort, Object: func(p status.Port) status.Object { return p.Object },
	}}
	ledger, err := s.Ledger()
	if err == nil {
		n.system, err = openSystem(ledger, s.Wake)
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
	return n.Loop(ctx, n.pass)
}

func (n *nim) load(ctx context.Context) (err error) {
	// Networks are read too, for their subnets and for the bridges that they need.
	n.config = store.NewAppLessView(n.Dirs.State(store.Zedagent))
	if n.intake, err = n.NewIntake(ctx, n.config); err != nil {
		return err
	}
	var leasesErr, macsErr error
	n.leases, leasesErr = openLeases(n.Service)
	n.bondMACs, macsErr = bondMACTopic.Published(n.State)
	n.judge, err = loadJudge(n.Service, n.intake.Running, n.intake.Revision)
	if err := errors.Join(leasesErr, macsErr, err); err != nil {
		return err
	}
	now, err := n.look()
	if err != nil {
		return err
	}
	n.health = newHealthWatch(n.Service, now)
	n.routers, err = loadRouters(n.Service)
	return err
}

// accept takes a new config, whose trial is stored in the same commit.
func (n *nim) accept() {
	var next verdict
	before := n.config.Revision()
	if n.intake.Update(func(b *pubsub.Batch, running config.Config, revision store.Revision) error {
		next = n.judge.consider(running, revision, n.intake.Generation)
		next.put(b)
		return nil
	}) {
		n.judge.take(next)
	}
	// Whoever applies the same config again wants it tried again.
	if now := n.config.Revision(); now.Generation == before.Generation && now.Request > before.Request {
		n.judge.retry()
	}
}

func (n *nim) pass(ctx context.Context) {
	n.accept()
	var b pubsub.Batch
	if n.intake.Generation == 0 {
		n.Report(&b, store.ServiceProgress{})
		return
	}
	w, result, err := n.setUp(ctx)
	// What is wanted depends on what was there, so only a round that finds nothing new is the last.
	for round := 1; err == nil && result.provisional && round < maxRounds; round++ {
		w, result, err = n.setUp(ctx)
	}
	if n.WarnOf("kernel-unreadable", err); err != nil {
		return
	}
	statuses, uplinks := result.describe(w)
	n.WarnOf("resolv-conf-not-written", writeResolverFile(result.resolverFile, w.resolvers.file()))
	n.changes.follow(n.Log, w, statuses)
	unhealthy, onBackup := healthWarnings(w)
	n.Warn("port-unhealthy", unhealthy...)
	n.Warn("backup-port", onBackup...)
	n.Warn("foreign-setting", n.leftovers(w, result.view)...)
	if n.judge.follow(ctx, uplinks) {
		n.Wake()
		return
	}
	for _, u := range uplinks {
		s := statuses[u.ID]
		s.Vital = n.judge.vital
		statuses[u.ID] = s
	}
	if n.judge.record.OnFallback() {
		describeFallback(statuses, wire(n.judge.wanted, result.view), w, n.judge.fallbackReason())
	}
	refusal, onTrial := describeProblems(statuses, n.intake.Problems), n.judge.unfinished()
	progress := store.ServiceProgress{Generation: n.intake.Generation, Unfinished: cmp.Or(refusal, onTrial, service.Unfinished(result.report), awaitedHealth(w))}
	if refusal != "" {
		progress.Code = string(status.CodePortsRefused)
	} else if onTrial != "" {
		progress.Code = string(status.Code("ports-trial"))
	}
	if result.provisional {
		progress.Unfinished = cmp.Or(progress.Unfinished, "is reading its changes back")
		n.Wake()
	}
	reach.Uplinks.Put(&b, store.Only, published(uplinks))
	status.Probes.Replace(&b, store.Single(n.judge.record.Probe))
	if committed := n.board.Put(&b, n.Log, statuses); n.Report(&b, progress) {
		committed()
	}
}

// setUp makes one round over the kernel.
func (n *nim) setUp(ctx context.Context) (*wiring, outcome, error) {
	before, err := n.look()
	if err != nil {
		return nil, outcome{}, err
	}
	c := n.judge.inForce()
	if n.judge.record.LastResort {
		c = lastResort(n.judge.wanted, before, n.ownsAddress)
	}
	w := wire(c, before)
	n.leases.follow(ctx, w, before, slices.Concat(n.judge.wanted.ports, n.judge.fallback.ports))
	n.bondMACs = chooseBondMACs(w, n.bondMACs)
	result := outcome{view: before, advertised: n.routers.follow(w, before), resolverFile: n.Dirs.Resolvers()}
	n.health.follow(ctx, w, result, n.judge.wanted.probe)
	w.resolvers = w.chooseResolvers(result.facts)
	// These are used even if they cannot be stored: a full disk must not cut the node off.
	var b pubsub.Batch
	n.leases.put(&b)
	bondMACTopic.Replace(&b, n.bondMACs)
	n.routers.put(&b)
	n.WarnOf("leases-not-stored", n.State.Commit(&b))

	result.report, err = n.apply(ctx, n.reconciler.Reconcile, w, before, n.bondMACs)
	n.WarnOf("ledger-not-stored", err)
	n.CountRepairs(result.report)
	result.view, err = n.look()
	result.provisional = result.report.Changes > 0 || !result.follows(before, w)
	return w, result, err
}

// Teardown takes back all that the service has set on ports. The service must not be running.
func Teardown(ctx context.Context, options Options) error {
	n, err := open(ctx, options)
	if err != nil {
		return err
	}
	defer n.close()
	// As in a pass, the round that finds nothing to do is the one that empties the ledger.
	for round, changes := 0, 1; changes > 0 && round < maxRounds; round++ {
		var now view
		if now, err = n.look(); err != nil {
			return err
		}
		var report *reconcile.Report
		if report, err = n.apply(ctx, n.reconciler.Settle, &wiring{}, now, nil); !report.Settled() {
			return errors.New(n.Name + " " + service.Unfinished(report))
		}
		changes = report.Changes
	}
	if removeErr := os.Remove(n.Dirs.Resolvers()); !errors.Is(removeErr, fs.ErrNotExist) {
		err = errors.Join(err, removeErr)
	}
	return err
}

// Package nim is the service that sets up a node's ports, and reports on them.
package nim

import (
	"context"
	"errors"

	"github.com/sirupsen/logrus"

	"github.com/holdfast-edge/holdfast/internal/layout"
	"github.com/holdfast-edge/holdfast/internal/service"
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

type nim struct {
	*service.Service
	*system
	leases *leases
	board  service.Board[status.Port]
}

func open(ctx context.Context, options Options) (*nim, error) {
	s, err := service.Open(ctx, layout.Nim, layout.Dirs{Persist: options.Persist, Runtime: options.Runtime}, options.Log)
	if err != nil {
		return nil, err
	}
	n := &nim{Service: s, board: service.Board[status.Port]{
		Topic: status.Ports, Kind: config.KindPort, Object: func(p status.Port) status.Object { return p.Object },
	}}
	ledger, err := s.Ledger()
	if err == nil {
		n.leases, err = loadLeases(s)
	}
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
	// Networks are read too, as a port may not take the subnet of one.
	intake, err := n.NewIntake(ctx, layout.NewAppLessView(n.Dirs.State(layout.Zedagent)))
	if err != nil {
		return err
	}
	return n.Loop(ctx, func(ctx context.Context) { n.pass(ctx, intake) })
}

func (n *nim) pass(ctx context.Context, intake *service.Intake) {
	intake.Update(func(*pubsub.Batch, config.Config, layout.Revision) error { return nil })
	var b pubsub.Batch
	if intake.Generation == 0 {
		n.Report(&b, layout.ServiceProgress{})
		return
	}
	before, err := n.look()
	if n.WarnOf("kernel", err); err != nil {
		return
	}
	ports := n.leases.follow(ctx, intake.Running.Ports, before)
	report, err := n.apply(ctx, n.reconciler.Reconcile, ports, before)
	n.WarnOf("ledger", err)
	n.CountRepairs(report)

	after, err := n.look()
	if n.WarnOf("kernel", err); err != nil {
		return
	}
	committed := n.board.Put(&b, n.Log, describe(intake, ports, after, report))
	if n.Report(&b, layout.ServiceProgress{Generation: intake.Generation, Unfinished: service.Unfinished(report)}) {
		committed()
	}
}

// Teardown takes back all that the service has set on ports. The service must not be running.
func Teardown(ctx context.Context, options Options) error {
	n, err := open(ctx, options)
	if err != nil {
		return err
	}
	defer n.close()
	var report *reconcile.Report
	if report, err = n.apply(ctx, n.reconciler.Settle, nil, view{}); !report.Settled() {
		return errors.New(n.Name + " " + service.Unfinished(report))
	}
	return err
}

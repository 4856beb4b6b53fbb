// Package zedrouter is the service that gives apps their networks: bridges, links, routing, NAT, ACLs, DHCP and DNS.
//
// Allocations are stored before they are used. Stopping the service removes nothing, so traffic goes on during a restart.
package zedrouter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/holdfast-edge/holdfast/internal/docker"
	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/fdb"
	"github.com/holdfast-edge/holdfast/internal/sys/ovsdb"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/admission"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/datapath"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/failover"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/tally"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/timeserver"
)

// Options has the service's directories and settings.
type Options struct {
	// Persist and Runtime are the node's two directories.
	Persist, Runtime string
	// OVSRunDir has the sockets of Open vSwitch. It defaults to $OVS_RUNDIR, or else /var/run/openvswitch.
	OVSRunDir string
	// DropFlowsOnStart removes all of holdfast's OVS flows at the start, before they are installed again. This loses packets.
	DropFlowsOnStart bool
	// DockerPlugins is Docker's plugin directory, in which to serve a network driver. If it is empty, no driver is served.
	DockerPlugins string
	// Log defaults to logrus's standard logger.
	Log logrus.FieldLogger
}

type router struct {
	*service.Service
	backend     *datapath.Backend
	accepted    *service.AcceptedConfig
	allocations *allocationStore
	containers  *containers
	// docker is nil unless Docker's driver is served.
	docker *docker.Server

	ports *service.Upstream[status.Port]
	feeds fdb.View
	// feedsApplied is the sequence number of the last commit of the feeds whose changes have been applied as far as possible.
	feedsApplied uint64
	// applied is false until the first pass that has acted on the system.
	applied bool
	// stateLost is true if the service has started without its record of containers.
	stateLost bool

	selector      *failover.Selector
	defaultRoutes *site.DefaultRoutes
	timeServers   *timeserver.Lookups
	site          *site.Site
	// verdict is the outcome of the last validation, which may not have been stored.
	verdict admission.Outcome
	// seen has the addresses on switch networks as of the last poll.
	seen           datapath.SeenAddresses
	usagePublished time.Time
	statuses       *statuses
	// tally is nil until its store has been opened. tallyErr is why the store is out of date.
	tally    *tally.Tally
	tallyErr error
	// unpublishedLearnt has the addresses of host rules until they have been written to the runtime directory.
	unpublishedLearnt *pubsub.Batch
}

func open(ctx context.Context, options Options) (*router, error) {
	s, err := service.Open(ctx, store.Zedrouter, store.Dirs{Persist: options.Persist, Runtime: options.Runtime}, options.Log)
	if err != nil {
		return nil, err
	}
	r := &router{Service: s, statuses: newStatuses()}
	ledger, err := s.Ledger()
	if err == nil {
		r.backend, err = datapath.Open(datapath.Options{
			NamespaceDir: s.Dirs.Namespaces(), DropFlows: options.DropFlowsOnStart, FlowLog: s.Dirs.FlowLog(),
			RuntimeDir: filepath.Join(s.Dirs.Runtime, store.Zedrouter), OVSDir: cmp.Or(options.OVSRunDir, ovsdb.RunDir()),
		}, ledger, s.Wake)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return r, nil
}

func (r *router) close() {
	if r.tally != nil {
		_ = r.tally.Close()
	}
	r.backend.Close()
	r.Close()
}

// Run runs the service until ctx ends. It leaves networks and apps as they are, and traffic goes on.
func Run(ctx context.Context, options Options) error {
	r, err := open(ctx, options)
	if err != nil {
		return err
	}
	defer r.close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	view := store.NewConfigView(r.Dirs.SharedState(store.Zedagent))
	r.allocations = &allocationStore{backend: r.backend, state: r.State, restored: store.FollowAllocations(view.Subscriber)}
	allocated, err := store.PublishedAllocations(r.State)
	if err != nil {
		return err
	}
	if r.accepted, err = r.LoadAcceptedConfig(ctx, view); err != nil {
		return err
	}
	if r.containers, err = openContainers(ctx, r.Service); err != nil {
		return err
	}
	r.allocations.stored, r.stateLost = ipam.NewTable(allocated, r.accepted.Running), r.accepted.Generation == 0
	if r.stateLost {
		r.backend.RecoverLedger()
	}
	r.accepted.Validate = func(b *pubsub.Batch, next config.Config) config.Verdict {
		in := admission.Input{
			Config: next, Verdict: r.accepted.Verdict, Allocations: r.allocations.stored.Allocations,
			Attached: r.containers.attached, Changed: r.containers.changed, Newcomers: r.containers.newcomers,
		}
		// The allocations of a backup may differ for any app.
		if view.Revision().Restored == r.accepted.Restored {
			in.Earlier = r.accepted.Validated()
		}
		r.verdict = admission.Accept(in)
		store.ChangeConfig(b, r.verdict.Part.Of(r.accepted.Running), r.verdict.OfPart)
		return r.verdict.Verdict.Verdict
	}
	r.ports = service.Follow(ctx, r.Service, store.Nim, status.Ports)
	r.feeds = fdb.Follow(r.Dirs)
	pubsub.Watch(ctx, r.Wake, r.Dirs.Feeds())
	last := r.lastNetworks()
	r.selector, r.defaultRoutes = failover.New(r.withBridges(last), r.Wake), site.NewDefaultRoutes(last)
	r.timeServers = timeserver.NewLookups(r.Wake)
	if options.DockerPlugins != "" {
		r.docker = docker.NewServer(ctx, store.Dirs{Persist: options.Persist, Runtime: options.Runtime}, options.DockerPlugins, r.Log)
		defer r.docker.Close()
	}
	return r.Loop(ctx, r.pass)
}

// lastNetworks returns the networks' status as an earlier process has published it, perhaps before a reboot.
func (r *router) lastNetworks() map[string]status.Network {
	own := pubsub.NewSubscriber(r.Dirs.Status(store.Zedrouter))
	table := status.Networks.Table(own)
	own.Update()
	return table.Items()
}

// withBridges returns the networks whose bridges still exist. The boot ID in their status does not show whether the node has rebooted, as
// it also changes when holdfast's own container restarts.
func (r *router) withBridges(last map[string]status.Network) map[string]status.Network {
	links, _ := r.backend.AllocationSources()
	networks := maps.Clone(last)
	maps.DeleteFunc(networks, func(_ string, n status.Network) bool { return !links.Own[n.Bridge] })
	return networks
}

// accept validates and stores a new config or a change of containers, and reports whether there was one.
func (r *router) accept() bool {
	var allocated func() (networksChanged bool)
	prepare := func(b *pubsub.Batch, _ config.Config, revision store.Revision) (err error) {
		r.containers.put(b, r.verdict)
		allocated, err = r.allocations.allocateGeneration(b, r.verdict, revision, r.accepted.Revision)
		return err
	}
	containersChanged := r.containers.readRequests(r.backend, r.accepted.Running, r.allocations.stored.Allocations)
	updated := r.accepted.Update(prepare)
	var err error
	if !updated && containersChanged && r.accepted.Generation != 0 {
		if err = r.accepted.Again(prepare); err != nil {
			err = fmt.Errorf("%s cannot store a change of containers: %w", r.Name, err)
		}
		updated = err == nil
	}
	if r.WarnOf("containers-not-stored", err); updated {
		if allocated() {
			r.site = nil
		}
		r.containers.committed(r.verdict)
		r.statuses.setProblems(r.accepted.Problems)
	}
	return updated
}

func (r *router) pass(ctx context.Context) {
	if r.docker != nil {
		r.WarnOf("docker-not-served", r.docker.Listen())
	}
	accepted := r.accept()
	portsChanged := r.ports.Update()
	// Read the feeds after the config, since the entries of a deleted network are pruned before the next config is published.
	feedSequence := r.feeds.Update().Sequence
	if r.accepted.Generation == 0 {
		r.feedsApplied = feedSequence
		r.Report(&pubsub.Batch{}, r.progress())
		return
	}
	changed := r.selector.Changed() || r.timeServers.Changed() || portsChanged || len(r.feeds.Entries.Changed()) > 0 || r.site == nil
	if changed || accepted {
		r.NoteNewInput()
	}
	if changed || r.Auditing() {
		r.resolve(ctx, site.Everything)
	} else if accepted {
		r.resolve(ctx, r.verdict.Part)
	}
	if err := r.unreadableStore(); err != nil {
		progress := r.progress()
		progress.Unfinished = "leaves the system as it is until it can read its stores: " + err.Error()
		r.Warn("store-unreadable", r.Name+" "+progress.Unfinished)
		r.Report(&pubsub.Batch{}, progress)
		return
	}
	r.Warn("store-unreadable")
	r.applied = true
	r.backend.Flows.SetSite(r.site, r.accepted.Generation)
	apply := r.backend.Apply
	if r.Auditing() {
		apply = r.backend.Audit
	}
	result := apply(ctx, r.site)
	r.CountRepairs(result.Report)
	r.warnOfResult(result)
	if result.Running == 0 {
		r.feedsApplied = feedSequence
	}
	r.updateTally(ctx, result)
	r.readTraffic()
	r.report(result)
	if r.statuses.busy() || result.WarningsBehind || r.backend.LearnsFromTraffic() || !r.containers.steady && len(r.containers.attached) > 0 {
		r.KeepPolling()
	}
	if r.Sweeping() || len(r.containers.ended) > 0 {
		_ = r.containers.prune(ctx) // Requests that are left do no harm, and the next poll tries again.
	}
}

func (r *router) warnOfResult(result datapath.Result) {
	r.WarnOf("ledger-not-stored", result.LedgerErr)
	r.Warn("foreign-firewall", result.Warnings...)
	if result.Rebuilt.Any {
		r.Warn("no-default-route", noUplinkWarnings(r.site)...)
		r.Warn("mtu-too-large", mtuWarnings(r.site)...)
	}
}

// resolve makes a new site, which differs from the previous site only within the given part.
func (r *router) resolve(ctx context.Context, part site.Part) {
	in := site.Input{
		Config: r.accepted.Running, Allocations: r.allocations.stored.Allocations, Ports: r.ports.Items, Feeds: r.feeds.Entries.Items(),
		Containers: r.containers.forSite(part), NamespaceDir: r.Dirs.Namespaces(),
	}
	if !part.IsEverything() {
		r.site = r.site.WithApps(in, part)
		return
	}
	r.site = site.Resolve(in)
	r.Record(r.selector.Choose(ctx, r.Log, r.site)...)
	r.defaultRoutes.Decide(r.site)
	r.timeServers.Complete(ctx, r.site)
}

// unreadableStore returns the read error of the feeds' or containers' store, if the first pass would otherwise remove what an earlier
// process has made. Later passes use what was last read, and after a reboot there is nothing to remove.
func (r *router) unreadableStore() error {
	feedsErr, requestsErr := r.feeds.State().Err(), r.containers.store.State().Err()
	if r.applied || feedsErr == nil && requestsErr == nil {
		return nil
	}
	links, err := r.backend.AllocationSources()
	for _, n := range r.site.Networks {
		switch {
		case err == nil && !links.Own[n.Bridge]:
		case n.Tunnelled() && feedsErr != nil:
			return feedsErr
		case r.stateLost && requestsErr != nil:
			return requestsErr
		}
	}
	return nil
}

func (r *router) progress() store.ServiceProgress {
	return store.ServiceProgress{Generation: r.accepted.Generation, Upstream: map[string]uint64{store.Nim: r.ports.Sequence, store.Feeds: r.feedsApplied}}
}

func (r *router) report(result datapath.Result) {
	now := passState{
		Result: result, site: r.site, seen: r.seen, allocations: r.allocations.stored.Allocations, namespaceDir: r.Dirs.Namespaces(),
		held: func(id string) int { return r.feeds.Feeds.Items()[id].Held }, feedSequence: r.feeds.State().Sequence,
	}
	s, answers := r.statuses, &r.containers.answers
	unpublished := func() bool { return s.networks.Pending() || s.apps.Pending() || answers.Pending() }
	behind := unpublished()
	gone := r.allocations.departed(r.site)
	if r.containers.answer(s.update(now, gone), now, s); !behind && unpublished() {
		r.NoteAuditFinding("a status was out of date")
	}
	releaseErr := r.allocations.release(gone)
	renamed, err := r.allocations.avoid(result.TakenNames, r.accepted.Running)
	if r.WarnOf("allocations-not-stored", cmp.Or(releaseErr, err)); renamed {
		r.site = nil
		r.Wake()
	}
	progress := r.progress()
	progress.Unfinished = service.Unfinished(result.Report)
	var b pubsub.Batch
	commits := []func(){s.networks.Flush(&b, r.Service), s.apps.Flush(&b, r.Service), s.outages.Flush(&b, r.Service), answers.Flush(&b, r.Service)}
	if r.Report(&b, progress) {
		for _, committed := range commits {
			committed()
		}
	}
}

// Teardown removes all that the service has made in the system. The service must not be running.
func Teardown(ctx context.Context, options Options) error {
	r, err := open(ctx, options)
	if err != nil {
		return err
	}
	defer r.close()
	if _, revision, err := store.PublishedConfig(r.State); err == nil && revision.Generation == 0 {
		r.backend.RecoverLedger()
	}
	if result := r.backend.Teardown(ctx); !result.Settled() {
		return errors.New(r.Name + " " + service.Unfinished(result.Report))
	}
	if r.backend.LeftInOVS() {
		return errors.New("holdfast's bridge is left in Open vSwitch, which does not answer; start that, and tear down again")
	}
	return nil
}

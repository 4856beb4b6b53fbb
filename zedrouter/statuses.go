package zedrouter

import (
	"maps"
	"reflect"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/datapath"
)

// statuses keeps the status of networks and apps, and recomputes a status only if it may have changed: if the object is not done yet, or a
// pass has rebuilt its scope or found it changed in the kernel.
type statuses struct {
	networks service.StatusPublisher[status.Network]
	apps     service.StatusPublisher[status.App]
	outages  service.StatusPublisher[container.NetworkOutage]

	// staleNetworks and staleApps have the IDs of the objects whose status the next update recomputes.
	staleNetworks, staleApps map[string]bool
	// problems is by the ID of a network or app.
	problems map[problemKey][]config.Problem
	// appOf maps each link and namespace, by its name in the reconciler's report, to its app's ID. owners is the reverse.
	appOf  map[string]string
	owners map[string][]string
	// shown has, by network ID, the state from which the status of the network's interfaces was last computed.
	shown        map[string]networkState
	seen         datapath.SeenAddresses
	ovsDown      string
	feedSequence uint64
}

type problemKey struct {
	kind config.Kind
	id   string
}

// networkState is all that the status of an interface takes from its network.
type networkState struct {
	condition status.Condition
	running   bool
}

// passState is what a pass has ended with.
type passState struct {
	datapath.Result
	site *site.Site
	seen datapath.SeenAddresses
	// allocations includes the allocations of the objects that are being deleted.
	allocations  ipam.Allocations
	namespaceDir string
	// held counts the entries of an overlay that its feed has yet to confirm.
	held         func(networkID string) int
	feedSequence uint64
}

func newStatuses() *statuses {
	return &statuses{
		networks: service.StatusPublisher[status.Network]{
			Topic: status.Networks, Kind: config.KindNetwork, Object: func(n status.Network) status.Object { return n.Object },
		},
		apps:          service.StatusPublisher[status.App]{Topic: status.Apps, Kind: config.KindApp, Object: func(a status.App) status.Object { return a.Object }},
		outages:       service.StatusPublisher[container.NetworkOutage]{Topic: container.NetworkOutages},
		staleNetworks: map[string]bool{}, staleApps: map[string]bool{},
		appOf: map[string]string{}, owners: map[string][]string{}, shown: map[string]networkState{},
	}
}

// setProblems records the problems of a new verdict, and marks their objects as stale. Objects that had a problem before
// are not done, and so are stale already.
func (s *statuses) setProblems(problems []config.Problem) {
	s.problems = map[problemKey][]config.Problem{}
	for _, p := range problems {
		s.problems[problemKey{p.Kind, p.ID}] = append(s.problems[problemKey{p.Kind, p.ID}], p)
		switch p.Kind {
		case config.KindNetwork:
			s.staleNetworks[p.ID] = true
		case config.KindApp:
			s.staleApps[p.ID] = true
		}
	}
}

// busy reports whether some status must be looked at again although nothing changes.
func (s *statuses) busy() bool { return len(s.staleApps)+len(s.staleNetworks) > 0 }

// update recomputes each status that may have changed, and returns the IDs of the apps among them. It removes from gone the objects of
// which something still remains in the kernel.
func (s *statuses) update(now passState, gone departed) (apps map[string]bool) {
	s.markStale(now, gone)
	networks, apps := s.staleNetworks, s.staleApps
	s.staleNetworks, s.staleApps = map[string]bool{}, map[string]bool{}
	for id := range networks {
		s.updateNetwork(id, now, apps, gone)
	}
	for id := range apps {
		s.updateApp(id, now, gone)
	}
	return apps
}

func (s *statuses) markStale(now passState, gone departed) {
	for _, id := range slices.AppendSeq(slices.Clip(now.Rebuilt.Networks), maps.Keys(gone.networks)) {
		s.staleNetworks[id] = true
	}
	for _, id := range slices.AppendSeq(slices.Clip(now.Rebuilt.Apps), maps.Keys(gone.apps)) {
		s.staleApps[id] = true
		s.noteOwners(id, now)
	}
	// A change whose owner is no app makes all networks stale. That is too rare to be worth finding the networks that it affects.
	allNetworks := now.OVSDown != s.ovsDown || now.feedSequence != s.feedSequence
	for _, owner := range slices.AppendSeq(slices.Collect(maps.Keys(now.ChangedLinks)), maps.Keys(now.Unsettled)) {
		if id, ofApp := s.appOf[owner]; ofApp {
			s.staleApps[id] = true
		} else {
			allNetworks = allNetworks || owner != ""
		}
	}
	for i := 0; allNetworks && i < len(now.site.Networks); i++ {
		s.staleNetworks[now.site.Networks[i].ID] = true
	}
	for _, seen := range []datapath.SeenAddresses{s.seen, now.seen} {
		for station := range seen {
			if id, ofApp := s.appOf[station.Link]; ofApp && !slices.Equal(s.seen[station], now.seen[station]) {
				s.staleApps[id] = true
			}
		}
	}
	s.seen, s.ovsDown, s.feedSequence = now.seen, now.OVSDown, now.feedSequence
}

// noteOwners records an app's namespace and links.
func (s *statuses) noteOwners(id string, now passState) {
	s.forgetOwners(id)
	namespace := reserved.NamespacePath(now.namespaceDir, id)
	if app := now.site.App(id); app != nil && app.Namespace != "" {
		namespace = app.Namespace
	}
	for _, i := range now.allocations.Apps[id].Interfaces {
		s.owners[id] = append(s.owners[id], i.Link())
	}
	s.owners[id] = append(s.owners[id], namespace)
	for _, owner := range s.owners[id] {
		s.appOf[owner] = id
	}
}

func (s *statuses) forgetOwners(id string) {
	for _, owner := range s.owners[id] {
		if s.appOf[owner] == id {
			delete(s.appOf, owner)
		}
	}
	delete(s.owners, id)
}

// updateNetwork recomputes a network's status, and adds the network's apps to apps if their status changes with it. It takes the network
// out of gone if any of its items remain.
func (s *statuses) updateNetwork(id string, now passState, apps map[string]bool, gone departed) {
	var described status.Network
	n, outage := now.site.Network(id), container.NetworkOutage{}
	if n != nil {
		if described, outage = describeNetwork(n, now.Result), outageOf(n, now.Result); described.Overlay != nil {
			described.Overlay.Held = now.held(id)
		}
		if state := (networkState{bridgeCondition(n, now.Result), running(now.Result, n.Bridge)}); !reflect.DeepEqual(state, s.shown[id]) {
			s.shown[id] = state
			for _, member := range n.Members {
				apps[member.App.ID] = true
			}
		}
	} else {
		delete(s.shown, id)
	}
	if given := now.allocations.Networks[id]; gone.networks[id] {
		if object, remains := deleting(now.Result, id, given.Name, given.Bridge()); remains {
			described = status.Network{Object: object, Bridge: given.Bridge()}
			delete(gone.networks, id)
		}
	}
	for _, problem := range s.problems[problemKey{config.KindNetwork, id}] {
		if n == nil {
			described = status.Network{}
		}
		described.Object = service.Refused(problem, n != nil)
	}
	if described.State != "" && !described.Done() {
		s.staleNetworks[id] = true
	}
	s.networks.Set(id, described, described.State != "")
	s.outages.Set(id, outage, outage.Reason != "")
}

// updateApp recomputes an app's status. It takes the app out of gone if any of its items remain.
func (s *statuses) updateApp(id string, now passState, gone departed) {
	var described status.App
	app, problems := now.site.App(id), s.problems[problemKey{config.KindApp, id}]
	switch {
	case app != nil:
		described = describeApp(app, problems, now.Result, now.seen)
	case gone.apps[id]:
		if object, remains := deleting(now.Result, id, now.allocations.Apps[id].Name, s.owners[id]...); remains {
			described = status.App{Object: object, Interfaces: []status.Interface{}}
			delete(gone.apps, id)
		} else {
			s.forgetOwners(id)
		}
	default:
		s.forgetOwners(id)
	}
	for _, problem := range problems {
		if _, ofInterface := problem.Interface(); !ofInterface {
			described.Object, described.Interfaces = service.Refused(problem, app != nil), append([]status.Interface{}, described.Interfaces...)
		}
	}
	// An interface that is down is online only for as long as its repair is deferred.
	down := func(i status.Interface) bool {
		return i.HostInterface != "" && app.Attach == config.AttachNetns && !running(now.Result, i.HostInterface, s.bridgeOf(i, now))
	}
	if described.State != "" && !described.Done() || slices.ContainsFunc(described.Interfaces, down) {
		s.staleApps[id] = true
	}
	s.apps.Set(id, described, described.State != "")
}

// bridgeOf returns the kernel bridge of an interface's network, or the interface's own link if the network has no such bridge.
func (s *statuses) bridgeOf(i status.Interface, now passState) string {
	if n := now.site.Network(i.NetworkID); n.HasBridge() {
		return n.Bridge
	}
	return i.HostInterface
}

// deleting returns the status of an object that has left the config, if any of its items remain.
func deleting(result datapath.Result, id, name string, owners ...string) (status.Object, bool) {
	for _, owner := range owners {
		if steps := result.Explain(owner).Steps; len(steps) > 0 {
			reason := steps[len(steps)-1]
			return status.Object{ID: id, Name: name, Condition: status.Condition{State: status.Deleting, Code: "deleting", Reason: reason, Chain: steps}}, true
		}
	}
	return status.Object{}, false
}

package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/disk"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Reader reads a node's status. It needs no service to be running, and writes nothing.
// Only one goroutine may use it.
type Reader struct {
	feeds    *pubsub.Subscriber
	dirs     store.Dirs
	boot     string
	config   *pubsub.Subscriber
	revision *pubsub.Table[store.Revision]
	settings *pubsub.Table[store.Settings]
	requests *pubsub.Subscriber
	request  *pubsub.Table[store.Request]
	services map[string]*serviceView
	lldp     lldpView
	// brief is set by [NewBriefReader].
	brief bool
}

type serviceView struct {
	store          pubsub.Store
	status, health *pubsub.Subscriber
	progress       *pubsub.Table[store.ServiceProgress]
	healths        *pubsub.Table[store.Health]
	ports          *pubsub.Table[Port]
	probes         *pubsub.Table[Probe]
	networks       *pubsub.Table[Network]
	apps           appView
	devices        *pubsub.Table[Device]
	contacts       *pubsub.Table[Controller]
	claims         *pubsub.Table[[]Claim]
}

// NewReader returns a reader of the node with these two directories.
func NewReader(persistDir, runtimeDir string) *Reader {
	r := &Reader{dirs: store.Dirs{Persist: persistDir, Runtime: runtimeDir}}
	r.config, r.requests = pubsub.NewSubscriber(r.dirs.State(store.Zedagent)), pubsub.NewSubscriber(r.dirs.Requests())
	r.feeds, r.lldp = pubsub.NewSubscriber(r.dirs.Feeds()), newLLDPView(r.dirs)
	r.revision, r.request = store.Revisions.Table(r.config), store.Requests.Table(r.requests)
	r.settings = store.FollowSettings(r.config)
	return r
}

// NewBriefReader is [NewReader] for a program that waits for a node to converge. It leaves the apps that are
// online or inactive out of [Node.Apps], unless they have devices, and is much faster on a node with many apps.
func NewBriefReader(persistDir, runtimeDir string) *Reader {
	r := NewReader(persistDir, runtimeDir)
	r.brief = true
	return r
}

// Watch calls notify, until ctx ends, when the status may have changed. Notify is not called when a service
// dies or freezes, so call [Reader.Read] periodically as well.
func (r *Reader) Watch(ctx context.Context, notify func()) {
	stores := []pubsub.Store{r.dirs.State(store.Zedagent), r.dirs.Requests(), r.dirs.Feeds(), r.dirs.LLDP()}
	for _, name := range store.Services {
		stores = append(stores, r.dirs.Status(name), r.dirs.Health(name))
	}
	pubsub.Watch(ctx, notify, stores...)
}

func (r *Reader) update() {
	if boot := r.dirs.Boot(); boot != r.boot {
		r.boot, r.services = boot, map[string]*serviceView{}
		for _, name := range store.Services {
			v := &serviceView{store: r.dirs.Status(name), health: pubsub.NewSubscriber(r.dirs.Health(name))}
			v.status = pubsub.NewSubscriber(v.store)
			v.progress, v.healths = store.Progress.Table(v.status), store.Healths.Table(v.health)
			v.ports, v.networks, v.apps = Ports.Table(v.status), Networks.Table(v.status), newAppView(v.status, r.brief)
			v.probes, v.devices, v.claims = Probes.Table(v.status), Devices.Table(v.status), claims.Table(v.status)
			v.contacts = contacts.Table(v.health)
			r.services[name] = v
		}
	}
	// Read downstream stores first, so that no status is newer than the config that is read with it.
	for _, name := range slices.Backward(store.Services) {
		r.services[name].status.Update()
	}
	r.config.Update()
	r.requests.Update()
	r.feeds.Update()
}

// Read returns the present status.
func (r *Reader) Read() Node {
	r.update()
	revision := r.revision.Items()[store.Only]
	n := Node{Generation: revision.Generation, Source: revision.Source, Warnings: []string{}, Ports: []Port{}, Networks: []Network{}, Apps: []App{}, Devices: []Device{}}
	r.describeStorage(&n)
	runtimeFull := r.describeDisks(&n)
	if trial := revision.Trial; trial.Running() {
		if n.Trial = (&Trial{Fallback: trial.Fallback, SecondsLeft: int(trial.Left(r.boot).Seconds())}); trial.Override {
			n.Trial, n.Override = nil, n.Trial
		}
	}
	if r.request.Items()[store.Only].Serial > revision.Request {
		n.addPending("request-waiting", "a new config waits for zedagent")
	}
	for _, name := range store.Services {
		stale := !r.describeService(&n, name, runtimeFull)
		v := r.services[name]
		if contact, exists := v.contacts.Items()[store.Only]; exists {
			n.Controller = &contact
		}
		if probe, exists := v.probes.Items()[store.Only]; exists {
			n.Probe = &probe
		}
		n.Ports = collect(&n, "port", n.Ports, v.ports.Items(), stale)
		n.Networks = collect(&n, "network", n.Networks, v.networks.Items(), stale)
		n.Apps = collect(&n, "app", n.Apps, r.withClaims(v.apps), stale)
		n.Devices = collect(&n, "device", n.Devices, v.devices.Items(), stale)
	}
	r.lldp.describe(n.Ports)
	n.silence(r.settings.Items()[store.Only].Silence)
	n.Converged = len(n.Pending) == 0
	return n
}

// withClaims adds to the apps their virtual functions, which devicemgr reports.
func (r *Reader) withClaims(view appView) map[string]App {
	v, apps := r.services[store.Devicemgr], view.listed()
	if len(v.claims.Items()) == 0 || v.status.State().Stale {
		return apps
	}
	apps = maps.Clone(apps)
	for id, held := range v.claims.Items() {
		app, exists := view.get(id)
		if app.Devices = held; !exists {
			continue
		}
		for _, claim := range held {
			if !claim.Done() && app.Done() {
				app.Condition = claim.Condition
				app.Reason = fmt.Sprintf("VF %d of device %q: %s", claim.VF, claim.Device, claim.Reason)
			}
		}
		apps[id] = app
	}
	return apps
}

// behindCodes maps an upstream store to the code for a service that lags behind it. Other stores get "service-behind".
var behindCodes = map[string]Code{store.Feeds: CodeFeedsBehind}

// describeService adds a service to the status, and reports whether its own status is current.
func (r *Reader) describeService(n *Node, name string, runtimeFull bool) bool {
	v := r.services[name]
	// A service publishes its health before it locks its status store, so the lock is checked first and health is read afterwards.
	// If the runtime directory is full, the status store may have no directory to lock, so the state store's lock counts too.
	running := v.store.PublisherAlive() || runtimeFull && r.dirs.State(name).PublisherAlive()
	v.health.Update()
	progress, health, state := v.progress.Items()[store.Only], v.healths.Items()[store.Only], v.status.State()
	service := Service{Name: name, Running: running, Generation: progress.Generation, Repairs: health.Repairs}
	if running {
		service.PID = health.PID
		n.addServiceWarnings(health)
	}
	n.addStoreWarnings(state)

	silent := running && r.dirs.Silent(name)
	current := running && !silent && state.Availability == pubsub.Readable && !state.Stale && progress.Instance == health.Instance
	service.Stale = !current
	n.Services = append(n.Services, service)
	code, pending := cmp.Or(Code(progress.Code), "work-left"), progress.Unfinished
	switch {
	case !running:
		code, pending = "service-stopped", "is not running"
	case silent:
		code, pending = "service-frozen", fmt.Sprintf("has been silent for over %v; it is frozen or hangs", store.LongestSilence)
	case state.Err() != nil:
		code, pending = "store-unreadable", "has a status that cannot be read"
	case !current && runtimeFull:
		code, pending = "runtime-not-writable", fmt.Sprintf("cannot report, as %s takes no writes", r.dirs.Runtime)
	case !current:
		code, pending = "service-starting", "has not reported since it started"
	case progress.Generation != n.Generation:
		code, pending = "service-behind", fmt.Sprintf("is at generation %d, not %d", progress.Generation, n.Generation)
	}
	for upstream, sequence := range progress.Upstream {
		if current && r.sequenceOf(upstream) != sequence && (pending == "" || upstream == store.Feeds) {
			code, pending = cmp.Or(behindCodes[upstream], "service-behind"), "has not caught up with "+upstream
		}
	}
	if pending != "" {
		n.addPending(code, name+" "+pending)
	}
	return current
}

// sequenceOf returns the sequence number of the last commit in an upstream store: the named service's status, or else the feeds.
func (r *Reader) sequenceOf(upstream string) uint64 {
	if service := r.services[upstream]; service != nil {
		return service.status.State().Sequence
	}
	return r.feeds.State().Sequence
}

// reported is the status of an object of any kind.
type reported[T any] interface {
	*T
	object() *Object
	// blocksConvergence reports whether the object keeps the node from converging.
	blocksConvergence() bool
}

func (o *Object) object() *Object         { return o }
func (o *Object) blocksConvergence() bool { return !o.Done() }
func (p *Port) blocksConvergence() bool   { return !p.Done() && (!p.Optional || p.State != Pending) }

func collect[T any, P reported[T]](n *Node, kind string, into []T, items map[string]T, stale bool) []T {
	found := store.Sorted(items)
	slices.SortStableFunc(found, func(a, b T) int { return cmp.Compare(P(&a).object().Name, P(&b).object().Name) })
	for i := range found {
		o := P(&found[i]).object()
		if o.Stale = stale; !stale && P(&found[i]).blocksConvergence() {
			n.addPending(o.Code, fmt.Sprintf("%s %q is %s: %s", kind, o.Name, o.State.Phrase(), o.Reason))
		}
	}
	return append(into, found...)
}

// addStoreWarnings names each file of a store that is damaged or cannot be read.
func (n *Node) addStoreWarnings(state pubsub.State) {
	for _, damage := range state.Damage {
		n.addWarning("store-damaged", damage.Error())
	}
	// A permission error is listed in Damage already.
	if state.Failure != nil && !errors.Is(state.Failure, fs.ErrPermission) {
		n.addWarning("store-unreadable", state.Failure.Error())
	}
}

func (r *Reader) describeStorage(n *Node) {
	switch r.config.State().Availability {
	case pubsub.NeverPublished:
		if r.request.Items()[store.Only].Serial == 0 && r.requests.State().Err() == nil {
			n.addWarning("no-config", "no config is stored; give one to holdfast apply")
		}
	case pubsub.Unreadable:
		n.addPending("store-unreadable", "the stored config is unreadable")
	case pubsub.Readable:
	}
	if r.requests.State().Err() != nil {
		n.addPending("store-unreadable", "the requests cannot be read, so a new config may be waiting")
	}
	for _, store := range []*pubsub.Subscriber{r.config, r.requests, r.feeds} {
		n.addStoreWarnings(store.State())
	}
}

// describeDisks warns of directories that cannot be written, and reports whether the runtime directory cannot be written.
func (r *Reader) describeDisks(n *Node) (runtimeFull bool) {
	if fault := disk.Of(r.dirs.Persist).Fault(); fault != disk.Writable {
		n.addWarning("persist-not-writable", fmt.Sprintf("%s is %s, so no new config can be stored", r.dirs.Persist, fault.Phrase()))
	}
	fault := disk.Of(r.dirs.Runtime).Fault()
	if fault != disk.Writable {
		n.addWarning("runtime-not-writable", fmt.Sprintf("%s is %s, so the status may be out of date and new apps may get no namespace", r.dirs.Runtime, fault.Phrase()))
	}
	return fault != disk.Writable
}

func (n *Node) addPending(code Code, message string) {
	n.Pending, n.PendingDetails = append(n.Pending, message), append(n.PendingDetails, Detail{code, message})
}

// addWarning keeps the warnings sorted, and skips a duplicate, such as one that two services give.
func (n *Node) addWarning(code Code, message string) {
	if i, found := slices.BinarySearch(n.Warnings, message); !found {
		n.Warnings, n.WarningDetails = slices.Insert(n.Warnings, i, message), slices.Insert(n.WarningDetails, i, Detail{code, message})
	}
}

// silence moves the warnings with these codes to n.Silenced.
func (n *Node) silence(codes []string) {
	all := n.WarningDetails
	n.Warnings, n.WarningDetails = n.Warnings[:0], nil
	for _, warning := range all {
		if slices.Contains(codes, string(warning.Code)) {
			n.Silenced = append(n.Silenced, warning)
		} else {
			n.Warnings, n.WarningDetails = append(n.Warnings, warning.Message), append(n.WarningDetails, warning)
		}
	}
}

func (n *Node) addServiceWarnings(health store.Health) {
	codes := append(slices.Clip(health.WarningCodes), make([]string, len(health.Warnings))...) // An earlier release gives no codes.
	for i, warning := range health.Warnings {
		n.addWarning(Code(codes[i]), warning)
	}
}

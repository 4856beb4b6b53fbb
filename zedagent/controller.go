package zedagent

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"reflect"
	"time"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/internal/proto/identity"
	"github.com/holdfast-edge/holdfast/internal/proto/reach"
	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/counters"
	"github.com/holdfast-edge/holdfast/internal/wakeup"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
	"github.com/holdfast-edge/holdfast/zedagent/internal/controller"
	"github.com/holdfast-edge/holdfast/zedagent/internal/report"
	"github.com/holdfast-edge/holdfast/zedagent/internal/upload"
)

// The settings and object versions of the controller's last config are stored in the same commit as that config.
const (
	settingsTopic pubsub.Topic[controller.Settings] = "controller-terms"
	versionTopic  pubsub.Topic[string]              = "controller-versions"

	contactTopic pubsub.Topic[status.Controller] = store.ControllerStatus
)

// controllerState is what the service's loop keeps for a node that has a controller.
type controllerState struct {
	identity.Provision
	session  *session
	settings controller.Settings
	versions map[string]string
	acls     map[string]upload.AppACLs
	restarts restarts
	software string
	// storedPush is the push that [heldTopic] has.
	storedPush *controller.Push
	uplinks    *service.Upstream[[]reach.Uplink]
	// pushGeneration is the generation in which the last push was published.
	pushGeneration uint64
	lastStatus     status.Controller
}

// initController prepares the session. Without a controller, it removes the status of an earlier one.
func (a *agent) initController(ctx context.Context, files identity.Files, software string) error {
	if files == (identity.Files{}) {
		var notes pubsub.Batch
		contactTopic.Replace(&notes, nil)
		_ = a.Note(&notes) // A full runtime directory shows in the status, and must not end the service.
		return nil
	}
	provision, err := files.Load()
	if err != nil {
		return err
	}
	s := &session{
		service: a.Service, client: controller.New(provision), woken: wakeup.New(),
		status: status.NewReader(a.Dirs.Persist, a.Dirs.Runtime), nim: a.Dirs.SharedState(store.Nim),
	}
	s.logs = newLogUploads(a.Dirs, provision, software)
	s.client.Unanswered = s.noteUnanswered
	s.counters = counters.NewReader(a.Dirs)
	s.fallback, s.newUplinks = store.FallbackPorts.Table(s.nim), true
	if s.contact.URL = provision.URL; a.lastContact().URL == provision.URL {
		s.contact = a.lastContact()
		s.contact.Error = ""
	}
	c := &controllerState{Provision: provision, session: s, software: software, uplinks: service.Follow(ctx, a.Service, store.Nim, reach.Uplinks)}
	settings, settingsErr := settingsTopic.Published(a.State)
	versions, versionsErr := versionTopic.Published(a.State)
	s.outbox, err = report.OpenOutbox(a.State)
	a.controller, c.settings, c.versions = c, settings[store.Only], versions
	s.contact.UUID = cmp.Or(s.contact.UUID, c.settings.UUID)
	records, recordsErr := restartTopic.Published(a.State)
	c.restarts.setRecords(records, a.revision.Generation)
	held, heldErr := a.loadHeldPush()
	s.delivery = report.Delivery{Received: c.settings.Timestamp, Processed: c.settings.Timestamp}
	if c.storedPush, s.push = held, held; held != nil && !held.Received.IsZero() {
		s.delivery.Received = held.Received
	}
	return errors.Join(settingsErr, versionsErr, recordsErr, heldErr, a.loadACLs(), err)
}

func (a *agent) lastContact() status.Controller {
	health := pubsub.NewSubscriber(a.Dirs.Health(store.Zedagent))
	contact := contactTopic.Table(health)
	health.Update()
	return contact.Items()[store.Only]
}

// storeControllerURL stores the controller's URL, by which commands see whether they need an
// override. A node without a config stores nothing.
func (a *agent) storeControllerURL() error {
	url := ""
	if a.controller != nil {
		url = a.controller.URL
	}
	if !a.history.Has(a.revision.Generation) || a.controllerURLStored {
		return nil
	}
	var b pubsub.Batch
	store.Controllers.Replace(&b, store.Single(url))
	err := a.State.Commit(&b)
	a.controllerURLStored = err == nil
	return err
}

// takePush publishes the controller's config, or only stores it while an override is in force.
func (a *agent) takePush() (err error) {
	switch push := a.pendingPush(); {
	case a.controller == nil:
		return nil
	case push == nil:
	case a.revision.Trial.Holds():
		err = a.holdPush(push)
	case !a.revertPending():
		err = a.publishPush()
	}
	a.controller.session.withShared(func(e *sharedState) { e.storeErr = err })
	return err
}

// pendingPush returns the controller's config that has not been published yet, if there is one.
func (a *agent) pendingPush() (push *controller.Push) {
	if a.controller != nil {
		a.controller.session.withShared(func(e *sharedState) { push = e.push })
	}
	return push
}

func (a *agent) publishPush() error {
	c, push := a.controller, a.pendingPush()
	settings, next := push.Settings, push.Config
	if settings.UUID == c.settings.UUID && settings.Timestamp.IsZero() {
		settings.Timestamp = c.settings.Timestamp
	}
	next.Probe = config.Probe{
		URL: c.URL + identity.APIPath + "/ping", CA: c.TLSCA, Controller: true, LastResort: settings.LastResort,
		Timeout: settings.Timer(eveapi.TrialLength), Retry: settings.Timer(eveapi.TrialRetry), NoRetry: settings.NoRetry,
	}
	if settings.Since = c.settings.Since; c.settings.UUID == "" || a.revision.Source == bootstrapSource {
		settings.Since = a.revision.Generation + 1
	}
	records, apps := c.restarts.records.Plan(next.Apps, push.Counters, time.Now().UTC())
	next.Apps = apps
	var b pubsub.Batch
	heldTopic.Replace(&b, nil)
	settingsTopic.Put(&b, store.Only, settings)
	store.PutChanges(&b, versionTopic, c.versions, push.Versions, func(x, y string) bool { return x == y })
	acls := a.putACLs(&b, push, next)
	if err := a.publishWithRestarts(&b, next, records); err != nil {
		return err
	}
	c.acls = acls
	c.session.logs.flows.SetACLs(acls)
	c.settings, c.versions, c.pushGeneration, c.storedPush = settings, maps.Clone(push.Versions), a.revision.Generation, nil
	c.session.withShared(func(e *sharedState) {
		if e.push == push {
			e.push = nil
		}
		e.node, e.delivery.Processed, e.metricsNow = a.reportedNode(), push.Received, true
	})
	c.session.woken.Notify()
	return nil
}

// reportedNode returns the part of the report data that the service's loop has. The session adds the rest.
func (a *agent) reportedNode() report.Node {
	c := a.controller
	n := report.Node{
		Config: a.config, Revision: a.revision, Settings: c.settings, Versions: c.versions, Restarts: c.restarts.latest,
		RestartRecords: c.restarts.records, Origin: report.Override, Serial: c.Serial, Software: c.software, Persist: a.Dirs.Persist,
	}
	switch {
	case a.revision.Trial.Holds():
	case c.settings.UUID == "" || a.revision.Source == bootstrapSource:
		n.Origin = report.Bootstrap
	case a.runsControllersConfig():
		n.Origin = report.Controller
	}
	return n
}

// syncWithSession hands the session the present uplinks and config, and publishes the session's status.
func (a *agent) syncWithSession(storeErr error) {
	c := a.controller
	if c.uplinks.Update() {
		c.session.setUplinks(c.uplinks.Items[store.Only])
	}
	if !a.runsControllersConfig() && a.revision.Source != store.FromController {
		c.session.logs.flows.NoteOverride(a.revision.Generation)
	}
	var contact status.Controller
	var notes pubsub.Batch
	changed := false
	c.session.withShared(func(e *sharedState) {
		// Once another config is in force, the controller's must be fetched again even if its hash is the same.
		if c.pushGeneration != a.revision.Generation && e.push == nil && !a.revision.Trial.Holds() {
			e.pollNow, e.hash, c.pushGeneration = e.hash != "", "", a.revision.Generation
		}
		changed = e.node.Revision != a.revision || !reflect.DeepEqual(e.node.Settings, c.settings) || e.pollNow
		e.node = a.reportedNode()
		a.NoteDamage(e.damage...)
		reach.FailedContacts.Replace(&notes, e.unanswered)
		contact, e.damage = e.contact, nil
	})
	if changed {
		c.session.woken.Notify()
	}
	// This error is not logged, because the line would cause the next upload.
	contact.UploadError = bounded.Text(c.session.logs.lastError(), maxContactError)
	if storeErr != nil {
		contact.Error = storeErr.Error()
	}
	switch log := a.Log.WithField("controller", contact.URL); {
	case contact.Error == c.lastStatus.Error:
	case contact.Error != "":
		log.Warn(contact.Error)
	default:
		log.Info("the controller answers")
	}
	contactTopic.Put(&notes, store.Only, contact)
	a.WarnOf("contact-not-stored", a.Note(&notes))
	c.lastStatus = contact
}

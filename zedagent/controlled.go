package zedagent

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"reflect"
	"time"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/internal/proto/identity"
	"github.com/holdfast-edge/holdfast/internal/proto/reach"
	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/wakeup"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
	"github.com/holdfast-edge/holdfast/zedagent/internal/controller"
	"github.com/holdfast-edge/holdfast/zedagent/internal/report"
)

// What the controller's last config has said beside its objects. It is stored in the same commit.
const (
	termsTopic   pubsub.Topic[controller.Terms] = "controller-terms"
	versionTopic pubsub.Topic[string]           = "controller-versions"

	contactTopic pubsub.Topic[status.Controller] = store.ControllerStatus
)

// controlled is the loop's side of a node that has a controller.
type controlled struct {
	identity.Provision
	session  *session
	terms    controller.Terms
	versions map[string]string
	restarts restarts
	software string
	// stored is the push that [heldTopic] has.
	stored  *controller.Push
	uplinks *service.Upstream[[]reach.Uplink]
	// taken is the generation that has the last push.
	taken uint64
	shown status.Controller
}

// control prepares the session, or without a controller forgets that there was one.
func (a *agent) control(ctx context.Context, files identity.Files, software string) error {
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
	s.client.Unanswered = s.noteUnanswered
	s.health = pubsub.NewSubscriber(a.Dirs.Health(store.Zedrouter))
	s.usage = store.Usages.Table(s.health)
	s.fallback, s.newUplinks = store.FallbackPorts.Table(s.nim), true
	if s.contact.URL = provision.URL; a.lastContact().URL == provision.URL {
		s.contact = a.lastContact()
		s.contact.Error = ""
	}
	c := &controlled{Provision: provision, session: s, software: software, uplinks: service.Follow(ctx, a.Service, store.Nim, reach.Uplinks)}
	terms, termsErr := termsTopic.Published(a.State)
	versions, versionsErr := versionTopic.Published(a.State)
	s.outbox, err = report.OpenOutbox(a.State)
	a.controlled, c.terms, c.versions = c, terms[store.Only], versions
	s.contact.UUID = cmp.Or(s.contact.UUID, c.terms.UUID)
	records, recordsErr := restartTopic.Published(a.State)
	c.restarts.take(records, a.revision.Generation)
	held, heldErr := a.storedPush()
	s.delivery = report.Delivery{Received: c.terms.Timestamp, Processed: c.terms.Timestamp}
	if c.stored, s.push = held, held; held != nil && !held.Received.IsZero() {
		s.delivery.Received = held.Received
	}
	return errors.Join(termsErr, versionsErr, recordsErr, heldErr, err)
}

func (a *agent) lastContact() status.Controller {
	health := pubsub.NewSubscriber(a.Dirs.Health(store.Zedagent))
	contact := contactTopic.Table(health)
	health.Update()
	return contact.Items()[store.Only]
}

// noteController tells commands whether they need an override. A node without a config stores nothing.
func (a *agent) noteController() error {
	url := ""
	if a.controlled != nil {
		url = a.controlled.URL
	}
	if !a.history.Has(a.revision.Generation) || a.controllerNoted {
		return nil
	}
	var b pubsub.Batch
	store.Controllers.Replace(&b, store.Single(url))
	err := a.State.Commit(&b)
	a.controllerNoted = err == nil
	return err
}

// takePush publishes the controller's config, unless an override holds that off.
func (a *agent) takePush() (err error) {
	switch push := a.heldPush(); {
	case a.controlled == nil:
		return nil
	case push == nil:
	case a.revision.Trial.Holds():
		err = a.holdPush(push)
	case !a.returning():
		err = a.publishPush()
	}
	a.controlled.session.shared(func(e *exchange) { e.unstored = err })
	return err
}

// heldPush returns the controller's config that has not been published yet, if there is one.
func (a *agent) heldPush() (push *controller.Push) {
	if a.controlled != nil {
		a.controlled.session.shared(func(e *exchange) { push = e.push })
	}
	return push
}

func (a *agent) publishPush() error {
	c, push := a.controlled, a.heldPush()
	terms, next := push.Terms, push.Config
	if terms.UUID == c.terms.UUID && terms.Timestamp.IsZero() {
		terms.Timestamp = c.terms.Timestamp
	}
	next.Probe = config.Probe{
		URL: c.URL + identity.APIPath + "/ping", CA: c.TLSCA, Controller: true, Timeout: terms.Timer(eveapi.TrialLength), Retry: terms.Timer(eveapi.TrialRetry),
		LastResort: terms.LastResort, NoRetry: terms.NoRetry,
	}
	if terms.Since = c.terms.Since; c.terms.UUID == "" || a.revision.Source == bootstrapSource {
		terms.Since = a.revision.Generation + 1
	}
	records, apps := c.restarts.records.Plan(next.Apps, push.Counters, time.Now().UTC())
	next.Apps = apps
	var b pubsub.Batch
	c.restarts.put(&b, records)
	heldTopic.Replace(&b, nil)
	termsTopic.Put(&b, store.Only, terms)
	store.PutChanges(&b, versionTopic, c.versions, push.Versions, func(x, y string) bool { return x == y })
	if err := a.publishIfNew(&b, change{next, a.controllersRevision()}, true); err != nil {
		return err
	}
	c.terms, c.versions, c.taken, c.stored = terms, maps.Clone(push.Versions), a.revision.Generation, nil
	c.restarts.take(records, a.revision.Generation)
	c.session.shared(func(e *exchange) {
		if e.push == push {
			e.push = nil
		}
		e.node, e.delivery.Processed, e.metricsNow = a.reportedNode(), push.Received, true
	})
	c.session.woken.Notify()
	return nil
}

// controllersRevision describes the next config as one from the controller.
func (a *agent) controllersRevision() store.Revision {
	return store.Revision{Generation: a.revision.Generation, Request: a.revision.Request, Restored: a.revision.Restored, Source: store.FromController}
}

// reportedNode is the loop's share of what reports are made of.
func (a *agent) reportedNode() report.Node {
	c := a.controlled
	n := report.Node{
		Config: a.config, Revision: a.revision, Terms: c.terms, Versions: c.versions, Runs: c.restarts.records, Restarts: c.restarts.latest,
		Origin: report.Override, Serial: c.Serial, Software: c.software, Persist: a.Dirs.Persist,
	}
	switch {
	case a.revision.Trial.Holds():
	case c.terms.UUID == "" || a.revision.Source == bootstrapSource:
		n.Origin = report.Bootstrap
	case a.runsControllersConfig():
		n.Origin = report.Controller
	}
	return n
}

// inform brings the session and the status up to date with each other.
func (a *agent) inform(unstored error) {
	c := a.controlled
	if c.uplinks.Update() {
		c.session.use(c.uplinks.Items[store.Only])
	}
	var contact status.Controller
	var notes pubsub.Batch
	changed := false
	c.session.shared(func(e *exchange) {
		// Once another config is in force, the controller's is news again.
		if c.taken != a.revision.Generation && e.push == nil && !a.revision.Trial.Holds() {
			e.pollNow, e.hash, c.taken = e.hash != "", "", a.revision.Generation
		}
		changed = e.node.Revision != a.revision || !reflect.DeepEqual(e.node.Terms, c.terms) || e.pollNow
		e.node = a.reportedNode()
		a.NoteDamage(e.damage...)
		reach.FailedContacts.Replace(&notes, e.unanswered)
		contact, e.damage = e.contact, nil
	})
	if changed {
		c.session.woken.Notify()
	}
	if unstored != nil {
		contact.Error = unstored.Error()
	}
	switch log := a.Log.WithField("controller", contact.URL); {
	case contact.Error == c.shown.Error:
	case contact.Error != "":
		log.Warn(contact.Error)
	default:
		log.Info("the controller answers")
	}
	contactTopic.Put(&notes, store.Only, contact)
	a.WarnOf("contact-not-stored", a.Note(&notes))
	c.shown = contact
}

package zedagent

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/internal/proto/identity"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
	"github.com/holdfast-edge/holdfast/zedagent/internal/controller"
	"github.com/holdfast-edge/holdfast/zedagent/internal/upload"
)

// aclTopic has the ids of the ACL entries in the controller's last config, which flow logs cite, by the app's ID.
// The ids are not part of the config, so a change of ids alone makes no new generation.
const aclTopic pubsub.Topic[upload.AppACLs] = "controller-acls"

// logUploads has the senders of logs, which have goroutines of their own.
type logUploads struct {
	device *upload.DeviceLogs
	flows  *upload.FlowLogs
	// recoveries is the value for [upload.Contact.Recoveries], and pollFailed is true if the last poll has failed.
	recoveries int
	pollFailed bool
}

func newLogUploads(dirs store.Dirs, provision identity.Provision, software string) logUploads {
	return logUploads{
		device: upload.NewDeviceLogs(dirs, software, controller.NewUploader(provision).Upload),
		flows:  upload.NewFlowLogs(dirs, controller.NewUploader(provision).Upload),
	}
}

func (l *logUploads) start(ctx context.Context, running *sync.WaitGroup) {
	running.Go(func() { l.device.Run(ctx) })
	running.Go(func() { l.flows.Run(ctx) })
}

// lastError says why the last upload of a log has failed, or returns "".
func (l *logUploads) lastError() string {
	if err := cmp.Or(l.device.Err(), l.flows.Err()); err != nil {
		return err.Error()
	}
	return ""
}

// shareContact tells the senders of logs how the controller was last reached.
func (s *session) shareContact() {
	l := &s.logs
	if l.pollFailed && s.poll.err == nil {
		l.recoveries++
	}
	l.pollFailed = s.poll.err != nil
	contact := upload.Contact{Route: s.client.Route(), Recoveries: l.recoveries}
	s.withShared(func(e *sharedState) {
		// A config that has not been published yet already says which logs the controller wants.
		if contact.Settings = e.node.Settings; e.push != nil {
			contact.Settings = e.push.Settings
		}
		contact.Costly = contact.Uplink != nil && slices.ContainsFunc(e.node.Config.Ports, func(p config.Port) bool {
			return p.Name == contact.Uplink.Port.Name && (p.Metered || p.Cost > 0)
		})
	})
	l.device.SetContact(contact)
	l.flows.SetContact(contact)
}

// loadACLs reads the ids of ACL entries that were stored with the controller's last config.
func (a *agent) loadACLs() (err error) {
	c := a.controller
	if c.settings.HasACLs {
		c.acls, err = aclTopic.Published(a.State)
	}
	c.session.logs.flows.SetACLs(c.acls)
	return err
}

// putACLs adds the ids of a push's ACL entries to the batch that publishes its config, and returns the ids as they are stored.
func (a *agent) putACLs(b *pubsub.Batch, push *controller.Push, next config.Config) map[string]upload.AppACLs {
	changed := upload.AppACLs{Generation: a.revision.Generation + 1}
	if len(push.ACLs) > 0 && a.history.Has(a.revision.Generation) && store.SameConfig(a.config, next) {
		changed = upload.AppACLs{Generation: a.revision.Generation, Since: time.Now().UTC()}
	}
	acls := upload.NextACLs(a.controller.acls, push.ACLs, changed)
	if a.controller.settings.HasACLs {
		store.PutChanges(b, aclTopic, a.controller.acls, acls, upload.AppACLs.Equal)
	} else {
		aclTopic.Replace(b, acls)
	}
	return acls
}

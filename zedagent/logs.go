package zedagent

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/holdfast-edge/holdfast/internal/proto/identity"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedagent/internal/controller"
	"github.com/holdfast-edge/holdfast/zedagent/internal/upload"
)

// logUploads is the session's hold on the senders of logs, which have goroutines of their own.
type logUploads struct {
	device *upload.DeviceLogs
	// recoveries is the value for [upload.Contact.Recoveries], and pollFailed is true if the last poll has failed.
	recoveries int
	pollFailed bool
}

func newLogUploads(dirs store.Dirs, provision identity.Provision, software string) logUploads {
	return logUploads{device: upload.NewDeviceLogs(dirs, software, controller.NewUploader(provision).Upload)}
}

func (l *logUploads) start(ctx context.Context, running *sync.WaitGroup) {
	running.Go(func() { l.device.Run(ctx) })
}

// lastError says why the last upload of a log has failed, or returns "".
func (l *logUploads) lastError() string {
	if err := cmp.Or(l.device.Err()); err != nil {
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
}

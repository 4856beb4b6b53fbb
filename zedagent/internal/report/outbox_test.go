package report

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-edge/holdfast/internal/eveapi"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
	"github.com/holdfast-edge/holdfast/zedagent/internal/controller"
)

func TestOneRejectedReportHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		state, err := pubsub.OpenPublisher(t.Context(), pubsub.Store{Dir: t.TempDir()})
		if err != nil {
			t.Fatal(err)
		}
		defer state.Close()
		outbox, err := OpenOutbox(state)
		if err != nil {
			t.Fatal(err)
		}
		node, rejected := Node{Versions: map[string]string{}}, "odd"
		add := func(id string) {
			node.Status.Apps = append(node.Status.Apps, status.App{Object: status.Object{ID: id, Name: id}})
			node.Versions[controller.ObjectKey(config.KindApp, id)] = "1"
		}
		flush := func(want ...string) {
			t.Helper()
			var sent []string
			err := outbox.Flush(node, "uuid", func(m *eveapi.ZInfoMsg) error {
				if id := m.GetAinfo().GetAppID(); id != "" {
					if sent = append(sent, id); id == rejected {
						return controller.ErrRejected
					}
				}
				return nil
			})
			if refusal := outbox.Refusal(); err != nil || !slices.Equal(sent, want) || (refusal != nil) != (rejected != "") {
				t.Fatalf("sent %q, not %q; the error is %v, and the refusal %v", sent, want, err, refusal)
			}
		}
		add("odd")
		flush("odd")
		add("later")
		flush("later")
		time.Sleep(node.Terms.Timer(eveapi.ConfigInterval))
		flush("odd")
		flush()
		time.Sleep(node.Terms.Timer(eveapi.ConfigInterval))
		rejected = ""
		flush("odd")
	})
}

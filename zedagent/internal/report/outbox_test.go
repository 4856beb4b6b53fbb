package report

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
	"github.com/holdfast-edge/holdfast/zedagent/internal/controller"
	"github.com/holdfast-edge/holdfast/zedagent/internal/restart"
)

// sender is an outbox with a node, and a controller that answers as it is told to.
type sender struct {
	*testing.T
	state  *pubsub.Publisher
	outbox *Outbox
	node   Node
	// answers is by the object's ID, or else under "all".
	answers map[string]error
	last    *eveapi.ZInfoMsg
}

func withSender(t *testing.T, test func(*sender)) {
	synctest.Test(t, func(t *testing.T) {
		state, err := pubsub.OpenPublisher(t.Context(), pubsub.Store{Dir: t.TempDir()})
		if err != nil {
			t.Fatal(err)
		}
		defer state.Close()
		s := &sender{T: t, state: state, node: Node{Origin: Controller, Versions: map[string]string{}}, answers: map[string]error{}}
		s.reopen()
		s.flush("device")
		test(s)
	})
}

func (s *sender) reopen() {
	var err error
	if s.outbox, err = OpenOutbox(s.state); err != nil {
		s.Fatal(err)
	}
}

func (s *sender) setApps(ids ...string) {
	s.node.Status.Apps = nil
	clear(s.node.Versions)
	for _, id := range ids {
		s.node.Status.Apps = append(s.node.Status.Apps, status.App{Object: status.Object{ID: id, Name: id, Condition: status.Condition{State: status.Online}}})
		s.node.Versions[controller.ObjectKey(config.KindApp, id)] = "1"
	}
}

// flush checks what is sent. A deletion has a minus before its ID.
func (s *sender) flush(want string) {
	s.Helper()
	var sent []string
	err := s.outbox.Flush(s.node, "uuid", func(m *eveapi.ZInfoMsg) error {
		id := cmp.Or(m.GetAinfo().GetAppID(), "device")
		if s.last = m; m.GetAinfo() != nil && m.GetAinfo().GetAppName() == "" {
			sent = append(sent, "-"+id)
		} else {
			sent = append(sent, id)
		}
		return cmp.Or(s.answers[id], s.answers["all"])
	})
	if err != nil || !slices.Equal(sent, strings.Fields(want)) {
		s.Fatalf("sent %q, not %q; the error is %v", sent, want, err)
	}
}

func (s *sender) wait() { time.Sleep(s.outbox.Wait(time.Minute)) }

func TestOneRejectedReportHoldsUpNoOther(t *testing.T) {
	withSender(t, func(s *sender) {
		s.answers["odd"] = controller.ErrRejected
		s.setApps("odd", "even")
		s.flush("odd even")
		s.wait()
		s.flush("")
		if !errors.Is(s.outbox.Refusal(), controller.ErrRejected) {
			s.Errorf("the refusal is %v", s.outbox.Refusal())
		}
		s.setApps("even")
		s.flush("-odd device")
		s.reopen()
		s.flush("device even")
	})
}

func TestAPostponedReportIsRetriedAndHoldsUpNoOther(t *testing.T) {
	withSender(t, func(s *sender) {
		s.answers["odd"] = controller.ErrPostponed
		s.setApps("odd")
		s.flush("odd")
		s.flush("")
		s.setApps("odd", "later")
		s.flush("later odd")
		clear(s.answers)
		s.wait()
		s.flush("odd")
		if err := s.outbox.Refusal(); err != nil {
			s.Errorf("the refusal is still %v", err)
		}
	})
}

func TestAControllerThatRejectsAllIsToldAllLater(t *testing.T) {
	withSender(t, func(s *sender) {
		s.setApps("old")
		s.flush("old")
		s.answers["all"] = controller.ErrRejected
		s.setApps("a", "b", "c")
		s.flush("-old c b a device")
		s.wait()
		s.flush("-old c b device")
		s.reopen()
		s.flush("device -old c b a")
		clear(s.answers)
		s.wait()
		s.flush("device -old c b a")
		s.reopen()
		s.flush("device c b a")
	})
}

func TestOwedDeletionsAreBounded(t *testing.T) {
	withSender(t, func(s *sender) {
		for i := range maxDeletions + 5 {
			s.outbox.reported[controller.ObjectKey(config.KindApp, fmt.Sprint(i))] = "1"
		}
		err := s.outbox.Flush(s.node, "uuid", func(*eveapi.ZInfoMsg) error { return controller.ErrUnreachable })
		if !errors.Is(err, controller.ErrUnreachable) || len(s.outbox.reported) != maxDeletions {
			s.Errorf("%d deletions are owed, and the error is %v", len(s.outbox.reported), err)
		}
	})
}

func TestARestartIsReportedHoweverShortItWas(t *testing.T) {
	withSender(t, func(s *sender) {
		started := time.Now().Add(time.Hour)
		s.setApps("web")
		s.node.RestartRecords, s.node.Restarts = restart.Records{"web": {Started: started}}, map[string]Restart{"web": {restart.Purge, 5}}
		for _, step := range []struct {
			answer error
			want   eveapi.ZSwState
		}{{controller.ErrPostponed, eveapi.ZSwState_PURGING}, {nil, eveapi.ZSwState_PURGING}, {nil, eveapi.ZSwState_RUNNING}} {
			s.answers["web"] = step.answer
			if s.flush("web"); s.last.GetAinfo().GetState() != step.want || step.want == eveapi.ZSwState_PURGING && s.outbox.Wait(time.Hour) > time.Second {
				s.Fatalf("the state is %s, not %s, and the next flush is in %s", s.last.GetAinfo().GetState(), step.want, s.outbox.Wait(time.Hour))
			}
			s.wait()
		}
		if got := s.last.GetAinfo().GetBootTime().AsTime(); !got.Equal(started) {
			s.Errorf("the boot time is %s, not %s", got, started)
		}
	})
}

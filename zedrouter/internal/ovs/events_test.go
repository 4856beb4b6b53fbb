package ovs

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
)

func TestOnlyTheExpectedEventsPassForOurOwn(t *testing.T) {
	const (
		added   = " event=ADDED table=35 cookie=0x6866000000000001 reg0=0x1"
		deleted = " event=DELETED reason=delete table=35 cookie=0x6866000000000002 reg0=0x1"
		undone  = " event=DELETED reason=delete table=35 cookie=0x6866000000000001 reg0=0x1"
		edited  = " event=MODIFIED table=35 cookie=0x6866000000000001 reg0=0x1"
		foreign = " event=ADDED table=0 cookie=0x7 in_port=9"
		learnt  = " event=ADDED table=35 hard_timeout=300 cookie=0x6866800000000001 reg0=0x1"
		orphan  = " event=ADDED table=35 hard_timeout=300 cookie=0x6866800000000002 reg0=0x1"
		cleared = " event=DELETED reason=delete table=35 cookie=0x6866800000000002 reg0=0x1"
		header  = "NXST_FLOW_MONITOR reply (xid=0x0):"
		resumed = "NXT_FLOW_MONITOR_RESUMED (xid=0x0):"
	)
	for _, test := range []struct {
		lines, news []string
		confirmed   bool
	}{
		{[]string{header, deleted, learnt, added}, nil, true},
		{[]string{deleted, cleared, added, orphan}, []string{orphan}, true},
		{[]string{deleted}, nil, false},
		{[]string{deleted, added, added, undone}, []string{added, undone}, true},
		{[]string{deleted, foreign, added}, []string{foreign, added}, false},
		{[]string{deleted, edited}, []string{edited}, false},
		{[]string{deleted, added, resumed}, []string{resumed}, true},
	} {
		var s Switch
		s.learntCookies.Store(&map[uint64]bool{reserved.FlowCookie | learntBit | 1: true})
		s.ownEvents.expect(map[flowChange]bool{{reserved.FlowCookie | 1, false}: true, {reserved.FlowCookie | 2, true}: true})
		news := slices.DeleteFunc(slices.Clone(test.lines), func(line string) bool { return !s.flowEvent(line) })
		timeout := time.Duration(0)
		if test.confirmed {
			timeout = time.Minute
		}
		if confirmed := s.ownEvents.await(t.Context(), timeout); confirmed != test.confirmed || !slices.Equal(news, test.news) {
			t.Errorf("%q: confirmed is %v, and news %q", test.lines, confirmed, news)
		}
	}
}

func TestAPauseOfOurOwnMakingIsLookedIntoLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		doubts := make(chan bool, 1)
		e := ownEvents{recheck: func() { doubts <- true }}
		e.expect(map[flowChange]bool{{reserved.FlowCookie | 1, false}: true})
		news := slices.ContainsFunc([]string{"NXT_FLOW_MONITOR_PAUSED", " event=ADDED cookie=0x6866000000000001", "NXT_FLOW_MONITOR_RESUMED"}, e.observe)
		if news || !e.await(t.Context(), time.Second) || len(doubts) > 0 {
			t.Error("the bundle is not confirmed at once")
		}
		time.Sleep(recheckDelay)
		if synctest.Wait(); len(doubts) == 0 {
			t.Error("no comparison follows")
		}
	})
}

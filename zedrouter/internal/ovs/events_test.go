package ovs

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/openflow"
)

func TestOnlyTheExpectedEventsPassForOurOwn(t *testing.T) {
	event := func(kind openflow.EventKind, cookie uint64) openflow.Event {
		return openflow.Event{Kind: kind, Cookie: reserved.FlowCookie | cookie}
	}
	var (
		added, deleted, undone, edited = event(openflow.Added, 1), event(openflow.Deleted, 2), event(openflow.Deleted, 1), event(openflow.Modified, 1)
		learnt, orphan, cleared        = event(openflow.Added, learntBit|1), event(openflow.Added, learntBit|2), event(openflow.Deleted, learntBit|2)
		foreign, resumed               = openflow.Event{Kind: openflow.Added, Cookie: 7}, openflow.Event{Kind: openflow.Resumed}
	)
	for _, test := range []struct {
		events, news []openflow.Event
		confirmed    bool
	}{
		{[]openflow.Event{deleted, learnt, added}, nil, true},
		{[]openflow.Event{deleted, cleared, added, orphan}, []openflow.Event{orphan}, true},
		{[]openflow.Event{deleted}, nil, false},
		{[]openflow.Event{deleted, added, added, undone}, []openflow.Event{added, undone}, true},
		{[]openflow.Event{deleted, foreign, added}, []openflow.Event{foreign, added}, false},
		{[]openflow.Event{deleted, edited}, []openflow.Event{edited}, false},
		{[]openflow.Event{deleted, added, resumed}, []openflow.Event{resumed}, true},
	} {
		var s Switch
		s.learntCookies.Store(&map[uint64]bool{reserved.FlowCookie | learntBit | 1: true})
		s.ownEvents.expect(map[flowChange]bool{{reserved.FlowCookie | 1, false}: true, {reserved.FlowCookie | 2, true}: true})
		news := slices.DeleteFunc(slices.Clone(test.events), func(e openflow.Event) bool { return !s.flowEvent(e) })
		timeout := time.Duration(0)
		if test.confirmed {
			timeout = time.Minute
		}
		if confirmed := s.ownEvents.await(t.Context(), timeout); confirmed != test.confirmed || !slices.Equal(news, test.news) {
			t.Errorf("%v: confirmed is %v, and news %v", test.events, confirmed, news)
		}
	}
}

func TestAPauseOfOurOwnMakingIsLookedIntoLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		doubts := make(chan bool, 1)
		e := ownEvents{recheck: func() { doubts <- true }}
		e.expect(map[flowChange]bool{{reserved.FlowCookie | 1, false}: true})
		news := slices.ContainsFunc([]openflow.Event{{Kind: openflow.Paused}, {Kind: openflow.Added, Cookie: reserved.FlowCookie | 1}, {Kind: openflow.Resumed}}, e.observe)
		if news || !e.await(t.Context(), time.Second) || len(doubts) > 0 {
			t.Error("the bundle is not confirmed at once")
		}
		time.Sleep(recheckDelay)
		if synctest.Wait(); len(doubts) == 0 {
			t.Error("no comparison follows")
		}
	})
}

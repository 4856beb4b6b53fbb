package restart

import (
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

func TestOnlyAChangedCounterStopsARunningApp(t *testing.T) {
	then, now := time.Unix(100, 0), time.Unix(200, 0)
	running := Record{Counters: Counters{2, 2}, Started: then}
	for name, c := range map[string]struct {
		before   Record
		request  Request
		inactive bool
		want     Record
	}{
		"a new app":                {Record{}, Request{Counters: Counters{7, 7}}, false, Record{Counters{7, 7}, "", now}},
		"the same counters":        {running, Request{Counters: Counters{2, 2}}, false, running},
		"a higher restart counter": {running, Request{Counters: Counters{9, 2}}, false, Record{Counters{9, 2}, Restart, then}},
		"both higher":              {running, Request{Counters: Counters{3, 3}}, false, Record{Counters{3, 3}, Purge, then}},
		"a lower restart counter":  {running, Request{Counters: Counters{0, 2}}, false, Record{Counters{0, 2}, Restart, then}},
		"a lower purge counter":    {running, Request{Counters: Counters{2, 1}}, false, Record{Counters{2, 1}, Purge, then}},
		"an invalid app":           {running, Request{Counters{3, 2}, true}, false, running},
		"a deactivated app":        {running, Request{Counters: Counters{3, 2}}, true, Record{Counters: Counters{3, 2}}},
		"an activated app":         {Record{Counters: Counters{2, 2}}, Request{Counters: Counters{3, 2}}, false, Record{Counters{3, 2}, "", now}},
		"a push during a purge":    {Record{Counters{2, 2}, Purge, then}, Request{Counters: Counters{3, 2}}, false, Record{Counters{3, 2}, Purge, then}},
		"deactivated in a restart": {Record{Counters{2, 2}, Restart, then}, Request{Counters: Counters{2, 2}}, true, Record{Counters: Counters{2, 2}}},
	} {
		asked := []config.App{{Object: config.Object{ID: "a"}, Inactive: c.inactive}}
		records, apps := Records{"a": c.before, "gone": running}.Plan(asked, map[string]Request{"a": c.request}, now)
		stops := c.want.Stopping != ""
		if len(records) != 1 || records["a"] != c.want || apps[0].Inactive != (c.inactive || stops) || records.AnyStopping() != stops || asked[0].Inactive != c.inactive {
			t.Errorf("%s: the records are %+v and the app %+v; the record should be %+v", name, records, apps[0], c.want)
		}
		records, apps = records.Resume(apps, now)
		if records.AnyStopping() || apps[0].Inactive != c.inactive || stops && records["a"].Started != now {
			t.Errorf("%s: after resuming, the records are %+v and the app %+v", name, records, apps[0])
		}
	}
}

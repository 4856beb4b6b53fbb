package upload

import (
	"net/netip"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/store/flowlog"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedagent/internal/controller"
)

func TestAConnectionCitesTheEntryOfTheConfigThatDecidedIt(t *testing.T) {
	var history aclHistory
	var present map[string]AppACLs
	push := func(changed AppACLs, id int32, invalid bool) {
		present = NextACLs(present, map[string][]controller.InterfaceACL{"web": {{Name: "eth0", Rules: []int32{id}, Invalid: invalid}}}, changed)
		history.set(present)
	}
	renumbered := time.Unix(1000, 0)
	push(AppACLs{Generation: 2}, 20, false)
	push(AppACLs{Generation: 3}, 20, false)
	push(AppACLs{Generation: 4}, 40, false)
	push(AppACLs{Generation: 4, Since: renumbered}, 41, false)
	push(AppACLs{Generation: 5}, 50, true)
	history.NoteOverride(6)
	history.set(nil)
	for _, test := range []struct {
		generation uint64
		start      int64
		want       int32
	}{{1, 0, 0}, {2, 0, 20}, {3, 2000, 20}, {4, 999, 40}, {4, 1001, 41}, {5, 0, 41}, {6, 2000, 0}, {7, 0, 41}} {
		list, known := history.find(flowlog.Endpoint{AppID: "web"}, test.generation, time.Unix(test.start, 0))
		if id, _ := entryID(list, flowlog.Record{Rule: 1, Verdict: config.Allow}); id != test.want || !known || list.Name != "eth0" {
			t.Errorf("%+v: got entry %d of %q", test, id, list.Name)
		}
	}
	for _, stranger := range []flowlog.Endpoint{{AppID: "container"}, {AppID: "web", Interface: 1}} {
		if _, known := history.find(stranger, 4, renumbered); known {
			t.Errorf("%+v is known", stranger)
		}
	}
}

func TestEntryID(t *testing.T) {
	list := controller.InterfaceACL{Rules: []int32{0, 7, 8}, Implicit: 1, PortMaps: []controller.PortMap{
		{ID: 5, Protocol: config.TCP, First: 8000, Last: 8009, To: 80, Remote: netip.MustParsePrefix("192.0.2.0/24")},
		{ID: 6, Protocol: config.TCP, First: 8000, Last: 8009, To: 80},
	}}
	mapped := func(verdict config.Action, rule int) flowlog.Record {
		return flowlog.Record{
			Verdict: verdict, Rule: rule, Direction: config.In, Protocol: config.TCP, Published: 8004,
			Local: netip.MustParseAddrPort("10.1.0.2:80"), Remote: netip.MustParseAddrPort("198.51.100.1:5"),
		}
	}
	for name, test := range map[string]struct {
		record flowlog.Record
		id     int32
		logged bool
	}{
		"a rule":                         {flowlog.Record{Verdict: config.Allow, Rule: 2}, 7, true},
		"the final drop":                 {flowlog.Record{Verdict: config.Drop, RuleID: acl.NoMatch}, 0, true},
		"the resolver":                   {flowlog.Record{Verdict: config.Allow, RuleID: acl.GatewayDNS}, 0, false},
		"an implicit rule of a switch":   {flowlog.Record{Verdict: config.Allow, Rule: 1}, 0, false},
		"a port map":                     {mapped(config.Allow, 0), 6, true},
		"a port map that a rule allows":  {mapped(config.Allow, 2), 6, true},
		"a drop that comes before a map": {mapped(config.Drop, 3), 8, true},
	} {
		if id, logged := entryID(list, test.record); id != test.id || logged != test.logged {
			t.Errorf("%s: got %d, %v", name, id, logged)
		}
	}
}

package transition

import (
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/journal"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

func object(name string, state status.State, code status.Code, reason string) *status.Object {
	return &status.Object{Name: name, Condition: status.Condition{State: state, Code: code, Reason: reason}}
}

func port(carrier bool, health status.HealthState, stage status.Stage, reason string) status.Port {
	return status.Port{Object: status.Object{Name: "wan"}, Interface: "eth0", Carrier: carrier, Health: status.Health{State: health, Stage: stage, Reason: reason}}
}

func bond(active string, working, failed []string) status.Port {
	return status.Port{Object: status.Object{Name: "wan"}, Bond: &status.Bond{Active: active, Working: working, Failed: failed}}
}

func TestEventsOfTransitions(t *testing.T) {
	online, waiting := object("web", status.Online, "", ""), object("web", status.Pending, "network-not-online", "lan is down")
	healthy, dead := port(true, status.Healthy, "", ""), port(true, status.Unhealthy, status.StageServer, "no answer")
	trial := status.Probe{State: status.ProbeTrial, Generation: 2, Fallback: 1}
	failing := func(state status.ProbeState, lastResort bool) status.Probe {
		return status.Probe{State: state, Generation: 2, Fallback: 1, LastResort: lastResort, Stage: status.StageDNS, Reason: "silent"}
	}
	a, b := []status.Detail{{Code: "foreign-setting", Message: "a"}}, []status.Detail{{Code: "foreign-setting", Message: "b"}}
	var crowd []journal.Entry
	for i := range 5000 {
		crowd = append(crowd, State(config.KindApp, nil, object(fmt.Sprint("a", i), status.Online, "", ""))...)
	}
	for name, c := range map[string]struct {
		got  []journal.Entry
		want string
	}{
		"new":          {State(config.KindApp, nil, online), "app/web online online"},
		"same":         {State(config.KindApp, online, online), ""},
		"pending":      {State(config.KindApp, online, waiting), "app/web network-not-online pending: lan is down"},
		"reworded":     {State(config.KindApp, waiting, object("web", status.Pending, "network-not-online", "other")), ""},
		"renamed":      {State(config.KindApp, online, object("www", status.Online, "", "")), `app/www online online; renamed from "web"`},
		"switched off": {State(config.KindApp, online, object("web", status.Inactive, "", "")), "app/web inactive inactive"},
		"unused card":  {State(config.KindDevice, nil, object("0000:01:00.0", status.Inactive, "", "")), ""},
		"card named":   {State(config.KindDevice, object("0000:01:00.0", status.Inactive, "", ""), nil), ""},
		"removed":      {State(config.KindApp, online, nil), "app/web removed removed"},

		"port is new":  {Port(status.Port{}, healthy), "port/wan carrier-up interface eth0 has a carrier|port/wan health-ok healthy"},
		"cable pulled": {Port(healthy, port(false, status.Unhealthy, status.StageLink, "down")), "port/wan carrier-down interface eth0 has lost its carrier"},
		"ISP dead":     {Port(healthy, dead), "port/wan health-failed unhealthy at stage server: no answer"},
		"still dead":   {Port(dead, port(true, status.Unhealthy, status.StageServer, "refused")), ""},
		"no resolver":  {Port(dead, port(true, status.Degraded, status.StageDNS, "silent")), "port/wan health-degraded degraded at stage dns: silent"},
		"bond":         {Port(bond("a", []string{"a", "b"}, nil), bond("b", []string{"b"}, []string{"a"})), "port/wan bond-changed working: b; failed: a; active: b"},

		"trial":         {Trial(status.Probe{}, trial), "config/2 trial-started trying the ports of generation 2"},
		"trial goes on": {Trial(trial, failing(status.ProbeTrial, false)), ""},
		"trial fails":   {Trial(trial, failing(status.ProbeChecking, false)), "config/2 trial-checking trying generation 1, as the ports of generation 2 fail at dns: silent"},
		"last resort":   {Trial(trial, failing(status.ProbeFallback, true)), "config/2 trial-fallback the ports have fallen back to DHCP on every port, which reaches the probe"},
		"probe removed": {Trial(trial, status.Probe{}), ""},

		"warning":          {Warnings("nim", nil, a), "service/nim foreign-setting warning: a"},
		"warning stays":    {Warnings("nim", a, a), ""},
		"warning replaced": {Warnings("nim", a, b), "service/nim foreign-setting warning: b"},
		"warning cleared":  {Warnings("nim", a, nil), "service/nim warning-cleared foreign-setting is over: a"},

		"a crowd": {
			Summarize(append(crowd, State(config.KindApp, online, waiting)...)),
			"app/* online a0, a1, a2 and 4997 more; the first: online|app/web network-not-online pending: lan is down",
		},
	} {
		got := strings.Join(lists.Map(c.got, func(e journal.Entry) string { return fmt.Sprint(e.Object, " ", e.Code, " ", e.Message) }), "|")
		if got != c.want {
			t.Errorf("%s:\ngot  %s\nwant %s", name, got, c.want)
		}
	}
}

func TestChangesOfAConfig(t *testing.T) {
	read := func(text string) config.Config {
		c, err := config.ReadValid("site.yaml", strings.NewReader("version: 1\n"+text))
		if err != nil {
			t.Fatal(err)
		}
		return c
	}
	before := read("ports: [{name: wan, dhcp: true}, {name: lte, dhcp: true}]\napps: [name: old]")
	after := read("ports: [{name: wan, dhcp: true, cost: 1}, {name: lte, dhcp: true}]\nsilence: [backup-port]\napps: [name: a, name: b, name: c, name: d, name: e]")
	want := "changes port wan; adds apps a, b, c and 2 more; removes app old; changes the silenced warnings"
	if got := Changes(store.WithoutCommon(before, after)); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

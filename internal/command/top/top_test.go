package top

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/internal/command/terminal"
	"github.com/holdfast-edge/holdfast/internal/store/counters"
	"github.com/holdfast-edge/holdfast/internal/store/journal"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

var start = time.Date(2026, 3, 1, 2, 10, 0, 0, time.UTC)

func online(name string) status.Object {
	return status.Object{ID: name, Name: name, Condition: status.Condition{State: status.Online}}
}

func traffic(sent, received, drops uint64) counters.Counters {
	return counters.Counters{Sent: counters.Traffic{Bytes: sent, ACLDrops: drops}, Received: counters.Traffic{Bytes: received}}
}

func readingAt(second uint64) reading {
	return reading{
		time: start.Add(time.Duration(second) * time.Second), node: status.Node{Generation: 7, Converged: true},
		counters: counters.Sample{Ports: map[string]counters.Counters{}, Interfaces: map[counters.Interface]counters.Counters{}},
	}
}

// addApp adds an app with a link for each of the counters.
func (r *reading) addApp(name string, links ...counters.Counters) {
	app := status.App{Object: online(name)}
	for i, counted := range links {
		link := fmt.Sprint("hfv", i)
		app.Interfaces = append(app.Interfaces, status.Interface{Network: "lan", HostInterface: link})
		r.counters.Interfaces[counters.Interface{AppID: name, Link: link}] = counted
	}
	r.node.Apps = append(r.node.Apps, app)
}

// shop is a node that runs on its backup port, with three busy apps and some more, after five seconds.
func shop(more ...string) *Model {
	var m Model
	for s := range uint64(6) {
		r := readingAt(s)
		r.node.Warnings = []string{`the node runs on backup port "lte"`}
		r.node.Ports = []status.Port{
			{Object: online("fibre"), Interface: "eth0", Up: true},
			{Object: online("lte"), Interface: "eth1", Up: true, Carrier: true, Health: status.Health{State: status.Healthy, Backup: true}},
		}
		r.counters.Ports["fibre"], r.counters.Ports["lte"] = traffic(9, 9, 1234), traffic(s*s*100_000, s*5000, 0)
		r.addApp("camera", traffic(s*s*100_000, 0, 0))
		r.addApp("signage", traffic(s*40, s*25_000, s))
		r.addApp("till", traffic(s*1000, s*1000, 900))
		for _, name := range more {
			r.addApp(name, counters.Counters{})
		}
		r.events = []journal.Event{
			{Time: start.AddDate(0, 0, -2), Entry: journal.Entry{Object: "node/self", Message: "the node has booted after a power cut, and its clock may be wrong"}},
			{Time: start, Entry: journal.Entry{Object: "port/fibre", Message: "the carrier is lost"}, Count: 3},
		}
		m.update(r)
	}
	return &m
}

func numbered(count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf("app%04d", i))
	}
	return names
}

func TestScreens(t *testing.T) {
	stopped := &Model{}
	r := readingAt(0)
	r.node = status.Node{Generation: 7, Pending: []string{"nim is not running"}, Warnings: []string{"second"}, Apps: []status.App{{Object: online("web")}}}
	r.node.Apps[0].State, r.problems = status.Pending, []string{"cannot read the counters"}
	stopped.update(r)
	for name, c := range map[string]struct {
		view  View
		model *Model
		want  string
	}{
		"everything fits": {View{width: 80, height: 18}, shop(), `
holdfast top  generation 7, converged                                   02:10:05
warning: the node runs on backup port "lte"

PORT      HEALTH             SENT     RECEIVED  DROPS            PEAK 7.2 Mbit/s
lte       backup       7.2 Mbit/s  40.0 kbit/s      0                      ▂▃▄▆▇
fibre     no carrier     0 bit/s      0 bit/s    1.2k

APP       NETWORK            SENT     RECEIVED  DROPS            PEAK 7.2 Mbit/s
camera    lan          7.2 Mbit/s     0 bit/s       0                      ▂▃▄▆▇
signage   lan          320 bit/s    200 kbit/s      5+                     ▁▁▁▁▁
till      lan          8.0 kbit/s   8.0 kbit/s    900                      ▁▁▁▁▁

LATEST EVENTS
Feb 27    node/self   the node has booted after a power cut, and its clock may
                      be wrong
02:10:00  port/fibre  3 times: the carrier is lost

q quit  s sort: rate`},
		"many apps, scrolled": {View{width: 80, height: 24, scroll: 1}, shop(numbered(1997)...), `
holdfast top  generation 7, converged                                   02:10:05
warning: the node runs on backup port "lte"

PORT      HEALTH             SENT     RECEIVED  DROPS            PEAK 7.2 Mbit/s
lte       backup       7.2 Mbit/s  40.0 kbit/s      0                      ▂▃▄▆▇
fibre     no carrier     0 bit/s      0 bit/s    1.2k

APP       NETWORK            SENT     RECEIVED  DROPS            PEAK 7.2 Mbit/s
signage   lan          320 bit/s    200 kbit/s      5+                     ▁▁▁▁▁
till      lan          8.0 kbit/s   8.0 kbit/s    900                      ▁▁▁▁▁
app0000   lan            0 bit/s      0 bit/s       0
app0001   lan            0 bit/s      0 bit/s       0
app0002   lan            0 bit/s      0 bit/s       0
app0003   lan            0 bit/s      0 bit/s       0
app0004   lan            0 bit/s      0 bit/s       0
app0005   lan            0 bit/s      0 bit/s       0
app0006   lan            0 bit/s      0 bit/s       0

LATEST EVENTS
Feb 27    node/self   the node has booted after a power cut, and its clock may
                      be wrong
02:10:00  port/fibre  3 times: the carrier is lost

q quit  s sort: rate  j/k apps 2-10 of 2000`},
		"narrow, in ASCII": {View{width: 68, height: 10, ascii: true, order: byDrops}, shop(), `
holdfast top  generation 7, converged                       02:10:05
warning: the node runs on backup port "lte"

PORT      HEALTH             SENT     RECEIVED  DROPS     7.2 Mbit/s
fibre     no carrier     0 bit/s      0 bit/s    1.2k
lte       backup       7.2 Mbit/s  40.0 kbit/s      0          .-=*#

APP       NETWORK            SENT     RECEIVED  DROPS     7.2 Mbit/s
signage   lan          320 bit/s    200 kbit/s      5+         _____
q quit  s sort: drops  j/k apps 1-1 of 3`},
		"no counters": {View{width: 80, height: 6}, stopped, `
holdfast top  generation 7, not converged                               02:10:00
(1 of 3) nim is not running

APP       NETWORK            SENT     RECEIVED  DROPS               PEAK 0 bit/s
web       pending               -            -      -
q quit  s sort: rate`},
	} {
		if got := "\n" + strings.Join(c.view.render(c.model), "\n"); got != c.want {
			t.Errorf("%s: the screen is%s\nand not%s", name, got, c.want)
		}
	}
}

func TestEveryScreenFitsAndTextStaysText(t *testing.T) {
	m := shop("\x1b[2J\a\r\n\u009b", strings.Repeat("漢字", 40))
	m.Warnings = append(m.Warnings, "\x1b]0;title\a")
	m.Events[1].Object, m.Events[1].Message, m.Converged, m.Pending = "app/\x1b[H", "a\nb\x1b[H", false, "\x1b[H"
	colours := regexp.MustCompile(`\x1b\[\d+m`)
	for width := 1; width < 200; width += 1 + width/20 {
		for height := 1; height < 26; height++ {
			v := View{width: width, height: height, scroll: height % 7, colour: width%2 == 0}
			screen := v.render(m)
			if len(screen) != height {
				t.Fatalf("%+v: %d lines", v, len(screen))
			}
			for _, line := range screen {
				if v.colour {
					line = colours.ReplaceAllString(line, "")
				}
				if terminal.Width(line) > width || terminal.OneLine(line) != line {
					t.Fatalf("%+v: %q", v, line)
				}
			}
		}
	}
}

func TestRates(t *testing.T) {
	type links = []counters.Counters
	for name, c := range map[string]struct {
		before, after links
		want          float64
	}{
		"links add up":           {links{traffic(100, 0, 0), traffic(0, 0, 0)}, links{traffic(150, 0, 0), traffic(50, 0, 0)}, 400},
		"a link is made again":   {links{traffic(9000, 0, 0)}, links{traffic(10, 0, 0)}, 40},
		"a link goes":            {links{traffic(100, 0, 0), traffic(9000, 0, 0)}, links{traffic(110, 0, 0)}, 40},
		"an old link is noticed": {nil, links{traffic(9000, 0, 0)}, 0},
	} {
		var m Model
		first, second := readingAt(0), readingAt(2)
		first.addApp("web", c.before...)
		second.addApp("web", c.after...)
		m.update(first)
		if m.update(second); m.Apps[0].Sent != c.want {
			t.Errorf("%s: the rate is %v, not %v", name, m.Apps[0].Sent, c.want)
		}
	}
}

func TestHistoryIsBoundedAndDropsStopRising(t *testing.T) {
	var m Model
	for second := range uint64(2 * maxHistory) {
		r := readingAt(second)
		r.addApp("web", traffic(0, 0, min(second, 1)))
		if m.update(r); m.dropsRise(m.Apps[0]) != (second >= 1 && second <= 10) || len(m.Apps[0].history) > maxHistory {
			t.Fatalf("after %d s: %+v", second, m.Apps[0])
		}
	}
}

func TestKeys(t *testing.T) {
	m := shop(numbered(97)...)
	for _, c := range []struct {
		input  string
		first  string
		scroll int
		quit   bool
	}{
		{"", "camera", 0, false}, {"s", "camera", 0, false}, {"ss", "signage", 0, false}, {"jsss", "signage", 0, false},
		{"ssss", "app0000", 0, false}, {"sssss", "camera", 0, false},
		{"j\x1b[B\x1bOBk", "till", 2, false}, {"kkj", "signage", 1, false}, {" ", "app0006", 9, false}, {"Gj\x1b[5~", "app0079", 82, false},
		{"G\x1b[H", "camera", 0, false}, {"\x1bOQ\x1b[1;5", "camera", 0, false}, {"q", "camera", 0, true}, {"\x03", "camera", 0, true},
	} {
		v := View{width: 80, height: 24}
		quit := v.press(c.input, m)
		screen := v.render(m)
		first := screen[slices.IndexFunc(screen, func(line string) bool { return strings.HasPrefix(line, "APP") })+1]
		if quit != c.quit || v.scroll != c.scroll || !strings.HasPrefix(first, c.first) {
			t.Errorf("%q: quit is %v, scroll is %d, and the first app is %s", c.input, quit, v.scroll, first)
		}
	}
}

func TestRatesHaveThreeDigits(t *testing.T) {
	for rate, want := range map[float64]string{0: "0 bit/s ", 999.4: "999 bit/s ", 999.5: "1.0 kbit/s", 99_949: "99.9 kbit/s", 99_999: "100 kbit/s", 4e10: "40.0 Gbit/s"} {
		if got := rateText(rate); got != want {
			t.Errorf("%v is %q, not %q", rate, got, want)
		}
	}
}

func TestOnlyChangedLinesAreSent(t *testing.T) {
	if got := changes([]string{"a", "b"}, []string{"a", "c"}); got != "\x1b[2H\x1b[Kc" {
		t.Errorf("the output is %q", got)
	}
}

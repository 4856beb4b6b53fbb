package fdb_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/fdb"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func overlays(ids ...string) (c config.Config) {
	for _, id := range ids {
		c.Networks = append(c.Networks, config.Network{Object: config.Object{ID: id}, Type: config.Overlay})
	}
	return c
}

func node(t *testing.T) store.Dirs {
	dirs := store.Dirs{Persist: t.TempDir()}
	p, err := pubsub.OpenPublisher(t.Context(), dirs.State(store.Zedagent))
	must(t, err)
	defer p.Close()
	var b pubsub.Batch
	store.PutConfig(&b, overlays("n", "m"))
	must(t, p.Commit(&b))
	return dirs
}

func stored(dirs store.Dirs) string {
	view := fdb.Follow(dirs)
	view.Update()
	return strings.NewReplacer(" on n", "", "02:00:00:00:00:", "").Replace(strings.Join(slices.Sorted(maps.Keys(view.Entries.Items())), ", "))
}

func feed(t *testing.T, dirs store.Dirs, network, text string) (outcome string) {
	result, err := fdb.Sync(t.Context(), dirs, network, strings.NewReader(text), func(bad fdb.LineError) { outcome += bad.Error() + "; " })
	must(t, err)
	return outcome + fmt.Sprint(result.Feed)
}

const (
	one      = `{"op": "add", "peer": "192.0.2.1", "mac": "02:00:00:00:00:01", "ip": "10.0.0.1"}` + "\n"
	two      = `{"op": "add", "peer": "192.0.2.2", "mac": "02:00:00:00:00:02"}` + "\n"
	complete = `{"op": "complete"}` + "\n"
	first    = "01, 10.0.0.1, peer 192.0.2.1"
	both     = "01, 02, 10.0.0.1, peer 192.0.2.1, peer 192.0.2.2"
)

func TestOnlyWhatIsSaidOutrightIsRemoved(t *testing.T) {
	for _, test := range []struct{ feed, outcome, left string }{
		{"", "{false 4}", both},
		{one, "{false 2}", both},
		{one + `{"op": "compl`, "line 2: it is not a JSON object", both},
		{one + complete, "{true 0}", first},
		{"\ufeff" + strings.ToUpper(strings.ReplaceAll(one+"\n"+complete, "\n", " \r\n")), "{true 0}", first},
		{one + `{"op": "add", "pear": "192.0.2.2"}` + "\n" + complete, `line 2: it is not a JSON object with op, peer, mac and ip: unknown field "pear"; {false 2}`, both},
		{strings.Repeat("x", 10_000) + "\n" + one + complete, "line 1: it is longer than 4096 bytes; {false 2}", both},
		{`{"op": "add", "peer": "192.0.2.1", "mac": "ff:ff:ff:ff:ff:ff"}`, "is not that of one interface", both},
		{`{"op": "remove", "peer": "192.0.2.2"}`, "{false 2}", first},
		{`{"op": "remove", "peer": "192.0.2.2", "mac": "02:00:00:00:00:01"}`, "{false 4}", both},
		{strings.Replace(one, "add", "remove", 1), "{false 3}", "02, peer 192.0.2.1, peer 192.0.2.2"},
	} {
		dirs := node(t)
		feed(t, dirs, "n", one+two+complete)
		if outcome := feed(t, dirs, "n", test.feed); !strings.Contains(outcome, test.outcome) || stored(dirs) != test.left {
			t.Errorf("%.200s\n got %s, with %s\nwant %s, with %s", test.feed, outcome, stored(dirs), test.outcome, test.left)
		}
	}
}

func TestEntriesGoWithTheirNetworkAlone(t *testing.T) {
	dirs := node(t)
	feed(t, dirs, "n", one)
	feed(t, dirs, "m", two+complete)
	spoilt := config.Config{Networks: []config.Network{{Object: config.Object{ID: "n", Invalid: "a typing error"}}}}
	must(t, fdb.NewPruner(dirs).Prune(t.Context(), spoilt))
	if got := stored(dirs); got != first {
		t.Errorf("left: %s", got)
	}
}

func TestPeersHaveALimit(t *testing.T) {
	var text strings.Builder
	for i := range 501 {
		fmt.Fprintf(&text, "{\"op\": \"add\", \"peer\": \"10.0.%d.%d\"}\n", i/200, 1+i%200)
	}
	if got := feed(t, node(t), "n", text.String()+complete); got != "line 501: peer 10.0.2.101 is past the limit of 500 on one network; {false 0}" {
		t.Error(got)
	}
	// Those that a complete feed replaces do not count.
	dirs, most := node(t), strings.Join(strings.SplitAfter(text.String(), "\n")[:300], "")
	feed(t, dirs, "n", most+complete)
	others := strings.ReplaceAll(most, "10.0.", "10.1.")
	if got := feed(t, dirs, "n", others); !strings.HasPrefix(got, "line 201: ") || !strings.HasSuffix(got, "{false 300}") {
		t.Error(got)
	}
	if got := feed(t, dirs, "n", others+complete); got != "{true 0}" || strings.Count(stored(dirs), "peer 10.1.") != 300 || strings.Contains(stored(dirs), "peer 10.0.") {
		t.Error(got, stored(dirs))
	}
}

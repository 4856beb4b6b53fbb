package pubsub_test

import (
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/holdfast-edge/holdfast/internal/testkit/seeded"
	"github.com/holdfast-edge/holdfast/internal/wakeup"
	"github.com/holdfast-edge/holdfast/pubsub"
)

const (
	left  pubsub.Topic[string] = "left"
	right pubsub.Topic[string] = "right"
)

type values = map[string]string

type failer interface {
	Helper()
	Fatal(...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func durableStore(t *testing.T) pubsub.Store {
	return pubsub.Store{Dir: filepath.Join(t.TempDir(), "service", "store"), Durable: true}
}

func open(t *testing.T, store pubsub.Store) *pubsub.Publisher {
	t.Helper()
	p, err := pubsub.OpenPublisher(t.Context(), store)
	must(t, err)
	t.Cleanup(func() { _ = p.Close() })
	return p
}

func replace(p *pubsub.Publisher, v values) error {
	var b pubsub.Batch
	left.Replace(&b, v)
	return p.Commit(&b)
}

func fingerprint(dir string) string {
	entries, _ := os.ReadDir(dir)
	var sums strings.Builder
	for _, entry := range entries {
		fmt.Fprintln(&sums, entry.Name(), crc32.ChecksumIEEE(fileContent(filepath.Join(dir, entry.Name()))))
	}
	return sums.String()
}

func read(store pubsub.Store) (values, pubsub.State) {
	s := pubsub.NewSubscriber(store)
	table := left.Table(s)
	state := s.Update()
	return table.Items(), state
}

func TestNeverPublishedEmptyAndUnreadableDiffer(t *testing.T) {
	store := durableStore(t)
	expect := func(want pubsub.Availability) {
		t.Helper()
		if _, state := read(store); state.Availability != want {
			t.Fatalf("store is %v, want %v", state.Availability, want)
		}
	}
	expect(pubsub.NeverPublished)
	p := open(t, store)
	expect(pubsub.NeverPublished)
	must(t, replace(p, nil))
	expect(pubsub.Readable)
	must(t, p.Close())
	for _, name := range []string{"log.jsonl", "copy.jsonl"} {
		must(t, os.Truncate(filepath.Join(store.Dir, name), 0))
	}
	expect(pubsub.Unreadable)
	p = open(t, store)
	expect(pubsub.Unreadable)
	must(t, replace(p, nil))
	expect(pubsub.Readable)
}

func TestSubscribersFollowAnyHistory(t *testing.T) {
	seeded.Check(t, 40, func(rt *rapid.T) {
		store := pubsub.Store{Dir: t.TempDir(), Durable: rapid.Bool().Draw(rt, "durable")}
		p := open(t, store)
		s := pubsub.NewSubscriber(store)
		table := left.Table(s)
		model := values{}
		keys := rapid.SampledFrom([]string{"a", "", "../b", `q"uo\te`, "new\nline", `","key":"`, `,"value":`, "é<"})
		rt.Repeat(map[string]func(*rapid.T){
			"commit": func(rt *rapid.T) {
				var b pubsub.Batch
				for _, key := range rapid.SliceOfN(keys, 0, 4).Draw(rt, "keys") {
					if size := rapid.SampledFrom([]int{-1, 0, 9, 90_000}).Draw(rt, "size"); size < 0 {
						left.Delete(&b, key)
						delete(model, key)
					} else {
						model[key] = strings.Repeat(rapid.StringN(1, 1, 4).Draw(rt, "text"), size)
						left.Put(&b, key, model[key])
					}
				}
				must(rt, p.Commit(&b))
			},
			"restart": func(rt *rapid.T) {
				must(rt, p.Close())
				p = open(t, store)
			},
			"update": func(rt *rapid.T) {
				state := s.Update()
				if !maps.Equal(table.Items(), model) || state.Sequence != p.State().Sequence || state.Damage != nil {
					rt.Fatalf("subscriber differs from the publisher: %+v", state)
				}
			},
		})
	})
}

func TestCommitWithoutChangeWritesNothing(t *testing.T) {
	store := durableStore(t)
	p := open(t, store)
	must(t, replace(p, values{"a": "1"}))
	before := fingerprint(store.Dir)
	must(t, errors.Join(replace(p, values{"a": "1"}), p.Repair(), p.Close()))
	must(t, replace(open(t, store), values{"a": "1"}))
	if fingerprint(store.Dir) != before {
		t.Error("files changed")
	}
}

func TestLogStaysNearTheSizeOfItsContent(t *testing.T) {
	store := pubsub.Store{Dir: t.TempDir()}
	p := open(t, store)
	for i := range 500 {
		must(t, replace(p, values{"a": strings.Repeat("x", 10_000+i)}))
	}
	info, err := os.Stat(filepath.Join(store.Dir, "log.jsonl"))
	if err != nil || info.Size() > 300<<10 {
		t.Errorf("log: %v, %v", info, err)
	}
}

func TestObjectPastTheLimitFailsTheWholeCommit(t *testing.T) {
	store := durableStore(t)
	p := open(t, store)
	largest := values{"a": strings.Repeat("x", pubsub.MaxObjectSize-11)}
	must(t, replace(p, largest))
	err := replace(p, values{"a": largest["a"] + "x", "b": "1"})
	if got, _ := read(store); err == nil || !strings.Contains(err.Error(), "1 MiB") || !maps.Equal(got, largest) {
		t.Errorf("error %v, %d keys", err, len(got))
	}
}

func TestLastBootIsStale(t *testing.T) {
	store := pubsub.Store{Dir: t.TempDir(), Boot: "monday"}
	p := open(t, store)
	must(t, errors.Join(replace(p, values{"a": "1"}), p.Close()))
	store.Boot = "tuesday"
	p = open(t, store)
	if got, state := read(store); !state.Stale || got["a"] != "1" {
		t.Errorf("before the first commit: %v, %+v", got, state)
	}
	must(t, p.Commit(&pubsub.Batch{}))
	if got, state := read(store); state.Stale || len(got) > 0 {
		t.Errorf("after it: %v, %+v", got, state)
	}
}

func TestUndecodableValueHoldsBackItsWholeCommit(t *testing.T) {
	store := durableStore(t)
	p := open(t, store)
	s := pubsub.NewSubscriber(store)
	table := left.Table(s)
	right.Table(s)
	must(t, replace(p, values{"a": "1"}))
	s.Update()
	var b pubsub.Batch
	left.Delete(&b, "a")
	pubsub.Topic[int](right).Put(&b, "b", 2)
	must(t, p.Commit(&b))
	if state := s.Update(); state.Availability != pubsub.Unreadable || table.Items()["a"] != "1" {
		t.Errorf("%v, %+v", table.Items(), state)
	}
}

func TestTableListsChangedKeysAndMayComeLate(t *testing.T) {
	store := durableStore(t)
	p := open(t, store)
	s := pubsub.NewSubscriber(store)
	early := left.Table(s)
	must(t, replace(p, values{"a": "1", "b": "1", "c": "1"}))
	s.Update()
	late := left.Table(s)
	must(t, replace(p, values{"a": "1", "b": "2"}))
	s.Update()
	if !slices.Equal(early.Changed(), []string{"b", "c"}) || !maps.Equal(late.Items(), early.Items()) {
		t.Errorf("changed %v; late table %v", early.Changed(), late.Items())
	}
}

func TestWatchOutlivesItsDirectory(t *testing.T) {
	store := durableStore(t)
	woken := wakeup.New()
	pubsub.Watch(t.Context(), woken.Notify, store)
	p := open(t, store)
	for _, value := range []string{"1", "2", "3"} {
		must(t, replace(p, values{"a": value}))
		for got := (values{}); got["a"] != value; got, _ = read(store) {
			select {
			case <-woken:
			case <-time.After(30 * time.Second):
				t.Fatalf("no notice of value %s", value)
			}
		}
		if !store.PublisherAlive() {
			t.Error("the publisher does not hold its directory")
		}
		must(t, os.RemoveAll(filepath.Dir(store.Dir)))
	}
}

func TestStoredFormatOneOpens(t *testing.T) {
	store := pubsub.Store{Dir: t.TempDir(), Durable: true}
	must(t, os.CopyFS(store.Dir, os.DirFS("testdata/format1")))
	got, err := left.Published(open(t, store))
	if want := (values{"kept": "new", `q"uote`: "é"}); err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestNewerFormatIsLeftAlone(t *testing.T) {
	store := pubsub.Store{Dir: t.TempDir(), Durable: true}
	must(t, os.WriteFile(filepath.Join(store.Dir, "log.jsonl"), []byte(`{"format":2}`+"\n"), 0o600))
	before := fingerprint(store.Dir)
	_, err := pubsub.OpenPublisher(t.Context(), store)
	if err == nil || !strings.Contains(err.Error(), "newer release") || fingerprint(store.Dir) != before {
		t.Errorf("error: %v", err)
	}
}

func TestPublishersThatTakeTurnsSeeEachOthersCommits(t *testing.T) {
	store := durableStore(t)
	first := open(t, store)
	must(t, errors.Join(replace(first, values{"a": "1"}), first.Close()))
	changed, err := first.Reopen(t.Context())
	if must(t, err); changed || !store.PublisherAlive() {
		t.Errorf("with nobody between, changed is %v", changed)
	}
	must(t, first.Close())

	second := open(t, store)
	must(t, errors.Join(replace(second, values{"a": "2"}), second.Close()))
	changed, err = first.Reopen(t.Context())
	var b pubsub.Batch
	left.Put(&b, "b", "3")
	must(t, errors.Join(err, first.Commit(&b)))
	if got, state := read(store); !changed || !maps.Equal(got, values{"a": "2", "b": "3"}) || state.Sequence != 3 || state.Damage != nil {
		t.Errorf("changed is %v, and the store has %v: %+v", changed, got, state)
	}
}

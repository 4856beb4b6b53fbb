package pubsub_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/pubsub"
)

var harms = map[string]func(path string, data []byte) error{
	"emptied": func(path string, _ []byte) error { return os.Truncate(path, 0) },
	"halved":  func(path string, data []byte) error { return os.Truncate(path, int64(len(data)/2)) },
	"zeroed":  func(path string, data []byte) error { return os.WriteFile(path, make([]byte, len(data)), 0o600) },
	"deleted": func(path string, _ []byte) error { return os.Remove(path) },
	"grown":   func(path string, _ []byte) error { return os.Truncate(path, 4<<30) },
	"huge":    func(path string, _ []byte) error { return errors.Join(os.Truncate(path, 0), os.Truncate(path, 4<<30)) },
	"a pipe":  func(path string, _ []byte) error { return errors.Join(os.Remove(path), unix.Mkfifo(path, 0o600)) },
	"one bit": func(path string, data []byte) error {
		data[len(data)/2] ^= 1
		return os.WriteFile(path, data, 0o600)
	},
}

func TestDamageToOneFileLosesNothing(t *testing.T) {
	for harm, apply := range harms {
		for _, name := range []string{"log.jsonl", "copy.jsonl"} {
			for _, restart := range []bool{false, true} {
				t.Run(fmt.Sprint(name, " ", harm, " restart=", restart), func(t *testing.T) {
					store := durableStore(t)
					p := open(t, store)
					want := values{}
					for _, key := range []string{"a", "b", "c", "d"} {
						want[key] = key
						must(t, replace(p, want))
					}
					path := filepath.Join(store.Dir, name)
					data, err := os.ReadFile(path)
					must(t, errors.Join(err, apply(path, data)))
					if got, state := read(store); !maps.Equal(got, want) {
						t.Errorf("a subscriber reads %v, %+v", got, state)
					}
					if store.Intact() {
						t.Error("the store counts as intact")
					}
					if restart {
						must(t, p.Close())
						p = open(t, store)
					}
					must(t, p.Repair())
					if damage := errors.Join(p.State().Damage...); damage == nil || !strings.Contains(damage.Error(), path) {
						t.Errorf("damage named: %v", damage)
					}
					must(t, p.Close())
					p = open(t, store)
					if got, _ := left.Published(p); !maps.Equal(got, want) || p.State().Damage != nil || !store.Intact() {
						t.Errorf("after the repair: %v, %+v", got, p.State())
					}
				})
			}
		}
	}
}

func TestDamageDuringAWriteIsNoticed(t *testing.T) {
	for name, write := range map[string]func(p *pubsub.Publisher, dir string) error{
		"commit": func(p *pubsub.Publisher, _ string) error { return replace(p, values{"a": "2"}) },
		"repair": func(p *pubsub.Publisher, dir string) error {
			return errors.Join(os.Remove(filepath.Join(dir, "copy.jsonl")), p.Repair())
		},
	} {
		t.Run(name, func(t *testing.T) {
			for range 20 {
				store := durableStore(t)
				p, path := open(t, store), filepath.Join(store.Dir, "log.jsonl")
				must(t, replace(p, values{"a": "1"}))
				before, err := os.Stat(path)
				must(t, err)
				done := make(chan error)
				go func() { done <- write(p, store.Dir) }()
				for now := before; os.SameFile(now, before) && now.Size() == before.Size(); {
					now, err = os.Stat(path)
					must(t, err)
				}
				must(t, errors.Join(os.Truncate(path, 1), <-done, p.Repair()))
				if damage := errors.Join(p.State().Damage...); damage == nil || !strings.Contains(damage.Error(), path) {
					t.Fatalf("damage named: %v", damage)
				}
			}
		})
	}
}

func TestDamageToTheCopyWhileTheLogIsSyncedIsNoticed(t *testing.T) {
	for range 20 {
		store := durableStore(t)
		p, log, path := open(t, store), filepath.Join(store.Dir, "log.jsonl"), filepath.Join(store.Dir, "copy.jsonl")
		must(t, replace(p, values{"a": "1"}))
		before, err := os.Stat(log)
		must(t, err)
		done := make(chan error)
		go func() { done <- replace(p, values{"a": "2"}) }()
		for now := before; now.Size() == before.Size(); {
			now, err = os.Stat(log)
			must(t, err)
		}
		must(t, errors.Join(os.Remove(path), <-done, p.Repair()))
		if damage := errors.Join(p.State().Damage...); damage == nil || !strings.Contains(damage.Error(), path) {
			t.Fatalf("damage named: %v", damage)
		}
	}
}

func TestLogCutAtAnyByteGivesAWholeCommit(t *testing.T) {
	store := pubsub.Store{Dir: t.TempDir()}
	p := open(t, store)
	states := []values{{}, {"a": "1", "b": "1"}, {"a": "2", "c": "2"}, {"d": "3"}}
	for _, v := range states[1:] {
		must(t, replace(p, v))
	}
	path := filepath.Join(store.Dir, "log.jsonl")
	for size := len(fileContent(path)); size >= 0; size-- {
		must(t, os.Truncate(path, int64(size)))
		got, state := read(store)
		if !maps.Equal(got, states[state.Sequence]) || (state.Sequence == 0) != (state.Availability == pubsub.Unreadable) {
			t.Fatalf("cut at %d: %v, %+v", size, got, state)
		}
	}
}

func TestSubscriberDoesNotGoBackWithItsFiles(t *testing.T) {
	store := pubsub.Store{Dir: t.TempDir()}
	p := open(t, store)
	path := filepath.Join(store.Dir, "log.jsonl")
	must(t, replace(p, values{}))
	early := len(fileContent(path))
	must(t, replace(p, values{"a": "1"}))
	s := pubsub.NewSubscriber(store)
	table := left.Table(s)
	s.Update()
	for _, harm := range []func() error{
		func() error { return os.Truncate(path, int64(early)) },
		func() error { return os.Remove(path) },
	} {
		must(t, harm())
		if state := s.Update(); table.Items()["a"] != "1" || state.Damage == nil {
			t.Errorf("%v, %+v", table.Items(), state)
		}
	}
}

func TestSubscriberFollowsAPublisherThatStartsFromAnEarlierCommit(t *testing.T) {
	store := pubsub.Store{Dir: t.TempDir()}
	p := open(t, store)
	path := filepath.Join(store.Dir, "log.jsonl")
	must(t, replace(p, values{}))
	early := len(fileContent(path))
	must(t, errors.Join(replace(p, values{"a": "1"}), replace(p, values{"a": "2"}), p.Close()))
	s := pubsub.NewSubscriber(store)
	table := left.Table(s)
	s.Update()
	must(t, errors.Join(os.Truncate(path, int64(early)), replace(open(t, store), values{"a": "3"})))
	if state := s.Update(); table.Items()["a"] != "3" {
		t.Errorf("%v, %+v", table.Items(), state)
	}
}

func FuzzLogReader(f *testing.F) {
	f.Add(fileContent("testdata/format1/log.jsonl"))
	f.Add([]byte("{\"format\":1}\n{\"topic\":\"left\",\"key\":\"\",\"value\":}\n{\"commit\":1,\"crc\":0}\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		store := pubsub.Store{Dir: t.TempDir()}
		must(t, os.WriteFile(filepath.Join(store.Dir, "log.jsonl"), data, 0o600))
		got, state := read(store)
		if state.Availability == pubsub.NeverPublished || state.Availability == pubsub.Unreadable && len(got) > 0 {
			t.Fatalf("%v, %+v", got, state)
		}
		want := values{"after": "damage"}
		must(t, replace(open(t, store), want))
		if got, state := read(store); !maps.Equal(got, want) || state.Damage != nil {
			t.Fatalf("after a commit: %v, %+v", got, state)
		}
	})
}

func fileContent(path string) []byte {
	data, _ := os.ReadFile(path)
	return data
}

func TestWhatAPowerCutLeavesOfTheCopyIsNoDamage(t *testing.T) {
	store := durableStore(t)
	p, path := open(t, store), filepath.Join(store.Dir, "copy.jsonl")
	must(t, replace(p, values{"a": "a"}))
	synced, err := os.ReadFile(path)
	must(t, errors.Join(err, replace(p, values{"a": strings.Repeat("b", 2000)}), p.Close()))
	whole, err := os.ReadFile(path)
	must(t, err)
	for name, data := range map[string][]byte{"a commit behind": synced, "one small block": whole[:1024], "zeros": append(synced, make([]byte, 100)...)} {
		must(t, os.WriteFile(path, data, 0o600))
		if store.Intact() {
			t.Errorf("%s: the store counts as intact", name)
		}
		p = open(t, store)
		if damage := p.State().Damage; damage != nil {
			t.Errorf("%s: %v", name, damage)
		}
		must(t, p.Close())
	}
}

func TestDamageIsNoticedInATopicThatHasNoTable(t *testing.T) {
	store := durableStore(t)
	var b pubsub.Batch
	left.Put(&b, "a", "1")
	right.Put(&b, "b", "unread")
	must(t, open(t, store).Commit(&b))
	log := filepath.Join(store.Dir, "log.jsonl")
	must(t, os.WriteFile(log, []byte(strings.Replace(string(fileContent(log)), "unread", "UNREAD", 1)), 0o600))

	s := pubsub.NewSubscriber(store)
	table := left.Table(s)
	if state := s.Update(); len(state.Damage) != 1 || table.Items()["a"] != "1" {
		t.Errorf("the subscriber has %v with the damage %v", table.Items(), state.Damage)
	}
	if topics := s.Topics(); !slices.Equal(topics, []string{"left", "right"}) {
		t.Errorf("the topics are %v", topics)
	}
	late := right.Table(s)
	if s.Update(); late.Items()["b"] != "unread" {
		t.Errorf("a late table has %v", late.Items())
	}
}

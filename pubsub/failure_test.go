package pubsub_test

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/persist"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// withoutDescriptors runs work while every open fails with EMFILE.
func withoutDescriptors(t *testing.T, work func()) {
	var limit unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}))
	defer func() { must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)) }()
	work()
}

// failReads makes reads of a store's files give EIO until mend is called. /proc/self/mem is a
// regular file that does so, as nothing is mapped at address zero.
func failReads(t *testing.T, store pubsub.Store, names ...string) (mend func()) {
	kept := t.TempDir()
	for _, name := range names {
		path := filepath.Join(store.Dir, name)
		must(t, errors.Join(os.Rename(path, filepath.Join(kept, name)), os.Symlink("/proc/self/mem", path)))
	}
	return func() {
		for _, name := range names {
			path := filepath.Join(store.Dir, name)
			if _, err := os.Readlink(path); err != nil {
				t.Errorf("the file that could not be read has been moved or replaced: %v", err)
			}
			must(t, os.Rename(filepath.Join(kept, name), path))
		}
	}
}

func storeWith(t *testing.T, v values) pubsub.Store {
	store := durableStore(t)
	store.Overflow = filepath.Join(t.TempDir(), "overflow")
	p := open(t, store)
	must(t, errors.Join(replace(p, v), p.Close()))
	return store
}

func expect(t *testing.T, store pubsub.Store, want values) {
	t.Helper()
	if got, state := read(store); !maps.Equal(got, want) || state.Availability != pubsub.Readable || state.Damage != nil {
		t.Errorf("the store has %v, want %v; %+v", got, want, state)
	}
}

func TestAStoreThatCannotBeReadIsNotDamaged(t *testing.T) {
	want := values{"a": "1"}
	store := storeWith(t, want)
	before := fingerprint(store.Dir)
	mend := failReads(t, store, "log.jsonl", "copy.jsonl")
	s := pubsub.NewSubscriber(store)
	table := left.Table(s)
	if state := s.Update(); !errors.Is(state.Err(), unix.EIO) || state.Damage != nil {
		t.Errorf("a subscriber finds %+v", state)
	}
	if _, err := pubsub.OpenPublisher(t.Context(), store); !errors.Is(err, unix.EIO) {
		t.Errorf("a publisher gets %v", err)
	}
	mend()
	if state := s.Update(); !maps.Equal(table.Items(), want) || state.Failure != nil || fingerprint(store.Dir) != before {
		t.Errorf("afterwards: %v, %+v\n%s", table.Items(), state, fingerprint(store.Dir))
	}
}

func TestASubscriberKeepsItsTablesAndTriesAgain(t *testing.T) {
	store := storeWith(t, values{"a": "1"})
	p, s := open(t, store), pubsub.NewSubscriber(store)
	table := left.Table(s)
	s.Update()
	must(t, replace(p, values{"b": "2"}))
	withoutDescriptors(t, func() {
		if state := s.Update(); !errors.Is(state.Err(), unix.EMFILE) || state.Damage != nil || table.Items()["a"] != "1" {
			t.Errorf("without descriptors: %v, %+v", table.Items(), state)
		}
	})
	if s.Update(); !maps.Equal(table.Items(), values{"b": "2"}) {
		t.Errorf("the next update gives %v", table.Items())
	}
}

func TestAPublisherThatCannotCheckAFileLeavesIt(t *testing.T) {
	store := storeWith(t, values{"a": "1"})
	p, before := open(t, store), fingerprint(store.Dir)
	must(t, os.Chmod(filepath.Join(store.Dir, "log.jsonl"), 0o640)) // That makes it read the file again.
	withoutDescriptors(t, func() {
		if err := p.Repair(); !errors.Is(err, unix.EMFILE) {
			t.Errorf("the repair gives %v", err)
		}
	})
	if must(t, p.Repair()); p.State().Damage != nil || fingerprint(store.Dir) != before {
		t.Errorf("%+v\n%s", p.State(), fingerprint(store.Dir))
	}
}

func TestACopyThatMayBeBehindNeverReplacesALogThatCannotBeRead(t *testing.T) {
	store := storeWith(t, values{"a": "1"})
	copyPath := filepath.Join(store.Dir, "copy.jsonl")
	behind, p := fileContent(copyPath), open(t, store)
	must(t, errors.Join(replace(p, values{"a": "2"}), p.Close(), os.WriteFile(copyPath, behind, 0o600)))
	mend := failReads(t, store, "log.jsonl")
	if got, state := read(store); state.Err() == nil {
		t.Errorf("a subscriber takes %v", got)
	}
	p = open(t, store)
	if commitErr, repairErr := replace(p, values{"a": "3"}), p.Repair(); !errors.Is(commitErr, unix.EIO) || !errors.Is(repairErr, unix.EIO) {
		t.Errorf("the commit gives %v, and the repair %v", commitErr, repairErr)
	}
	mend()
	if err := p.Repair(); !errors.Is(err, pubsub.ErrOutdated) {
		t.Errorf("once the log can be read, the repair gives %v", err)
	}
	expect(t, store, values{"a": "2"})
}

func setAside(t *testing.T, store pubsub.Store) {
	must(t, errors.Join(persist.SetAside(filepath.Join(store.Dir, "log.jsonl")), persist.SetAside(filepath.Join(store.Dir, "copy.jsonl"))))
}

func TestSoundFilesThatWereSetAsideAreRecovered(t *testing.T) {
	want := values{"a": "1"}
	store := storeWith(t, want)
	setAside(t, store)
	expect(t, store, want)
	p := open(t, store)
	if got, _ := left.Published(p); !maps.Equal(got, want) || !p.State().Recovered {
		t.Errorf("the publisher has %v, %+v", got, p.State())
	}
	if aside, _ := filepath.Glob(filepath.Join(store.Dir, "*"+persist.AsideSuffix)); aside != nil {
		t.Errorf("still set aside: %v", aside)
	}
	expect(t, store, want)
}

func TestFilesThatWereSetAsideLoseToNewerOnes(t *testing.T) {
	store, newer := storeWith(t, values{"a": "1"}), storeWith(t, values{"b": "1"})
	p := open(t, store)
	must(t, errors.Join(replace(p, values{"a": "2"}), p.Close()))
	setAside(t, store)
	for _, name := range []string{"log.jsonl", "copy.jsonl"} {
		must(t, os.Rename(filepath.Join(newer.Dir, name), filepath.Join(store.Dir, name)))
	}
	open(t, store)
	expect(t, store, values{"b": "1"})
}

func TestDamagedFilesThatWereSetAsideStayThere(t *testing.T) {
	store := storeWith(t, values{"a": "1"})
	for _, name := range []string{"log.jsonl", "copy.jsonl"} {
		path := filepath.Join(store.Dir, name)
		must(t, harms["one bit"](path, fileContent(path)))
	}
	setAside(t, store)
	if state := open(t, store).State(); state.Availability != pubsub.Unreadable || state.Recovered {
		t.Errorf("%+v", state)
	}
}

func TestOnlyACommitThatAsksForItGoesToTheOverflow(t *testing.T) {
	store := storeWith(t, values{"a": "1"})
	p := open(t, store)
	// Neither an append nor a new snapshot can be written.
	blocked := filepath.Join(store.Dir, "log.jsonl.new")
	must(t, errors.Join(os.MkdirAll(filepath.Join(blocked, "full"), 0o700), os.Remove(filepath.Join(store.Dir, "copy.jsonl"))))
	if replace(p, values{"a": "2"}) == nil {
		t.Fatal("a plain commit has succeeded")
	}
	var b pubsub.Batch
	left.Put(&b, "a", "3")
	must(t, errors.Join(p.CommitOrOverflow(&b), p.Close()))
	if got, _ := read(store); got["a"] != "3" {
		t.Errorf("a subscriber reads %v", got)
	}
	p = open(t, store)
	must(t, errors.Join(os.RemoveAll(blocked), p.Repair()))
	if entries, _ := os.ReadDir(store.Overflow); len(entries) > 0 {
		t.Errorf("the overflow still has %v", entries)
	}
	expect(t, store, values{"a": "3"})
}

package pubsub

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"github.com/holdfast-edge/holdfast/persist"
)

// compactionSlack is how far a log may outgrow twice its snapshot. firstCommitSlack is for the first
// commit after the log was read, as a program that is started for each commit reads all of it each time.
const compactionSlack, firstCommitSlack = 256 << 10, 16 << 10

// ErrOutdated means that a file which could not be read when the publisher was opened has turned out
// to have a later commit. The publisher commits nothing, and must be opened again.
var ErrOutdated = errors.New("a later commit has become readable")

// Publisher is the one writer of a store. Any goroutine may use it.
type Publisher struct {
	mutex sync.Mutex
	store Store
	lock  *persist.Lock
	// lockedDir is the directory of lock. lockPending is true until that is known to be the store's Dir.
	lockedDir   string
	lockPending bool
	writer      string
	contents    contents
	state       State
	end         cursor
	// liveSize is about the size of a snapshot.
	liveSize int64
	// slack is how far the next commit may take the log past twice liveSize before it is compacted.
	slack int64
	// written is how the files looked after the last write; anything else is damage.
	written signatures
	// appendable is false while the files do not end at end, and must be written anew.
	appendable bool
	// overflowed is true while the store's Overflow has a file.
	overflowed bool
	// outdated is as in [storeFiles]. Nothing may be written meanwhile.
	outdated   bool
	toSetAside []string
	// recovered is true from the reading of files that were set aside until their removal.
	recovered bool
}

// OpenPublisher takes the store's lock, waiting for it until ctx ends, and reads what was last
// committed. Damage is no error: see [Publisher.State].
//
// It fails if the system lets no file of a durable store be read. If it lets only one be read, the
// publisher has that one's commit, and refuses to make another while the other file may be ahead.
func OpenPublisher(ctx context.Context, store Store) (*Publisher, error) {
	p := &Publisher{store: store}
	if _, err := p.Reopen(ctx); err != nil {
		return nil, err
	}
	return p, nil
}

// Reopen is [OpenPublisher] after [Publisher.Close], for publishers that take turns. It reads the
// store again only if that has changed meanwhile, and reports whether it has.
func (p *Publisher) Reopen(ctx context.Context) (changed bool, err error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if err := p.lockStore(ctx); err != nil {
		return false, err
	}
	if now := p.store.signatures(); p.appendable && now == p.written && now.known() {
		return false, nil
	}
	if err := p.load(); err != nil {
		return true, errors.Join(err, p.unlock())
	}
	return true, nil
}

func (p *Publisher) load() error {
	store := p.store
	p.written, p.appendable = store.signatures(), false // Before reading, or damage done meanwhile would go unnoticed.
	found := readStore(store, true, allTopics)
	if store.Durable && !found.best.usable() {
		if err := errors.Join(found.failure, found.newerFormat()); err != nil {
			return err
		}
	}
	p.writer, p.contents, p.state, p.end = rand.Text()[:8], found.best.contents, found.state(store), found.best.end
	if p.state.Stale {
		p.contents = contents{}
	}
	p.end.header = header{Format: persist.Format, Boot: store.Boot}
	p.liveSize, p.slack = 0, firstCommitSlack
	for topic, values := range p.contents {
		for key, value := range values {
			p.liveSize += int64(change{topic, key, value}.size())
		}
	}
	if p.planRepair(found); found.failure == nil {
		_ = p.repair() // What it cannot repair now, Repair reports when next called.
	}
	return nil
}

// planRepair notes what must be done to the files before a commit can be appended to them.
func (p *Publisher) planRepair(found storeFiles) {
	p.toSetAside, p.recovered = nil, found.setAside && found.best.usable()
	for _, file := range found.files[:overflowFile] {
		if file.damage != nil {
			p.toSetAside = append(p.toSetAside, file.path)
		}
	}
	p.state.Failure, p.outdated, p.overflowed = found.failure, found.outdated && p.store.Durable, !found.files[overflowFile].absent
	p.appendable = found.intact(p.store) && !p.state.Stale && found.files[mainFile].end.crc == p.end.crc
}

// lockStore settles for the lock of the Overflow if Dir cannot be made. A store that is not durable
// opens even if neither can be locked, so that a full disk fails only its commits.
func (p *Publisher) lockStore(ctx context.Context) (err error) {
	store := p.store
	dir := store.Dir
	if store.Overflow != "" && (persist.MkdirPrivate(dir) != nil || persist.Locked(store.Overflow)) {
		dir = store.Overflow
	}
	p.lock, err = lockDir(ctx, dir)
	p.lockedDir = dir
	p.lockPending = !p.holdsDir()
	if store.Durable || errors.Is(err, persist.ErrLocked) || errors.Is(err, fs.ErrPermission) {
		return err
	}
	return nil
}

func lockDir(ctx context.Context, dir string) (*persist.Lock, error) {
	if err := persist.MkdirPrivate(dir); err != nil {
		return nil, err
	}
	return persist.LockDir(ctx, dir)
}

func (p *Publisher) holdsDir() bool {
	return p.lock != nil && p.lockedDir == p.store.Dir && p.lock.Valid()
}

// relock follows a directory that was removed, or could not be locked at first.
func (p *Publisher) relock() error {
	if p.holdsDir() {
		p.lockPending = false
		return nil
	}
	now, cancel := context.WithCancel(context.Background())
	cancel()
	lock, err := lockDir(now, p.store.Dir)
	if err != nil {
		return err
	}
	if !lock.Valid() {
		return errors.Join(fmt.Errorf("%s is full or read-only", p.store.Dir), lock.Unlock())
	}
	err = p.unlock()
	p.lock, p.lockedDir, p.lockPending = lock, p.store.Dir, false
	return err
}

func (p *Publisher) unlock() error {
	if p.lock == nil {
		return nil
	}
	return p.lock.Unlock()
}

// Close releases the store. What was committed stays.
func (p *Publisher) Close() error {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.unlock()
}

// State describes the store. Its Damage lists all that was found since the publisher was opened
// or [Publisher.ForgetDamage] was called, whether repaired or not.
func (p *Publisher) State() State {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.state
}

// ForgetDamage empties the list of damage in [Publisher.State].
func (p *Publisher) ForgetDamage() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.state.Damage = nil
}

func (p *Publisher) published() bool { return p.state.Availability == Readable && !p.state.Stale }

// Commit stores a batch, all of it or none. The first commit publishes even if it is empty.
func (p *Publisher) Commit(b *Batch) error { return p.commit(b, !p.store.Durable) }

// CommitOrOverflow is [Publisher.Commit] for a change that must take effect even if the disk is full,
// read-only or failing. The commit then goes to the store's Overflow, where subscribers and later
// publishers find it, and [Publisher.Repair] moves it to the disk when that takes writes again.
// Until then it lasts only as long as the Overflow does, so the caller must be able to make it again.
func (p *Publisher) CommitOrOverflow(b *Batch) error { return p.commit(b, true) }

func (p *Publisher) commit(b *Batch, mayOverflow bool) error {
	if b.err != nil {
		return b.err
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.outdated {
		if err := p.readAgain(); p.outdated {
			return err
		}
	}
	changes := b.changes(p.contents)
	if len(changes) == 0 && p.published() {
		return nil
	}
	if p.detectDamage() != nil {
		p.appendable = false // What cannot be checked is written anew.
	}
	var err error
	if p.overflowed && p.store.Durable {
		// The overflow goes before the disk gets a later commit, so it is never behind the disk.
		err = p.rewrite(p.end.sequence)
	}
	undo := p.contents.inverse(changes)
	if p.contents.apply(changes); err == nil {
		err = p.write(changes)
	}
	if err != nil && mayOverflow && p.store.Overflow != "" {
		err = p.overflow(err)
	}
	if err != nil {
		p.contents.apply(undo)
		return err
	}
	p.state.Availability, p.state.Stale, p.state.Sequence = Readable, false, p.end.sequence
	for i := range changes {
		p.liveSize += changes[i].liveSize() - undo[i].liveSize()
	}
	if p.end.offset > 2*p.liveSize+p.slack {
		_ = p.rewrite(p.end.sequence) // The commit is safe, and a later one tries again.
	}
	p.slack = compactionSlack
	return nil
}

func (c change) liveSize() int64 {
	if c.value == nil {
		return 0
	}
	return int64(c.size())
}

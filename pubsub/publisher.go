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

// compactionSlack is how many bytes a log may grow past twice its snapshot before it is compacted. The smaller firstCommitSlack
// applies to the first commit after the log was read, as a program that is started for each commit reads the whole log each time.
const compactionSlack, firstCommitSlack = 256 << 10, 16 << 10

// ErrOutdated means that a file which could not be read when the publisher was opened has turned out
// to have a later commit. The publisher commits nothing, and must be opened again.
var ErrOutdated = errors.New("a later commit has become readable")

// Publisher is the one writer of a store. Any goroutine may use it.
type Publisher struct {
	mutex sync.Mutex
	store Store
	lock  *persist.Lock
	// lockedDir is the directory that lock is held on. lockPending is true until the publisher is known to hold the lock of Store.Dir.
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
	// written has the files' signatures after the last write. A file whose signature differs is checked for damage.
	written signatures
	// appendable is true if the files end exactly at the cursor end. If it is false, they must be rewritten from a snapshot.
	appendable bool
	// overflowed is true while the store's Overflow has a file.
	overflowed bool
	// outdated is true if a file that could not be read may have a later commit. Nothing may be written while it is true.
	outdated   bool
	toSetAside []string
	// recovered is true if the contents were read from files that had been set aside, until those files are removed.
	recovered bool
}

// OpenPublisher takes the store's lock, waiting for it until ctx ends, and reads what was last
// committed. Damage is no error: see [Publisher.State].
//
// It fails if system errors prevent reading both files of a durable store. If only one file can be read, the publisher
// starts from that file's last commit, and refuses new commits while the unreadable file may have a later commit.
func OpenPublisher(ctx context.Context, store Store) (*Publisher, error) {
	p := &Publisher{store: store}
	if _, err := p.Reopen(ctx); err != nil {
		return nil, err
	}
	return p, nil
}

// Reopen is [OpenPublisher] after [Publisher.Close], for publishers that take turns. It reads the
// store again only if the store has changed since Close, and reports whether it has changed.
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

// lockStore locks the store's Dir, or its Overflow if Dir cannot be created or the Overflow is locked already.
// A store that is not durable opens even if neither can be locked, so that a full disk fails only its commits.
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

// relock takes the lock of the store's Dir if the publisher lacks it, because Dir was removed or could not be locked at first.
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
		// Move the overflow file's contents to Dir first, so that an overflow file is never older than the files in Dir.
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
		_ = p.rewrite(p.end.sequence) // The commit is stored already. If compaction fails, a later commit retries it.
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

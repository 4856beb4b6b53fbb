package pubsub

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/persist"
)

// compactionSlack is how far a log may outgrow twice its snapshot.
const compactionSlack = 256 << 10

// Publisher is the one writer of a store. Any goroutine may use it.
type Publisher struct {
	mutex    sync.Mutex
	store    Store
	lock     *persist.Lock
	writer   string
	contents contents
	state    State
	end      cursor
	// liveSize is about the size of a snapshot.
	liveSize int64
	// written is how the files looked after the last write; anything else is damage.
	written [2]signature
	// appendable is false while the files do not end at end, and must be written anew.
	appendable bool
	toSetAside []string
}

// OpenPublisher takes the store's lock, waiting for it until ctx ends, and reads what was last
// committed. Damage is no error: see [Publisher.State].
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
	lock, err := lockStore(ctx, p.store)
	if err != nil {
		return false, err
	}
	if p.lock = lock; p.appendable && p.store.signatures() == p.written {
		return false, nil
	}
	if err := p.load(); err != nil {
		return true, errors.Join(err, lock.Unlock())
	}
	return true, nil
}

func (p *Publisher) load() error {
	store := p.store
	p.written = store.signatures() // Before the reading, or damage done during it would pass for sound.
	found := surveyStore(store, true)
	p.writer, p.contents, p.state, p.end = rand.Text()[:8], found.best.contents, found.state(store), found.best.end
	p.liveSize, p.appendable, p.toSetAside = 0, false, nil
	for _, file := range found.files {
		if _, newer := errors.AsType[*persist.NewerFormatError](file.damage); newer && store.Durable && !found.best.usable() {
			return fmt.Errorf("%s: %w", file.path, file.damage)
		}
		if file.damage != nil {
			p.toSetAside = append(p.toSetAside, file.path)
		}
	}
	log, second := found.files[0], found.files[1]
	if store.Durable {
		p.appendable = log.clean() && second.clean() && log.end.crc == second.end.crc
	} else {
		p.appendable = log.clean() && second.absent
	}
	if p.state.Stale {
		p.contents, p.appendable = contents{}, false
	}
	p.end.header = header{Format: persist.Format, Boot: store.Boot}
	for topic, values := range p.contents {
		for key, value := range values {
			p.liveSize += int64(change{topic, key, value}.size())
		}
	}
	_ = p.repair() // What it cannot mend, Repair reports when next called.
	return nil
}

func lockStore(ctx context.Context, store Store) (*persist.Lock, error) {
	dir := store.Dir
	err := persist.MkdirAll(dir)
	if store.Overflow != "" && (err != nil || persist.Locked(store.Overflow)) {
		dir = store.Overflow
		err = persist.MkdirAll(dir)
	}
	if err != nil {
		return nil, err
	}
	return persist.LockDir(ctx, dir)
}

// Close releases the store. What was committed stays.
func (p *Publisher) Close() error {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.lock.Unlock()
}

// State describes the store. Its Damage lists all that was found since the publisher was opened
// or [Publisher.ForgetDamage] was called, whether mended or not.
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
func (p *Publisher) Commit(b *Batch) error {
	if b.err != nil {
		return b.err
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	changes := b.changes(p.contents)
	if len(changes) == 0 && p.published() {
		return nil
	}
	p.noticeDamage()
	undo := p.contents.inverse(changes)
	p.contents.apply(changes)
	if err := p.write(changes); err != nil {
		p.contents.apply(undo)
		return err
	}
	p.state.Availability, p.state.Stale, p.state.Sequence = Readable, false, p.end.sequence
	for i := range changes {
		p.liveSize += changes[i].liveSize() - undo[i].liveSize()
	}
	if p.end.offset > 2*p.liveSize+compactionSlack {
		_ = p.rewrite(p.end.sequence) // The commit is safe, and the next one tries again.
	}
	return nil
}

func (c change) liveSize() int64 {
	if c.value == nil {
		return 0
	}
	return int64(c.size())
}

func (p *Publisher) write(changes []change) error {
	sequence := p.end.sequence + 1
	if p.appendable {
		err := p.append(sequence, changes)
		if err == nil || p.store.Durable {
			return err
		}
	}
	return p.rewrite(sequence)
}

// Repair writes the files anew if they are not as the publisher left them. It costs two stat
// calls when all is well, so a long-lived publisher should call it now and then.
func (p *Publisher) Repair() error {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.repair()
}

func (p *Publisher) repair() error {
	p.noticeDamage()
	switch {
	case p.appendable:
		return nil
	case p.published():
		return p.rewrite(p.end.sequence)
	}
	return p.setAside()
}

func (p *Publisher) noticeDamage() {
	now := p.store.signatures()
	for i, path := range []string{p.store.logPath(), p.store.secondPath()} {
		if now[i] == p.written[i] || !p.appendable {
			continue
		}
		// A new owner or mode is not damage.
		log := readLog(path, false)
		switch {
		case log.clean() && log.end.crc == p.end.crc:
			continue
		case log.absent:
			log.damage = errMissing
		case log.damage == nil:
			log.damage = errCutShort
		}
		p.state.Damage = append(p.state.Damage, log.damageError())
		p.toSetAside = append(p.toSetAside, path)
	}
	p.written = now
	p.appendable = p.appendable && len(p.toSetAside) == 0
}

func (p *Publisher) append(sequence uint64, changes []change) error {
	data, end := encodeCommit(p.end, sequence, p.writer, changes)
	if err := appendAt(p.store.logPath(), p.end.offset, data, p.store.Durable, &p.written[0]); err != nil {
		if signatureOf(p.store.logPath()).size != p.end.offset {
			p.appendable = false
		}
		return err
	}
	// The copy is not synced: it guards against damage, and the log against power cuts.
	if p.store.Durable && appendAt(p.store.secondPath(), p.end.offset, data, false, &p.written[1]) != nil {
		p.appendable = false
	}
	p.end = end
	return nil
}

// appendAt notes how the file looks before it syncs, which takes long enough for damage to happen.
func appendAt(path string, offset int64, data []byte, sync bool, written *signature) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.WriteAt(data, offset)
	*written = signatureOf(path)
	written.size = offset + int64(len(data))
	if err == nil && sync {
		err = os.NewSyscallError("sync "+path, unix.Fdatasync(int(file.Fd())))
	}
	if err != nil {
		return errors.Join(err, file.Truncate(offset))
	}
	return nil
}

// rewrite replaces the files by a snapshot. At every moment one of them holds the last commit.
func (p *Publisher) rewrite(sequence uint64) error {
	data, end := encodeCommit(cursor{header: p.end.header}, sequence, p.writer, p.contents.snapshot())
	defer p.noteRewritten(data)
	write := persist.WriteFileUnsynced
	// A store with a stamp is read again after a power cut, when an empty file would pass for damage.
	if p.store.Durable || p.store.Boot != "" {
		write = persist.WriteFile
	}
	err := p.relock()
	if err == nil {
		err = p.replaceFile(p.store.logPath(), data, write)
	}
	switch {
	case err == nil && p.store.Durable:
		p.appendable = p.replaceFile(p.store.secondPath(), data, write) == nil
	case err == nil:
		p.appendable = p.store.Overflow == "" || os.RemoveAll(p.store.secondPath()) == nil
	case !p.store.Durable && p.store.Overflow != "":
		p.appendable = false
		if sequence == p.end.sequence && exists(p.store.secondPath()) {
			return nil
		}
		if err := errors.Join(os.MkdirAll(p.store.Overflow, 0o755), write(p.store.secondPath(), data)); err != nil {
			return err
		}
	default:
		p.appendable = p.appendable && signatureOf(p.store.logPath()) == p.written[0]
		return err
	}
	p.end = end
	return nil
}

// noteRewritten leaves a file that no longer holds data for noticeDamage to find.
func (p *Publisher) noteRewritten(data []byte) {
	p.written = p.store.signatures()
	for i, path := range []string{p.store.logPath(), p.store.secondPath()} {
		if (i == 0 || p.store.Durable) && !holds(path, data) {
			p.written[i] = signature{size: -1}
		}
	}
}

// relock follows a directory that was removed, or could not be made at first.
func (p *Publisher) relock() error {
	if p.lock.Valid() && exists(p.store.Dir) {
		return nil
	}
	if err := persist.MkdirAll(p.store.Dir); err != nil {
		return err
	}
	now, cancel := context.WithCancel(context.Background())
	cancel()
	lock, err := persist.LockDir(now, p.store.Dir)
	if err != nil {
		return err
	}
	p.lock, lock = lock, p.lock
	return lock.Unlock()
}

func (p *Publisher) replaceFile(path string, data []byte, write func(string, []byte) error) error {
	i := slices.Index(p.toSetAside, path)
	if i < 0 {
		return write(path, data)
	}
	// A damaged file that still has the best commit must outlast a kill here, so it is linked
	// aside and replaced in one step. Any other goes first: it may be what fills the disk.
	if log := readLog(path, false); log.usable() && log.size <= 2*log.end.offset+maxLineSize {
		_ = os.RemoveAll(path + persist.AsideSuffix)
		_ = os.Link(path, path+persist.AsideSuffix)
	} else if err := persist.SetAside(path); err != nil {
		return err
	}
	if err := write(path, data); err != nil {
		return err
	}
	p.toSetAside = slices.Delete(p.toSetAside, i, i+1)
	return nil
}

func (p *Publisher) setAside() error {
	for len(p.toSetAside) > 0 {
		if err := persist.SetAside(p.toSetAside[0]); err != nil {
			return err
		}
		p.toSetAside = p.toSetAside[1:]
	}
	p.written = p.store.signatures()
	return nil
}

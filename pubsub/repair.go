package pubsub

import (
	"cmp"
	"fmt"
	"os"

	"github.com/holdfast-edge/holdfast/persist"
)

// Repair writes the files anew if they are not as the publisher left them, and reads again those
// that could not be read. It costs a stat call for each file when all is well, so a long-lived
// publisher should call it now and then.
func (p *Publisher) Repair() error {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.repair()
}

// Intact reports whether all of a store's files are whole and have the same commit, so that a publisher would find nothing
// to repair. It reads them without taking the lock or keeping their contents, and may be false while a commit is being made.
func (s Store) Intact() bool { return readStore(s, true, noTopics).intact(s) }

func (p *Publisher) repair() error {
	if p.state.Failure != nil && p.store.Durable {
		if err := p.readAgain(); err != nil {
			return err
		}
	}
	if err := p.detectDamage(); err != nil {
		return err
	}
	if p.lockPending {
		_ = p.relock() // If this fails, the next write that needs the lock returns the error.
	}
	switch {
	case p.appendable:
		return p.forgetRecovered()
	case !p.published():
		return p.setAside()
	}
	err := p.rewrite(p.end.sequence)
	switch {
	case err == nil:
		return p.forgetRecovered()
	case p.store.Durable || p.store.Overflow == "":
		return err
	case p.overflowed && !signatureOf(p.store.paths()[overflowFile]).absent():
		return nil
	}
	err = p.overflow(err)
	p.state.Sequence = p.end.sequence
	return err
}

// readAgain rereads a durable store after one of its files could not be read or synced.
func (p *Publisher) readAgain() error {
	seen := p.store.signatures()
	found := readStore(p.store, true, noTopics)
	switch {
	case p.outdated && found.best.end.sequence > p.end.sequence:
		return fmt.Errorf("%s: %w", found.best.path, ErrOutdated)
	case found.failure != nil && (found.outdated || !p.overflowed):
		return found.failure
	}
	p.written = seen
	if p.planRepair(found); len(p.state.Damage) == 0 {
		p.state.Damage = found.state(p.store).Damage
	}
	return nil
}

// detectDamage reads the files that have changed since they were written. It returns the system's
// error if one cannot be read, and looks at that file again the next time.
func (p *Publisher) detectDamage() (failure error) {
	if !p.appendable {
		return nil
	}
	now := p.store.signatures()
	for i, path := range p.store.paths()[:overflowFile] {
		if now[i] == p.written[i] && !now[i].unknown {
			continue
		}
		log := readLog(path, noTopics)
		if log.failure != nil {
			failure = cmp.Or(failure, log.failure)
			continue
		}
		switch p.written[i] = now[i]; {
		case log.clean() && log.end.crc == p.end.crc:
			continue // A new owner or mode is not damage.
		case log.absent:
			log.damage = errMissing
		case log.damage == nil:
			log.damage = errCutShort
		}
		p.state.Damage = append(p.state.Damage, log.damageError())
		p.toSetAside, p.appendable = append(p.toSetAside, path), false
	}
	return failure
}

func (p *Publisher) setAside() error {
	for len(p.toSetAside) > 0 {
		if err := persist.SetAside(p.toSetAside[0]); err != nil {
			return err
		}
		p.toSetAside = p.toSetAside[1:]
	}
	return nil
}

// forgetRecovered removes the undamaged files that were set aside, once the store's own files have their
// contents. If they were kept, a later recovery would read outdated contents from them.
func (p *Publisher) forgetRecovered() error {
	if !p.recovered || !p.appendable {
		return nil
	}
	for _, path := range p.store.paths()[:overflowFile] {
		if aside := path + persist.AsideSuffix; readLog(aside, noTopics).undamaged() {
			if err := os.RemoveAll(aside); err != nil {
				return err
			}
		}
	}
	p.recovered = false
	return nil
}

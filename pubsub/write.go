package pubsub

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/persist"
)

// write adds a commit to the files in the store's Dir. The caller has already applied the changes to p.contents.
func (p *Publisher) write(changes []change) error {
	if p.lockPending {
		if err := p.relock(); err != nil {
			return err
		}
	}
	sequence := p.end.sequence + 1
	if p.appendable {
		err := p.append(sequence, changes)
		if err == nil || p.store.Durable {
			return err
		}
	}
	return p.rewrite(sequence)
}

func (p *Publisher) append(sequence uint64, changes []change) error {
	paths := p.store.paths()
	data, end := encodeCommit(p.end, sequence, p.writer, changes)
	if err := appendAt(paths[mainFile], p.end.offset, data, p.store.Durable, &p.written[mainFile]); err != nil {
		if signatureOf(paths[mainFile]).size != p.end.offset {
			p.appendable = false
		}
		return err
	}
	// The copy is not synced: it only guards against damage to the log. The synced log guards against power cuts.
	if p.store.Durable {
		// The copy may have been damaged while the log was synced. An unknown signature makes detectDamage read the copy.
		touched := signatureOf(paths[copyFile]) != p.written[copyFile]
		if err := appendAt(paths[copyFile], p.end.offset, data, false, &p.written[copyFile]); touched && err == nil || errors.Is(err, os.ErrNotExist) {
			p.written[copyFile] = signature{unknown: true}
		} else if err != nil {
			p.appendable = false
		}
	}
	p.end = end
	return nil
}

// appendAt writes data at offset, and stores the file's signature in written. It takes the signature before syncing,
// so that damage done during a slow sync is still detected.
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

func (p *Publisher) snapshot(sequence uint64) ([]byte, cursor) {
	return encodeCommit(cursor{header: p.end.header}, sequence, p.writer, p.contents.snapshot())
}

// rewrite replaces the files by a snapshot. At every moment, at least one file holds the last commit.
func (p *Publisher) rewrite(sequence uint64) error {
	if err := p.relock(); err != nil {
		return err
	}
	paths := p.store.paths()
	data, end := p.snapshot(sequence)
	write := persist.WriteFileUnsynced
	// A store with a Boot is read again after a power cut, when an empty file would look like damage.
	if p.store.Durable || p.store.Boot != "" {
		write = persist.WriteFile
	}
	if err := p.replaceFile(paths[mainFile], data, write); err != nil {
		p.appendable = p.appendable && signatureOf(paths[mainFile]) == p.written[mainFile]
		return err
	}
	p.appendable = !p.store.Durable || p.replaceFile(paths[copyFile], data, write) == nil
	if p.overflowed {
		if err := os.RemoveAll(paths[overflowFile]); err != nil {
			p.appendable = false
			return err
		}
	}
	p.end, p.overflowed, p.state.Failure = end, false, nil
	p.noteRewritten(data)
	return nil
}

// noteRewritten records the files' signatures after a rewrite. A file that already differs from data
// gets an unknown signature, so that detectDamage reads it.
func (p *Publisher) noteRewritten(data []byte) {
	p.written = p.store.signatures()
	for i, path := range p.store.paths()[:overflowFile] {
		if path != "" && !fileEquals(path, data) {
			p.written[i] = signature{unknown: true}
		}
	}
}

func (p *Publisher) replaceFile(path string, data []byte, write func(string, []byte) error) error {
	i := slices.Index(p.toSetAside, path)
	if i < 0 {
		return write(path, data)
	}
	// A damaged file that may have the latest commit must survive a kill here, so it is hard-linked aside and then
	// replaced in one step. Any other damaged file is set aside before the write, as it may be what fills the disk.
	if log := readLog(path, noTopics); log.failure != nil || log.usable() && log.size <= 2*log.end.offset+maxLineSize {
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

// overflow writes the contents to the store's Overflow as the next commit, after the write to Dir has failed with diskErr.
func (p *Publisher) overflow(diskErr error) error {
	data, end := p.snapshot(p.end.sequence + 1)
	err := persist.MkdirPrivate(p.store.Overflow)
	if err == nil {
		err = persist.WriteFileUnsynced(p.store.paths()[overflowFile], data)
	}
	if err != nil {
		return fmt.Errorf("%w; %w", diskErr, err)
	}
	p.end, p.overflowed, p.appendable = end, true, false
	return nil
}

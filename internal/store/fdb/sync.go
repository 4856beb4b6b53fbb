package fdb

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

const (
	maxLine = 4096
	// backlog is how many lines are read while earlier ones are being stored.
	backlog = 16384
)

// Result is how a feed has ended.
type Result struct {
	Feed
	// Bad counts the lines that could not be used.
	Bad int
}

func readLines(ctx context.Context, source io.Reader, out chan<- line) {
	defer close(out)
	reader := bufio.NewReaderSize(transform.NewReader(source, unicode.BOMOverride(encoding.Nop.NewDecoder())), maxLine)
	for number := 1; ; number++ {
		text, err := reader.ReadSlice('\n')
		var l line
		if text = bytes.TrimSpace(text); len(text) > 0 {
			l.err = l.parse(text)
		}
		for errors.Is(err, bufio.ErrBufferFull) {
			l.err = fmt.Errorf("it is longer than %d bytes", maxLine)
			_, err = reader.ReadSlice('\n')
		}
		if err != nil && !errors.Is(err, io.EOF) {
			l.err = err
		}
		if l.number = number; l.op != "" || l.err != nil {
			select {
			case out <- l:
			case <-ctx.Done():
				return
			}
		}
		if err != nil {
			return
		}
	}
}

type feeder struct {
	Result
	editor    *store.Editor
	table     *table
	network   string
	config    *store.ConfigView
	added     map[string]bool
	reportBad func(LineError)
	// waiting has the lines that are put off until "complete" removes earlier feeds' entries: the first line that exceeded a
	// limit, and all lines after it.
	waiting []line
}

// Sync stores each line of a feed as it arrives, until the feed or ctx ends. A bad line goes to
// reportBad, and "complete" then no longer removes the entries of earlier feeds.
func Sync(ctx context.Context, dirs store.Dirs, networkID string, source io.Reader, reportBad func(LineError)) (Result, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	f := &feeder{editor: newEditor(dirs), network: networkID, config: store.NewAppLessView(dirs.SharedState(store.Zedagent)), added: map[string]bool{}, reportBad: reportBad}
	lines := make(chan line, backlog)
	go readLines(ctx, source, lines)
	// The first commit, which may have no line, says that a feed has begun.
	for batch := []line(nil); ; {
		for len(lines) > 0 && len(batch) < backlog {
			batch = append(batch, <-lines)
		}
		if err := f.commit(context.WithoutCancel(ctx), batch); err != nil {
			return f.Result, err
		}
		select {
		case next, open := <-lines:
			if batch = []line{next}; open {
				continue
			}
		case <-ctx.Done():
		}
		if len(f.waiting) > 0 {
			f.Bad++
			f.reportBad(LineError{f.waiting[0].number, fmt.Errorf("%w while earlier feeds' entries are held; it and the rest needed complete", f.waiting[0].err)})
		}
		return f.Result, nil
	}
}

func (f *feeder) commit(ctx context.Context, batch []line) error {
	return f.editor.Edit(ctx, func(p *pubsub.Publisher, b *pubsub.Batch) error {
		// Check under the lock, so that zedagent prunes after this commit if the network is being removed.
		if err := f.config.Update().Err(); err != nil {
			return fmt.Errorf("cannot read the stored config: %w", err)
		}
		if n, exists := config.ByID(f.config.Config().Networks)[f.network]; !exists || !takesEntries(n) {
			return fmt.Errorf("the config no longer has overlay %q", f.network)
		}
		if f.editor.Fresh() {
			stored, err := entryTopic.Published(p)
			if err != nil {
				return err
			}
			f.table = loadTable(f.network, stored, f.added)
		}
		for _, l := range batch {
			f.applyLine(l)
		}
		f.table.flush(b)
		f.Held = f.table.held
		feedTopic.Put(b, f.network, f.Feed)
		return nil
	})
}

func (f *feeder) applyLine(l line) {
	switch t := f.table; {
	case l.err != nil:
	case len(f.waiting) > 0 && len(f.waiting) < 2*maxEntries && (l.op == add || l.op == remove):
		f.waiting = append(f.waiting, l)
	case l.op == add:
		if l.err = t.add(l); l.err != nil && len(f.waiting) == 0 && t.held > 0 {
			f.waiting = append(f.waiting, l)
			return
		}
	case l.op == remove:
		t.remove(l)
	case f.Bad == 0:
		waiting := f.waiting
		t.deleteFunc(func(key string, _ Entry) bool { return !f.added[key] })
		f.Complete, f.waiting = true, nil
		for _, deferred := range waiting {
			deferred.err = nil
			f.applyLine(deferred)
		}
	}
	if l.err != nil {
		f.Bad, f.Complete = f.Bad+1, false
		f.reportBad(LineError{l.number, l.err})
	}
}

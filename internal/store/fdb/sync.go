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

// arrival is a line, or why there is none.
type arrival struct {
	line
	err error
}

func readLines(ctx context.Context, source io.Reader, out chan<- arrival) {
	defer close(out)
	reader := bufio.NewReaderSize(transform.NewReader(source, unicode.BOMOverride(encoding.Nop.NewDecoder())), maxLine)
	for number := 1; ; number++ {
		text, err := reader.ReadSlice('\n')
		var a arrival
		if text = bytes.TrimSpace(text); len(text) > 0 {
			a.line, a.err = parseLine(text)
		}
		for errors.Is(err, bufio.ErrBufferFull) {
			a.err = fmt.Errorf("it is longer than %d bytes", maxLine)
			_, err = reader.ReadSlice('\n')
		}
		if err != nil && !errors.Is(err, io.EOF) {
			a.err = err
		}
		if a.number = number; a.op != "" || a.err != nil {
			select {
			case out <- a:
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
	editor   *store.Editor
	table    *table
	network  string
	config   *store.ConfigView
	said     map[string]bool
	complain func(LineError)
	// waiting has the lines from the first that has room only once the held entries have gone.
	waiting []arrival
}

// Sync stores each line of a feed as it arrives, until the feed or ctx ends. A bad line goes to
// complain, and the feed then removes nothing that it has not named.
func Sync(ctx context.Context, dirs store.Dirs, networkID string, source io.Reader, complain func(LineError)) (Result, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	f := &feeder{editor: newEditor(dirs), network: networkID, config: store.NewAppLessView(dirs.SharedState(store.Zedagent)), said: map[string]bool{}, complain: complain}
	lines := make(chan arrival, backlog)
	go readLines(ctx, source, lines)
	// The first commit, which may have no line, says that a feed has begun.
	for batch := []arrival(nil); ; {
		for len(lines) > 0 && len(batch) < backlog {
			batch = append(batch, <-lines)
		}
		if err := f.commit(context.WithoutCancel(ctx), batch); err != nil {
			return f.Result, err
		}
		select {
		case next, open := <-lines:
			if batch = []arrival{next}; open {
				continue
			}
		case <-ctx.Done():
		}
		if len(f.waiting) > 0 {
			f.Bad++
			f.complain(LineError{f.waiting[0].number, fmt.Errorf("%w while earlier feeds' entries are held; it and the rest needed complete", f.waiting[0].err)})
		}
		return f.Result, nil
	}
}

func (f *feeder) commit(ctx context.Context, batch []arrival) error {
	return f.editor.Edit(ctx, func(p *pubsub.Publisher, b *pubsub.Batch) error {
		// Under the lock, so that zedagent prunes after us if the network is on its way out.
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
			f.table = loadTable(f.network, stored, f.said)
		}
		for _, a := range batch {
			f.take(f.table, a)
		}
		f.table.flush(b)
		f.Held = f.table.held
		feedTopic.Put(b, f.network, f.Feed)
		return nil
	})
}

func (f *feeder) take(t *table, a arrival) {
	switch {
	case a.err != nil:
	case len(f.waiting) > 0 && len(f.waiting) < 2*maxEntries && (a.op == add || a.op == remove):
		f.waiting = append(f.waiting, a)
	case a.op == add:
		if a.err = t.add(a.line); a.err != nil && len(f.waiting) == 0 && t.held > 0 {
			f.waiting = append(f.waiting, a)
			return
		}
	case a.op == remove:
		t.remove(a.line)
	case f.Bad == 0:
		waiting := f.waiting
		t.dropAll(func(key string, _ Entry) bool { return !f.said[key] })
		f.Complete, f.waiting = true, nil
		for _, late := range waiting {
			late.err = nil
			f.take(t, late)
		}
	}
	if a.err != nil {
		f.Bad, f.Complete = f.Bad+1, false
		f.complain(LineError{a.number, a.err})
	}
}

package driver

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/oplog"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// linkTable describes a kind of item that holds all of one link's entries in a kernel table, such as the FDB. E is the type of an entry.
type linkTable[T reconcile.Item, E fmt.Stringer] interface {
	// Covers reports whether a link's entries are of this kind.
	Covers(l *kernel.Link) bool
	// List reads a link's entries, and reports whether there are any.
	List(l *kernel.Link) (item T, exists bool, err error)
	LinkOf(item T) string
	// Difference yields each entry to put, with true, and then each one to delete.
	Difference(have, want T) iter.Seq2[E, bool]
	Change(link int, entry E, put bool) error
}

// linkTableDriver reconciles the items of a [linkTable]. It lists a link's entries again only after they have changed.
type linkTableDriver[T reconcile.Item, E fmt.Stringer] struct {
	kernel.Observed[T]
	host  *kernel.Host
	table linkTable[T, E]
	// stale returns the indexes of the links whose entries may have changed since the last call. all is true if any link's may have.
	stale func() (links map[int]bool, all bool)
	links kernel.LinkFollower
	// listed has, by the name of each covered link, its last listing. due has the names of the links to look at again.
	listed map[string]linkListing
	due    map[string]bool
}

type linkListing struct {
	link *kernel.Link
	item string
}

func newLinkTableDriver[T reconcile.Item, E fmt.Stringer](host *kernel.Host, table linkTable[T, E], stale func() (map[int]bool, bool)) *linkTableDriver[T, E] {
	return &linkTableDriver[T, E]{host: host, table: table, stale: stale, listed: map[string]linkListing{}, due: map[string]bool{}}
}

func (d *linkTableDriver[T, E]) Observe() (map[string]T, error) {
	links, err := d.host.Links()
	if err != nil {
		return nil, err
	}
	d.findDue(links)
	for name := range d.due {
		d.Delete(d.listed[name].item)
		delete(d.listed, name)
		if l := links.ByName[name]; d.table.Covers(l) {
			item, exists, err := d.table.List(l)
			if err != nil {
				return nil, err
			}
			if d.listed[name] = (linkListing{l, item.Name()}); exists {
				d.Put(item)
			}
		}
		delete(d.due, name)
	}
	return d.Items, nil
}

func (d *linkTableDriver[T, E]) findDue(links kernel.Links) {
	names, _ := d.links.Update(links)
	for _, name := range names {
		was, now := d.listed[name].link, links.ByName[name]
		if covered := d.table.Covers(now); covered != (was != nil) || covered && (now.Index != was.Index || now.Master != was.Master || now.Up != was.Up) {
			d.due[name] = true
		}
	}
	if stale, all := d.stale(); all || len(stale) > 0 {
		for name, last := range d.listed {
			if all || stale[last.link.Index] {
				d.due[name] = true
			}
		}
	}
}

func (d *linkTableDriver[T, E]) Compare(have, want T) reconcile.Difference {
	for range d.table.Difference(have, want) {
		return reconcile.Update
	}
	return reconcile.Same
}

func (*linkTableDriver[T, E]) Atomic() bool { return false }

func (d *linkTableDriver[T, E]) ApplyBatch(ctx context.Context, changes []reconcile.Change[T]) []error {
	errs := make([]error, len(changes))
	for i, change := range changes {
		errs[i] = d.Apply(ctx, change)
	}
	return errs
}

func (d *linkTableDriver[T, E]) Apply(ctx context.Context, change reconcile.Change[T]) error {
	var have, want T
	var name string
	if change.Have != nil {
		have, name = *change.Have, d.table.LinkOf(*change.Have)
	}
	if change.Want != nil {
		want, name = *change.Want, d.table.LinkOf(*change.Want)
	}
	d.due[name] = true // The deletion of a learnt entry causes no event that the host follows.
	links, err := d.host.Links()
	if err != nil {
		return err
	}
	index, err := links.Index(name)
	if err == nil {
		err = changeEach(ctx, d.table.Difference(have, want), func(entry E, put bool) error { return d.table.Change(index, entry, put) })
	}
	if change.Want == nil {
		return kernel.IgnoreAbsent(err)
	}
	return err
}

// changeEach applies every entry, even after one has failed. Its error names the first failed entry, and counts the others.
func changeEach[E fmt.Stringer](ctx context.Context, entries iter.Seq2[E, bool], change func(entry E, put bool) error) (first error) {
	changed, failed := 0, 0
	for entry, put := range entries {
		if err := ctx.Err(); err != nil {
			if changed > 0 && errors.Is(err, context.DeadlineExceeded) {
				break // Slow progress is no failure: the next listing shows what is left.
			}
			return err
		}
		verb, err := "set ", change(entry, put)
		if !put {
			verb, err = "delete ", kernel.IgnoreAbsent(err)
		}
		if err = oplog.Step(err, func() string { return verb + entry.String() }); err == nil {
			changed++
		} else if failed++; first == nil {
			first = err
		}
	}
	if failed > 1 {
		return fmt.Errorf("%w (and %d more)", first, failed-1)
	}
	return first
}

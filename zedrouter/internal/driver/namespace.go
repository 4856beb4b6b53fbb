package driver

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"iter"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ledger"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/intent"
)

// pathsPerTurn is how many namespace paths one pass polls for changes that cause no event.
const pathsPerTurn = 64

// turns hands out the paths to poll in round-robin order, a few at a time.
type turns struct{ waiting []string }

// next returns the next few paths. Once all have been handed out, it starts a new round from the argument.
func (t *turns) next(all iter.Seq[string]) []string {
	if len(t.waiting) == 0 {
		t.waiting = slices.Collect(all)
	}
	count := min(len(t.waiting), pathsPerTurn)
	paths := t.waiting[:count]
	t.waiting = t.waiting[count:]
	return paths
}

// namespaceDriver makes and removes apps' namespaces.
type namespaceDriver struct {
	kernel.Observed[intent.Namespace]
	dir      string
	mounts   *kernel.Mounts
	paths    *namespacePaths
	external externalNamespaces

	// inodes has the inode at each path in dir. listedAt is the ctime of dir at the last listing.
	inodes   map[string]inode
	listedAt unix.Timespec
	// stale has the paths to look at again. The kernel does not say which mount has changed, so after
	// a change of mounts all paths become stale in turn. mountsVersion is from the start of that round.
	stale         map[string]bool
	turns         turns
	mountsVersion uint64
	// changedByUs has the paths of the last batch. They may have changed within one tick of the directory's ctime.
	changedByUs []string
}

func newNamespaceDriver(host *kernel.Host, ledger *ledger.Ledger, dir string) (d *namespaceDriver, err error) {
	paths := newNamespacePaths(host, dir)
	d = &namespaceDriver{dir: dir, paths: paths, external: externalNamespaces{paths: paths, ledger: ledger}, inodes: map[string]inode{}, stale: map[string]bool{}}
	d.mounts, err = kernel.OpenMounts()
	return d, err
}

// inode identifies a namespace. The ctime distinguishes a bind-mounted namespace from an earlier one with the same inode number.
type inode struct {
	number uint64
	since  unix.Timespec
}

// inodeOf returns the inode of the namespace at a path, or the zero value if the path is no namespace.
func inodeOf(path string) inode {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil || stat.Dev != namespaceDevice() {
		return inode{}
	}
	return inode{stat.Ino, stat.Ctim}
}

var namespaceDevice = sync.OnceValue(func() uint64 {
	var stat unix.Stat_t
	_ = unix.Stat("/proc/self/ns/net", &stat)
	return stat.Dev
})

// Poll checks the namespaces' paths before each pass. It returns, by app ID, why another program's namespace cannot be used.
func (d *namespaceDriver) Poll(s *site.Site) (unusable map[string]string) {
	maps.Copy(d.stale, d.paths.suspects())
	if version := d.mounts.Version(); version != d.mountsVersion || len(d.turns.waiting) > 0 {
		if len(d.turns.waiting) == 0 {
			d.mountsVersion = version
		}
		for _, path := range d.turns.next(maps.Keys(d.inodes)) {
			d.stale[path] = true
		}
	}
	return d.external.update(s, d.stale)
}

// reread makes the next pass look at every path.
func (d *namespaceDriver) reread() {
	for path := range d.inodes {
		d.stale[path] = true
	}
	for path := range d.external.files {
		d.stale[path] = true
	}
	d.listedAt = unix.Timespec{}
}

func (d *namespaceDriver) Observe() (map[string]intent.Namespace, error) {
	if err := d.listIfChanged(); err != nil {
		return nil, err
	}
	for _, path := range slices.AppendSeq(d.changedByUs, maps.Keys(d.stale)) {
		if strings.HasPrefix(path, d.dir+"/") {
			d.read(path)
		}
	}
	if d.changedByUs = nil; len(d.stale) > 0 {
		d.stale = map[string]bool{}
	}
	return d.Items, nil
}

// listIfChanged lists the directory if its ctime has changed, and marks the new and the removed paths as stale.
func (d *namespaceDriver) listIfChanged() error {
	var dir unix.Stat_t
	if _ = unix.Stat(d.dir, &dir); dir.Ctim == d.listedAt && dir.Ctim != (unix.Timespec{}) {
		return nil
	}
	entries, err := os.ReadDir(d.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	listed := make(map[string]bool, len(entries))
	for _, entry := range entries {
		path := d.dir + "/" + entry.Name()
		if listed[path] = true; d.inodes[path] == (inode{}) {
			d.stale[path] = true
		}
	}
	for path := range d.inodes {
		if !listed[path] {
			d.stale[path] = true
		}
	}
	d.listedAt = dir.Ctim
	return nil
}

func (d *namespaceDriver) read(path string) {
	old, known := d.inodes[path]
	now := inodeOf(path)
	if now == (inode{}) && errors.Is(unix.Lstat(path, &unix.Stat_t{}), unix.ENOENT) {
		delete(d.inodes, path)
		d.Delete(path)
	} else if !known || now != old {
		d.inodes[path] = now
		d.Put(intent.Namespace{Path: path, Mounted: now != inode{}})
	}
	if now != old {
		d.paths.set(path, now != inode{})
	}
}

func (*namespaceDriver) Compare(have, want intent.Namespace) reconcile.Difference {
	return kernel.UpdateUnless(have == want)
}

func (*namespaceDriver) Atomic() bool { return false }

func (d *namespaceDriver) ApplyBatch(ctx context.Context, changes []reconcile.Change[intent.Namespace]) []error {
	for _, change := range changes {
		d.changedByUs = append(d.changedByUs, cmp.Or(change.Want, change.Have).Path)
	}
	return inParallel(ctx, changes, d.Apply)
}

func (d *namespaceDriver) Apply(_ context.Context, change reconcile.Change[intent.Namespace]) error {
	if change.Want == nil {
		return kernel.RemoveNamespace(change.Have.Path)
	}
	if err := os.MkdirAll(d.dir, 0o755); err != nil {
		return err
	}
	return kernel.NewNamespace(change.Want.Path)
}

// inParallel calls work for each input, only a few at a time, because each call takes a thread while it is in a namespace.
func inParallel[T any](ctx context.Context, inputs []T, work func(context.Context, T) error) []error {
	errs := make([]error, len(inputs))
	var workers errgroup.Group
	workers.SetLimit(min(2*runtime.GOMAXPROCS(0), 16))
	for i, input := range inputs {
		workers.Go(func() error {
			if errs[i] = ctx.Err(); errs[i] == nil {
				errs[i] = work(ctx, input)
			}
			return nil
		})
	}
	_ = workers.Wait()
	return errs
}

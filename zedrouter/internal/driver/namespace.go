package driver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ledger"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/intent"
)

const notContainersNamespace = " is no longer the container's namespace"

// namespaceDriver makes and removes apps' namespaces. It also tells the other drivers which namespace a veth leads to.
type namespaceDriver struct {
	host     *kernel.Host
	dir      string
	ledger   *ledger.Ledger
	mounts   *kernel.Mounts
	observed kernel.Cache[map[string]intent.Namespace]
	// batches counts our own changes, which may come within one tick of the directory's ctime.
	batches uint64

	mutex sync.Mutex
	// mounted and external have the inodes of our namespaces and of other programs', by path.
	mounted, external map[string]inode
	changes           uint64
	paths             kernel.Cache[map[int]string]
	// ids has the netlink IDs of bind-mounted namespaces, which never change.
	ids map[inode]int
}

// inode identifies a namespace. The ctime tells a bind-mounted one from an earlier one with the same number.
type inode struct {
	number uint64
	since  unix.Timespec
}

// inodeOf is zero for anything but a namespace.
func inodeOf(path string) inode {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil || stat.Dev != namespaceDevice() {
		return inode{}
	}
	return inode{stat.Ino, stat.Ctim}
}

// numberOf leaves out the ctime. It is for other programs' namespaces, whose ctime changes at each stat unless they are
// bind-mounted.
func numberOf(path string) inode { return inode{number: inodeOf(path).number} }

var namespaceDevice = sync.OnceValue(func() uint64 {
	var stat unix.Stat_t
	_ = unix.Stat("/proc/self/ns/net", &stat)
	return stat.Dev
})

func (d *namespaceDriver) Observe() (map[string]intent.Namespace, error) {
	var dir unix.Stat_t
	_ = unix.Stat(d.dir, &dir)
	return d.observed.Get(d.mounts.Version()+d.batches+uint64(dir.Ctim.Nano()), d.read)
}

func (d *namespaceDriver) read() (map[string]intent.Namespace, error) {
	entries, err := os.ReadDir(d.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	observed, mounted := make(map[string]intent.Namespace, len(entries)), make(map[string]inode, len(entries))
	for _, entry := range entries {
		path := d.dir + "/" + entry.Name()
		mounted[path] = inodeOf(path)
		observed[path] = intent.Namespace{Path: path, Mounted: mounted[path] != inode{}}
	}
	d.note(&d.mounted, mounted)
	return observed, nil
}

func (d *namespaceDriver) note(known *map[string]inode, now map[string]inode) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if !maps.Equal(*known, now) {
		*known = now
		d.changes++
	}
}

// FindExternal looks for the namespaces that other programs have made for apps, and says by app ID why one cannot be used.
func (d *namespaceDriver) FindExternal(apps []*site.App) (absent map[string]string) {
	absent, external, users := map[string]string{}, map[string]inode{}, map[inode]*site.App{}
	for _, app := range apps {
		if app.Netns == "" || app.Inactive {
			continue
		}
		file, err := kernel.OpenNamespace(app.Netns)
		if err == nil {
			_ = file.Close()
		}
		switch inode := numberOf(app.Netns); {
		case err != nil:
			absent[app.ID] = err.Error()
		case kernel.IsOwnNamespace(app.Netns):
			absent[app.ID] = app.Netns + " is the node's own namespace"
		case filepath.Dir(filepath.Clean(app.Netns)) == d.dir:
			absent[app.ID] = app.Netns + " is among the namespaces that holdfast makes"
		case app.Container != nil && inode.number != app.Container.Namespace.Inode:
			absent[app.ID] = app.Netns + notContainersNamespace
		case users[inode] != nil && (app.Container == nil || users[inode].Container == nil):
			absent[app.ID] = fmt.Sprintf("%s is also the namespace of app %q", app.Netns, users[inode].Name)
		default:
			external[app.Netns], users[inode] = inode, app
		}
	}
	for key := range d.ledger.Entries(ledger.Namespace) {
		if inode := numberOf(key.Name); users[inode] == nil {
			external[key.Name] = inode
		}
	}
	d.note(&d.external, external)
	return absent
}

func (d *namespaceDriver) version() uint64 {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return d.changes
}

// linksAndPaths returns the node's links, and the path for each namespace ID among them.
func (d *namespaceDriver) linksAndPaths() (kernel.Links, map[int]string, error) {
	// A namespace gets its ID when a link first leads to it, so the links are read first.
	version := d.host.Version(kernel.LinkSubject) + d.version()
	links, err := d.host.Links()
	if err != nil {
		return links, nil, err
	}
	paths, err := d.paths.Get(version, d.readPaths)
	return links, paths, err
}

func (d *namespaceDriver) readPaths() (map[int]string, error) {
	d.mutex.Lock()
	all := []map[string]inode{d.external, d.mounted}
	d.mutex.Unlock()
	paths, ids := make(map[int]string, len(d.ids)), make(map[inode]int, len(d.ids))
	for _, inodes := range all {
		for path, inode := range inodes {
			id, known := d.ids[inode]
			if !known && inode.number != 0 {
				var err error
				// Fail, because a veth whose namespace is unknown would be replaced.
				if id, err = d.readID(path); err != nil && inodeOf(path).number != 0 {
					return nil, fmt.Errorf("identify namespace %s: %w", path, err)
				}
				known = err == nil && id >= 0
			}
			if known {
				paths[id] = path
			}
			if known && inode.since != (unix.Timespec{}) {
				ids[inode] = id
			}
		}
	}
	d.ids = ids
	return paths, nil
}

// readID returns a namespace's netlink ID, which is negative if it has none yet.
func (d *namespaceDriver) readID(path string) (int, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	return d.host.GetNetNsIdByFd(fd)
}

func (*namespaceDriver) Compare(have, want intent.Namespace) reconcile.Difference {
	return kernel.UpdateUnless(have == want)
}

func (*namespaceDriver) Atomic() bool { return false }

func (d *namespaceDriver) ApplyBatch(ctx context.Context, changes []reconcile.Change[intent.Namespace]) []error {
	d.batches++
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

// inParallel works on a few inputs at a time, as each takes a thread while it is in a namespace.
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

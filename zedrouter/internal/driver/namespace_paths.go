package driver

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/intent"
)

// noID is the netlink ID of a namespace that has none, or is not known to have one.
const noID = -1

// namespacePaths tells which namespace each of our veths leads to. The kernel identifies a veth's peer namespace by an ID, which it assigns
// when a link first leads there. namespacePaths is safe for concurrent use.
type namespacePaths struct {
	host *kernel.Host
	// ownDir is the directory of the namespaces that zedrouter makes. Of several paths to one namespace, a path in ownDir is preferred.
	ownDir string

	mutex sync.Mutex
	links kernel.LinkFollower
	// ids maps each path at which an app's namespace is expected to the namespace's ID. paths is the reverse.
	ids   map[string]int
	paths map[int][]string
	// veths has the names of our veths by the ID of their namespace.
	veths map[int][]string
	// unverified has the paths whose ID must be asked for again. mayLackPath is true if a veth's path may be among those without an ID.
	unverified  map[string]bool
	mayLackPath bool
	// changedLinks has a set of link names for each caller of follow. changedPaths has the paths of the namespaces that
	// have gained or lost a veth.
	changedLinks []map[string]bool
	changedPaths map[string]bool
}

func newNamespacePaths(host *kernel.Host, ownDir string) *namespacePaths {
	return &namespacePaths{
		host: host, ownDir: ownDir, ids: map[string]int{}, paths: map[int][]string{}, veths: map[int][]string{},
		unverified: map[string]bool{}, changedPaths: map[string]bool{},
	}
}

// follow returns a function that gives the node's links, and the names of the links that have changed since that function's last call. A
// veth also counts as changed if the path of its namespace has changed.
func (p *namespacePaths) follow() func() (kernel.Links, map[string]bool, error) {
	follower := len(p.changedLinks)
	p.changedLinks = append(p.changedLinks, map[string]bool{})
	return func() (links kernel.Links, names map[string]bool, err error) {
		p.mutex.Lock()
		defer p.mutex.Unlock()
		if err = p.update(); err == nil && len(p.changedLinks[follower]) > 0 {
			names, p.changedLinks[follower] = p.changedLinks[follower], map[string]bool{}
		}
		return p.links.Links, names, err
	}
}

// suspects returns the paths that may now lead to another namespace or to none, because a veth to them has been added or removed.
func (p *namespacePaths) suspects() (paths map[string]bool) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	// The error is ignored here, as the drivers that follow the links report it.
	if _ = p.update(); len(p.changedPaths) > 0 {
		paths, p.changedPaths = p.changedPaths, map[string]bool{}
	}
	return paths
}

// pathOf returns the path of the namespace that a veth leads to, or "".
func (p *namespacePaths) pathOf(veth *kernel.Link) string {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	paths := p.paths[veth.PeerNamespace]
	if len(paths) == 0 {
		return ""
	}
	return paths[max(slices.IndexFunc(paths, func(path string) bool { return filepath.Dir(path) == p.ownDir }), 0)]
}

// vethsTo returns the names of our veths that lead to a namespace.
func (p *namespacePaths) vethsTo(id int) []string {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return slices.Clone(p.veths[id])
}

// set records whether a namespace exists at a path. It forgets the path's ID, as the namespace may be a different one.
func (p *namespacePaths) set(path string, exists bool) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.setID(path, noID); exists {
		p.mayLackPath = true
	} else {
		delete(p.ids, path)
	}
}

// linkedTo records that a veth to the namespace at a path has been made, which saves a search of all paths for the veth's ID.
func (p *namespacePaths) linkedTo(path string) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.unverified[path] = true
}

func namespaceOf(l *kernel.Link) int {
	if !l.MadeByZedrouter() || l.Kind != intent.VethType {
		return noID
	}
	return l.PeerNamespace
}

func (p *namespacePaths) update() error {
	links, err := p.host.Links()
	if err != nil {
		return err
	}
	names, before := p.links.Update(links)
	p.noteChanged(names)
	for _, name := range names {
		old, now := before.ByName[name], links.ByName[name]
		if namespaceOf(old) == namespaceOf(now) && (namespaceOf(now) == noID || old.Index == now.Index) {
			continue
		}
		// The kernel gives the ID of a namespace that has ended to the next one.
		for _, path := range slices.Concat(p.paths[namespaceOf(old)], p.paths[namespaceOf(now)]) {
			p.unverified[path], p.changedPaths[path] = true, true
		}
		move(p.veths, name, namespaceOf(old), namespaceOf(now))
		p.mayLackPath = true
	}
	if err := p.verify(); err != nil || !p.mayLackPath {
		return err
	}
	if p.mayLackPath = false; p.lacksPath() {
		for path, id := range p.ids {
			p.unverified[path] = id == noID
		}
		maps.DeleteFunc(p.unverified, func(_ string, unverified bool) bool { return !unverified })
	}
	return p.verify()
}

func (p *namespacePaths) lacksPath() bool {
	for id := range p.veths {
		if p.paths[id] == nil {
			return true
		}
	}
	return false
}

// verify reads the IDs of the unverified paths. It fails if an ID cannot be read, because a veth whose namespace is
// unknown would be replaced.
func (p *namespacePaths) verify() error {
	if len(p.unverified) == 0 {
		return nil
	}
	for path := range p.unverified {
		if _, expected := p.ids[path]; expected {
			id, err := p.readID(path)
			if err != nil && inodeOf(path).number != 0 {
				return fmt.Errorf("identify namespace %s: %w", path, err)
			}
			p.setID(path, id)
		}
		delete(p.unverified, path)
	}
	p.unverified = map[string]bool{} // A map keeps its largest size.
	return nil
}

func (p *namespacePaths) readID(path string) (int, error) {
	if inodeOf(path).number == 0 {
		return noID, nil
	}
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return noID, err
	}
	defer unix.Close(fd)
	id, err := p.host.GetNetNsIdByFd(fd)
	if err != nil {
		return noID, err
	}
	return max(id, noID), nil
}

func (p *namespacePaths) setID(path string, id int) {
	old, known := p.ids[path]
	if !known {
		old = noID
	}
	if p.ids[path] = id; id != old {
		move(p.paths, path, old, id)
		p.noteChanged(slices.Concat(p.veths[old], p.veths[id]))
	}
}

func (p *namespacePaths) noteChanged(links []string) {
	for _, changed := range p.changedLinks {
		for _, name := range links {
			changed[name] = true
		}
	}
}

// move takes a name from the list of one ID to that of another. Either may be noID, which has no list.
func move(lists map[int][]string, name string, from, to int) {
	if lists[from] = slices.DeleteFunc(lists[from], func(other string) bool { return other == name }); len(lists[from]) == 0 {
		delete(lists, from)
	}
	if to != noID {
		lists[to] = append(lists[to], name)
	}
}

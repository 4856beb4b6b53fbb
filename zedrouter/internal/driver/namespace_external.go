package driver

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ledger"
)

const notContainersNamespace = " is no longer the container's namespace"

// externalNamespaces follows the namespaces that other programs have made for apps. Their paths cause no events. So a missing path is
// checked in each pass, and the other paths a few in each pass, or when a veth to their namespace is added or removed.
type externalNamespaces struct {
	paths  *namespacePaths
	ledger *ledger.Ledger

	site *site.Site
	// apps has the site's active apps that name a namespace. files has what was found at their paths and at the ledger's paths.
	apps  []*site.App
	files map[string]externalFile
	// inUse has the paths that namespacePaths knows of.
	inUse    map[string]bool
	missing  []string
	turns    turns
	unusable map[string]string
}

// externalFile is what was found at a path. The inode's ctime is left out, as it changes at each stat unless the path is a bind mount.
type externalFile struct {
	inode   uint64
	problem string
}

func (e *externalNamespaces) look(path string) externalFile {
	file, err := kernel.OpenNamespace(path)
	if err != nil {
		return externalFile{problem: err.Error()}
	}
	_ = file.Close()
	found := externalFile{inode: inodeOf(path).number}
	if kernel.IsOwnNamespace(path) {
		found.problem = path + " is the node's own namespace"
	} else if filepath.Dir(filepath.Clean(path)) == e.paths.ownDir {
		found.problem = path + " is among the namespaces that holdfast makes"
	}
	return found
}

// update checks the paths in suspects, the missing paths, and a few others in turn. It returns, by app ID, why an app's
// namespace cannot be used. The caller may keep the map, as a change makes a new one.
func (e *externalNamespaces) update(s *site.Site, suspects map[string]bool) map[string]string {
	if e.site != s {
		e.setSite(s)
		e.assign()
	}
	changed := false
	for _, path := range slices.Concat(slices.Collect(maps.Keys(suspects)), e.missing, e.turns.next(maps.Keys(e.files))) {
		old, followed := e.files[path]
		if !followed || old.problem == "" && old.inode == inodeOf(path).number {
			continue
		}
		if e.files[path] = e.look(path); e.files[path] != old {
			changed = true
			e.paths.set(path, false)
			delete(e.inUse, path)
		}
	}
	if changed {
		e.assign()
	}
	return e.unusable
}

func (e *externalNamespaces) setSite(s *site.Site) {
	earlier := e.files
	e.site, e.apps, e.files = s, nil, make(map[string]externalFile, len(earlier))
	follow := func(path string) {
		file, known := earlier[path]
		if !known {
			file = e.look(path)
		}
		e.files[path] = file
	}
	for _, app := range s.Apps {
		if app.Netns != "" && !app.Inactive {
			e.apps = append(e.apps, app)
			follow(app.Netns)
		}
	}
	for key := range e.ledger.Entries(ledger.Namespace) {
		follow(key.Name)
	}
}

// assign gives each namespace to the first app that names it, or to all containers that do.
func (e *externalNamespaces) assign() {
	users, inUse := make(map[uint64]*site.App, len(e.apps)), make(map[string]bool, len(e.apps))
	e.unusable, e.missing = map[string]string{}, nil
	for _, app := range e.apps {
		switch file := e.files[app.Netns]; {
		case file.problem != "":
			e.unusable[app.ID] = file.problem
		case app.Container != nil && file.inode != app.Container.Namespace.Inode:
			e.unusable[app.ID] = app.Netns + notContainersNamespace
		case users[file.inode] != nil && (app.Container == nil || users[file.inode].Container == nil):
			e.unusable[app.ID] = fmt.Sprintf("%s is also the namespace of app %q", app.Netns, users[file.inode].Name)
		default:
			inUse[app.Netns], users[file.inode] = true, app
			continue
		}
		e.missing = append(e.missing, app.Netns)
	}
	for key := range e.ledger.Entries(ledger.Namespace) {
		if file := e.files[key.Name]; file.problem == "" && file.inode != 0 && users[file.inode] == nil {
			inUse[key.Name] = true
		}
	}
	for path := range e.inUse {
		if !inUse[path] {
			e.paths.set(path, false)
		}
	}
	for path := range inUse {
		if !e.inUse[path] {
			e.paths.set(path, true)
		}
	}
	e.inUse = inUse
}

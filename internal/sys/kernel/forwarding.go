package kernel

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/holdfast-edge/holdfast/persist"
)

// newLinks stands for a link in the settings that links begin with.
const newLinks = "default"

// The values of accept_ra.
const (
	listensAsHost = "1"
	listensAlways = "2"
)

// IPv6Forwarder sets IPv6 forwarding without its side effects on other owners' links: the kernel
// would make routers of them too, and drop the default routes that they have from advertisements.
// Any goroutine may use it.
type IPv6Forwarder struct {
	mutex sync.Mutex
	// notePath has the side effects while they are being undone.
	notePath string
}

// sideEffects is what must be undone after one write.
type sideEffects struct {
	Value string `json:"value"`
	// Roles has each link's earlier forwarding, if the write is for all.
	Roles map[string]string `json:"roles,omitempty"`
	// Guarded lists the links that listen to routers even as routers, for the moment.
	Guarded []string `json:"guarded,omitempty"`
}

// OpenIPv6Forwarder finishes what a kill has cut short. The file must not outlast a reboot.
func OpenIPv6Forwarder(notePath string) (*IPv6Forwarder, error) {
	f := &IPv6Forwarder{notePath: notePath}
	data, err := os.ReadFile(notePath)
	if errors.Is(err, fs.ErrNotExist) {
		return f, nil
	} else if err != nil {
		return f, err // The note stays for the next start.
	}
	var left sideEffects
	if json.Unmarshal(data, &left) == nil {
		err = left.undo()
	}
	return f, errors.Join(err, os.Remove(notePath))
}

// Set sets the sysctl of a link, or of [AllLinks].
func (f *IPv6Forwarder) Set(links Links, scope, value string) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if ReadSysctl(rolePath(scope)) == value {
		return nil
	}
	effects := foreseeEffects(links, scope, value)
	if len(effects.Roles)+len(effects.Guarded) > 0 {
		// A full disk must not keep the node from routing.
		if data, _ := json.Marshal(effects); persist.WriteFileUnsynced(f.notePath, data) == nil {
			defer os.Remove(f.notePath)
		}
	}
	for _, name := range effects.Guarded {
		_ = WriteSysctl(listeningPath(name), listensAlways) // The link may have gone.
	}
	return errors.Join(WriteSysctl(rolePath(scope), value), effects.undo())
}

func rolePath(link string) string      { return SysctlPath("ipv6", link, "forwarding") }
func listeningPath(link string) string { return SysctlPath("ipv6", link, "accept_ra") }

// linksWithIPv6Settings includes [newLinks].
func linksWithIPv6Settings() (names []string) {
	entries, _ := os.ReadDir("/proc/sys/net/ipv6/conf")
	for _, entry := range entries {
		if entry.Name() != AllLinks {
			names = append(names, entry.Name())
		}
	}
	return names
}

func foreseeEffects(links Links, scope, value string) sideEffects {
	effects := sideEffects{Value: value, Roles: map[string]string{}}
	var names []string
	if scope == AllLinks {
		names = linksWithIPv6Settings()
	} else {
		names = slices.Collect(maps.Keys(links.ByName))
	}
	for _, name := range names {
		link := links.ByName[name]
		if link != nil && link.MadeByZedrouter() && (scope != AllLinks || !link.IPv6) {
			if scope == AllLinks {
				effects.Roles[name] = value // It has no IPv6, so either will do.
			}
			continue
		}
		if scope == AllLinks {
			effects.Roles[name] = cmp.Or(ReadSysctl(rolePath(name)), value)
		}
		// A link that is made meanwhile would keep the guard of newLinks.
		if name != newLinks && ReadSysctl(listeningPath(name)) == listensAsHost {
			effects.Guarded = append(effects.Guarded, name)
		}
	}
	return effects
}

// undo leaves what another program has set since.
func (e sideEffects) undo() (err error) {
	restore := func(path, meanwhile, before string) {
		if before != meanwhile && ReadSysctl(path) == meanwhile {
			err = errors.Join(err, IgnoreAbsent(WriteSysctl(path, before)))
		}
	}
	if usual, all := e.Roles[newLinks]; all {
		// This comes first, so that the list has every link that began with the wrong role.
		restore(rolePath(newLinks), e.Value, usual)
		for _, name := range linksWithIPv6Settings() {
			restore(rolePath(name), e.Value, cmp.Or(e.Roles[name], usual))
		}
	}
	for _, name := range e.Guarded {
		restore(listeningPath(name), listensAlways, listensAsHost)
	}
	return err
}

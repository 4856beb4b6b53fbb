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

// newLinks is the sysctl directory with the settings that new links begin with.
const newLinks = "default"

// The values of accept_ra.
const (
	acceptRAUnlessRouter = "1"
	acceptRAAlways       = "2"
)

// IPv6Forwarder turns IPv6 forwarding on or off, and undoes the side effects on other programs' links.
// The kernel would turn forwarding on for those links too, and drop the default routes that they have
// from router advertisements. Any goroutine may use it.
type IPv6Forwarder struct {
	mutex sync.Mutex
	// journalPath is a file that has the side effects while they are being undone, in case the process is killed.
	journalPath string
}

// sideEffects is what must be undone after one write.
type sideEffects struct {
	Value string `json:"value"`
	// Forwarding has each link's earlier forwarding sysctl, if the write is for all links.
	Forwarding map[string]string `json:"roles,omitempty"`
	// RaisedAcceptRA lists the links whose accept_ra is 2 during the write, so that they keep their routes.
	RaisedAcceptRA []string `json:"guarded,omitempty"`
}

// OpenIPv6Forwarder undoes the side effects that a killed process has left. The journal file must not outlast a reboot.
func OpenIPv6Forwarder(journalPath string) (*IPv6Forwarder, error) {
	f := &IPv6Forwarder{journalPath: journalPath}
	data, err := os.ReadFile(journalPath)
	if errors.Is(err, fs.ErrNotExist) {
		return f, nil
	} else if err != nil {
		return f, err // The note stays for the next start.
	}
	var left sideEffects
	if json.Unmarshal(data, &left) == nil {
		err = left.undo()
	}
	return f, errors.Join(err, os.Remove(journalPath))
}

// Set sets the sysctl of a link, or of [AllLinks].
func (f *IPv6Forwarder) Set(links Links, scope, value string) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if ReadSysctl(forwardingPath(scope)) == value {
		return nil
	}
	effects := predictEffects(links, scope, value)
	if len(effects.Forwarding)+len(effects.RaisedAcceptRA) > 0 {
		// A full disk must not keep the node from routing.
		if data, _ := json.Marshal(effects); persist.WriteFileUnsynced(f.journalPath, data) == nil {
			defer os.Remove(f.journalPath)
		}
	}
	for _, name := range effects.RaisedAcceptRA {
		_ = WriteSysctl(acceptRAPath(name), acceptRAAlways) // The link may have gone.
	}
	return errors.Join(WriteSysctl(forwardingPath(scope), value), effects.undo())
}

func forwardingPath(link string) string { return SysctlPath("ipv6", link, "forwarding") }
func acceptRAPath(link string) string   { return SysctlPath("ipv6", link, "accept_ra") }

// linksWithIPv6Settings lists the links that have IPv6 sysctls, and [newLinks].
func linksWithIPv6Settings() (names []string) {
	entries, _ := os.ReadDir("/proc/sys/net/ipv6/conf")
	for _, entry := range entries {
		if entry.Name() != AllLinks {
			names = append(names, entry.Name())
		}
	}
	return names
}

func predictEffects(links Links, scope, value string) sideEffects {
	effects := sideEffects{Value: value, Forwarding: map[string]string{}}
	names := slices.Collect(maps.Keys(links.ByName))
	if scope == AllLinks {
		names = linksWithIPv6Settings()
	}
	for _, name := range names {
		link := links.ByName[name]
		if link != nil && link.MadeByZedrouter() && (scope != AllLinks || !link.IPv6) {
			if scope == AllLinks {
				effects.Forwarding[name] = value // It has no IPv6, so either will do.
			}
			continue
		}
		if scope == AllLinks {
			effects.Forwarding[name] = cmp.Or(ReadSysctl(forwardingPath(name)), value)
		}
		// Leave the default for new links alone, or a link that is created meanwhile would keep accept_ra 2.
		if name != newLinks && ReadSysctl(acceptRAPath(name)) == acceptRAUnlessRouter {
			effects.RaisedAcceptRA = append(effects.RaisedAcceptRA, name)
		}
	}
	return effects
}

// undo restores each sysctl, unless another program has changed it since.
func (e sideEffects) undo() (err error) {
	restore := func(path, meanwhile, before string) {
		if before != meanwhile && ReadSysctl(path) == meanwhile {
			err = errors.Join(err, IgnoreAbsent(WriteSysctl(path, before)))
		}
	}
	if usual, all := e.Forwarding[newLinks]; all {
		// The default is restored first, so that the listing below has every link that was created with the wrong value.
		restore(forwardingPath(newLinks), e.Value, usual)
		for _, name := range linksWithIPv6Settings() {
			restore(forwardingPath(name), e.Value, cmp.Or(e.Forwarding[name], usual))
		}
	}
	for _, name := range e.RaisedAcceptRA {
		restore(acceptRAPath(name), acceptRAAlways, acceptRAUnlessRouter)
	}
	return err
}

package upload

import (
	"slices"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/store/flowlog"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedagent/internal/controller"
)

const (
	// keptVersions is how many versions of an app's ACLs are remembered, and keptOverrides how many generations of local configs.
	keptVersions, keptOverrides = 8, 100
	// removedAppTime is how long a removed app's connections can still be sent.
	removedAppTime = 25 * time.Hour
)

// AppACLs is one version of the ACLs of an app's interfaces.
type AppACLs struct {
	// Generation is the first generation that has these ACLs. A config that changes only ids or names makes no new
	// generation. Since is then the time of that change, and otherwise zero.
	Generation uint64                    `json:"generation"`
	Since      time.Time                 `json:"since,omitzero"`
	Interfaces []controller.InterfaceACL `json:"interfaces"`
}

// Equal reports whether two versions are the same.
func (a AppACLs) Equal(b AppACLs) bool {
	return a.Generation == b.Generation && a.Since.Equal(b.Since) && slices.EqualFunc(a.Interfaces, b.Interfaces, controller.InterfaceACL.Equal)
}

// NextACLs returns the apps' ACLs after a push, by the app's ID. An app whose ACLs change gets the Generation and Since of changed.
func NextACLs(present map[string]AppACLs, pushed map[string][]controller.InterfaceACL, changed AppACLs) map[string]AppACLs {
	next := map[string]AppACLs{}
	for id, interfaces := range pushed {
		version, known := present[id]
		interfaces = slices.Clone(interfaces)
		for i := range min(len(interfaces), len(version.Interfaces)) {
			if interfaces[i].Invalid {
				interfaces[i] = version.Interfaces[i]
			}
		}
		switch {
		case !known:
			version = AppACLs{Generation: changed.Generation, Interfaces: interfaces}
		case !slices.EqualFunc(interfaces, version.Interfaces, controller.InterfaceACL.Equal):
			version = AppACLs{changed.Generation, changed.Since, interfaces}
		}
		next[id] = version
	}
	return next
}

// aclHistory finds the ACL that has decided a connection, which may have ended long after the ACL has changed. It is safe for concurrent use.
type aclHistory struct {
	mutex sync.Mutex
	// versions has each app's versions, oldest first, and removed the time at which an app has left the config.
	versions map[string][]AppACLs
	removed  map[string]time.Time
	// overrides has the generations that are not the controller's.
	overrides []uint64
}

func (h *aclHistory) set(present map[string]AppACLs) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.versions == nil {
		h.versions, h.removed = map[string][]AppACLs{}, map[string]time.Time{}
	}
	for id := range h.versions {
		switch _, exists := present[id]; {
		case exists:
			delete(h.removed, id)
		case h.removed[id].IsZero():
			h.removed[id] = time.Now()
		case time.Since(h.removed[id]) > removedAppTime:
			delete(h.versions, id)
			delete(h.removed, id)
		}
	}
	for id, version := range present {
		if known := h.versions[id]; len(known) == 0 || !known[len(known)-1].Equal(version) {
			h.versions[id] = append(known[max(len(known)+1-keptVersions, 0):], version)
		}
	}
}

// NoteOverride says that a generation is a local config, whose rules have no ids.
func (h *aclHistory) NoteOverride(generation uint64) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if !slices.Contains(h.overrides, generation) {
		h.overrides = append(h.overrides[max(len(h.overrides)+1-keptOverrides, 0):], generation)
	}
}

func (h *aclHistory) isEmpty() bool {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return len(h.versions) == 0
}

// find returns an interface's ACL at a generation and time. If that version is not known, the ACL has only the interface's name.
// It returns false for an interface that the controller does not know, such as a container's.
func (h *aclHistory) find(e flowlog.Endpoint, generation uint64, at time.Time) (found controller.InterfaceACL, known bool) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	for _, version := range slices.Backward(h.versions[e.AppID]) {
		if e.Interface < 0 || e.Interface >= len(version.Interfaces) {
			continue
		}
		begun := generation > version.Generation || generation == version.Generation && !at.Before(version.Since)
		if begun && !slices.Contains(h.overrides, generation) {
			return version.Interfaces[e.Interface], true
		}
		if !known {
			found.Name, known = version.Interfaces[e.Interface].Name, true
		}
	}
	return found, known
}

// entryID returns the id of the ACL entry that has decided a connection, or zero if there is none. It returns false
// for a connection that needed no entry, such as one to the network's resolver, as EVE does not log those.
func entryID(list controller.InterfaceACL, r flowlog.Record) (id int32, logged bool) {
	allowed := r.Verdict == config.Allow
	// In EVE a port map's traffic belongs to the port map, even if another entry would allow that traffic too.
	for _, m := range list.PortMaps {
		if allowed && r.Direction == config.In && m.Protocol == r.Protocol && m.First <= r.Published && r.Published <= m.Last &&
			m.To == r.Local.Port() && (!m.Remote.IsValid() || m.Remote.Contains(r.Remote.Addr())) {
			return m.ID, true
		}
	}
	switch {
	case r.Rule <= 0:
		return 0, !allowed || r.RuleID == acl.PublishedPort
	case r.Rule > len(list.Rules) || r.RuleID == acl.LateRule:
		return 0, true
	}
	return list.Rules[r.Rule-1], r.Rule > list.Implicit
}

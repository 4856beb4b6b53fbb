package kernel

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// maxHistory bounds the names that a [Links] remembers as changed. A follower that is further behind compares all links.
const maxHistory = 1024

// linkKey names a link by its index, or else by its name.
type linkKey struct {
	index int
	name  string
}

// histories is the counter from which each new history of links gets a unique historyID.
var histories atomic.Uint64

// reread returns a copy of links in which the links with these keys are read from the kernel again. It also rereads
// their bonds, since the kernel announces a change of LACP's state only on the members.
func (h *Host) reread(links Links, keys map[linkKey]bool) (Links, error) {
	found := make(map[int]*Link, len(keys))
	err := h.readInto(found, keys)
	if err == nil {
		err = h.readInto(found, links.bondsOf(found))
	}
	if err != nil {
		return links, err
	}
	return links.with(found), nil
}

// readInto reads the links with these keys into found, unless found has them already. It stores nil for a link that has gone.
func (h *Host) readInto(found map[int]*Link, keys map[linkKey]bool) error {
	// Our own change marks a link by name, and its event marks it by index. Reading the names first avoids most second requests.
	for _, byName := range []bool{true, false} {
		for key := range keys {
			if byName != (key.name != "") || found[key.index] != nil {
				continue
			}
			switch link, err := h.readLink(key); {
			case err == nil && !h.subscription.followsLink(link):
				found[link.Index] = nil
			case err == nil:
				found[link.Index] = link
			case !errors.Is(err, unix.ENODEV):
				return err
			case !byName:
				found[key.index] = nil
			}
		}
	}
	return nil
}

// bondsOf returns the bonds of which these changed links are members, or were.
func (l Links) bondsOf(changed map[int]*Link) map[linkKey]bool {
	bonds := map[linkKey]bool{}
	for index, now := range changed {
		for _, member := range []*Link{l.ByIndex[index], now} {
			if member != nil && l.ByIndex[member.Master] != nil && l.ByIndex[member.Master].Bond != nil {
				bonds[linkKey{index: member.Master}] = true
			}
		}
	}
	return bonds
}

// relist lists all links from the kernel again. Links that have not changed keep their pointers.
func (h *Host) relist(links Links) (Links, error) {
	listed, err := h.FindLinks(h.subscription.followsLink)
	if err != nil {
		return links, err
	}
	for index := range links.ByIndex {
		if listed.ByIndex[index] == nil {
			listed.ByIndex[index] = nil
		}
	}
	return links.with(listed.ByIndex), nil
}

// with returns a copy of l that is updated from found, where nil stands for a link that has gone. It modifies found.
func (l Links) with(found map[int]*Link) Links {
	maps.DeleteFunc(found, func(index int, link *Link) bool { return link.equal(l.ByIndex[index]) })
	if l.ByIndex == nil {
		l.ByIndex, l.ByName = map[int]*Link{}, map[string]*Link{}
	}
	if len(found) == 0 {
		return l
	}
	l.addPortsOfRenamed(found)
	next := Links{ByName: maps.Clone(l.ByName), ByIndex: maps.Clone(l.ByIndex), history: l.history, historyID: l.historyID}
	for index := range found {
		if old := l.ByIndex[index]; old != nil {
			if delete(next.ByIndex, index); next.ByName[old.Name] == old {
				delete(next.ByName, old.Name)
			}
			next.history = append(next.history, old.Name)
		}
	}
	for index, link := range found {
		if link != nil {
			next.ByIndex[index], next.ByName[link.Name], next.history = link, link, append(next.history, link.Name)
		}
	}
	if next.historyID == 0 || len(next.history) > maxHistory {
		next.history, next.historyID = nil, histories.Add(1)
	}
	return next
}

// addPortsOfRenamed adds to found each link whose master has been renamed, as the kernel sends no event for such a link.
func (l Links) addPortsOfRenamed(found map[int]*Link) {
	renamed := map[int]bool{}
	for index, link := range found {
		if link != nil && link.Kind != "veth" && link.Name != l.Name(index) {
			renamed[index] = true
		}
	}
	if len(renamed) == 0 {
		return
	}
	for index, link := range l.ByIndex {
		if _, changed := found[index]; !changed && renamed[link.Master] {
			found[index] = new(*link)
		}
	}
}

func (l *Link) equal(other *Link) bool {
	if l == nil || other == nil {
		return l == other
	}
	return *l == *other || l.Bond != nil && reflect.DeepEqual(l, other)
}

// LinkFollower tells which links have changed from one result of [Host.Links] to a later one. Its zero value has seen none.
type LinkFollower struct {
	// Links is the value that was last passed to Update.
	Links
	count uint64
}

// Update returns the names of the links that have come, gone or changed, and the links as they were.
func (f *LinkFollower) Update(now Links) (names []string, before Links) {
	before, f.Links = f.Links, now
	if now.historyID != 0 && now.historyID == before.historyID && len(now.history) >= len(before.history) {
		return slices.Compact(slices.Sorted(slices.Values(now.history[len(before.history):]))), before
	}
	for name, link := range now.ByName {
		if before.ByName[name] != link {
			names = append(names, name)
		}
	}
	for name := range before.ByName {
		if now.ByName[name] == nil {
			names = append(names, name)
		}
	}
	return names, before
}

// Version calls [LinkFollower.Update], and returns a version number for a [Cache]. The number rises whenever a
// link changes for which matters returns true, either before or after the change.
func (f *LinkFollower) Version(now Links, matters func(*Link) bool) uint64 {
	names, before := f.Update(now)
	in := func(links Links, name string) bool {
		return links.ByName[name] != nil && matters(links.ByName[name])
	}
	if slices.ContainsFunc(names, func(name string) bool { return in(before, name) || in(now, name) }) {
		f.count++
	}
	return f.count
}

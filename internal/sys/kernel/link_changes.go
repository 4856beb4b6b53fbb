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

// histories numbers the histories of links, so that no two are taken for the same.
var histories atomic.Uint64

// reread returns links in which those with these keys are as the kernel has them now. So are their bonds, since the kernel
// announces a change of LACP's state only on the members.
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

// readInto reads links that it has not found yet, and puts in nil for one that has gone.
func (h *Host) readInto(found map[int]*Link, keys map[linkKey]bool) error {
	// An event often follows our own change, so names go first and spare most indexes a second request.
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

// relist returns all links as the kernel has them now. Those that are as before keep their pointers.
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

// with returns a copy with these links by their indexes, where nil stands for one that has gone. It consumes the map.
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

// addPortsOfRenamed makes a link count as changed if its master has another name than before, which causes no event for it.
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
	// Links is the last that it has seen.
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

// Version is [LinkFollower.Update] for a cache. Its result rises whenever a link has changed that matters before or after.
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

// Package tally keeps the store from which [counters.Reader] adds up each network's counters: the links of each app, and the
// counts that stay with a network when a link leaves it. It reads a link's counters only at that moment.
package tally

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/counters"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Tally is the store's publisher. Changes are stored by [Tally.Commit].
type Tally struct {
	*pubsub.Publisher
	// read returns the counters of a link, or its last counters if it was deleted. They are zero if nobody has read them in time.
	read    func(index int) kernel.LinkCounters
	links   map[string][]counters.Link
	carried map[string]counters.Counters
	// appOf has an app's ID for each link name.
	appOf   map[string]string
	pending pubsub.Batch
	changed bool
}

// Open continues the tally of an earlier process in this boot.
func Open(ctx context.Context, dirs store.Dirs, read func(index int) kernel.LinkCounters) (*Tally, error) {
	publisher, err := pubsub.OpenPublisher(ctx, dirs.Counters())
	if err != nil {
		return nil, err
	}
	links, linksErr := counters.Links.Published(publisher)
	carried, carriedErr := counters.Carried.Published(publisher)
	if err := errors.Join(linksErr, carriedErr); err != nil {
		return nil, errors.Join(err, publisher.Close())
	}
	t := &Tally{Publisher: publisher, read: read, links: links, carried: carried, appOf: map[string]string{}}
	for app, own := range links {
		for _, link := range own {
			t.appOf[link.Name] = app
		}
	}
	return t, nil
}

// Apps returns the IDs of the apps that have links.
func (t *Tally) Apps() []string { return slices.Collect(maps.Keys(t.links)) }

// AppOf returns the ID of the app that has this link.
func (t *Tally) AppOf(link string) (id string, found bool) {
	id, found = t.appOf[link]
	return id, found
}

// SetLinks replaces an app's links. It needs the name, index and network of each, and fills in the rest.
func (t *Tally) SetLinks(app string, links []counters.Link) {
	for _, old := range t.links[app] {
		now := &counters.Link{}
		if i := slices.IndexFunc(links, func(l counters.Link) bool { return l.Name == old.Name }); i >= 0 {
			now = &links[i]
		} else if t.appOf[old.Name] == app {
			delete(t.appOf, old.Name)
		}
		// An ACL's counters outlast a link that is made again.
		now.Dropped = old.Dropped
		if now.Index == old.Index && now.NetworkID == old.NetworkID {
			now.Before = old.Before
		} else if old.Index != 0 {
			last := counters.OfApp(t.read(old.Index))
			if t.carry(old.NetworkID, last.Since(old.Before)); now.Index == old.Index {
				now.Before = last
			}
		}
	}
	if !slices.Equal(links, t.links[app]) {
		t.putLinks(app, links)
	}
}

func (t *Tally) putLinks(app string, links []counters.Link) {
	if t.changed = true; len(links) == 0 {
		delete(t.links, app)
		counters.Links.Delete(&t.pending, app)
		return
	}
	for _, link := range links {
		t.appOf[link.Name] = app
	}
	t.links[app] = links
	counters.Links.Put(&t.pending, app, links)
}

func (t *Tally) carry(network string, more counters.Counters) {
	t.carried[network], t.changed = t.carried[network].Plus(more), true
	counters.Carried.Put(&t.pending, network, t.carried[network])
}

// SetDrops takes a reading of the ACLs' drops, by link name. A link that the reading lacks keeps its drops.
func (t *Tally) SetDrops(byLink map[string]store.ACLDrops) {
	for name, drops := range byLink {
		app := t.appOf[name]
		for i, link := range t.links[app] {
			if link.Name == name && link.Dropped != drops {
				t.carry(link.NetworkID, counters.OfACL(drops).Since(counters.OfACL(link.Dropped)))
				t.links[app][i].Dropped = drops
				t.putLinks(app, t.links[app])
			}
		}
	}
}

// KeepNetworks forgets the counts of each network that no longer exists.
func (t *Tally) KeepNetworks(exists func(id string) bool) {
	for id := range t.carried {
		if !exists(id) {
			delete(t.carried, id)
			counters.Carried.Delete(&t.pending, id)
			t.changed = true
		}
	}
}

// Commit stores the changes, if there are any. After an error, the next call stores them.
func (t *Tally) Commit() error {
	if !t.changed {
		return nil
	}
	err := t.Publisher.Commit(&t.pending)
	if err == nil {
		t.pending, t.changed = pubsub.Batch{}, false
	}
	return err
}

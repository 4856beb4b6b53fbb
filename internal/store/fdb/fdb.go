// Package fdb stores the forwarding entries of overlays: their peers, and the MACs and addresses behind those.
// They come from feeds, which are streams of JSON lines.
package fdb

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

const (
	entryTopic pubsub.Topic[Entry] = "entries"
	// feedTopic is keyed by the network's ID. Every network that has entries has a Feed here.
	feedTopic pubsub.Topic[Feed] = "feeds"
)

// Entry is a peer, a MAC at a peer, or an address of a MAC.
type Entry = site.FeedEntry

func keyOf(e Entry) string {
	switch {
	case e.IP.IsValid():
		return e.IP.String() + " on " + e.Network
	case e.MAC != config.MAC{}:
		return e.MAC.String() + " on " + e.Network
	}
	return "peer " + e.Peer.String() + " on " + e.Network
}

// Feed describes the last feed for a network.
type Feed struct {
	Complete bool `json:"complete"`
	// Held counts the peers and MACs that only earlier feeds have named.
	Held int `json:"held"`
}

// View follows the store.
type View struct {
	*pubsub.Subscriber
	Entries *pubsub.Table[Entry]
	Feeds   *pubsub.Table[Feed]
}

// Follow returns a view that is filled by its first update.
func Follow(dirs store.Dirs) View {
	s := pubsub.NewSubscriber(dirs.Feeds())
	return View{s, entryTopic.Table(s), feedTopic.Table(s)}
}

func newEditor(dirs store.Dirs) *store.Editor {
	return &store.Editor{Store: dirs.Feeds(), Failure: "cannot store forwarding entries"}
}

// takesEntries reports whether a network may have entries. An invalid one may, as it can be running on its last accepted config.
func takesEntries(n config.Network) bool { return n.Type == config.Overlay || n.Invalid != "" }

// Pruner removes the entries of networks that have left the config.
type Pruner struct {
	dirs  store.Dirs
	store *pubsub.Subscriber
	feeds *pubsub.Table[Feed]
}

// NewPruner returns a Pruner. zedagent prunes after each config and before the next, so that a network never inherits the
// entries of an earlier network with the same ID.
func NewPruner(dirs store.Dirs) *Pruner {
	s := pubsub.NewSubscriber(dirs.Feeds())
	return &Pruner{dirs, s, feedTopic.Table(s)}
}

// ErrUnread means that a system error prevents reading the store.
var ErrUnread = errors.New("cannot read the forwarding entries")

// AddsOverlay reports whether next has a network that could inherit entries which were not pruned.
func AddsOverlay(present, next config.Config) bool {
	known := config.ByID(present.Networks)
	return slices.ContainsFunc(next.Networks, func(n config.Network) bool { return takesEntries(n) && !takesEntries(known[n.ID]) })
}

// Prune removes the entries of networks that are no longer overlays in c. It takes the lock only if there is something to remove.
func (r *Pruner) Prune(ctx context.Context, c config.Config) error {
	if err := r.store.Update().Err(); err != nil {
		return fmt.Errorf("%w: %w", ErrUnread, err)
	}
	gone := maps.Clone(r.feeds.Items())
	for _, n := range c.Networks {
		if takesEntries(n) {
			delete(gone, n.ID)
		}
	}
	if len(gone) == 0 {
		return nil
	}
	return newEditor(r.dirs).Edit(ctx, func(p *pubsub.Publisher, b *pubsub.Batch) error {
		entries, err := entryTopic.Published(p)
		for key, e := range entries {
			if _, isGone := gone[e.Network]; isGone {
				entryTopic.Delete(b, key)
			}
		}
		for id := range gone {
			feedTopic.Delete(b, id)
		}
		return err
	})
}

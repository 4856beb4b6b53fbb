package nim

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"time"

	"golang.org/x/time/rate"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/journal"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/nim/internal/lldp"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

const (
	neighbourTopic pubsub.Topic[status.Neighbour] = store.NeighbourStatus
	// validityTopic has what the next process of nim needs to keep an interface's neighbour.
	validityTopic pubsub.Topic[lldp.Validity] = "neighbour-validity"

	// These bound the events about one interface's neighbour. A change beyond the bound is recorded later, if it lasts.
	neighbourEventBurst, neighbourEventInterval = 16, 10 * time.Minute
)

// lldpWatch publishes the ports' LLDP neighbours, and records their changes as events.
type lldpWatch struct {
	service *service.Service
	monitor *lldp.Monitor
	editor  store.Editor
	// stored and recorded are keyed by interface name.
	stored   map[string]lldp.Heard
	recorded map[string]*recordedNeighbour
}

// recordedNeighbour is what the journal last said of an interface's neighbour.
type recordedNeighbour struct {
	// place is the last neighbour's system, port and VLAN. It stays when the neighbour is lost.
	place  string
	lost   bool
	events *rate.Limiter
}

func newLLDPWatch(s *service.Service) *lldpWatch {
	w := &lldpWatch{
		service: s, editor: store.Editor{Store: s.Dirs.LLDP(), Failure: "store the LLDP neighbours"},
		stored: map[string]lldp.Heard{}, recorded: map[string]*recordedNeighbour{},
	}
	earlier := pubsub.NewSubscriber(s.Dirs.LLDP())
	neighbours, validities, malformed := neighbourTopic.Table(earlier), validityTopic.Table(earlier), store.MalformedLLDP.Table(earlier)
	own := map[string]lldp.Heard{}
	if earlier.Update().Availability != pubsub.NeverPublished {
		w.stored = nil // So the first pass replaces the store's content.
	}
	for name, validity := range validities.Items() {
		h := lldp.Heard{Validity: validity, Malformed: malformed.Items()[name]}
		if neighbour, exists := neighbours.Items()[name]; exists {
			h.Neighbour = &neighbour
			w.recordedFor(name).place = placeOf(h.Neighbour)
		}
		own[name] = h
	}
	wakes := rate.NewLimiter(rate.Every(time.Minute), wakeBurst)
	w.monitor = lldp.NewMonitor(own, func() {
		if wakes.Allow() {
			s.Wake()
		}
	})
	return w
}

func (w *lldpWatch) update(ctx context.Context, topo *topology, links kernel.Links) {
	heard, listenErr := w.monitor.Update(links, lists.Map(topo.ports, func(p *port) *kernel.Link { return links.ByName[p.name] }))
	// The events come first, so whoever sees a neighbour in the status finds its event.
	for _, p := range topo.ports {
		// A member or parent that is no port of the config is reported under the port above it.
		name, link, h := p.Name, links.ByName[p.name], heard[p.name]
		if p.ID == "" && len(p.upper) > 0 {
			name = p.upper[0].Name
		}
		// The loss of the carrier is an event of its own.
		if link != nil && link.Running && (!h.Inherited || len(p.lower) == 0) {
			if entry, changed := w.recordedFor(p.name).change(journal.Object(config.KindPort, name), p.name, h.Neighbour, time.Now()); changed {
				w.service.Record(entry)
			}
		}
	}
	maps.DeleteFunc(w.recorded, func(name string, _ *recordedNeighbour) bool { return links.ByName[name] == nil })
	w.service.WarnOf("lldp-unavailable", listenErr, w.publish(ctx, heard))
}

func (w *lldpWatch) publish(ctx context.Context, heard map[string]lldp.Heard) error {
	// An audit also restores a store that has been damaged.
	if reflect.DeepEqual(heard, w.stored) && (len(heard) == 0 || !w.service.Auditing()) {
		return nil
	}
	neighbours, validities, malformed := map[string]status.Neighbour{}, map[string]lldp.Validity{}, map[string]uint64{}
	for name, h := range heard {
		if malformed[name] = h.Malformed; h.Neighbour != nil {
			neighbours[name] = *h.Neighbour
		}
		if !h.Inherited {
			validities[name] = h.Validity
		}
	}
	err := w.editor.Edit(ctx, func(_ *pubsub.Publisher, b *pubsub.Batch) error {
		neighbourTopic.Replace(b, neighbours)
		validityTopic.Replace(b, validities)
		store.MalformedLLDP.Replace(b, malformed)
		return nil
	})
	if err == nil {
		w.stored = heard
	}
	return err
}

func (w *lldpWatch) recordedFor(name string) *recordedNeighbour {
	w.recorded[name] = cmp.Or(w.recorded[name], &recordedNeighbour{events: rate.NewLimiter(rate.Every(neighbourEventInterval), neighbourEventBurst)})
	return w.recorded[name]
}

// change returns the event, if any, that brings the journal up to date with the neighbour of a link that has a carrier.
func (r *recordedNeighbour) change(object, link string, neighbour *status.Neighbour, now time.Time) (journal.Entry, bool) {
	place, lost := cmp.Or(placeOf(neighbour), r.place), neighbour == nil && r.place != ""
	if place == r.place && lost == r.lost || !r.events.AllowN(now, 1) {
		return journal.Entry{}, false
	}
	entry := journal.Entryf(object, journal.NeighbourChanged, "the LLDP neighbour on %s is now %s; it was %s", link, place, r.place)
	if lost {
		entry = journal.Entryf(object, journal.NeighbourLost, "the LLDP neighbour on %s, %s, is no longer heard", link, place)
	} else if r.place == "" || r.place == place {
		entry = journal.Entryf(object, journal.NeighbourFound, "the LLDP neighbour on %s is %s", link, place)
	}
	r.place, r.lost = place, lost
	return entry, true
}

func placeOf(n *status.Neighbour) string {
	switch {
	case n == nil:
		return ""
	case n.VLAN != 0:
		return fmt.Sprintf("%s port %s in VLAN %d", n.System, n.Port, n.VLAN)
	}
	return n.System + " port " + n.Port
}

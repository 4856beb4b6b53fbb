package counters

import (
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/nodens"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// A reader waits this long, in all, for zedrouter to store the last counts of a link that has just been deleted.
const settleAttempts, settlePause = 50, 20 * time.Millisecond

// Sample has the counters at one moment. It lacks each port and each interface that has no link.
type Sample struct {
	// Ports and Networks are by ID.
	Ports, Networks map[string]Counters
	Interfaces      map[Interface]Counters
}

// Interface identifies an app's interface by the app's ID and [status.Interface.HostInterface].
type Interface struct{ AppID, Link string }

// Reader reads counters. It needs no service to be running, and writes nothing. Only one goroutine may use it.
//
// A network's counters never fall from one of a reader's samples to the next.
type Reader struct {
	dirs       store.Dirs
	subscriber *pubsub.Subscriber
	links      *pubsub.Table[[]Link]
	carried    *pubsub.Table[Counters]
	// seen has the last reading of each app's link, by index.
	seen     map[int]Counters
	networks map[string]networkReading
}

// networkReading is a network's last sum. lost is what earlier sums included, and zedrouter could not read before it was gone.
type networkReading struct{ sum, lost Counters }

// NewReader returns a reader of the node with these directories.
func NewReader(dirs store.Dirs) *Reader {
	s := pubsub.NewSubscriber(dirs.Counters())
	return &Reader{dirs: dirs, subscriber: s, links: Links.Table(s), carried: Carried.Table(s)}
}

// Read returns the counters of a node with this status. Until a service has run in this boot, the sample is empty.
func (r *Reader) Read(n status.Node) (sample Sample, err error) {
	err = nodens.Enter(r.dirs, func() error {
		return kernel.WithConn(func(conn *kernel.Conn) (err error) {
			sample, err = r.read(conn, n)
			return err
		})
	})
	if err != nil && !errors.Is(err, nodens.ErrUnknown) {
		return Sample{}, fmt.Errorf("cannot read the counters: %w", err)
	}
	return sample, nil
}

// linkSource is the part of [kernel.Conn] that a reader needs.
type linkSource interface {
	LinkIndex(name string) (int, error)
	Counters(indexes ...int) (map[int]kernel.LinkCounters, error)
}

func (r *Reader) read(source linkSource, n status.Node) (Sample, error) {
	ports, err := readPorts(source, n.Ports)
	if err != nil {
		return Sample{}, err
	}
	if err := r.readLinks(source); err != nil {
		return Sample{}, err
	}
	sample := Sample{Ports: ports, Networks: map[string]Counters{}, Interfaces: make(map[Interface]Counters, len(r.seen))}
	sums := map[string]Counters{}
	for app, links := range r.links.Items() {
		for _, link := range links {
			if counted, exists := r.seen[link.Index]; exists {
				sample.Interfaces[Interface{app, link.Name}] = counted.Plus(OfACL(link.Dropped))
				sums[link.NetworkID] = sums[link.NetworkID].Plus(counted.excess(link.Before))
			}
		}
	}
	earlier := r.networks
	r.networks = make(map[string]networkReading, len(n.Networks))
	for _, network := range n.Networks {
		last, sum := earlier[network.ID], sums[network.ID].Plus(r.carried.Items()[network.ID])
		now := networkReading{sum: sum, lost: last.lost.Plus(last.sum.excess(sum))}
		r.networks[network.ID], sample.Networks[network.ID] = now, sum.Plus(now.lost)
	}
	return sample, nil
}

func readPorts(source linkSource, ports []status.Port) (map[string]Counters, error) {
	byID := map[string]Counters{}
	for _, port := range ports {
		if port.Interface == "" {
			continue
		}
		var found map[int]kernel.LinkCounters
		index, err := source.LinkIndex(port.Interface)
		if err == nil {
			found, err = source.Counters(index)
		}
		if kernel.IgnoreAbsent(err) != nil {
			return nil, err
		}
		if counted, exists := found[index]; exists {
			byID[port.ID] = ofPort(counted)
		}
	}
	return byID, nil
}

// readLinks updates r.seen. A link that is deleted, but is still in zedrouter's store, keeps its last reading. If the reader has
// no such reading, it waits for zedrouter.
func (r *Reader) readLinks(source linkSource) error {
	for attempt := 1; ; attempt++ {
		if err := r.subscriber.Update().Err(); err != nil {
			return err
		}
		var indexes []int
		for _, links := range r.links.Items() {
			for _, link := range links {
				if link.Index != 0 {
					indexes = append(indexes, link.Index)
				}
			}
		}
		found, err := source.Counters(indexes...)
		if err != nil {
			return err
		}
		seen, complete := make(map[int]Counters, len(indexes)), true
		for _, index := range indexes {
			if counted, exists := found[index]; exists {
				seen[index] = OfApp(counted)
			} else {
				seen[index], exists = r.seen[index]
				complete = complete && exists
			}
		}
		if complete || attempt == settleAttempts || !r.dirs.Counters().PublisherAlive() {
			r.seen = seen
			return nil
		}
		time.Sleep(settlePause)
	}
}

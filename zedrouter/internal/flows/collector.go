package flows

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/wakeup"
	"github.com/holdfast-edge/holdfast/pubsub"
)

const (
	pollInterval = time.Second
	// A slow poll is followed by a longer rest, which bounds the CPU time under a flood. The rest stays well below the time for which the
	// kernel keeps a connection in its sets.
	restPerPoll, longestRest = 10, 5 * time.Second
	// siteRetention is how long a site is kept after the next has replaced it, for the connections of its time that no poll has read yet.
	siteRetention = 2 * time.Second
)

// Collector polls the sources, and writes the flow log. Its goroutine starts with the first site that has flow logging.
type Collector struct {
	store   pubsub.Store
	sources []namedSource
	names   names
	changed wakeup.Signal
	err     atomic.Pointer[error]

	mutex sync.Mutex
	// sites is in the order of time.
	sites []*datedSite
	// stop ends the goroutine, and waits for it.
	stop func()

	// Only the goroutine uses the log, which is nil until it has been read.
	log *log
}

type namedSource struct {
	Source
	name string
}

// New returns a collector without sources.
func New(s pubsub.Store) *Collector {
	return &Collector{store: s, names: newNames(), changed: wakeup.New()}
}

// AddSource adds a source, under a name that is stored with its open records. Call it before [Collector.SetSite].
func (c *Collector) AddSource(name string, s Source) {
	c.sources = append(c.sources, namedSource{s, name})
}

// SetSite gives the collector the site that is about to be applied, and the generation of its config.
func (c *Collector) SetSite(s *site.Site, generation uint64) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if last := len(c.sites) - 1; last >= 0 && c.sites[last].Site == s && c.sites[last].generation == generation {
		return
	}
	now := time.Now()
	c.forgetSitesBefore(now.Add(-longestRest - siteRetention))
	logs := slices.ContainsFunc(s.Networks, func(n *site.Network) bool { return n.Exists() && !n.NoFlowLog })
	c.sites = append(c.sites, &datedSite{Site: s, generation: generation, from: now, logs: logs})
	switch {
	case c.stop != nil:
		c.changed.Notify()
	case logs || len(c.sites) == 1 && exists(c.store): // An earlier process may have left records open.
		ctx, cancel := context.WithCancel(context.Background())
		var running sync.WaitGroup
		running.Go(func() { c.run(ctx) })
		c.stop = func() { cancel(); running.Wait() }
	default:
		c.sites = slices.Delete(c.sites, 0, len(c.sites)-1)
	}
}

// forgetSitesBefore forgets the sites that were replaced before a time.
func (c *Collector) forgetSitesBefore(limit time.Time) {
	for len(c.sites) > 1 && c.sites[1].from.Before(limit) {
		c.sites = slices.Delete(c.sites, 0, 1)
	}
}

// Close polls a last time, and releases the store.
func (c *Collector) Close() {
	if c.stop != nil {
		c.stop()
	}
}

// Err returns why the last poll has failed, or nil.
func (c *Collector) Err() error {
	if err := c.err.Load(); err != nil {
		return fmt.Errorf("the flow log is incomplete: %w", *err)
	}
	return nil
}

func (c *Collector) run(ctx context.Context) {
	for {
		began := time.Now()
		busy, err := c.poll(began)
		if err != nil {
			c.err.Store(&err)
		} else {
			c.err.Store(nil)
		}
		if ctx.Err() != nil {
			c.log.close()
			return
		}
		var due <-chan time.Time
		var changed wakeup.Signal
		if busy || err != nil {
			// The services' other timers also end at whole seconds since the boot, so that the processor wakes once for all.
			rest := min(restPerPoll*time.Since(began), longestRest).Truncate(pollInterval)
			due = time.After(rest + pollInterval - store.SinceBoot()%pollInterval)
		} else {
			changed = c.changed
		}
		select {
		case <-ctx.Done():
		case <-due:
		case <-changed:
		}
	}
}

// poll reads all sources, and commits what has changed. It reports whether another poll is needed.
func (c *Collector) poll(now time.Time) (busy bool, err error) {
	c.mutex.Lock()
	sites := slices.Clone(c.sites)
	c.forgetSitesBefore(now.Add(-siteRetention))
	c.mutex.Unlock()
	if c.log == nil {
		if c.log, err = openLog(c.store, &c.names, sites[0]); err != nil {
			return true, err
		}
	}
	// While the store takes no writes, nothing more is read, so that the changes that wait do not grow.
	if err := c.log.commit(); err != nil {
		return true, err
	}
	newest := sites[len(sites)-1]
	c.log.followSite(newest)
	for _, source := range c.sources {
		p := &sink{log: c.log, source: source.name, sites: sites, now: now}
		if pollErr := source.Poll(p); pollErr == nil {
			c.log.forgetReadings(source.name)
		} else if !errors.Is(pollErr, ErrUnavailable) {
			err = errors.Join(err, pollErr)
		}
	}
	c.log.endSilentDrops(now)
	c.log.addAnswers(c.names.take())
	return newest.logs || len(sites) > 1 || len(c.log.open) > 0, errors.Join(err, c.log.commit())
}

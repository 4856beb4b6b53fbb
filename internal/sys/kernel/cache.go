package kernel

import (
	"sync"

	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// Cache keeps a value for as long as its version stays the same.
type Cache[T any] struct {
	mutex   sync.Mutex
	valid   bool
	version uint64
	value   T
	// reported is false from each new reading of the value until the next call of Changed.
	reported bool
}

// Get returns the cached value. It first calls read if there is no value cached for this version.
func (c *Cache[T]) Get(version uint64, read func() (T, error)) (T, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.valid && c.version == version {
		return c.value, nil
	}
	value, err := read()
	c.value, c.version, c.valid, c.reported = value, version, err == nil, false
	return value, err
}

// Changed implements [reconcile.Tracker] for a driver that reads all its items at once, and embeds their cache.
func (c *Cache[T]) Changed() (names []string, all bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	all, c.reported = !c.reported, true
	return nil, all
}

// Observed has the items of a driver that reads them one by one. Embedded in the driver, it implements
// [reconcile.Tracker]. The reconciler holds on to the Items map, so change the map only within Observe.
type Observed[T reconcile.Item] struct {
	Items   map[string]T
	changed []string
	all     bool
}

// Put adds or replaces an item.
func (o *Observed[T]) Put(item T) {
	if o.Items == nil {
		o.Items = map[string]T{}
	}
	name := item.Name()
	if o.Items[name] = item; !o.all {
		o.changed = append(o.changed, name)
	}
}

// Delete removes an item, if there is one with that name.
func (o *Observed[T]) Delete(name string) {
	if _, exists := o.Items[name]; exists {
		delete(o.Items, name)
		o.changed = append(o.changed, name)
	}
}

// Reset replaces all items.
func (o *Observed[T]) Reset(items map[string]T) { o.Items, o.changed, o.all = items, nil, true }

// Changed implements [reconcile.Tracker].
func (o *Observed[T]) Changed() (names []string, all bool) {
	names, all, o.changed, o.all = o.changed, o.all, nil, false
	return names, all
}

// maxStale bounds the keys that wait to be read again. With more keys than this, everything is listed again.
const maxStale = 1 << 14

// staleKeys collects the keys of objects to read again after events. Its zero value marks all as stale. Any goroutine may use it.
type staleKeys[K comparable] struct {
	mutex sync.Mutex
	// keys is nil if everything is stale.
	keys map[K]bool
}

func (s *staleKeys[K]) add(key K) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if len(s.keys) >= maxStale {
		s.keys = nil
	} else if s.keys != nil {
		s.keys[key] = true
	}
}

func (s *staleKeys[K]) addAll() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.keys = nil
}

func (s *staleKeys[K]) take() (keys map[K]bool, all bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	keys, s.keys = s.keys, map[K]bool{}
	return keys, keys == nil
}

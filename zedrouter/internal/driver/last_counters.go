package driver

import (
	"maps"
	"sync"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

// lastCounters keeps the counters of the links that the link driver deletes. They must be read beforehand: the kernel's event
// for a deleted veth lacks what the link has received, because the other end has counted that.
type lastCounters struct {
	conn    *kernel.Conn
	mutex   sync.Mutex
	byIndex map[int]kernel.LinkCounters
}

// note reads a link's counters, and keeps them. It returns the kept counters if the link has gone.
func (c *lastCounters) note(index int) kernel.LinkCounters {
	found, _ := c.conn.Counters(index) // Without the counters, the link must still be deleted.
	c.mutex.Lock()
	defer c.mutex.Unlock()
	maps.Copy(c.byIndex, found)
	return c.byIndex[index]
}

// LinkCounters returns a link's counters, or its last counters if the link driver has deleted it.
func (d *Drivers) LinkCounters(index int) kernel.LinkCounters { return d.lastCounters.note(index) }

// ForgetCounters drops the last counters of the links that have gone.
func (d *Drivers) ForgetCounters(present kernel.Links) {
	d.lastCounters.mutex.Lock()
	defer d.lastCounters.mutex.Unlock()
	maps.DeleteFunc(d.lastCounters.byIndex, func(index int, _ kernel.LinkCounters) bool { return present.ByIndex[index] == nil })
}

package zedrouter

import (
	"time"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pubsub"
)

const usageInterval = 5 * time.Second

// survey takes note of what the traffic has done.
func (r *router) survey() {
	if r.Sweeping() || r.seen == nil {
		r.seen = r.backend.Seen()
	}
	if r.Sweeping() {
		r.WarnOf("host-sets-not-pruned", r.backend.ForgetUnused())
		r.noteUsage()
	}
	if learnt := r.backend.Learnt(); learnt != nil {
		r.unnoted = &pubsub.Batch{}
		store.Learnt.Replace(r.unnoted, learnt)
	}
	if r.unnoted != nil {
		err := r.Note(r.unnoted)
		if r.WarnOf("learnt-not-stored", err); err == nil {
			r.unnoted = nil
		}
	}
}

// noteUsage publishes, now and then, the figures that only metrics and reports show.
func (r *router) noteUsage() {
	if time.Since(r.usageNoted) < usageInterval {
		return
	}
	r.usageNoted = time.Now()
	usage := store.Usage{FreeAddresses: map[string]int{}}
	usage.Denied, usage.Drops = r.backend.Drops()
	for _, n := range r.site.Networks {
		if n.Routed() && n.Subnet.IsValid() {
			usage.FreeAddresses[n.ID] = freeAddresses(n)
		}
	}
	var b pubsub.Batch
	store.Usages.Put(&b, store.Only, usage)
	r.WarnOf("usage-not-stored", r.Note(&b))
}

func freeAddresses(n *site.Network) int {
	pool, free := n.Allocatable(), n.PoolSize()
	for _, member := range n.Members {
		if pool.Contains(member.Allocation.IP) {
			free--
		}
	}
	return free
}

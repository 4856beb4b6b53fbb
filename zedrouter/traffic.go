package zedrouter

import (
	"cmp"
	"time"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// usageInterval is a little less than the 5 s between an idle service's polls, so that each poll publishes the usage.
const usageInterval = 4500 * time.Millisecond

// readTraffic reads what the datapath has recorded from traffic: seen addresses, addresses of host rules and drop counters.
func (r *router) readTraffic() {
	if r.Sweeping() || r.seen == nil {
		r.seen = r.backend.Seen()
	}
	if r.Sweeping() {
		r.WarnOf("host-sets-not-pruned", r.backend.ForgetUnused())
		r.WarnOf("flow-log-incomplete", r.backend.FlowLogErrors()...)
		r.publishUsage()
	}
	if learnt := r.backend.Learnt(); learnt != nil {
		r.unpublishedLearnt = &pubsub.Batch{}
		store.Learnt.Replace(r.unpublishedLearnt, learnt)
	}
	if r.unpublishedLearnt != nil {
		err := r.Note(r.unpublishedLearnt)
		if r.WarnOf("learnt-not-stored", err); err == nil {
			r.unpublishedLearnt = nil
		}
	}
}

// publishUsage publishes the figures that only metrics and reports show, at most once in usageInterval.
func (r *router) publishUsage() {
	if time.Since(r.usagePublished) < usageInterval {
		return
	}
	r.usagePublished = time.Now()
	usage := store.Usage{FreeAddresses: map[string]int{}}
	usage.Denied, usage.Drops = r.backend.Drops()
	for _, n := range r.site.Networks {
		if n.Routed() && n.Subnet.IsValid() {
			usage.FreeAddresses[n.ID] = freeAddresses(n)
		}
	}
	var b pubsub.Batch
	store.Usages.Put(&b, store.Only, usage)
	if r.tally != nil {
		r.tally.SetDrops(usage.Drops)
		r.tallyErr = cmp.Or(r.tally.Repair(), r.tally.Commit())
	}
	r.WarnOf("usage-not-stored", cmp.Or(r.Note(&b), r.tallyErr))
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

package zedrouter

import (
	"encoding/binary"
	"time"

	"github.com/holdfast-edge/holdfast/internal/layout"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/site"
)

const usageInterval = 5 * time.Second

// noteUsage publishes, now and then, the figures that only metrics show.
func (r *router) noteUsage() {
	if !r.Sweeping() || time.Since(r.usageNoted) < usageInterval {
		return
	}
	r.usageNoted = time.Now()
	usage := layout.Usage{Denied: r.backend.Denied(), FreeAddresses: map[string]int{}}
	for _, n := range r.site.Networks {
		if n.Type == config.Local && n.Subnet.IsValid() {
			usage.FreeAddresses[n.ID] = freeAddresses(n)
		}
	}
	var b pubsub.Batch
	layout.Usages.Put(&b, layout.Only, usage)
	r.WarnOf("usage", r.Note(&b))
}

func freeAddresses(n *site.Network) int {
	pool := n.Allocatable()
	free := int(binary.BigEndian.Uint32(pool.Last.AsSlice())-binary.BigEndian.Uint32(pool.First.AsSlice())) + 1
	if pool.Contains(n.Gateway) {
		free--
	}
	for _, member := range n.Members {
		if pool.Contains(member.Given.IP) {
			free--
		}
	}
	return free
}

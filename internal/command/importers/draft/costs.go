package draft

import (
	"fmt"
	"math"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

// costStep leaves room to put another port between two ports.
const costStep = 10

// SetCosts ranks the ports by the metrics of their IPv4 default routes. A port without one is ranked among the IPv6 default routes.
// A port has one cost for both IP versions, so SetCosts returns a note for each IPv6 default route that loses its rank.
func SetCosts(ports []*Port) (notes []Note) {
	for _, to := range []netip.Prefix{kernel.AnyIPv6, kernel.AnyIPv4} {
		ranked := withDefault(ports, to)
		metrics := slices.Compact(slices.Sorted(slices.Values(lists.Map(ranked, func(p *Port) int { return p.Metrics[to] }))))
		for _, p := range ranked {
			p.Cost = uint8(min(slices.Index(metrics, p.Metrics[to])*costStep, math.MaxUint8))
		}
	}
	ranked := withDefault(ports, kernel.AnyIPv6)
	for _, p := range ranked {
		overtakes := func(o *Port) bool { return o.Metrics[kernel.AnyIPv6] > p.Metrics[kernel.AnyIPv6] && o.Cost <= p.Cost }
		if other, found := lists.Find(ranked, overtakes); found {
			notes = append(notes, Note{Subject: fmt.Sprintf("the preference for %s over %s in IPv6", p.Name, other.Name), Why: "a port has one cost, which follows IPv4"})
		}
	}
	return notes
}

func withDefault(ports []*Port, to netip.Prefix) []*Port {
	return lists.Filter(ports, func(p *Port) bool {
		_, has := p.Metrics[to]
		return has
	})
}

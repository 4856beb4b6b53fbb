package nim

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ledger"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// On a port with adopt, nim's routes displace the equal routes of another program, whose lower metrics would defeat failover. The
// ledger keeps each displaced route, and nim restores the route before it gives the port back.

// displacedEntry returns the ledger's key for a route. The keys of one destination sort by metric.
func displacedEntry(r kernel.Route) ledger.Key {
	return ledger.Key{Kind: ledger.DisplacedRoute, Name: fmt.Sprintf("%s metric %010d via %s", r.To, r.Metric, r.Via), Link: r.Link}
}

// inOrderOfRestoring puts the entries of routes without a next hop first, as another route's next hop may need them.
func inOrderOfRestoring(a, b ledger.Key) int {
	rank := func(key ledger.Key) int {
		return map[bool]int{true: 0, false: 1}[strings.HasSuffix(key.Name, " via "+netip.Addr{}.String())]
	}
	return cmp.Or(rank(a)-rank(b), cmp.Compare(a.Name, b.Name))
}

// isPortRoute reports whether nim has made a route of the main table, or has given it its metric.
func isPortRoute(r kernel.Route) bool {
	return r.Protocol == reserved.PortProtocol || r.Protocol == unix.RTPROT_RA && r.Metric >= reserved.FirstPortMetric
}

// routesToDisplace returns the routes of other programs that can be deleted, in the order in which to delete them. Such a route is on
// an adopted link, where nim has a route with the same destination and next hop. Each destination's routes go from the highest metric
// to the lowest, and only as far as the first route that must stay. Traffic therefore never moves to a route that was a backup.
func routesToDisplace(main []kernel.RouteDetails, adopted map[string]bool) (displaced []kernel.RouteDetails) {
	foreign := lists.Filter(main, func(r kernel.RouteDetails) bool { return !isPortRoute(r.Route) && r.Metric < reserved.FirstPortMetric })
	slices.SortStableFunc(foreign, func(a, b kernel.RouteDetails) int { return cmp.Compare(a.Metric, b.Metric) })
	blocked := map[netip.Prefix]bool{}
	for _, r := range slices.Backward(foreign) {
		replaced := slices.ContainsFunc(main, func(own kernel.RouteDetails) bool {
			return isPortRoute(own.Route) && own.To == r.To && own.Link == r.Link && own.Via == r.Via
		})
		if blocked[r.To] = blocked[r.To] || !replaced || !adopted[r.Link] || !r.Simple() || r.Protocol == unix.RTPROT_KERNEL; !blocked[r.To] {
			displaced = append(displaced, r)
		}
	}
	return displaced
}

// adoptRoutes restores the displaced routes of the links that are no longer adopted, and displaces routes on the adopted links. It
// runs before the reconciler, which may then delete nim's own routes. It returns the ledger entries that are still needed.
func (s *system) adoptRoutes(topo *topology, now hostState) (needed []ledger.Key) {
	adopted, bridged := map[string]bool{}, map[string]bool{}
	for _, p := range topo.ports {
		bridged[p.name] = p.untaggedBridgePort() != nil
		if p.Adopt && p.unavailable == nil {
			adopted[p.name] = true
		}
	}
	entries := s.ledger.Entries(ledger.DisplacedRoute)
	for _, key := range slices.SortedFunc(maps.Keys(entries), inOrderOfRestoring) {
		switch {
		case !s.hasForeignAddress(now, key.Link, strings.Contains(key.Name, ":")):
			// The other program's setup is gone, as after a reboot, so its routes are not wanted back.
		case adopted[key.Link], bridged[key.Link]:
			needed = append(needed, key)
			continue
		default:
			saved, _ := hex.DecodeString(entries[key]) // RestoreRoute refuses a damaged entry.
			s.routeChanged(key, "restored", s.host.RestoreRoute(now.links, key.Link, saved))
		}
		s.ledger.Forget(key)
	}
	if len(adopted) == 0 {
		return needed
	}
	needed = append(needed, s.noteRoutesOfJoiningPorts(topo, now)...)
	// A route whose entry the next pass would forget must stay, and so must the routes with lower metrics that follow it in the list.
	stays := map[netip.Prefix]bool{}
	displaced := lists.Filter(routesToDisplace(s.contestedRoutes(now), adopted), func(r kernel.RouteDetails) bool {
		stays[r.To] = stays[r.To] || !s.hasForeignAddress(now, r.Link, r.To.Addr().Is6())
		return !stays[r.To]
	})
	for _, r := range displaced {
		s.ledger.Note(displacedEntry(r.Route), hex.EncodeToString(r.Saved))
		needed = append(needed, displacedEntry(r.Route))
	}
	if s.ledger.Store() != nil {
		return needed // A route that could not be restored after a crash stays. The error is reported after the pass.
	}
	for _, r := range displaced {
		err := kernel.IgnoreAbsent(s.host.ChangeRoute(now.links, reconcile.Change[kernel.Route]{Have: &r.Route}))
		if s.routeChanged(displacedEntry(r.Route), "replaced by holdfast's", err); err != nil {
			break
		}
	}
	return needed
}

// noteRoutesOfJoiningPorts records the routes of each adopted port whose addresses are about to move to a bridge, because the kernel
// deletes the routes with the addresses.
func (s *system) noteRoutesOfJoiningPorts(topo *topology, now hostState) (noted []ledger.Key) {
	for _, p := range topo.ports {
		if p.link == nil || p.untaggedBridgePort() == nil || !slices.ContainsFunc(now.addresses, func(a kernel.Address) bool { return a.Link == p.name && s.inLedger(foundEntry(a)) }) {
			continue
		}
		routes, err := s.host.FindRouteDetails(now.links, kernel.RouteFilter{Table: unix.RT_TABLE_MAIN, Link: p.link.Index})
		if err != nil {
			s.log.Warnf("another program's routes on %s cannot be recorded: %v", p.name, err)
		}
		for _, r := range routes {
			if !isPortRoute(r.Route) && r.Simple() && r.Protocol != unix.RTPROT_KERNEL {
				s.ledger.Note(displacedEntry(r.Route), hex.EncodeToString(r.Saved))
				noted = append(noted, displacedEntry(r.Route))
			}
		}
	}
	return noted
}

func (s *system) routeChanged(key ledger.Key, outcome string, err error) {
	if err != nil {
		s.log.Warnf("another program's %s cannot be %s: %v", key, outcome, err)
		return
	}
	s.log.Infof("another program's %s is %s", key, outcome)
	s.host.Reread(kernel.RouteSubject)
}

// hasForeignAddress reports whether a link has a global address of one IP version that was there before nim came, or had one that
// nim has moved to a bridge.
func (s *system) hasForeignAddress(now hostState, link string, ipv6 bool) bool {
	for key := range s.ledger.Entries(ledger.FoundAddress) {
		if key.Link == link && strings.Contains(key.Name, ":") == ipv6 {
			return true
		}
	}
	return slices.ContainsFunc(now.addresses, func(a kernel.Address) bool {
		ours := s.inLedger(a.LedgerKey()) || a.FromSLAAC && s.inLedger(slaacEntry(link))
		return a.Link == link && a.Prefix.Addr().Is6() == ipv6 && a.Prefix.Addr().IsGlobalUnicast() && !ours
	})
}

// contestedRoutes lists the main table's routes to the destinations that nim has routes for. It lists them again only after a
// change of the routes that nim follows.
func (s *system) contestedRoutes(now hostState) []kernel.RouteDetails {
	routes, err := s.contested.Get(s.host.Version(kernel.RouteSubject), func() ([]kernel.RouteDetails, error) {
		own := map[netip.Prefix]bool{}
		for _, r := range now.routes {
			own[r.To] = own[r.To] || r.Table == unix.RT_TABLE_MAIN && isPortRoute(r)
		}
		return s.host.FindRouteDetails(now.links, kernel.RouteFilter{Table: unix.RT_TABLE_MAIN, To: func(to netip.Prefix) bool { return own[to] }})
	})
	if err != nil {
		return nil // The routes stay until a later pass can list them.
	}
	return routes
}

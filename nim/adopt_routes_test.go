package nim

import (
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

func TestDisplacingRoutesNeverMovesTrafficToABackup(t *testing.T) {
	type routes = []kernel.RouteDetails
	route := func(protocol int, link, via string, metric int) kernel.RouteDetails {
		return kernel.RouteDetails{Route: kernel.Route{Protocol: protocol, To: kernel.AnyIPv4, Link: link, Via: netip.MustParseAddr(via), Metric: metric}}
	}
	first, backup := route(unix.RTPROT_BOOT, "eth0", "10.0.0.1", 100), route(unix.RTPROT_DHCP, "eth1", "10.1.0.1", 200)
	own := routes{route(reserved.PortProtocol, "eth0", "10.0.0.1", 100_000), route(reserved.PortProtocol, "eth1", "10.1.0.1", 110_000)}
	multipath := first
	multipath.Multipath = true
	for name, c := range map[string]struct {
		main    routes
		metrics []int
	}{
		"the backup goes first":              {routes{first, backup, own[0], own[1]}, []int{200, 100}},
		"the backup has no lease yet":        {routes{first, backup, own[0]}, nil},
		"the first port is not ready":        {routes{first, backup, own[1]}, []int{200}},
		"another next hop":                   {routes{route(unix.RTPROT_BOOT, "eth0", "10.0.0.9", 100), own[0]}, nil},
		"several next hops":                  {routes{multipath, own[0]}, nil},
		"a backup on another program's link": {routes{first, route(unix.RTPROT_BOOT, "wlan0", "10.2.0.1", 600), own[0]}, nil},
		"a port without adopt":               {routes{route(unix.RTPROT_BOOT, "eth2", "10.2.0.1", 5), route(reserved.PortProtocol, "eth2", "10.2.0.1", 100_000)}, nil},
	} {
		displaced := routesToDisplace(c.main, map[string]bool{"eth0": true, "eth1": true})
		if got := lists.Map(displaced, func(r kernel.RouteDetails) int { return r.Metric }); !slices.Equal(got, c.metrics) {
			t.Errorf("%s: the routes with metrics %v are displaced, want %v", name, got, c.metrics)
		}
	}
}

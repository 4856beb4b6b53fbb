package site

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// portStates has what nim can say of the port. Any other word stands for no status.
var portStates = map[string]status.Port{
	"down":    {Up: true},
	"waiting": {Up: true, Carrier: true},
	"lan":     {Up: true, Carrier: true, Addresses: []netip.Prefix{netip.MustParsePrefix("192.0.2.10/24")}},
	"gateway": {Up: true, Carrier: true, Addresses: []netip.Prefix{netip.MustParsePrefix("192.0.2.10/24")}, Gateway: netip.MustParseAddr("192.0.2.1")},
	"leased": {
		Up: true, Carrier: true, Addresses: []netip.Prefix{netip.MustParsePrefix("192.0.2.10/24")},
		Routes: []status.PortRoute{{To: netip.MustParsePrefix("10.60.0.0/16"), Via: netip.MustParseAddr("192.0.2.254"), Leased: true}},
	},
}

// appRoutes returns the destinations that an app is told, and the network's status as far as it is remembered.
func appRoutes(t *testing.T, d *DefaultRoutes, portKeys, networkKeys, state string) (string, status.Network) {
	t.Helper()
	document, err := config.Read("site.yaml", strings.NewReader(fmt.Sprintf(`{version: 1, ports: [{name: eth0, %s}],
  networks: [{name: lan, port: eth0, subnet: 10.1.0.0/24, %s}], apps: [{name: web, interfaces: [{network: lan}]}]}`, portKeys, networkKeys)))
	if err != nil {
		t.Fatal(err)
	}
	ports := map[string]status.Port{}
	if port, known := portStates[state]; known {
		port.Interface = "eth0"
		ports["eth0"] = port
	}
	s := Resolve(Input{Config: document.Config, Allocations: ipam.Allocate(document.Config, ipam.Sources{}), Ports: ports})
	d.Decide(s)
	var told []string
	for _, route := range s.Apps[0].Members[0].AppRoutes() {
		told = append(told, route.To.String())
	}
	var shown status.Network
	for _, r := range s.Networks[0].Routes {
		shown.Routes = append(shown.Routes, status.Route{To: r.To, Withheld: r.Withheld, Instead: r.Instead})
	}
	return strings.Join(told, " "), shown
}

func TestOnlyANetworkWithAWayOutGivesADefaultRoute(t *testing.T) {
	const static, dhcp, dualStack = "addresses: [192.0.2.10/24]", "dhcp: true", `subnet6: "fd00::/64"`
	for _, c := range []struct{ port, network, states, want string }{
		{static, "", "lan", "192.0.2.0/24"},
		{static, "", "unknown", "192.0.2.0/24"},
		{static, "lan_routes: false", "lan", ""},
		{static, "routes: [{to: 192.0.0.0/16, port: eth0}]", "lan", "192.0.0.0/16"},
		{static, "routes: [{to: 0.0.0.0/0, via: 192.0.2.254}]", "lan", "0.0.0.0/0"},
		{static + ", management: true", "", "lan", "0.0.0.0/0"},
		{static + ", gateway: 192.0.2.1", "", "down", "0.0.0.0/0"},
		{static, "", "gateway unknown", "0.0.0.0/0"},
		{dhcp, "", "waiting", "0.0.0.0/0"},
		{dhcp, "", "gateway waiting down unknown", "0.0.0.0/0"},
		{dhcp, "", "gateway lan", "192.0.2.0/24"},
		{dhcp, "", "lan gateway", "0.0.0.0/0"},
		{dhcp, "", "leased waiting down unknown", "10.60.0.0/16 192.0.2.0/24"},
		{dhcp, "", "leased lan", "192.0.2.0/24"},
		{dhcp + ", dhcp_options: {ignore: [gateway]}", "", "waiting", ""},
		{dhcp + ", management: true", dualStack, "gateway", "0.0.0.0/0"},
		{dhcp + ", slaac: true", dualStack, "gateway", "0.0.0.0/0 ::/0"},
		{dhcp + `, addresses: ["2001:db8::10/64"]`, dualStack, "gateway", "0.0.0.0/0 2001:db8::/64"},
	} {
		for _, restarts := range []bool{false, true} {
			d, got := NewDefaultRoutes(nil), ""
			for state := range strings.FieldsSeq(c.states) {
				var shown status.Network
				if got, shown = appRoutes(t, d, c.port, c.network, state); restarts {
					d = NewDefaultRoutes(map[string]status.Network{"lan": shown})
				}
			}
			if got != c.want {
				t.Errorf("port {%s}, network {%s}, after %q, restarts %v: the app is told %q, want %q", c.port, c.network, c.states, restarts, got, c.want)
			}
		}
	}
}

func TestPortThatTurnsToDHCPIsExpectedToGetAGateway(t *testing.T) {
	d := NewDefaultRoutes(nil)
	appRoutes(t, d, "addresses: [192.0.2.10/24]", "", "lan")
	if got, _ := appRoutes(t, d, "dhcp: true", "", "waiting"); got != "0.0.0.0/0" {
		t.Errorf("the app is told %q", got)
	}
}

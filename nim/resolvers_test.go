package nim

import (
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/status"
)

func TestTheResolverFileFollowsHealth(t *testing.T) {
	healthy, degraded := status.Health{State: status.Healthy}, status.Health{State: status.Degraded}
	dead := status.Health{State: status.Unhealthy, Stage: status.StageServer, Avoided: true}
	for name, test := range map[string]struct {
		wan, lte status.Health
		want     string
	}{
		"both work":                     {healthy, healthy, "198.18.0.53, 198.18.1.53"},
		"the first ISP is dead":         {dead, healthy, "198.18.1.53"},
		"only its resolver is dead":     {degraded, healthy, "198.18.1.53 via 198.51.100.1"},
		"the backup is worse than that": {degraded, dead, "198.18.0.53"},
		"both are dead":                 {dead, dead, "198.18.0.53, 198.18.1.53"},
	} {
		topo := &topology{ports: portsOf(t, `
			{name: lte, management: true, cost: 9, addresses: 198.51.100.10/24, gateway: 198.51.100.1, dns: 198.18.1.53},
			{name: wan, management: true, addresses: 192.0.2.10/24, gateway: 192.0.2.1, dns: 198.18.0.53, search: site.example}`)}
		for _, p := range topo.ports {
			p.health = map[string]status.Health{"wan": test.wan, "lte": test.lte}[p.Name]
		}
		choice := topo.chooseResolvers(func(p *port) status.Port {
			return status.Port{Carrier: true, Addresses: p.Addresses, Gateway: p.Gateway, DNS: p.DNS}
		})
		var servers []string
		for _, server := range choice.servers {
			text := server.String()
			if server.via.IsValid() {
				text += " via " + server.via.String()
			}
			servers = append(servers, text)
		}
		if got := strings.Join(servers, ", "); got != test.want || !strings.HasSuffix(choice.file(), "\nsearch site.example\n") {
			t.Errorf("%s: got %s, want %s, in:\n%s", name, got, test.want, choice.file())
		}
	}
}

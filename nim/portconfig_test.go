package nim

import (
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

func TestOnlyWhatCarriesTheProbeMakesAnEarlierConfigWorthTrying(t *testing.T) {
	const site = `version: 1
ports:
- {name: wan, vlan: {parent: trunk, id: 5}, dhcp: true, management: true}
- {name: trunk, bond: {mode: lacp, members: [eth0, eth1]}}
- {name: plant, interface: eth2, mtu: 1400}
networks:
- {name: field, type: switch, port: plant, vlan: 7}
- {name: shared, type: switch, port: trunk, vlan: 8}
`
	management := func(text string) portConfig {
		document, err := config.Read("f", strings.NewReader(text))
		if err != nil {
			t.Fatal(err)
		}
		return portConfigOf(document.Config).management()
	}
	for _, edit := range []struct {
		from, to string
		matters  bool
	}{
		{"id: 5", "id: 6", true},
		{"eth1]", "eth3]", true},
		{"vlan: 8", "vlan: 9", true},
		{"mtu: 1400", "mtu: 1500", false},
		{"vlan: 7", "vlan: 9", false},
	} {
		if same := management(site).samePorts(management(strings.Replace(site, edit.from, edit.to, 1))); same == edit.matters {
			t.Errorf("from %q to %q: the same is %t", edit.from, edit.to, same)
		}
	}
}

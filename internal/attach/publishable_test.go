package attach

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

func TestANetworkPublishesWhatItCan(t *testing.T) {
	everywhere, onPort := config.Publish{Port: 1}, config.Publish{Port: 2, Via: "wan"}
	onLocalhost := config.Publish{Port: 3, Localhost: true, Remote: acl.Loopback}
	four := netip.MustParsePrefix("10.1.0.0/24")
	for name, c := range map[string]struct {
		network config.Network
		want    []config.Publish
	}{
		"local":     {config.Network{Type: config.Local, Port: "wan", Subnet: four}, []config.Publish{{Port: 1, Localhost: true}, onPort, onLocalhost}},
		"isolated":  {config.Network{Type: config.Local, Subnet: four}, []config.Publish{{Port: 1, Localhost: true, Remote: acl.Loopback}, onLocalhost}},
		"IPv6 only": {config.Network{Type: config.Local, Port: "wan"}, []config.Publish{everywhere, onPort}},
		"switch":    {config.Network{Type: config.Switch, Port: "wan", Subnet: four}, nil},
	} {
		if got := PublishableOn(c.network, []config.Publish{everywhere, onPort, onLocalhost}); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

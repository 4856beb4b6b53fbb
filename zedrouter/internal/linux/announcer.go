package linux

import (
	"net/netip"

	"github.com/holdfast-edge/holdfast/internal/proto/advertise"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// holding says which MAC has an address.
type holding struct {
	ip  netip.Addr
	mac config.MAC
}

// announcer corrects apps' neighbour entries when an address passes to another app or to the gateway.
// An announcement goes before the change that it tells of, so that a kill between the two repeats it.
type announcer struct{ advertise.Announcer }

func newAnnouncer() announcer { return announcer{advertise.NewAnnouncer(true)} }

// announce tells all apps of a bridge, or the one app behind a link.
func (a announcer) announce(link int, holdings ...holding) {
	for _, h := range holdings {
		a.Announce(link, h.ip, h.mac)
	}
}

package reach

import (
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Uplinks has one value, in nim's status: the management ports of the config in force, the healthy and cheap first.
const Uplinks pubsub.Topic[[]Uplink] = "uplinks"

// FailedContacts is in zedagent's health store. It has the time since boot at which a request to the controller
// last got no answer, by the name of the port. nim then tests that port at once.
const FailedContacts pubsub.Topic[time.Duration] = "failed-contacts"

// Uplink is a management port.
type Uplink struct {
	Port  status.Port   `json:"port"`
	Proxy *config.Proxy `json:"proxy,omitempty"`
	// Unready is set, to the reason, if the port has no link or no address.
	Unready string `json:"unready,omitempty"`
}

// hostsFileAddresses returns those of a name in the node's hosts file.
func hostsFileAddresses(host string) (addresses []netip.Addr) {
	text, _ := os.ReadFile("/etc/hosts")
	for line := range strings.Lines(string(text)) {
		line, _, _ = strings.Cut(line, "#")
		if fields := strings.Fields(line); len(fields) > 1 && slices.ContainsFunc(fields[1:], func(name string) bool { return strings.EqualFold(name, host) }) {
			if address, err := netip.ParseAddr(fields[0]); err == nil {
				addresses = append(addresses, address)
			}
		}
	}
	return addresses
}

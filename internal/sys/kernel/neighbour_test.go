package kernel_test

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

func TestNeighboursAreAskedForByLinkAndAddress(t *testing.T) {
	withPorts(t, kernel.ZedrouterSubscription, func(h *kernel.Host, links kernel.Links) error {
		err := ip(`neighbour add 10.0.1.1 dev a lladdr 02:00:00:00:00:01 nud permanent
neighbour add fd00:1::1 dev a lladdr 02:00:00:00:00:01 nud stale
neighbour add 10.0.1.3 dev a nud failed
neighbour add 10.0.2.1 dev b lladdr 02:00:00:00:00:02 nud permanent`)
		for address, want := range map[string][2]bool{"10.0.1.1": {true, true}, "fd00:1::1": {true, false}, "10.0.1.3": {}, "10.0.2.1": {}} {
			at := netip.MustParseAddr(address)
			if got := [2]bool{kernel.NeighbourAnswers("a", at), kernel.NeighbourIsStatic("a", at)}; got != want {
				err = errors.Join(err, fmt.Errorf("whether %s answers, and is static: %v", address, got))
			}
		}
		found, listErr := h.FindNeighbours(links.ByName["a"].Index, func(n kernel.Neighbour) bool { return !n.IP.IsMulticast() })
		if len(found) != 3 {
			err = errors.Join(err, fmt.Errorf("the neighbours on a are %v", found))
		}
		return errors.Join(err, listErr)
	})
}

func TestPointToPointLinkIsReadAsItsDaemonSetsIt(t *testing.T) {
	withPorts(t, kernel.NimSubscription, func(h *kernel.Host, _ kernel.Links) error {
		// A tunnel's operational state is UNKNOWN, as is that of a PPP link.
		err := ip(`link add ppp0 type vxlan id 1 dstport 4789
link set ppp0 up
address add 100.64.0.7 peer 100.64.0.1/32 dev ppp0
address add 10.0.1.3/24 dev a
route add default dev ppp0
link set dev b mode dormant state dormant`)
		links, _ := h.Links()
		addresses, _ := h.Addresses()
		has := func(prefix string, secondary bool) bool {
			return slices.ContainsFunc(addresses, func(a kernel.Address) bool { return a.Prefix.String() == prefix && a.Secondary == secondary })
		}
		if err == nil && (!links.ByName["ppp0"].Running || links.ByName["b"].Running || !has("100.64.0.7/32", false) || !has("10.0.1.3/24", true)) {
			err = fmt.Errorf("ppp0 is %+v, b is %+v, and the addresses are %v", links.ByName["ppp0"], links.ByName["b"], addresses)
		}
		return errors.Join(err, expectDefaults(h, links, "ppp0"))
	})
}

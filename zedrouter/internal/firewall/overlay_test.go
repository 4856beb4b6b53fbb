package firewall

import (
	"testing"

	"github.com/holdfast-edge/holdfast/internal/sys/nft"
)

func TestOnlyTheChecksOfPeersGuardTunnels(t *testing.T) {
	vni, peer := []byte{0, 0, 7, 0}, []byte{192, 0, 2, 1}
	for object, want := range map[*nft.Object]bool{
		heardPeers.Element(vni, peer): true, vnis.Element(vni): true, nft.Inet.Chain("input", nil): true,
		peerAddresses.Element(peer): false, nft.Inet.Chain("forward", nil): false,
	} {
		if GuardsTunnels(object.Name()) != want {
			t.Errorf("%s: want %v", object.Name(), want)
		}
	}
}

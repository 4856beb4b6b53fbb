package linux

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/nft"
)

// holding says which MAC has an address.
type holding struct {
	ip  netip.Addr
	mac config.MAC
}

// announcer corrects apps' ARP entries when an address passes to another app or to the gateway.
// An announcement goes before the change that it tells of, so that a kill between the two repeats
// it. If it is lost, the entries time out.
type announcer struct {
	// socket is a packet socket that hears nothing, or -1.
	socket int
}

func newAnnouncer() announcer {
	socket, _ := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	return announcer{socket}
}

func (a announcer) close() { _ = unix.Close(a.socket) }

// announce tells all apps of a bridge, or the one app behind a link.
func (a announcer) announce(link int, holdings ...holding) {
	const request = 1
	for _, h := range holdings {
		arp := slices.Concat(nft.Short(unix.ARPHRD_ETHER), nft.Short(unix.ETH_P_IP), []byte{6, 4}, nft.Short(request),
			h.mac[:], h.ip.AsSlice(), make([]byte, 6), h.ip.AsSlice())
		_ = unix.Sendto(a.socket, arp, 0, &unix.SockaddrLinklayer{
			Protocol: binary.NativeEndian.Uint16(nft.Short(unix.ETH_P_ARP)), Ifindex: link,
			Halen: 6, Addr: [8]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff},
		})
	}
}

// gatewayHolding derives the MAC from the address, so that it holds when a network is replaced.
// Validation keeps apps from such MACs.
func gatewayHolding(gateway netip.Addr) holding {
	ip := gateway.As4()
	return holding{gateway, config.MAC{0x06, 0x68, ip[0], ip[1], ip[2], ip[3]}}
}

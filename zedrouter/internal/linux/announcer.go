package linux

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/mdlayher/ndp"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/advertise"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/nft"
)

// holding says which MAC has an address.
type holding struct {
	ip  netip.Addr
	mac config.MAC
}

// announcer corrects apps' neighbour entries when an address passes to another app or to the gateway.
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
	for _, h := range holdings {
		to := &unix.SockaddrLinklayer{Ifindex: link, Halen: 6, Addr: [8]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}}
		packet, protocol := h.arp(), arpType
		if h.ip.Is6() {
			packet, protocol, to.Addr = h.advertisement(), ipv6.etherType, [8]byte{0x33, 0x33, 0, 0, 0, 1}
		}
		to.Protocol = binary.NativeEndian.Uint16(protocol)
		_ = unix.Sendto(a.socket, packet, 0, to)
	}
}

func (h holding) arp() []byte {
	const request = 1
	return slices.Concat(nft.Short(unix.ARPHRD_ETHER), ipv4.etherType, []byte{6, 4}, nft.Short(request),
		h.mac[:], h.ip.AsSlice(), make([]byte, 6), h.ip.AsSlice())
}

// advertisement always speaks as a router, or a host would drop its routes through that address.
func (h holding) advertisement() []byte {
	return advertise.Discovery(advertise.Router, &ndp.NeighborAdvertisement{
		Router: true, Override: true, TargetAddress: h.ip, Options: []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Target, Addr: h.mac[:]}},
	})
}

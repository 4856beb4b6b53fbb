package advertise

import (
	"encoding/binary"
	"net/netip"

	"github.com/mdlayher/ndp"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/proto/neighbour"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Announcer sends gratuitous ARP and unsolicited neighbour advertisements. If one is lost, the neighbours' entries time out.
type Announcer struct {
	// socket is a packet socket that receives nothing, or -1.
	socket int
	router bool
}

// NewAnnouncer opens a socket in the calling thread's namespace. Set router for an address that may be a gateway, or IPv6
// hosts drop their routes through it.
func NewAnnouncer(router bool) Announcer {
	socket, _ := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	return Announcer{socket, router}
}

// Close releases the socket.
func (a Announcer) Close() { _ = unix.Close(a.socket) }

// Announce tells all hosts on a link which MAC has an address.
func (a Announcer) Announce(link int, address netip.Addr, mac config.MAC) {
	to := config.MAC{0x33, 0x33, 0, 0, 0, 1} // This is the MAC of IPv6's all-nodes group.
	var packet []byte
	if from := address; address.Is4() {
		to, packet, _ = neighbour.Request(mac, address, address) // A gratuitous ARP request cannot fail to be built.
	} else {
		if a.router {
			from = Router
		}
		packet = Discovery(from, &ndp.NeighborAdvertisement{
			Router: a.router, Override: true, TargetAddress: address, Options: []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Target, Addr: mac[:]}},
		})
	}
	sendFrame(a.socket, link, neighbour.EtherType(address), to, packet)
}

func sendFrame(socket, link, etherType int, to config.MAC, packet []byte) {
	address := &unix.SockaddrLinklayer{Protocol: binary.NativeEndian.Uint16(short(etherType)), Ifindex: link, Halen: uint8(len(to))}
	copy(address.Addr[:], to[:])
	_ = unix.Sendto(socket, packet, 0, address)
}

// Discovery returns the IPv6 packet that sends a neighbour discovery message to all nodes.
func Discovery(from netip.Addr, message ndp.Message) []byte {
	payload, _ := ndp.MarshalMessageChecksum(message, from, netip.IPv6LinkLocalAllNodes())
	return neighbour.IPv6Packet(from, netip.IPv6LinkLocalAllNodes(), unix.IPPROTO_ICMPV6, payload)
}

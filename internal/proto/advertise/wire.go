package advertise

import (
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
	"os"
	"syscall"

	"github.com/mdlayher/ndp"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/proto/neighbour"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

const udpHeader = 8

// packetSocket is a packet socket, because only there can a server see which MAC asks, and answer that one alone.
type packetSocket struct {
	io.Closer
	socket syscall.RawConn
	link   int
}

func short(value int) []byte { return binary.BigEndian.AppendUint16(nil, uint16(value)) }

func (w *packetSocket) address(mac config.MAC) *unix.SockaddrLinklayer {
	to := &unix.SockaddrLinklayer{Protocol: binary.NativeEndian.Uint16(short(unix.ETH_P_IPV6)), Ifindex: w.link, Halen: uint8(len(mac))}
	copy(to.Addr[:], mac[:])
	return to
}

func openPacketSocket(link int) (*packetSocket, error) {
	const destination, multicast = 24, 0xff // The offset in an IPv6 header, and the first byte there.
	conn, err := neighbour.Listen(link, "", unix.ETH_P_IPV6, neighbour.Pattern{{Offset: destination, Value: []byte{multicast}}})
	if err != nil {
		return nil, os.NewSyscallError("packet socket", err)
	}
	socket, err := conn.SyscallConn()
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return &packetSocket{conn, socket, link}, nil
}

// packet is an IPv6 packet without extension headers, and with at least a UDP header's length.
type packet struct {
	source   netip.Addr
	protocol byte
	payload  []byte
}

func (p packet) port() uint16 { return binary.BigEndian.Uint16(p.payload[2:]) }

func parsePacket(data []byte) (p packet, whole bool) {
	if len(data) < ipv6.HeaderLen+udpHeader {
		return p, false
	}
	payload := data[ipv6.HeaderLen:min(len(data), ipv6.HeaderLen+max(int(binary.BigEndian.Uint16(data[4:])), udpHeader))]
	return packet{netip.AddrFrom16([16]byte(data[8:24])), data[6], payload}, true
}

// receive returns a size of zero with an error.
func (w *packetSocket) receive(buffer []byte) (from config.MAC, size int, err error) {
	var sender unix.Sockaddr
	if w.socket.Read(func(fd uintptr) bool {
		size, sender, err = unix.Recvfrom(int(fd), buffer, 0)
		return !errors.Is(err, unix.EAGAIN)
	}) != nil {
		return from, 0, os.ErrClosed
	}
	link, isLink := sender.(*unix.SockaddrLinklayer)
	if err != nil || !isLink {
		return from, 0, errors.New("not a request")
	}
	return config.MAC(link.Addr[:len(from)]), size, nil
}

// send may lose packets. A client asks again.
func (w *packetSocket) send(to config.MAC, packets ...[]byte) {
	for _, data := range packets {
		_ = w.socket.Control(func(fd uintptr) { _ = unix.Sendto(int(fd), data, 0, w.address(to)) })
	}
}

// Discovery returns the IPv6 packet that sends a neighbour discovery message to all nodes.
func Discovery(from netip.Addr, message ndp.Message) []byte {
	payload, _ := ndp.MarshalMessageChecksum(message, from, netip.IPv6LinkLocalAllNodes())
	return neighbour.IPv6Packet(from, netip.IPv6LinkLocalAllNodes(), unix.IPPROTO_ICMPV6, payload)
}

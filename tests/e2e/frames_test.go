package e2e

import (
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

const framePayload = "holdfast test frame"

func short(value int) []byte { return binary.BigEndian.AppendUint16(nil, uint16(value)) }

func (s *script) mac(text string) []byte {
	var mac config.MAC
	s.ts.Check(mac.UnmarshalText([]byte(text)))
	return mac[:]
}

// inject APP RECEIVER MAC ADDRESS [mac=MAC] [from=ADDRESS] [vlan=N,...] [arp=yes] [type=HEX] [port=N] [as=KIND] writes a frame
// to an app's eth0, and expects it to be seen on some link of the receiver. The frame is UDP to
// the address, or with arp a reply that claims the from address, or of another Ethernet type.
// In IPv4, as makes it another packet than UDP: see [datagram].
func (s *script) inject(negated bool, args []string) {
	app, err := s.App(args[0])
	s.ts.Check(err)
	source, sourceMAC := app.Interfaces[0].IP, app.Interfaces[0].MAC[:]
	if from := option(args, "from"); from != "" {
		source = netip.MustParseAddr(from)
	}
	if mac := option(args, "mac"); mac != "" {
		sourceMAC = s.mac(mac)
	}
	frame := slices.Concat(s.mac(args[2]), sourceMAC)
	for tag := range strings.FieldsFuncSeq(option(args, "vlan"), func(r rune) bool { return r == ',' }) {
		id, _ := strconv.Atoi(tag)
		frame = slices.Concat(frame, short(unix.ETH_P_8021Q), short(id))
	}
	if to := netip.MustParseAddrPort(args[3]); option(args, "type") != "" {
		kind, _ := strconv.ParseUint(option(args, "type"), 16, 16)
		frame = slices.Concat(frame, short(int(kind)), []byte(framePayload), make([]byte, 32))
	} else if option(args, "arp") != "" {
		frame = slices.Concat(frame, short(unix.ETH_P_ARP), []byte{0, 1, 8, 0, 6, 4, 0, 2},
			sourceMAC, source.AsSlice(), s.mac(args[2]), to.Addr().AsSlice(), []byte(framePayload))
	} else {
		port, _ := strconv.Atoi(cmp.Or(option(args, "port"), "4000"))
		frame = append(frame, datagram(netip.AddrPortFrom(source, uint16(port)), to, option(args, "as"))...)
	}

	var tap int
	s.ts.Check(s.place(args[1]).Do(func() (err error) {
		tap, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, int(binary.NativeEndian.Uint16(short(unix.ETH_P_ALL))))
		return err
	}))
	capture := os.NewFile(uintptr(tap), "capture")
	defer capture.Close()
	s.ts.Check(s.place(args[0]).Do(func() error { return writeFrames(frame) }))
	s.ts.Check(capture.SetDeadline(time.Now().Add(map[bool]time.Duration{true: silence, false: patience}[negated])))
	for buffer := make([]byte, 2000); ; {
		size, err := capture.Read(buffer)
		if seen := strings.Contains(string(buffer[:size]), framePayload); seen || err != nil {
			if seen == negated {
				s.ts.Fatalf("seen by %s: %v", args[1], seen)
			}
			return
		}
	}
}

func writeFrames(frames ...[]byte) error {
	link, err := net.InterfaceByName("eth0")
	if err != nil {
		return err
	}
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	for _, frame := range frames {
		err = cmp.Or(err, unix.Sendto(fd, frame, 0, &unix.SockaddrLinklayer{Ifindex: link.Index}))
	}
	return errors.Join(err, unix.Close(fd))
}

// datagram is an Ethernet type, and an IPv4 or IPv6 packet with UDP, or an IPv4 one of another kind:
// sctp (an INIT), syn-ack, echo-reply, or fragment (the first one of a UDP datagram).
func datagram(source, to netip.AddrPort, kind string) []byte {
	from, ports, protocol := source.Addr(), slices.Concat(short(int(source.Port())), short(int(to.Port()))), byte(unix.IPPROTO_UDP)
	udp := slices.Concat(ports, short(8+len(framePayload)), short(0), []byte(framePayload))
	var flags byte
	switch kind {
	case "fragment":
		const moreFragments = 0x20
		flags, udp = moreFragments, append(udp, make([]byte, -len(udp)&7)...)
	case "echo-reply":
		protocol, udp = unix.IPPROTO_ICMP, slices.Concat(make([]byte, 4), ports, []byte(framePayload+" "))
		copy(udp[2:], checksum(udp))
	case "syn-ack":
		protocol, udp = unix.IPPROTO_TCP, slices.Concat(ports, []byte{0, 0, 0, 1, 0, 0, 0, 1, 0x50, 0x12, 1, 0, 0, 0, 0, 0}, []byte(framePayload+" "))
		copy(udp[16:], checksum(slices.Concat(from.AsSlice(), to.Addr().AsSlice(), short(unix.IPPROTO_TCP), short(len(udp)), udp)))
	case "sctp":
		const unknownParameter = 0x8fff
		size := 4 + len(framePayload)
		protocol, udp = unix.IPPROTO_SCTP, slices.Concat(ports, make([]byte, 8), []byte{1, 0}, short(20+size), []byte{0, 0, 0, 7, 0, 1, 0, 0, 0, 1, 0, 1, 0, 0, 0, 1},
			short(unknownParameter), short(size), []byte(framePayload), make([]byte, -size&3))
		binary.LittleEndian.PutUint32(udp[8:], crc32.Checksum(udp, crc32.MakeTable(crc32.Castagnoli)))
	}
	if from.Is6() {
		// Connection tracking checks it, and IPv6 does not let it be left out.
		copy(udp[6:], checksum(slices.Concat(from.AsSlice(), to.Addr().AsSlice(), short(len(udp)), short(17), udp, make([]byte, len(udp)%2))))
		return slices.Concat(short(unix.ETH_P_IPV6), []byte{0x60, 0, 0, 0}, short(len(udp)), []byte{17, 64}, from.AsSlice(), to.Addr().AsSlice(), udp)
	}
	header := slices.Concat([]byte{0x45, 0}, short(20+len(udp)), []byte{0, 0, flags, 0, 64, protocol, 0, 0}, from.AsSlice(), to.Addr().AsSlice())
	copy(header[10:], checksum(header))
	return slices.Concat(short(unix.ETH_P_IP), header, udp)
}

func checksum(data []byte) []byte {
	sum := 0
	for word := range slices.Chunk(data, 2) {
		sum += int(binary.BigEndian.Uint16(word))
	}
	return short(0xffff - sum%0xffff)
}

// guest APP PATH stands in for a VM: it makes a namespace at PATH whose eth0 has the app's MAC
// and no address, and copies frames between that and the app's tap.
func (s *script) guest(_ bool, args []string) {
	app, err := s.App(args[0])
	s.ts.Check(err)
	vm := lab.Place(s.ts.MkAbs(args[1]))
	s.ts.Check(vm.Create())
	s.ts.Defer(func() { _ = kernel.RemoveNamespace(string(vm)) })
	ends := []*os.File{s.openTap(s.Node, app.Interfaces[0].HostInterface), s.openTap(vm, "eth0")}
	s.ts.Check(vm.Netlink(func(conn *kernel.Conn) error {
		return conn.SetLinkUp("eth0", true, kernel.Bytes(unix.IFLA_ADDRESS, app.Interfaces[0].MAC[:]...))
	}))
	for i, from := range ends {
		go func() {
			for buffer := make([]byte, 65536); ; {
				size, err := from.Read(buffer)
				if err != nil {
					return
				}
				_, _ = ends[1-i].Write(buffer[:size])
			}
		}()
	}
}

func (s *script) openTap(place lab.Place, name string) (tap *os.File) {
	s.ts.Check(place.Do(func() error {
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		request, _ := unix.NewIfreq(name)
		request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
		err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
		tap = os.NewFile(uintptr(fd), name)
		return err
	}))
	s.ts.Defer(func() { _ = tap.Close() })
	return tap
}

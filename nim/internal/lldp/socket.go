package lldp

import (
	"errors"
	"net"
	"time"

	"github.com/mdlayher/packet"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

const (
	// framesPerSecond bounds the frames that are read from one link. The kernel drops the rest.
	framesPerSecond = 100
	// maxFrame is the largest LLDP frame, with its Ethernet header.
	maxFrame, ethernetSize = 1514, 14
)

// nearestBridge is the group address of the LLDP frames that no switch passes on.
var nearestBridge = config.MAC{0x01, 0x80, 0xc2, 0, 0, 0x0e}

// endpoint says where a socket listens: on a link, which may be a member of a bond. Both are indexes.
type endpoint struct{ link, bond int }

// filter passes the untagged frames to [nearestBridge]. A socket on a VLAN's parent also gets the VLAN's frames, which are from
// further away; they show the VLAN's index, or count as another host's. A frame on a bond's member may show the bond's index.
func (e endpoint) filter() []bpf.Instruction {
	return []bpf.Instruction{
		bpf.LoadExtension{Num: bpf.ExtInterfaceIndex},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(e.link), SkipTrue: 1},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: uint32(e.bond), SkipTrue: 7},
		bpf.LoadExtension{Num: bpf.ExtType},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: unix.PACKET_MULTICAST, SkipTrue: 5},
		bpf.LoadAbsolute{Off: 0, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: 0x0180c200, SkipTrue: 3},
		bpf.LoadAbsolute{Off: 4, Size: 2},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: 0x000e, SkipTrue: 1},
		bpf.RetConstant{Val: maxFrame},
		bpf.RetConstant{},
	}
}

// listen calls handle, from another goroutine, for each LLDP frame until the socket is closed. The socket is bound to LLDP's
// EtherType, so the kernel hands it no other traffic. The link's multicast filter passes LLDP for as long as the socket is open.
func listen(e endpoint, handle func(sender config.MAC, payload []byte)) (*packet.Conn, error) {
	filter, err := bpf.Assemble(e.filter())
	if err != nil {
		return nil, err
	}
	conn, err := packet.Listen(&net.Interface{Index: e.link}, packet.Raw, unix.ETH_P_LLDP, &packet.Config{Filter: filter})
	if err != nil {
		return nil, err
	}
	if err := join(conn, e.link); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	go func() {
		reading := rate.NewLimiter(framesPerSecond, framesPerSecond)
		for buffer := make([]byte, maxFrame); ; {
			if !reading.Allow() {
				time.Sleep(100 * time.Millisecond)
			}
			// The kernel reports once that the link is down, and delivers frames again when the link is up.
			size, _, err := conn.ReadFrom(buffer)
			if err != nil && !errors.Is(err, unix.ENETDOWN) {
				return
			}
			if size >= ethernetSize {
				handle(config.MAC(buffer[len(nearestBridge):]), buffer[ethernetSize:size])
			}
		}
	}()
	return conn, nil
}

func join(conn *packet.Conn, link int) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	request := unix.PacketMreq{Ifindex: int32(link), Type: unix.PACKET_MR_MULTICAST, Alen: uint16(len(nearestBridge))}
	copy(request.Address[:], nearestBridge[:])
	controlErr := raw.Control(func(fd uintptr) {
		err = unix.SetsockoptPacketMreq(int(fd), unix.SOL_PACKET, unix.PACKET_ADD_MEMBERSHIP, &request)
	})
	return errors.Join(controlErr, err)
}

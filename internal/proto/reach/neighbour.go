package reach

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/mdlayher/ndp"
	"github.com/mdlayher/packet"
	"github.com/vishvananda/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// The offsets in an ARP packet for IPv4 over Ethernet, and its operations (RFC 826).
const (
	arpOperation, arpSenderMAC, arpSenderIP, arpSize = 6, 8, 14, 28
	arpRequest, arpReply                             = 1, 2
)

// Neighbour asks one gateway for its MAC, by ARP or neighbour discovery. The packets stay on the
// link, so they cost no data. The kernel's own table cannot tell: it trusts an entry for half a minute.
type Neighbour struct {
	// mac is set while the gateway answers, so that the other hosts of the LAN need not hear the question.
	mac atomic.Pointer[net.HardwareAddr]
}

// Ask sends one request, and waits for the reply until ctx ends. On a link without ARP, and for a
// gateway with a static entry, there is nothing to ask and it succeeds.
func (n *Neighbour) Ask(ctx context.Context, w Way, gateway netip.Addr) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	found, err := netlink.LinkByName(w.Link())
	if err != nil {
		return fail(status.StageLink, "interface %s: %w", w.Link(), err)
	}
	link, source := found.Attrs(), w.source(gateway)
	switch {
	case len(link.HardwareAddr) != 6 || link.RawFlags&unix.IFF_NOARP != 0:
		return nil
	case !source.IsValid():
		return fail(status.StageGateway, "it has no address from which to reach gateway %s", gateway)
	case gateway.Is4():
		err = n.askByARP(ctx, link, source, gateway)
	default:
		err = solicit(ctx, link, source, gateway)
	}
	switch {
	case err == nil || kernel.NeighbourIsStatic(link.Name, gateway):
		return nil
	case ctx.Err() != nil:
		return fail(status.StageGateway, "gateway %s does not answer", gateway)
	}
	return fail(status.StageGateway, "ask gateway %s: %w", gateway, cause(err))
}

// closeWith closes a socket when ctx ends, which ends a read. Closing a packet socket waits for the
// kernel's readers, so the caller's result does not wait for that.
func closeWith(ctx context.Context, conn net.PacketConn) {
	context.AfterFunc(ctx, func() { _ = conn.Close() })
}

func (n *Neighbour) askByARP(ctx context.Context, link *netlink.LinkAttrs, source, gateway netip.Addr) error {
	onlyItsReplies, err := bpf.Assemble([]bpf.Instruction{
		bpf.LoadAbsolute{Off: arpOperation, Size: 2},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: arpReply, SkipTrue: 3},
		bpf.LoadAbsolute{Off: arpSenderIP, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: binary.BigEndian.Uint32(gateway.AsSlice()), SkipTrue: 1},
		bpf.RetConstant{Val: arpSize},
		bpf.RetConstant{},
	})
	if err != nil {
		return fmt.Errorf("make the socket filter: %w", err)
	}
	conn, err := packet.Listen(&net.Interface{Index: link.Index, Name: link.Name}, packet.Datagram, unix.ETH_P_ARP, &packet.Config{Filter: onlyItsReplies})
	if err != nil {
		return err
	}
	closeWith(ctx, conn)
	to := net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	if known := n.mac.Swap(nil); known != nil {
		to = *known
	}
	header := []byte{0, unix.ARPHRD_ETHER, unix.ETH_P_IP >> 8, 0, 6, 4, 0, arpRequest}
	request := slices.Concat(header, link.HardwareAddr, source.AsSlice(), make([]byte, 6), gateway.AsSlice())
	if _, err := conn.WriteTo(request, &packet.Addr{HardwareAddr: to}); err != nil {
		return err
	}
	reply := make([]byte, arpSize)
	if _, _, err = conn.ReadFrom(reply); err == nil {
		n.mac.Store(new(net.HardwareAddr(reply[arpSenderMAC:arpSenderIP])))
	}
	return err
}

// solicit sends to the gateway's solicited-node group, which other hosts do not hear.
func solicit(ctx context.Context, link *netlink.LinkAttrs, source, gateway netip.Addr) error {
	group, err := ndp.SolicitedNodeMulticast(gateway)
	if err != nil {
		return err
	}
	request, err := ndp.MarshalMessage(&ndp.NeighborSolicitation{
		TargetAddress: gateway, Options: []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Source, Addr: link.HardwareAddr}},
	})
	if err != nil {
		return err
	}
	raw, err := (&net.ListenConfig{Control: kernel.OnDevice(link.Name)}).ListenPacket(ctx, "ip6:ipv6-icmp", source.String())
	if err != nil {
		return err
	}
	closeWith(ctx, raw)
	conn := ipv6.NewPacketConn(raw)
	var filter ipv6.ICMPFilter
	filter.SetAll(true)
	filter.Accept(ipv6.ICMPTypeNeighborAdvertisement)
	if err := conn.SetICMPFilter(&filter); err != nil {
		return err
	}
	if _, err := conn.WriteTo(request, &ipv6.ControlMessage{HopLimit: ndp.HopLimit, IfIndex: link.Index}, &net.IPAddr{IP: group.AsSlice()}); err != nil {
		return err
	}
	// The target follows eight bytes of header. The options after it are of no interest.
	for reply := make([]byte, 8+net.IPv6len); ; {
		size, _, err := raw.ReadFrom(reply)
		if err != nil || size == len(reply) && netip.AddrFrom16([16]byte(reply[8:])) == gateway {
			return err
		}
	}
}

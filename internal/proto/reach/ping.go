package reach

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"

	"github.com/mdlayher/packet"
	"github.com/vishvananda/netlink"
	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/proto/neighbour"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// Neighbour asks one gateway for its MAC, by ARP or neighbour discovery. The packets stay on the link, so they cost no data.
// The kernel's neighbour table cannot show an outage in time, as it trusts an entry for half a minute.
type Neighbour struct {
	// mac is the gateway's MAC while it answers. Requests are then unicast, so that the LAN's other hosts do not receive them.
	mac atomic.Pointer[config.MAC]
}

// Ask sends one request, and waits for the reply until ctx ends. On a link without ARP, and for a
// gateway with a static entry, there is nothing to ask and it succeeds.
func (n *Neighbour) Ask(ctx context.Context, s Sender, gateway netip.Addr) error {
	found, err := netlink.LinkByName(s.Link())
	if err != nil {
		return fail(status.StageLink, "interface %s: %w", s.Link(), err)
	}
	link, source := found.Attrs(), s.source(gateway)
	switch {
	case len(link.HardwareAddr) != 6 || link.RawFlags&unix.IFF_NOARP != 0:
		return nil
	case !source.IsValid():
		return fail(status.StageGateway, "it has no address from which to reach gateway %s", gateway)
	}
	switch err := n.resolve(ctx, link, source, gateway); {
	case err == nil || kernel.NeighbourIsStatic(link.Name, gateway):
		return nil
	case ctx.Err() != nil:
		return fail(status.StageGateway, "gateway %s does not answer", gateway)
	}
	return fail(status.StageGateway, "ask gateway %s: %w", gateway, cause(err))
}

// resolve sends one ARP request or neighbour solicitation, and waits for the reply until ctx ends.
func (n *Neighbour) resolve(ctx context.Context, link *netlink.LinkAttrs, source, gateway netip.Addr) error {
	to, request, err := neighbour.Request(config.MAC(link.HardwareAddr), source, gateway)
	if err != nil {
		return err
	}
	conn, err := neighbour.Listen(link.Index, link.Name, neighbour.EtherType(gateway), neighbour.ReplyFrom(gateway))
	if err != nil {
		return err
	}
	// Closing the socket ends the read. It is done in the background, as closing a packet socket waits for the kernel's readers.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	if known := n.mac.Swap(nil); known != nil {
		to = *known
	}
	if _, err := conn.WriteTo(request, &packet.Addr{HardwareAddr: to[:]}); err != nil {
		return err
	}
	reply := make([]byte, 64)
	// IPv6 needs no unicast, as other hosts do not receive the gateway's solicited-node group.
	if _, _, err = conn.ReadFrom(reply); err == nil && gateway.Is4() {
		n.mac.Store(new(neighbour.ARPSender(reply)))
	}
	return err
}

// Ping sends one echo request to a host, and waits for the reply until the deadline of ctx.
func (s Sender) Ping(ctx context.Context, host string) error {
	_, err := withAddresses(ctx, s, host, func(ctx context.Context, addresses []netip.Addr) (bool, error) {
		return true, s.ping(ctx, addresses[0])
	}, func(bool) {})
	return err
}

func (s Sender) ping(ctx context.Context, to netip.Addr) error {
	if err := s.checkRoute(to); err != nil {
		return err
	}
	network, request, reply := "ip4:icmp", icmp.Type(ipv4.ICMPTypeEcho), icmp.Type(ipv4.ICMPTypeEchoReply)
	if to.Is6() {
		network, request, reply = "ip6:ipv6-icmp", ipv6.ICMPTypeEchoRequest, ipv6.ICMPTypeEchoReply
	}
	local := ""
	if source := s.source(to); source.IsValid() && !to.IsLinkLocalUnicast() {
		local = source.String()
	}
	conn, err := (&net.ListenConfig{Control: kernel.OnDevice(s.Link())}).ListenPacket(ctx, network, local)
	if err != nil {
		return err
	}
	hangUp := func() { _ = conn.Close() }
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	token := []byte(rand.Text())
	message, _ := (&icmp.Message{Type: request, Body: &icmp.Echo{ID: int(token[0])<<8 | int(token[1]), Data: token}}).Marshal(nil)
	if _, err := conn.WriteTo(message, &net.IPAddr{IP: to.AsSlice()}); err != nil {
		return fmt.Errorf("ping %s: %w", to, cause(err))
	}
	for buffer := make([]byte, 256); ; {
		size, _, err := conn.ReadFrom(buffer)
		if err != nil {
			return fmt.Errorf("%s does not answer a ping", to)
		}
		if answer, err := icmp.ParseMessage(reply.Protocol(), buffer[:size]); err == nil && answer.Type == reply && bytes.HasSuffix(buffer[:size], token) {
			return nil
		}
	}
}

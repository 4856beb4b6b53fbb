package reach

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/netip"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

// Ping sends one echo request to a host, and waits for the reply until the deadline of ctx.
func (w Sender) Ping(ctx context.Context, host string) error {
	_, err := withAddresses(ctx, w, host, func(ctx context.Context, addresses []netip.Addr) (bool, error) {
		return true, w.ping(ctx, addresses[0])
	}, func(bool) {})
	return err
}

func (w Sender) ping(ctx context.Context, to netip.Addr) error {
	if err := w.checkRoute(to); err != nil {
		return err
	}
	network, request, reply := "ip4:icmp", icmp.Type(ipv4.ICMPTypeEcho), icmp.Type(ipv4.ICMPTypeEchoReply)
	if to.Is6() {
		network, request, reply = "ip6:ipv6-icmp", ipv6.ICMPTypeEchoRequest, ipv6.ICMPTypeEchoReply
	}
	local := ""
	if source := w.source(to); source.IsValid() && !to.IsLinkLocalUnicast() {
		local = source.String()
	}
	conn, err := (&net.ListenConfig{Control: kernel.OnDevice(w.Link())}).ListenPacket(ctx, network, local)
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

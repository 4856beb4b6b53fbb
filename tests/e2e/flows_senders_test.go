package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/store/flowlog"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// The part of the test of flows against trace that sends a connection, and knows its packets and bytes.

const (
	// datagramHeader is the size of a UDP header, and of the header of an echo request or reply.
	datagramHeader = 8
	// The header of a SYN from Linux is as large as any other that the test's connections have.
	minTCPHeader, synHeader = 20, 40
)

func (c *flowCase) ipHeader() uint64 {
	if c.dialled.Addr().Is6() {
		return ipv6.HeaderLen
	}
	return ipv4.HeaderLen
}

// send sends the connection and sets c.check. It waits for answers only if trace allows the connection. The socket stays open until ctx ends.
func (c *flowCase) send(ctx context.Context) error {
	switch c.protocol {
	case config.TCP:
		return c.sendStream(ctx)
	case config.UDP:
		conn, err := c.client.place.Dial(ctx, "udp", c.client.address, c.dialled)
		if err != nil {
			return err
		}
		return c.exchange(ctx, conn, func(size int) []byte { return make([]byte, size) }, func(reply []byte) (int, bool) { return len(reply), true })
	}
	return c.sendPings(ctx)
}

// exchange sends datagrams. payloadOf returns the size of a reply's payload, and whether the datagram is a reply.
func (c *flowCase) exchange(ctx context.Context, conn net.Conn, request func(size int) []byte, payloadOf func([]byte) (int, bool)) error {
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	var sent flowlog.Traffic
	c.check = func(got flowlog.Traffic) error {
		if got != sent {
			return fmt.Errorf("the client has counted %+v", sent)
		}
		return nil
	}
	for _, size := range c.sizes {
		if _, err := conn.Write(request(size)); err != nil && !c.refusedByNode(err) {
			return err
		}
		sent.SentPackets, sent.SentBytes = sent.SentPackets+1, sent.SentBytes+c.ipHeader()+datagramHeader+uint64(size)
		for buffer := make([]byte, 2048); c.allowed && sent.ReceivedPackets < sent.SentPackets; {
			count, err := conn.Read(buffer)
			if err != nil {
				return fmt.Errorf("no answer: %w", err)
			}
			if size, isReply := payloadOf(buffer[:count]); isReply {
				sent.ReceivedPackets, sent.ReceivedBytes = sent.ReceivedPackets+1, sent.ReceivedBytes+c.ipHeader()+datagramHeader+uint64(size)
			}
		}
	}
	return nil
}

// refusedByNode is true of the error that a program on the node gets if nftables drops its packet.
func (c *flowCase) refusedByNode(err error) bool { return !c.allowed && errors.Is(err, unix.EPERM) }

func (c *flowCase) sendPings(ctx context.Context) error {
	network, request, reply := "ip4:icmp", icmp.Type(ipv4.ICMPTypeEcho), icmp.Type(ipv4.ICMPTypeEchoReply)
	if c.dialled.Addr().Is6() {
		network, request, reply = "ip6:ipv6-icmp", ipv6.ICMPTypeEchoRequest, ipv6.ICMPTypeEchoReply
	}
	var conn *net.IPConn
	if err := c.client.place.Do(func() (err error) {
		conn, err = net.DialIP(network, &net.IPAddr{IP: c.client.address.Addr().AsSlice()}, &net.IPAddr{IP: c.dialled.Addr().AsSlice()})
		return err
	}); err != nil {
		return err
	}
	return c.exchange(ctx, conn, func(size int) []byte {
		packet, _ := (&icmp.Message{Type: request, Body: &icmp.Echo{ID: c.sizes[0], Data: make([]byte, size)}}).Marshal(nil)
		return packet
	}, func(packet []byte) (int, bool) {
		if c.dialled.Addr().Is4() {
			packet = packet[ipv4.HeaderLen:]
		}
		message, err := icmp.ParseMessage(reply.Protocol(), packet)
		return len(packet) - datagramHeader, err == nil && message.Type == reply
	})
}

// sendStream takes the counts from the client's kernel, which knows of retransmissions.
func (c *flowCase) sendStream(ctx context.Context) error {
	if !c.allowed {
		go func() { _, _ = c.client.place.Dial(ctx, "tcp", c.client.address, c.dialled) }()
		c.check = func(got flowlog.Traffic) error {
			if got.SentPackets == 0 || got != (flowlog.Traffic{SentPackets: got.SentPackets, SentBytes: got.SentPackets * (c.ipHeader() + synHeader)}) {
				return errors.New("the client has sent only SYNs")
			}
			return nil
		}
		return nil
	}
	conn, err := c.client.place.Dial(ctx, "tcp", c.client.address, c.dialled)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	for range c.sizes {
		if _, err := conn.Ask(ctx); err != nil {
			return err
		}
	}
	socket, err := conn.Conn.(*net.TCPConn).SyscallConn()
	c.check = func(got flowlog.Traffic) (err error) {
		var info *unix.TCPInfo
		if closed := socket.Control(func(fd uintptr) { info, err = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO) }); closed != nil || err != nil {
			return errors.Join(closed, err)
		}
		fits := func(bytes, packets, minPayload, maxPayload uint64) bool {
			return minPayload+packets*(c.ipHeader()+minTCPHeader) <= bytes && bytes <= maxPayload+packets*(c.ipHeader()+synHeader)
		}
		// The replies are of one size. The client counts the bytes of a repeated reply only once.
		repeated := (uint64(info.Data_segs_in) - uint64(len(c.sizes))) * info.Bytes_received / uint64(len(c.sizes))
		if got.SentPackets != uint64(info.Segs_out) || got.ReceivedPackets != uint64(info.Segs_in) ||
			!fits(got.SentBytes, got.SentPackets, info.Bytes_sent, info.Bytes_sent) || !fits(got.ReceivedBytes, got.ReceivedPackets, info.Bytes_received, info.Bytes_received+repeated) {
			return fmt.Errorf("the client has sent %d segments with %d bytes of data, and received %d with %d", info.Segs_out, info.Bytes_sent, info.Segs_in, info.Bytes_received)
		}
		return nil
	}
	return err
}

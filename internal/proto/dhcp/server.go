package dhcp

import (
	"context"
	"errors"
	"net"
	"syscall"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/limit/contain"
	"github.com/holdfast-edge/holdfast/internal/limit/quota"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

const (
	// Each client gets this many answers a second, after a burst. Most are broadcasts, which every app has to read.
	answersPerSecond, answerBurst = 10, 50
	// chaddrOffset is where a message has the client's hardware address.
	chaddrOffset = 28
)

// Listen opens the server's socket on an Ethernet link. The kernel drops a request whose client
// hardware address is not the frame's source, so that no client can use up another's answers.
func Listen(link string) (net.PacketConn, error) {
	// A filter reads the UDP header at offset 0, and the Ethernet header at SKF_LL_OFF.
	const chaddr, source = 8 + chaddrOffset, 1<<32 - 0x200000 + 6
	ownAddress := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: source},
		{Code: unix.BPF_MISC | unix.BPF_TAX},
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: chaddr},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_X, Jf: 5},
		{Code: unix.BPF_LD | unix.BPF_H | unix.BPF_ABS, K: source + 4},
		{Code: unix.BPF_MISC | unix.BPF_TAX},
		{Code: unix.BPF_LD | unix.BPF_H | unix.BPF_ABS, K: chaddr + 4},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_X, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0xffff},
		{Code: unix.BPF_RET | unix.BPF_K},
	}
	control := func(network, address string, socket syscall.RawConn) (err error) {
		controlErr := socket.Control(func(fd uintptr) {
			err = unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(ownAddress)), Filter: &ownAddress[0]})
		})
		return errors.Join(err, controlErr, kernel.OnDevice(link)(network, address, socket))
	}
	return (&net.ListenConfig{Control: control}).ListenPacket(context.Background(), "udp4", ":67")
}

// Serve answers on conn, by the terms of the moment, until conn is closed.
func Serve(conn net.PacketConn, terms func() *Terms) {
	rate := quota.Rate[config.MAC]{PerSecond: answersPerSecond, Burst: answerBurst}
	handle := func(message []byte) {
		defer contain.Panic("DHCP")
		if reply, to := terms().respond(message, func(client config.MAC) bool { return rate.Allow(client, time.Now()) }); reply != nil {
			_, _ = conn.WriteTo(reply, to) // The client asks again.
		}
	}
	for buffer := make([]byte, 1500); ; {
		size, _, err := conn.ReadFrom(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		handle(buffer[:size])
	}
}

// respond returns the answer to a message and its destination, or nil. It parses only the messages
// of known clients that admit lets through, so a flood is dropped faster than it can be sent.
func (t *Terms) respond(message []byte, admit func(config.MAC) bool) ([]byte, *net.UDPAddr) {
	if t == nil || len(message) < chaddrOffset+len(config.MAC{}) {
		return nil, nil
	}
	mac := config.MAC(message[chaddrOffset:])
	client, known := t.Clients[mac]
	if !known || !admit(mac) {
		return nil, nil
	}
	request, err := dhcpv4.FromBytes(message)
	if err != nil {
		return nil, nil
	}
	reply := t.answer(request, client)
	if reply == nil {
		return nil, nil
	}
	to := &net.UDPAddr{IP: net.IPv4bcast, Port: dhcpv4.ClientPort}
	if reply.MessageType() == dhcpv4.MessageTypeAck && kernel.AddrOf(request.ClientIPAddr) == client.Address {
		to.IP = request.ClientIPAddr
	}
	return t.encode(request, reply, client), to
}

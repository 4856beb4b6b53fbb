package lab

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os/exec"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

// Place is the path of a network namespace in which the lab runs clients, servers and commands.
type Place string

// Create makes the namespace, with the kernel's defaults in place of this machine's settings.
func (p Place) Create() error {
	if err := kernel.NewNamespace(string(p)); err != nil {
		return err
	}
	return p.Do(func() (err error) {
		for _, scope := range []string{"all", "default"} {
			for _, setting := range []string{"forwarding", "rp_filter", "promote_secondaries"} {
				err = errors.Join(err, kernel.WriteSysctl(kernel.SysctlPath("ipv4", scope, setting), "0"))
			}
		}
		return err
	})
}

// Do runs work in the place, as [kernel.InNamespace] does.
func (p Place) Do(work func() error) error { return kernel.InNamespace(string(p), work) }

// Launcher starts commands in some namespaces. A [Place] is a Launcher.
type Launcher interface{ Start(*exec.Cmd) error }

// Start starts a command in the place.
func (p Place) Start(command *exec.Cmd) error { return p.Do(command.Start) }

// Netlink calls work with a netlink connection in the place's namespace.
func (p Place) Netlink(work func(*kernel.Conn) error) error {
	return p.Do(func() error { return kernel.WithConn(work) })
}

// Answer is what one of the lab's servers replies: its name, and the client's address as it sees it.
type Answer struct {
	Server string
	Client netip.Addr
}

func (a Answer) String() string { return fmt.Sprintf("%s sees %s", a.Server, a.Client) }

// Listen opens a stream socket in the place.
func (p Place) Listen(network, address string) (listener net.Listener, err error) {
	err = p.Do(func() (err error) {
		listener, err = net.Listen(network, address)
		return err
	})
	return listener, err
}

// ServeWeb answers each HTTP request with the [Answer] of a server with that name, until it is closed.
func (p Place) ServeWeb(address, name string) (io.Closer, error) {
	listener, err := p.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, name, "sees", hostOf(r.RemoteAddr))
	})}
	go func() { _ = server.Serve(listener) }()
	return server, nil
}

// Conversation is a connection to one of the lab's servers.
type Conversation struct {
	net.Conn
	replies *bufio.Reader
}

// Dial opens a connection. The local address and port may be zero.
func (p Place) Dial(ctx context.Context, network string, local, remote netip.AddrPort) (c *Conversation, err error) {
	dialer := net.Dialer{LocalAddr: net.TCPAddrFromAddrPort(local), KeepAlive: -1}
	if network == "udp" {
		dialer.LocalAddr = net.UDPAddrFromAddrPort(local)
	}
	err = p.Do(func() error {
		conn, err := dialer.DialContext(ctx, network, remote.String())
		c = &Conversation{conn, bufio.NewReader(conn)}
		return err
	})
	return c, err
}

// Ask makes one request, and waits for its answer until the deadline of ctx.
func (c *Conversation) Ask(ctx context.Context) (Answer, error) {
	deadline, _ := ctx.Deadline()
	if err := c.SetDeadline(deadline); err != nil {
		return Answer{}, err
	}
	if _, err := io.WriteString(c, "GET / HTTP/1.1\r\nHost: lab\r\n\r\n"); err != nil {
		return Answer{}, err
	}
	for {
		line, err := c.replies.ReadString('\n')
		if err != nil {
			return Answer{}, err
		}
		if server, client, found := strings.Cut(strings.TrimSpace(line), " sees "); found {
			address, err := netip.ParseAddr(client)
			return Answer{server, address}, err
		}
	}
}

// Ask makes one request on a new connection.
func (p Place) Ask(ctx context.Context, network string, local, remote netip.AddrPort) (Answer, error) {
	c, err := p.Dial(ctx, network, local, remote)
	if err != nil {
		return Answer{}, err
	}
	defer c.Close()
	return c.Ask(ctx)
}

// Resolve asks a resolver for a name's first IPv4 address.
func (p Place) Resolve(ctx context.Context, resolver netip.Addr, name string) (netip.Addr, error) {
	c, err := p.Dial(ctx, "udp", netip.AddrPort{}, netip.AddrPortFrom(resolver, 53))
	if err != nil {
		return netip.Addr{}, err
	}
	defer c.Close()
	client := dns.Client{Timeout: time.Minute}
	reply, _, err := client.ExchangeWithConnContext(ctx, new(dns.Msg).SetQuestion(dns.Fqdn(name), dns.TypeA), &dns.Conn{Conn: c.Conn})
	if err != nil {
		return netip.Addr{}, err
	}
	for _, record := range reply.Answer {
		if a, isAddress := record.(*dns.A); isAddress {
			return kernel.AddrOf(a.A), nil
		}
	}
	return netip.Addr{}, fmt.Errorf("no address for %s: %s", name, dns.RcodeToString[reply.Rcode])
}

package lease

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"

	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

const (
	firstTimeout = time.Second
	// transmissions, with the timeout doubling each time, make an attempt last 15 s.
	transmissions = 4
)

// Client keeps a lease for one link.
type Client struct {
	link string
	mac  net.HardwareAddr
	wake func()
	stop context.CancelFunc

	mutex sync.Mutex
	lease Lease
	err   error
}

// Start runs a client until ctx ends or it is stopped, and calls wake when [Client.Lease] changes.
// The client goes on with held if that is valid, and else asks for its address again. With
// confirm it renews at once, as the link may now lead to another network.
func Start(ctx context.Context, link string, mac config.MAC, held Lease, confirm bool, wake func()) *Client {
	c := &Client{link: link, mac: mac[:], wake: wake, lease: held}
	ctx, c.stop = context.WithCancel(ctx)
	go c.run(ctx, confirm)
	return c
}

// Stop ends the client. It releases nothing, so that a successor can go on with the lease.
func (c *Client) Stop() { c.stop() }

// Lease returns the last lease, which may have expired, and why the last attempt at one failed.
func (c *Client) Lease() (Lease, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.lease, c.err
}

func (c *Client) run(ctx context.Context, confirm bool) {
	for held, _ := c.Lease(); ; confirm = false {
		if held.Valid() && !confirm && !sleep(ctx, time.Until(held.after(held.Renew))) {
			return
		}
		ask := c.acquire
		if held.Valid() {
			ask = c.renew
		}
		granted, err := ask(ctx, held, confirm)
		switch {
		case err == nil:
			held = granted
		case errors.Is(err, errRefused):
			held = Lease{}
		}
		c.mutex.Lock()
		c.lease, c.err = held, err
		c.mutex.Unlock()
		c.wake()
		if err != nil && !sleep(ctx, firstTimeout) {
			return
		}
	}
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (c *Client) identity() []dhcpv4.Modifier {
	return []dhcpv4.Modifier{
		dhcpv4.WithOption(dhcpv4.OptClientIdentifier(append([]byte{1}, c.mac...))),
		dhcpv4.WithRequestedOptions(dhcpv4.OptionSubnetMask, dhcpv4.OptionRouter, dhcpv4.OptionDomainNameServer, dhcpv4.OptionNTPServers),
	}
}

var timing = []nclient4.ClientOpt{nclient4.WithTimeout(firstTimeout), nclient4.WithRetry(transmissions)}

func (c *Client) acquire(ctx context.Context, last Lease, _ bool) (Lease, error) {
	client, err := nclient4.New(c.link, timing...)
	if err != nil {
		return Lease{}, err
	}
	defer client.Close()
	discover := c.identity()
	if last.Address.IsValid() {
		discover = append(discover, dhcpv4.WithOption(dhcpv4.OptRequestedIPAddress(last.Address.Addr().AsSlice())))
	}
	offer, err := client.DiscoverOffer(ctx, discover...)
	if err != nil {
		return Lease{}, errors.New("no server answers")
	}
	sent := time.Now()
	granted, err := client.RequestFromOffer(ctx, offer, c.identity()...)
	if _, refused := errors.AsType[*nclient4.ErrNak](err); refused {
		return Lease{}, errRefused
	}
	if err != nil {
		return Lease{}, err
	}
	return fromReply(granted.ACK, c.link, sent)
}

// renew asks the server that granted the lease, and any server once that has been silent too long.
func (c *Client) renew(ctx context.Context, held Lease, askAny bool) (Lease, error) {
	server, until := net.IP(held.Server.AsSlice()), held.after(held.Rebind)
	if askAny || !held.Server.IsValid() || time.Now().After(until) {
		server, until = net.IPv4bcast, held.Expires
	}
	ctx, cancel := context.WithDeadline(ctx, until)
	defer cancel()
	conn, err := kernel.ListenUDP(c.link, ":68")
	if err != nil {
		return Lease{}, err
	}
	client, err := nclient4.NewWithConn(conn, c.mac, timing...)
	if err != nil {
		return Lease{}, errors.Join(err, conn.Close())
	}
	defer client.Close()
	request, err := dhcpv4.New(append(c.identity(), dhcpv4.WithHwAddr(c.mac),
		dhcpv4.WithMessageType(dhcpv4.MessageTypeRequest), dhcpv4.WithClientIP(held.Address.Addr().AsSlice()))...)
	if err != nil {
		return Lease{}, err
	}
	sent := time.Now()
	reply, err := client.SendAndRead(ctx, &net.UDPAddr{IP: server, Port: dhcpv4.ServerPort}, request,
		nclient4.IsMessageType(dhcpv4.MessageTypeAck, dhcpv4.MessageTypeNak))
	if err != nil {
		return Lease{}, errors.New("no server answers")
	}
	return fromReply(reply, c.link, sent)
}

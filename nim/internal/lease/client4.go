package lease

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"math"
	"net"
	"net/netip"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/iana"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/proto/neighbour"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

const (
	// requestTransmissions is how often a client asks for an address that was offered, before it starts over.
	requestTransmissions = 3
	// refusalGrace is how long the client waits, after a NAK from another server, for an ACK from the lease's own server.
	refusalGrace = 500 * time.Millisecond
)

// client4 speaks DHCPv4 (RFC 2131).
type client4 struct {
	*Client[Lease]
	// began is when the client began to acquire or to extend a lease, for the secs field.
	began time.Time
	// serverMAC is the MAC of the server or relay which sent the last ACK.
	serverMAC config.MAC
}

func newClient4(c *Client[Lease]) protocol[Lease] { return &client4{Client: c} }

func (c *client4) testNodeOf(l Lease) (testNode, source netip.Addr, isGateway bool) {
	return l.testNode().address, l.Address.Addr(), l.Gateway.IsValid()
}

// message returns a message with a new transaction ID, and with the requested address unless that is invalid.
func (c *client4) message(kind dhcpv4.MessageType, requested netip.Addr) *dhcpv4.DHCPv4 {
	m := &dhcpv4.DHCPv4{
		OpCode: dhcpv4.OpcodeBootRequest, HWType: iana.HWTypeEthernet, ClientHWAddr: c.MAC[:],
		Options: dhcpv4.OptionsFromList(dhcpv4.OptMessageType(kind), dhcpv4.OptClientIdentifier(append([]byte{byte(iana.HWTypeEthernet)}, c.MAC[:]...))),
	}
	_, _ = rand.Read(m.TransactionID[:])
	if requested.IsValid() {
		m.UpdateOption(dhcpv4.OptRequestedIPAddress(requested.AsSlice()))
	}
	if kind == dhcpv4.MessageTypeDecline {
		return m
	}
	// RFC 3442 wants the routes listed before the router, and the library's list would sort them.
	var wanted []byte
	for _, code := range []dhcpv4.OptionCode{
		dhcpv4.OptionSubnetMask, dhcpv4.OptionClasslessStaticRoute, dhcpv4.OptionRouter, dhcpv4.OptionDomainNameServer, dhcpv4.OptionDomainName,
		dhcpv4.OptionInterfaceMTU, dhcpv4.OptionNTPServers, dhcpv4.OptionDNSDomainSearchList, microsoftRoutes,
	} {
		wanted = append(wanted, code.Code())
	}
	m.UpdateOption(dhcpv4.OptGeneric(dhcpv4.OptionParameterRequestList, wanted))
	m.UpdateOption(dhcpv4.OptMaxMessageSize(uint16(min(max(c.MTU, smallestMTU), ethernetMTU))))
	if c.options.Hostname != "" {
		m.UpdateOption(dhcpv4.OptHostName(c.options.Hostname))
	}
	if c.options.VendorClass != "" {
		m.UpdateOption(dhcpv4.OptClassIdentifier(c.options.VendorClass))
	}
	return m
}

func (c *client4) setElapsed(m *dhcpv4.DHCPv4) *dhcpv4.DHCPv4 {
	m.NumSeconds = uint16(min(math.Round(time.Since(c.began).Seconds()), math.MaxUint16))
	return m
}

func broadcast(s *socket, m *dhcpv4.DHCPv4) error {
	source := cmp.Or(kernel.AddrOf(m.ClientIPAddr), netip.IPv4Unspecified())
	return s.sendFrame(neighbour.Broadcast, neighbour.UDPPacket(netip.AddrPortFrom(source, dhcpv4.ClientPort), netip.AddrPortFrom(limitedBroadcast, dhcpv4.ServerPort), m.ToBytes()))
}

// parse is [parseReply4], and notes who sends an ACK.
func (c *client4) parse(data []byte, from net.Addr) *dhcpv4.DHCPv4 {
	reply := parseReply4(data)
	if reply != nil && reply.MessageType() == dhcpv4.MessageTypeAck {
		c.serverMAC = neighbour.SenderMAC(from)
	}
	return reply
}

// answer4 is the outcome of the replies to a REQUEST so far.
type answer4 struct {
	granted Lease
	// refused is set by any NAK, and final by a NAK from the server whose lease was requested.
	refused, final bool
}

// read reads a reply to a REQUEST for a server's lease, and reports whether the reply is final.
func (a *answer4) read(reply *dhcpv4.DHCPv4, server netip.Addr, sent time.Time) bool {
	switch reply.MessageType() {
	case dhcpv4.MessageTypeAck:
		granted, err := readLease(reply, sent)
		if err != nil {
			return false
		}
		granted.Server = cmp.Or(granted.Server, server)
		*a = answer4{granted: granted}
		return true
	case dhcpv4.MessageTypeNak:
		a.refused, a.final = true, cmp.Or(serverOf(reply), server) == server
	}
	return a.final
}

func (c *client4) acquire(ctx context.Context, first bool) (Lease, error) {
	s, err := c.listen(ctx, unix.ETH_P_IP, repliesTo(c.MAC))
	if err != nil {
		return Lease{}, err
	}
	defer s.close()
	if c.began.IsZero() {
		c.began = time.Now()
	}
	search := c.newSearch(ctx, s, first)
	err = search.run()
	switch state := c.State(); {
	case search.granted.Address.IsValid():
		granted := c.accept(search.granted)
		if current := state.Lease; current.SameTerms(granted) && time.Now().Before(current.renewAt()) &&
			current.renewAt().Before(granted.renewAt()) && current.Expires.Before(granted.Expires) {
			return current, nil // So a restart changes nothing in the kernel, not even the address's lifetime.
		}
		return granted, nil
	case first && !search.final && c.prefersInherited(ctx, search.offer):
		return c.accept(state.Lease), nil
	case search.final, search.refused && (state.Unconfirmed || !state.Lease.Valid()):
		if _ = c.drop(ctx, errRefused); !search.offer.Address.IsValid() {
			return Lease{}, errRefused
		}
	case !search.offer.Address.IsValid():
		return Lease{}, err
	}
	return c.request(s, search.offer, search.discover)
}

func (c *client4) accept(granted Lease) Lease {
	granted.Interface, c.began = c.Name, time.Time{}
	return granted
}

// search4 runs the states INIT-REBOOT and SELECTING at the same time. Silence in INIT-REBOOT is ambiguous: the server
// may be down, or may not have granted the address, in which case most servers do not answer.
type search4 struct {
	exchange
	answer4
	discover *dhcpv4.DHCPv4
	// offer is the best one so far.
	offer Lease
	rank  int
	// unusable is what was wrong with the last offer that could not be taken.
	unusable error
}

func (c *client4) newSearch(ctx context.Context, s *socket, first bool) *search4 {
	state := c.State()
	current := state.Lease
	reboot := c.message(dhcpv4.MessageTypeRequest, current.Address.Addr())
	search := &search4{discover: c.message(dhcpv4.MessageTypeDiscover, current.Address.Addr())}
	// headStart is how many transmissions ask only for the remembered address.
	headStart := 0
	if current.Valid() && !state.Unconfirmed {
		headStart = 2
	} else if first && current.Address.IsValid() {
		headStart = 1
	}
	search.socket, search.wait = s, func(n int) time.Duration { return searchBackoff(longestPause, n) }
	search.send = func(n int) (err error) {
		if n == reportSilenceAt {
			c.fail(ctx, cmp.Or(search.unusable, errNoAnswer))
		}
		if n < headStart || current.Valid() {
			err = broadcast(s, c.setElapsed(reboot))
		}
		if n >= headStart && err == nil {
			err = broadcast(s, c.setElapsed(search.discover))
		}
		return err
	}
	search.onPacket = func(data []byte, from net.Addr) bool {
		switch reply := c.parse(data, from); {
		case reply == nil:
		case reply.TransactionID == reboot.TransactionID:
			done := search.read(reply, current.Server, search.sent)
			if now := c.State(); search.refused && (now.Unconfirmed || !now.Lease.Valid()) {
				search.endWithin(refusalGrace)
			}
			return done
		case reply.TransactionID == search.discover.TransactionID && reply.MessageType() == dhcpv4.MessageTypeOffer:
			return c.considerOffer(search, reply)
		}
		return false
	}
	return search
}

// considerOffer keeps an offer if it is the best so far, and reports whether none can be better.
func (c *client4) considerOffer(search *search4, reply *dhcpv4.DHCPv4) bool {
	offer, err := readLease(reply, search.sent)
	if err == nil && !offer.Server.IsValid() {
		err = errors.New("the server's offer lacks a server identifier")
	}
	if err != nil {
		search.unusable = err
		return false
	}
	if rank := c.rankOffer(offer.Server.String(), offer); !search.offer.Address.IsValid() || rank < search.rank {
		search.offer, search.rank = offer, rank
	}
	search.endWithin(offerWindow)
	return search.rank == 0
}

// request runs the state REQUESTING.
func (c *client4) request(s *socket, offer Lease, discover *dhcpv4.DHCPv4) (Lease, error) {
	request := c.message(dhcpv4.MessageTypeRequest, offer.Address.Addr())
	request.TransactionID, request.NumSeconds = discover.TransactionID, discover.NumSeconds
	request.UpdateOption(dhcpv4.OptServerIdentifier(offer.Server.AsSlice()))
	var answer answer4
	e := &exchange{
		socket: s, transmissions: requestTransmissions,
		send: func(int) error { return broadcast(s, request) },
		wait: quickBackoff,
	}
	e.onPacket = func(data []byte, from net.Addr) bool {
		reply := c.parse(data, from)
		return reply != nil && reply.TransactionID == request.TransactionID && answer.read(reply, offer.Server, e.sent)
	}
	if err := e.run(); err != nil || answer.final {
		c.failed.add(offer.Server.String())
		return Lease{}, cmp.Or(err, errRefused)
	}
	return c.accept(answer.granted), nil
}

// extend runs the states RENEWING and REBINDING.
func (c *client4) extend(ctx context.Context, current Lease) (Lease, error) {
	if c.options.NoAddress {
		return c.acquire(ctx, false) // Without the address, the port can ask only as it does after a reboot.
	}
	s, err := c.listen(ctx, unix.ETH_P_IP, repliesTo(c.MAC))
	if err != nil {
		return Lease{}, err
	}
	defer s.close()
	// The kernel routes a renewal to the server. The reply is read from the packet socket, which no
	// reverse path filter affects.
	routed, routedErr := c.sockets().udp(netip.AddrPortFrom(current.Address.Addr(), dhcpv4.ClientPort))
	if routedErr == nil {
		defer func() { _ = routed.Close() }()
	}
	request := c.message(dhcpv4.MessageTypeRequest, netip.Addr{})
	request.ClientIPAddr, c.began = current.Address.Addr().AsSlice(), time.Now()
	var answer answer4
	for _, end := range []time.Time{current.rebindAt(), current.Expires} {
		e := &exchange{socket: s, deadline: end, wait: func(n int) time.Duration { return renewalWait(n, time.Until(end)) }}
		e.send = func(int) error {
			if end.Before(current.Expires) && routedErr == nil && current.Server.IsValid() {
				if _, err := routed.WriteTo(c.setElapsed(request).ToBytes(), net.UDPAddrFromAddrPort(netip.AddrPortFrom(current.Server, dhcpv4.ServerPort))); err == nil {
					return nil
				}
			}
			return broadcast(s, c.setElapsed(request))
		}
		e.onPacket = func(data []byte, from net.Addr) bool {
			reply := c.parse(data, from)
			done := reply != nil && reply.TransactionID == request.TransactionID && answer.read(reply, current.Server, e.sent)
			if answer.refused {
				e.endWithin(refusalGrace)
			}
			return done
		}
		switch err = e.run(); {
		case answer.final:
			return Lease{}, c.drop(ctx, errRefused)
		case err == nil:
			return c.accept(answer.granted), nil
		case answer.refused: // The address is kept while the client looks for another.
			return Lease{}, errRefused
		case !errors.Is(err, errNoAnswer):
			return Lease{}, err
		}
	}
	return Lease{}, errNoAnswer
}

// renewalWait is half the time that is left, and at least a minute (RFC 2131, section 4.4.5). The
// first waits are shorter, so that one lost packet does not cost hours.
func renewalWait(n int, left time.Duration) time.Duration {
	const quick = 4
	if n < quick {
		return Backoff(2*time.Second, time.Minute, n)
	}
	return jitter(max(left/2, time.Minute))
}

func (c *client4) decline(ctx context.Context, granted Lease) {
	c.failed.declined(granted.Server.String())
	s, err := c.listen(ctx, unix.ETH_P_IP)
	if err != nil {
		return
	}
	defer s.close()
	decline := c.message(dhcpv4.MessageTypeDecline, granted.Address.Addr())
	if granted.Server.IsValid() {
		decline.UpdateOption(dhcpv4.OptServerIdentifier(granted.Server.AsSlice()))
	}
	_ = broadcast(s, decline) // If the DECLINE is lost, the address is offered and declined again.
}

// prefersInherited reports whether the client keeps the lease that it started with, in spite of an offer of another address. A
// server that has lost its records makes such offers.
//
// The test node must answer, and there may be at most one sign of another LAN: an unconfirmed lease, an unknown test node MAC, or an offer
// in another subnet. The answer alone is no proof, since LANs share gateway addresses and a router has one MAC on all its VLANs.
func (c *client4) prefersInherited(ctx context.Context, offer Lease) bool {
	was := c.inherited
	if !was.Lease.Valid() || !offer.Address.IsValid() || offer.Address.Addr() == was.Lease.Address.Addr() {
		return false
	}
	hints := 0
	for _, hint := range []bool{was.Unconfirmed, was.testNode.mac == config.MAC{}, offer.Address.Masked() != was.Lease.Address.Masked()} {
		if hint {
			hints++
		}
	}
	return hints <= 1 && c.askTestNode(ctx, was) != config.MAC{}
}

func (c *client4) mayProxy(ctx context.Context, granted Lease, mac config.MAC) bool {
	if granted.Server == granted.Address.Addr() {
		return false
	}
	if mac == c.serverMAC || !granted.Gateway.IsValid() {
		return mac == c.serverMAC
	}
	found, _ := c.resolve(ctx, netip.Addr{}, host{granted.Gateway, mac}) // A link that fails gives no answer.
	return found == mac
}

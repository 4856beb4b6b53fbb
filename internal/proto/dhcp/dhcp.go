// Package dhcp is the DHCP server of one network. It gives each known MAC its allocated address,
// and so has no state to lose.
package dhcp

import (
	"net/netip"
	"sync"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Terms is what a server hands out to its clients.
type Terms struct {
	// Server is the server's address, with the subnet's length.
	Server   netip.Prefix
	Lease    time.Duration
	DNS, NTP []netip.Addr
	Domain   string
	MTU      int
	Clients  map[config.MAC]Client

	// incomplete has the addresses of the clients whose incomplete leases have been logged.
	incomplete sync.Map
}

// Client is what is particular to one client.
type Client struct {
	Address  netip.Addr
	Hostname string
	// Routes is without the default route, which goes to Router if there is one.
	Routes []Route
	Router netip.Addr
}

// Route is a static route for a client.
type Route struct {
	To  netip.Prefix
	Via netip.Addr
}

func (t *Terms) answer(request *dhcpv4.DHCPv4, client Client) *dhcpv4.DHCPv4 {
	if request.OpCode != dhcpv4.OpcodeBootRequest || len(request.ClientHWAddr) != len(config.MAC{}) {
		return nil
	}
	if chosen := request.ServerIdentifier(); chosen != nil && kernel.AddrOf(chosen) != t.Server.Addr() {
		return nil
	}
	reply, err := dhcpv4.NewReplyFromRequest(request, dhcpv4.WithOption(dhcpv4.OptServerIdentifier(t.Server.Addr().AsSlice())))
	if err != nil {
		return nil
	}
	claimed := request.RequestedIPAddress()
	if claimed == nil {
		claimed = request.ClientIPAddr
	}
	kind, rightAddress := dhcpv4.MessageTypeAck, kernel.AddrOf(claimed) == client.Address
	switch asked := request.MessageType(); {
	case asked == dhcpv4.MessageTypeDiscover:
		kind = dhcpv4.MessageTypeOffer
	case asked == dhcpv4.MessageTypeRequest && !rightAddress:
		reply.UpdateOption(dhcpv4.OptMessageType(dhcpv4.MessageTypeNak))
		return reply
	case asked != dhcpv4.MessageTypeRequest && (asked != dhcpv4.MessageTypeInform || !rightAddress):
		return nil
	}
	reply.UpdateOption(dhcpv4.OptMessageType(kind))
	if request.MessageType() != dhcpv4.MessageTypeInform {
		reply.YourIPAddr = client.Address.AsSlice()
		reply.UpdateOption(dhcpv4.OptIPAddressLeaseTime(t.Lease))
	}
	t.addAddressing(reply, client)
	return reply
}

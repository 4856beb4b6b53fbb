// Package dhcp is the DHCP server of one network. It gives each known MAC its allocated address,
// and so has no state to lose.
package dhcp

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/rfc1035label"

	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Terms is what a server tells its clients.
type Terms struct {
	// Server is the server's address, with the subnet's length.
	Server   netip.Prefix
	Lease    time.Duration
	DNS, NTP []netip.Addr
	Domain   string
	MTU      int
	Clients  map[config.MAC]Client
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
	t.addOptions(reply, client)
	return reply
}

func (t *Terms) addOptions(reply *dhcpv4.DHCPv4, client Client) {
	reply.UpdateOption(dhcpv4.OptSubnetMask(net.CIDRMask(t.Server.Bits(), 32)))
	if len(t.DNS) > 0 {
		reply.UpdateOption(dhcpv4.OptDNS(ips(t.DNS)...))
	}
	if client.Router.IsValid() {
		reply.UpdateOption(dhcpv4.OptRouter(client.Router.AsSlice()))
	}
	if len(client.Routes) > 0 {
		reply.UpdateOption(dhcpv4.OptClasslessStaticRoute(client.classlessRoutes()...))
	}
	if len(t.NTP) > 0 {
		reply.UpdateOption(dhcpv4.OptNTPServers(ips(t.NTP)...))
	}
	if t.Domain != "" {
		reply.UpdateOption(dhcpv4.OptDomainName(t.Domain))
		reply.UpdateOption(dhcpv4.OptDomainSearch(&rfc1035label.Labels{Labels: []string{t.Domain}}))
	}
	if t.MTU != 0 {
		reply.UpdateOption(dhcpv4.OptGeneric(dhcpv4.OptionInterfaceMTU, binary.BigEndian.AppendUint16(nil, uint16(t.MTU))))
	}
	if client.Hostname != "" {
		reply.UpdateOption(dhcpv4.OptHostName(client.Hostname))
	}
}

// classlessRoutes has the default route too, as a client that takes them ignores the router option.
func (c Client) classlessRoutes() (routes []*dhcpv4.Route) {
	for _, route := range append(slices.Clip(c.Routes), Route{kernel.Anywhere, c.Router}) {
		if route.Via.IsValid() {
			to := &net.IPNet{IP: route.To.Addr().AsSlice(), Mask: net.CIDRMask(route.To.Bits(), 32)}
			routes = append(routes, &dhcpv4.Route{Dest: to, Router: route.Via.AsSlice()})
		}
	}
	return routes
}

func ips(addresses []netip.Addr) []net.IP {
	list := make([]net.IP, len(addresses))
	for i, address := range addresses {
		list[i] = address.AsSlice()
	}
	return list
}

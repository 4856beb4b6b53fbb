package dhcp

import (
	"cmp"
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/rfc1035label"
	"github.com/sirupsen/logrus"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

const (
	ethernetMTU = 1500
	// usedServers is how many resolvers glibc uses. Further servers are the first to give way in a full reply.
	usedServers = 3
)

// encode returns a reply with its own options and as many of the client's as fit.
func (t *Terms) encode(request, reply *dhcpv4.DHCPv4, client Client) []byte {
	var entries, wishes []entry
	for _, code := range []dhcpv4.OptionCode{
		dhcpv4.OptionDHCPMessageType, dhcpv4.OptionServerIdentifier, dhcpv4.OptionIPAddressLeaseTime, dhcpv4.OptionSubnetMask,
		dhcpv4.OptionRouter, dhcpv4.OptionClientIdentifier, dhcpv4.OptionRelayAgentInformation,
	} {
		if value := reply.Options.Get(code); value != nil {
			entries = append(entries, entry{code, value})
		}
	}
	if reply.MessageType() != dhcpv4.MessageTypeNak {
		wishes = t.settings(client)
	}
	header, linkSize := reply.ToBytes(), cmp.Or(t.MTU, ethernetMTU)
	// A client that names no size gets a long reply rather than an incomplete one. dhclient is such a client, and takes it.
	sizes := []int{smallestDatagram, linkSize}
	if stated, err := request.MaxMessageSize(); err == nil {
		sizes = []int{min(max(int(stated), smallestDatagram), linkSize)}
	}
	for _, size := range sizes {
		if message := pack(header, slices.Concat(entries, wishes), size-ipAndUDPHeaders); message != nil {
			return message
		}
	}
	asked := func(e entry) bool { return request.IsOptionRequested(e.code) }
	entries = slices.Concat(entries, only(wishes, asked), slices.DeleteFunc(wishes, asked))
	size := slices.Max(sizes)
	message, omitted := packMost(header, entries, size-ipAndUDPHeaders)
	if missed := only(omitted, asked); len(missed) > 0 {
		if _, logged := t.incomplete.LoadOrStore(client.Address, true); !logged {
			logrus.Warnf("the DHCP client at %s takes only %d bytes, so its lease lacks %d of the routes, servers and names that it asks for", client.Address, size, len(missed))
		}
	}
	return message
}

func only(entries []entry, keep func(entry) bool) []entry {
	return slices.DeleteFunc(slices.Clone(entries), func(e entry) bool { return !keep(e) })
}

// addAddressing adds the options without which a lease is of no use.
func (t *Terms) addAddressing(reply *dhcpv4.DHCPv4, client Client) {
	reply.UpdateOption(dhcpv4.OptSubnetMask(net.CIDRMask(t.Server.Bits(), 32)))
	if client.Router.IsValid() {
		reply.UpdateOption(dhcpv4.OptRouter(client.Router.AsSlice()))
	}
}

// settings returns all else that a client is told, the most important first.
func (t *Terms) settings(client Client) (entries []entry) {
	add := func(wanted bool, code dhcpv4.OptionCode, value []byte) {
		if wanted {
			entries = append(entries, entry{code, value})
		}
	}
	addServers := func(code dhcpv4.OptionCode, servers []netip.Addr) {
		for _, server := range servers {
			add(true, code, server.AsSlice())
		}
	}
	dns, ntp := min(len(t.DNS), usedServers), min(len(t.NTP), usedServers)
	add(t.MTU != 0, dhcpv4.OptionInterfaceMTU, binary.BigEndian.AppendUint16(nil, uint16(t.MTU)))
	addServers(dhcpv4.OptionDomainNameServer, t.DNS[:dns])
	addServers(dhcpv4.OptionNTPServers, t.NTP[:ntp])
	add(t.Domain != "", dhcpv4.OptionDomainName, []byte(t.Domain))
	for _, route := range client.classlessRoutes() {
		to := &net.IPNet{IP: route.To.Addr().AsSlice(), Mask: net.CIDRMask(route.To.Bits(), 32)}
		add(true, dhcpv4.OptionClasslessStaticRoute, dhcpv4.Routes{{Dest: to, Router: route.Via.AsSlice()}}.ToBytes())
	}
	add(client.Hostname != "", dhcpv4.OptionHostName, []byte(client.Hostname))
	add(t.Domain != "", dhcpv4.OptionDNSDomainSearchList, (&rfc1035label.Labels{Labels: []string{t.Domain}}).ToBytes())
	addServers(dhcpv4.OptionDomainNameServer, t.DNS[dns:])
	addServers(dhcpv4.OptionNTPServers, t.NTP[ntp:])
	return entries
}

// classlessRoutes begins with the default route, as a client that takes them ignores the router
// option. It ends with those that have the default's next hop, which a client misses least.
func (c Client) classlessRoutes() (routes []Route) {
	if len(c.Routes) > 0 && c.Router.IsValid() {
		routes = append(routes, Route{kernel.AnyIPv4, c.Router})
	}
	for _, likeDefault := range []bool{false, true} {
		for _, route := range c.Routes {
			if route.Via.IsValid() && (route.Via == c.Router) == likeDefault {
				routes = append(routes, route)
			}
		}
	}
	return routes
}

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

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

const (
	ethernetMTU = 1500
	// usedServers is how many resolvers glibc uses. Further servers are the first to be left out of a full reply.
	usedServers = 3
)

// encode returns the bytes of a reply, with its essential options and as many optional ones as fit.
func (t *Terms) encode(request, reply *dhcpv4.DHCPv4, client Client) []byte {
	var entries, optional []entry
	for _, code := range []dhcpv4.OptionCode{
		dhcpv4.OptionDHCPMessageType, dhcpv4.OptionServerIdentifier, dhcpv4.OptionIPAddressLeaseTime, dhcpv4.OptionSubnetMask,
		dhcpv4.OptionRouter, dhcpv4.OptionClientIdentifier, dhcpv4.OptionRelayAgentInformation,
	} {
		if value := reply.Options.Get(code); value != nil {
			entries = append(entries, entry{code, value})
		}
	}
	if reply.MessageType() != dhcpv4.MessageTypeNak {
		optional = t.optionalEntries(client)
	}
	header, linkSize := reply.ToBytes(), cmp.Or(t.MTU, ethernetMTU)
	// A client that states no maximum message size, such as dhclient, gets a long reply rather than an incomplete one.
	sizes := []int{smallestDatagram, linkSize}
	if stated, err := request.MaxMessageSize(); err == nil {
		sizes = []int{min(max(int(stated), smallestDatagram), linkSize)}
	}
	for _, size := range sizes {
		if message := pack(header, slices.Concat(entries, optional), size-ipAndUDPHeaders); message != nil {
			return message
		}
	}
	asked := func(e entry) bool { return request.IsOptionRequested(e.code) }
	entries = slices.Concat(entries, lists.Filter(optional, asked), slices.DeleteFunc(optional, asked))
	size := slices.Max(sizes)
	message, omitted := packMost(header, entries, size-ipAndUDPHeaders)
	if missed := lists.Filter(omitted, asked); len(missed) > 0 {
		if _, logged := t.warned.LoadOrStore(client.Address, true); !logged {
			logrus.Warnf("the DHCP client at %s takes only %d bytes, so its lease lacks %d of the routes, servers and names that it asks for", client.Address, size, len(missed))
		}
	}
	return message
}

// optionalEntries returns the options that a lease can do without, the most important first.
func (t *Terms) optionalEntries(client Client) (entries []entry) {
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

// classlessRoutes returns the routes of option 121. The default route is first, because a client that uses this option
// ignores the router option. Routes through the default gateway are last, because leaving them out does the least harm.
func (c Client) classlessRoutes() (routes []Route) {
	if len(c.Routes) > 0 && c.Router.IsValid() {
		routes = append(routes, Route{kernel.AnyIPv4, c.Router})
	}
	for _, likeDefault := range []bool{false, true} {
		routes = append(routes, lists.Filter(c.Routes, func(r Route) bool { return r.Via.IsValid() && (r.Via == c.Router) == likeDefault })...)
	}
	return routes
}

const (
	// These are the offsets of the fields that can hold options. The options field follows the magic cookie.
	snameOffset, fileOffset, fileEnd, optionsOffset = 44, 108, 236, 240
	// smallestDatagram is the size of IP datagram that every client must accept. It includes ipAndUDPHeaders.
	smallestDatagram, ipAndUDPHeaders = 576, 28
	// bootpSize is the length to which a shorter message is padded.
	bootpSize = 300
	// maxValue is the longest value of one instance of an option, and optionHeader the size of its code and length.
	maxValue, optionHeader = 255, 2
)

// entry is an option's value, or one address or route of an option that is a list.
type entry struct {
	code  dhcpv4.OptionCode
	value []byte
}

// field is a part of a message that holds options.
type field struct {
	data []byte
	// size is the capacity, less one byte for the end option.
	size int
}

func (f *field) room() int { return min(f.size-len(f.data)-optionHeader, maxValue) }

func (f *field) put(code dhcpv4.OptionCode, value []byte) {
	f.data = append(append(f.data, code.Code(), byte(len(value))), value...)
}

func (f *field) ended() []byte { return append(f.data, dhcpv4.OptionEnd.Code()) }

// pack returns the message with all these entries, or nil if they do not fit the size. It overloads the
// file and sname fields with options only if it must (RFC 2131, section 4.1).
func pack(header []byte, entries []entry, size int) []byte {
	message := slices.Clone(header[:optionsOffset])
	options := &field{size: size - optionsOffset - 1}
	if !fill(entries, options) {
		const overloadOption, fileAndSname = optionHeader + 1, 3
		options = &field{size: options.size - overloadOption}
		file, sname := &field{size: fileEnd - fileOffset - 1}, &field{size: fileOffset - snameOffset - 1}
		if !fill(entries, options, file, sname) {
			return nil
		}
		options.put(dhcpv4.OptionOptionOverload, []byte{fileAndSname})
		copy(message[fileOffset:], file.ended())
		copy(message[snameOffset:], sname.ended())
	}
	message = append(message, options.ended()...)
	return append(message, make([]byte, max(bootpSize-len(message), 0))...)
}

// fill puts each option in the first field with room for all of it, then the routes in the rest, and reports whether all fit.
func fill(entries []entry, fields ...*field) bool {
	var options, routes []entry
	for _, e := range entries {
		switch i := slices.IndexFunc(options, func(o entry) bool { return o.code == e.code }); {
		case e.code == dhcpv4.OptionClasslessStaticRoute:
			routes = append(routes, e)
		case i >= 0:
			options[i].value = slices.Concat(options[i].value, e.value)
		default:
			options = append(options, e)
		}
	}
	for _, option := range options {
		i := slices.IndexFunc(fields, func(f *field) bool { return len(option.value) <= f.room() })
		if i < 0 {
			return false
		}
		fields[i].put(option.code, option.value)
	}
	// Split only between routes. RFC 3396 allows a split anywhere, but systemd-networkd parses each instance separately.
	for len(routes) > 0 && len(fields) > 0 {
		var value []byte
		for len(routes) > 0 && len(value)+len(routes[0].value) <= fields[0].room() {
			value, routes = append(value, routes[0].value...), routes[1:]
		}
		if value == nil {
			fields = fields[1:]
		} else {
			fields[0].put(dhcpv4.OptionClasslessStaticRoute, value)
		}
	}
	return len(routes) == 0
}

// packMost packs the entries in order, and leaves out each one that no longer fits.
func packMost(header []byte, entries []entry, size int) (message []byte, omitted []entry) {
	var kept []entry
	for _, e := range entries {
		if longer := pack(header, append(kept, e), size); longer != nil {
			message, kept = longer, append(kept, e)
		} else {
			omitted = append(omitted, e)
		}
	}
	return message, omitted
}

package advertise

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"time"

	"github.com/insomniacslk/dhcp/rfc1035label"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/proto/neighbour"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Router advertisements are encoded here, because package ndp fails on an option of 256 bytes or more,
// such as a long search domain.

// The types of option, from RFC 4861, 4191 and 8106.
const (
	sourceAddressOption = 1
	prefixOption        = 3
	mtuOption           = 5
	routeOption         = 24
	resolverOption      = 25
	domainOption        = 31
)

const (
	// minimumMTU is what every IPv6 link carries. Neighbour discovery must not be fragmented (RFC 6980).
	minimumMTU = 1280
	// resolversPerOption keeps an option under 256 bytes, for the clients that cannot read a longer one.
	resolversPerOption = 15
)

// item is a prefix, route, resolver or search domain, which an advertisement carries with a lifetime.
type item struct {
	// Option is the type of the option that carries the item.
	Option byte `json:"option"`
	// Prefix is the subnet or a route's destination.
	Prefix   netip.Prefix `json:"prefix,omitzero"`
	Resolver netip.Addr   `json:"resolver,omitzero"`
	Domain   string       `json:"domain,omitempty"`
}

// items returns what a client is to have, other than the default route.
func (t *Terms) items(client Client) (items []item) {
	if t.Subnet.IsValid() {
		items = append(items, item{Option: prefixOption, Prefix: t.Subnet})
	}
	for _, resolver := range t.DNS {
		items = append(items, item{Option: resolverOption, Resolver: resolver})
	}
	if t.Domain != "" {
		items = append(items, item{Option: domainOption, Domain: t.Domain})
	}
	for _, to := range client.Routes {
		if to.Bits() > 0 {
			items = append(items, item{Option: routeOption, Prefix: to})
		}
	}
	return items
}

func seconds(d time.Duration) []byte { return binary.BigEndian.AppendUint32(nil, uint32(d.Seconds())) }

// option encodes one option. It pads the value, because the length field counts units of eight bytes.
func option(kind byte, value ...[]byte) []byte {
	data := append([]byte{kind, 0}, slices.Concat(value...)...)
	data = append(data, make([]byte, -len(data)&7)...)
	data[1] = byte(len(data) / 8)
	return data
}

// options encodes items as options with a lifetime, which is zero to withdraw them. If slaac is true, a prefix
// gets the autonomous flag, so that the client forms an address from it.
func options(items []item, lifetime time.Duration, slaac bool) (list [][]byte) {
	const onLink, autonomous = 0x80, 0x40
	var resolvers [][]byte
	for _, i := range items {
		switch bits := i.Prefix.Bits(); i.Option {
		case prefixOption:
			flags := byte(onLink)
			if slaac {
				flags |= autonomous
			}
			list = append(list, option(prefixOption, []byte{byte(bits), flags}, seconds(lifetime), seconds(min(lifetime, preferredTime)), seconds(0), i.Prefix.Addr().AsSlice()))
		case routeOption:
			list = append(list, option(routeOption, []byte{byte(bits), 0}, seconds(lifetime), i.Prefix.Addr().AsSlice()[:(bits+7)/8]))
		case domainOption:
			list = append(list, option(domainOption, short(0), seconds(lifetime), (&rfc1035label.Labels{Labels: []string{i.Domain}}).ToBytes()))
		case resolverOption:
			resolvers = append(resolvers, i.Resolver.AsSlice())
		}
	}
	for some := range slices.Chunk(resolvers, resolversPerOption) {
		list = append(list, option(resolverOption, short(0), seconds(lifetime), slices.Concat(some...)))
	}
	return list
}

// advertisements returns the packets that tell a client its terms and withdraw what it should no longer have.
// Options that do not fit in one packet go in further packets (RFC 4861, section 6.2.3).
func (t *Terms) advertisements(mac config.MAC, history *History) (packets [][]byte) {
	const hopLimit, managed = 64, 0x80
	client, routerLifetime := t.Clients[mac], 0
	if slices.ContainsFunc(client.Routes, func(to netip.Prefix) bool { return to.Bits() == 0 }) {
		routerLifetime = int(validTime.Seconds())
	}
	start := slices.Concat([]byte{byte(ipv6.ICMPTypeRouterAdvertisement), 0, 0, 0, hopLimit, managed}, short(routerLifetime), seconds(0), seconds(0),
		option(sourceAddressOption, t.MAC[:]))
	if t.MTU != 0 {
		start = append(start, option(mtuOption, short(0), binary.BigEndian.AppendUint32(nil, uint32(t.MTU)))...)
	}
	items := t.items(client)
	withdrawn := history.record(mac, items, time.Now())
	if t.Undecided {
		withdrawn = nil
	}
	// Allow SLAAC only if it would give the client the address that is allocated to it.
	slaac := t.Subnet.IsValid() && client.Address == ipam.AutoAddress(t.Subnet, mac)
	messages := [][]byte{slices.Clone(start)}
	for _, o := range append(options(items, validTime, slaac), options(withdrawn, 0, true)...) {
		if ipv6.HeaderLen+len(messages[len(messages)-1])+len(o) > minimumMTU {
			messages = append(messages, slices.Clone(start))
		}
		messages[len(messages)-1] = append(messages[len(messages)-1], o...)
	}
	for _, message := range messages {
		copy(message[2:], neighbour.Checksum(Router, netip.IPv6LinkLocalAllNodes(), unix.IPPROTO_ICMPV6, message))
		packets = append(packets, neighbour.IPv6Packet(Router, netip.IPv6LinkLocalAllNodes(), unix.IPPROTO_ICMPV6, message))
	}
	return packets
}

func short(value int) []byte { return binary.BigEndian.AppendUint16(nil, uint16(value)) }

// Package lease is the DHCP client of a port.
package lease

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/holdfast-edge/holdfast/internal/kernel"
)

const (
	// A server may not make the client spin, or hold an address for good.
	shortest = 4 * time.Second
	longest  = 365 * 24 * time.Hour
)

// Lease is what a DHCPv4 server has granted. A renewal on the same terms changes only Expires.
type Lease struct {
	Interface string       `json:"interface"`
	Address   netip.Prefix `json:"address"`
	Gateway   netip.Addr   `json:"gateway,omitzero"`
	// Routes are the classless static routes, without the default route, which is in Gateway.
	Routes []Route      `json:"routes,omitempty"`
	DNS    []netip.Addr `json:"dns,omitempty"`
	Search []string     `json:"search,omitempty"`
	NTP    []netip.Addr `json:"ntp,omitempty"`
	// MTU is 0 if the server names none, and else at least 576.
	MTU    int        `json:"mtu,omitempty"`
	Server netip.Addr `json:"server,omitzero"`
	Timers
}

// Route is a route of a lease. Without Via, the destination is on the link.
type Route struct {
	To  netip.Prefix `json:"to"`
	Via netip.Addr   `json:"via,omitzero"`
}

// Timers say how long a lease lasts.
type Timers struct {
	Duration time.Duration `json:"duration"`
	// Renew and Rebind count from the start of the lease.
	Renew  time.Duration `json:"renew"`
	Rebind time.Duration `json:"rebind"`
	// Expires is not stored: the kernel counts it down on the address.
	Expires time.Time `json:"-"`
}

// Valid reports whether the lease may be used now.
func (t Timers) Valid() bool { return time.Now().Before(t.Expires) }

func (t Timers) after(d time.Duration) time.Time { return t.Expires.Add(d - t.Duration) }

var errRefused = errors.New("the server refused the address")

// fromReply reads an ACK to a request that was sent at the given time.
func fromReply(reply *dhcpv4.DHCPv4, link string, sent time.Time) (Lease, error) {
	if reply.MessageType() != dhcpv4.MessageTypeAck {
		return Lease{}, errRefused
	}
	address, mask := kernel.AddrOf(reply.YourIPAddr), reply.SubnetMask()
	if mask == nil {
		mask = reply.YourIPAddr.DefaultMask()
	}
	bits, _ := mask.Size()
	if !usable(address) || bits == 0 {
		return Lease{}, fmt.Errorf("the server offered %s with mask %s, which no host can use", address, net.IP(mask))
	}
	l := Lease{
		Interface: link, Address: netip.PrefixFrom(address, bits), Server: kernel.AddrOf(reply.ServerIdentifier()),
		DNS: addresses(reply.DNS()), NTP: addresses(reply.NTPServers()),
	}
	l.Duration = min(max(reply.IPAddressLeaseTime(time.Hour), shortest), longest)
	if routers := addresses(reply.Router()); len(routers) > 0 && routers[0] != address {
		l.Gateway = routers[0]
	}
	l.Rebind = min(max(reply.IPAddressRebindingTime(l.Duration/8*7), shortest/2), l.Duration/8*7)
	l.Renew = min(max(reply.IPAddressRenewalTime(l.Duration/2), shortest/2), l.Rebind)
	l.Expires = sent.Add(l.Duration)
	return l, nil
}

func usable(a netip.Addr) bool { return a.Is4() && (a.IsGlobalUnicast() || a.IsLinkLocalUnicast()) }

func addresses(ips []net.IP) []netip.Addr {
	var list []netip.Addr
	for _, ip := range ips {
		if address := kernel.AddrOf(ip); usable(address) {
			list = append(list, address)
		}
	}
	return list
}

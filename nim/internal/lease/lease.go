// Package lease has the DHCPv4 and DHCPv6 clients of a port, and detects address conflicts.
//
// A client changes nothing in the kernel; it only reports a [State]. It gives up a valid lease only
// when a server refuses or replaces it, or another host turns out to have the address. It never
// hands over a new address that another host answers for, unless that is proxy ARP by the server or
// the gateway. Whatever the LAN sends, a client reads a bounded number of packets a second, and it
// has no socket open between two exchanges.
package lease

import (
	"cmp"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/holdfast-edge/holdfast/internal/lazyregexp"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

const (
	// These bounds keep a server from making the client renew in a tight loop, or keep an address for ever.
	minLeaseTime = 4 * time.Second
	maxLeaseTime = 365 * 24 * time.Hour
	// MaxListed is how many resolvers, time servers or search domains a lease can have.
	MaxListed = 16
	maxRoutes = 256
)

// Grant is a lease of either IP version.
type Grant[L any] interface {
	Lease | Lease6
	fmt.Stringer
	Valid() bool
	// Prefix returns the address as it is set on a link. It is invalid in the zero lease.
	Prefix() netip.Prefix
	// LinkName returns the name of the link for which the lease was granted.
	LinkName() string
	// Times returns the lease's timers.
	Times() Timers
	// Until returns the same lease with another expiry time.
	Until(time.Time) L
	// SameTerms compares two leases, apart from what servers vary from one reply to the next: the
	// timers, and the order of resolvers and time servers.
	SameTerms(L) bool
	testNode() host
	withTestNode(host) L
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

// newTimers bounds a server's timers, for a request that was sent at the given time. Where renew or
// rebind is zero, the client chooses it.
func newTimers(sent time.Time, duration, renew, rebind time.Duration) Timers {
	t := Timers{Duration: min(max(duration, minLeaseTime), maxLeaseTime)}
	t.Rebind = min(max(cmp.Or(rebind, t.Duration), minLeaseTime/2), t.Duration/8*7)
	t.Renew = min(max(cmp.Or(renew, t.Duration/2), minLeaseTime/2), t.Rebind)
	t.Expires = sent.Add(t.Duration)
	return t
}

// Valid reports whether the lease may be used now.
func (t Timers) Valid() bool { return time.Now().Before(t.Expires) }

// Times implements [Grant].
func (t Timers) Times() Timers { return t }

func (t Timers) renewAt() time.Time  { return t.Expires.Add(t.Renew - t.Duration) }
func (t Timers) rebindAt() time.Time { return t.Expires.Add(t.Rebind - t.Duration) }

// Lease is what a DHCPv4 server has granted.
type Lease struct {
	Interface string       `json:"interface"`
	Address   netip.Prefix `json:"address"`
	Gateway   netip.Addr   `json:"gateway,omitzero"`
	// GatewayMAC is set only by [State.Stored]. In a lease without a gateway it is the server's MAC.
	GatewayMAC config.MAC `json:"gateway_mac,omitzero"`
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

// Prefix implements [Grant].
func (l Lease) Prefix() netip.Prefix { return l.Address }

// LinkName implements [Grant].
func (l Lease) LinkName() string { return l.Interface }

// Until implements [Grant].
func (l Lease) Until(end time.Time) Lease {
	l.Expires = end
	return l
}

// SameTerms implements [Grant].
func (l Lease) SameTerms(other Lease) bool {
	for _, each := range []*Lease{&l, &other} {
		each.Timers, each.DNS, each.NTP = Timers{}, sorted(each.DNS), sorted(each.NTP)
	}
	return reflect.DeepEqual(l, other)
}

func (l Lease) String() string {
	text := fmt.Sprintf("%s from %s for %s", l.Address, l.Server, l.Duration)
	if l.Gateway.IsValid() {
		text += ", gateway " + l.Gateway.String()
	} else {
		text += ", no gateway"
	}
	if len(l.Routes) > 0 {
		text += fmt.Sprint(", routes: ", len(l.Routes))
	}
	if l.MTU != 0 {
		text += fmt.Sprint(", MTU ", l.MTU)
	}
	return text + listed("resolvers", l.DNS) + listed("search", l.Search) + listed("time servers", l.NTP)
}

// Lease6 is what a DHCPv6 server has granted. The address has no prefix length, as only router
// advertisements say which prefixes are on the link.
type Lease6 struct {
	Interface string       `json:"interface"`
	Address   netip.Addr   `json:"address"`
	DNS       []netip.Addr `json:"dns,omitempty"`
	Search    []string     `json:"search,omitempty"`
	// Server is the server's DUID.
	Server []byte `json:"server"`
	Timers
}

// Prefix implements [Grant].
func (l Lease6) Prefix() netip.Prefix { return netip.PrefixFrom(l.Address, 128) }

// LinkName implements [Grant].
func (l Lease6) LinkName() string { return l.Interface }

// Until implements [Grant].
func (l Lease6) Until(end time.Time) Lease6 {
	l.Expires = end
	return l
}

// SameTerms implements [Grant].
func (l Lease6) SameTerms(other Lease6) bool {
	for _, each := range []*Lease6{&l, &other} {
		each.Timers, each.DNS = Timers{}, sorted(each.DNS)
	}
	return reflect.DeepEqual(l, other)
}

func (l Lease6) String() string {
	return fmt.Sprintf("%s for %s", l.Address, l.Duration) + listed("resolvers", l.DNS) + listed("search", l.Search)
}

func sorted(list []netip.Addr) []netip.Addr {
	return slices.SortedFunc(slices.Values(list), netip.Addr.Compare)
}

func listed[T any](name string, list []T) string {
	if len(list) == 0 {
		return ""
	}
	return fmt.Sprintf(", %s %v", name, list)
}

func (l Lease) testNode() host {
	if l.Gateway.IsValid() || !l.Address.Contains(l.Server) {
		return host{l.Gateway, l.GatewayMAC}
	}
	return host{l.Server, l.GatewayMAC}
}

func (l Lease) withTestNode(n host) Lease {
	l.GatewayMAC = n.mac
	return l
}

// A DHCPv6 lease stores no test node, as any server of the LAN answers a CONFIRM.
func (Lease6) testNode() host             { return host{} }
func (l Lease6) withTestNode(host) Lease6 { return l }

// usable reports whether an address can be that of a host on a LAN or beyond it.
func usable(a netip.Addr) bool { return !a.Is4In6() && (a.IsGlobalUnicast() || a.IsLinkLocalUnicast()) }

// Addresses reads an option that lists addresses of the given size in bytes. It leaves out those
// that no host can have, repeated ones, and all after the first [MaxListed].
func Addresses(option []byte, size int) (list []netip.Addr) {
	for ; len(option) >= size; option = option[size:] {
		if address, _ := netip.AddrFromSlice(option[:size]); usable(address) {
			list = appendNew(list, address)
		}
	}
	return list
}

// Domains reads an option that lists names in the wire format of DNS, which may be compressed (RFC
// 3397). It leaves out those that are not plain domain names, and stops at the first malformed one.
func Domains(option []byte) (list []string) {
	for offset := 0; offset < len(option); {
		name, next, err := dns.UnpackDomainName(option, offset)
		if err != nil {
			break
		}
		list, offset = appendDomain(list, name), next
	}
	return list
}

// plainDomain is strict because search domains are written to resolv.conf and to the log.
var plainDomain = lazyregexp.New(`^[\w-]{1,63}(\.[\w-]{1,63})*$`)

func appendDomain(list []string, name string) []string {
	const longestName = 253
	if name = strings.TrimSuffix(name, "."); len(name) > longestName || !plainDomain().MatchString(name) {
		return list
	}
	return appendNew(list, strings.ToLower(name))
}

func appendNew[T comparable](list []T, item T) []T {
	if len(list) == MaxListed || slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

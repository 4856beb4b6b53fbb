package config

import (
	"cmp"
	"net/netip"
	"slices"
	"time"
)

// Port is one of the node's own network interfaces.
type Port struct {
	Object
	// One of Interface, MAC and PCI selects the interface. For a bond or VLAN, Interface is the
	// name that it is to have.
	Interface  string `json:"interface"`
	MAC        MAC    `json:"mac,omitzero"`
	PCI        string `json:"pci,omitempty"`
	Management bool   `json:"management,omitempty"`
	// Unmanaged leaves the interface to another program.
	Unmanaged bool           `json:"unmanaged,omitempty"`
	DHCP      bool           `json:"dhcp,omitempty"`
	SLAAC     bool           `json:"slaac,omitempty"`
	Cost      uint8          `json:"cost,omitempty"`
	Labels    []string       `json:"labels,omitempty"`
	Addresses []netip.Prefix `json:"addresses,omitempty"`
	Gateway   netip.Addr     `json:"gateway,omitzero"`
	Gateway6  netip.Addr     `json:"gateway6,omitzero"`
	DNS       []netip.Addr   `json:"dns,omitempty"`
	NTP       []string       `json:"ntp,omitempty"`
	MTU       uint16         `json:"mtu,omitempty"`
	Proxy     *Proxy         `json:"proxy,omitempty"`
	Bond      *Bond          `json:"bond,omitempty"`
	VLAN      *VLAN          `json:"vlan,omitempty"`

	DHCP6       bool        `json:"dhcp6,omitempty"`
	DHCPOptions DHCPOptions `json:"dhcp_options,omitzero"`
	// WaitForAny makes the port online with an address from any of its sources, instead of from each.
	WaitForAny bool `json:"wait_for_any,omitempty"`
	// Search lists the domains under which the node looks up short names.
	Search []string `json:"search,omitempty"`
	// Routes are for the node's own traffic, not for that of apps.
	Routes []PortRoute `json:"routes,omitempty"`
	Health HealthTest  `json:"health,omitzero"`
	// Optional lets the node converge while the port is pending.
	Optional bool `json:"optional,omitempty"`
	// Metered keeps probes off the port while a cheaper one works.
	Metered bool `json:"metered,omitempty"`
}

// DHCPOptions says what a port's DHCP clients send, and what they leave unused.
type DHCPOptions struct {
	Hostname    string      `json:"hostname,omitempty"`
	VendorClass string      `json:"vendor_class,omitempty"`
	Ignore      []LeasePart `json:"ignore,omitempty"`
}

// Ignores reports whether a part of each lease is left unused.
func (o DHCPOptions) Ignores(part LeasePart) bool { return slices.Contains(o.Ignore, part) }

func (o DHCPOptions) given() bool { return o.Hostname+o.VendorClass != "" || len(o.Ignore) > 0 }

// LeasePart is one of the things that a DHCP server tells a port.
type LeasePart string

// The parts of a lease. LeaseDNS stands for both resolvers and search domains, and LeaseSearch for the latter alone.
const (
	LeaseAddress LeasePart = "address"
	LeaseGateway LeasePart = "gateway"
	LeaseDNS     LeasePart = "dns"
	LeaseSearch  LeasePart = "search"
	LeaseNTP     LeasePart = "ntp"
	LeaseMTU     LeasePart = "mtu"
	LeaseRoutes  LeasePart = "routes"
)

// PortRoute is a route through a port, other than the default route.
type PortRoute struct {
	To netip.Prefix `json:"to"`
	// Via is zero if the destination is on the port's link.
	Via netip.Addr `json:"via,omitzero"`
}

// HealthTest tells whether a port works beyond its gateway. Its zero value stands for none.
type HealthTest struct {
	// One of these is set: a host and port to connect to, a host to ping, or a URL to fetch.
	TCP  string `json:"tcp,omitempty"`
	ICMP string `json:"icmp,omitempty"`
	URL  string `json:"url,omitempty"`
	// Interval is the time between two tests while they pass.
	Interval time.Duration `json:"interval"`
}

const defaultHealthInterval = 5 * time.Second

// Matches reports whether selector is the port's name or one of its labels, implied or given.
func (p Port) Matches(selector string) bool {
	switch selector {
	case p.Name, "all":
		return true
	case "uplink":
		return p.Management
	case "freeuplink":
		return p.Management && p.Cost == 0
	}
	return slices.Contains(p.Labels, selector)
}

// Addressed reports whether the port is to have addresses. If not, it is for layer 2 only.
func (p Port) Addressed() bool {
	return p.DHCP || p.DHCP6 || p.SLAAC || p.Unmanaged || len(p.Addresses) > 0
}

// Selector says in words which interface the port is: its name, "mac …" or "pci …".
func (p Port) Selector() string {
	switch {
	case p.MAC != (MAC{}):
		return "mac " + p.MAC.String()
	case p.PCI != "":
		return "pci " + p.PCI
	}
	return p.Interface
}

// SelectPorts returns the ports that a name or label stands for.
func (c Config) SelectPorts(selector string) []Port {
	var ports []Port
	for _, port := range c.Ports {
		if selector != "" && port.Matches(selector) {
			ports = append(ports, port)
		}
	}
	return ports
}

// Beneath returns a bond's members or a VLAN's parent. An interface that is named there without
// being a port of the config comes as a port with nothing set but Interface.
func (c Config) Beneath(p Port) (lower []Port) {
	var names []string
	if p.Bond != nil {
		names = p.Bond.Members
	} else if p.VLAN != nil {
		names = []string{p.VLAN.Parent}
	}
	for _, name := range names {
		i := slices.IndexFunc(c.Ports, func(o Port) bool { return o.Name == name })
		if i < 0 {
			i = slices.IndexFunc(c.Ports, func(o Port) bool { return o.Interface == name })
		}
		if i < 0 {
			lower = append(lower, Port{Interface: name})
		} else {
			lower = append(lower, c.Ports[i])
		}
	}
	return lower
}

// title names a port, or an interface beneath one, in a message.
func (p Port) title() string { return cmp.Or(p.Name, p.Interface) }

// VLAN makes a port an 802.1Q VLAN on another.
type VLAN struct {
	// Parent is a port's name, or else an interface's.
	Parent string `json:"parent"`
	ID     uint16 `json:"id"`
}

// BondMode says how a bond uses its members.
type BondMode string

// The modes, with the kernel's names.
const (
	RoundRobin   BondMode = "balance-rr"
	ActiveBackup BondMode = "active-backup"
	BalanceXOR   BondMode = "balance-xor"
	Broadcast    BondMode = "broadcast"
	LACP         BondMode = "802.3ad"
	BalanceTLB   BondMode = "balance-tlb"
	BalanceALB   BondMode = "balance-alb"
)

// bondModes is in the order of the kernel's numbers.
var bondModes = []BondMode{RoundRobin, ActiveBackup, BalanceXOR, Broadcast, LACP, BalanceTLB, BalanceALB}

// Bond makes a port of several interfaces.
type Bond struct {
	Mode BondMode `json:"mode"`
	// Members are ports' names, or else interfaces'. The first gives the bond its MAC, and in
	// active-backup is preferred.
	Members []string `json:"members"`
	// One of MII and ARP has an interval.
	MII      MIIMonitor `json:"mii,omitzero"`
	ARP      ARPMonitor `json:"arp,omitzero"`
	FastLACP bool       `json:"fast_lacp,omitempty"`
}

// MIIMonitor watches the carrier of a bond's members.
type MIIMonitor struct {
	Interval  time.Duration `json:"interval"`
	UpDelay   time.Duration `json:"up_delay,omitempty"`
	DownDelay time.Duration `json:"down_delay,omitempty"`
}

// ARPMonitor watches a bond's members by asking other hosts.
type ARPMonitor struct {
	Interval time.Duration `json:"interval"`
	Targets  []netip.Addr  `json:"targets"`
}

const defaultMIIInterval = 100 * time.Millisecond

// Proxy is how the node itself reaches web servers through a port.
type Proxy struct {
	// HTTP and HTTPS are the URLs of the proxies for those schemes.
	HTTP  string `json:"http,omitempty"`
	HTTPS string `json:"https,omitempty"`
	// Except lists domains, addresses and subnets that are reached directly.
	Except []string `json:"except,omitempty"`
	// CA is further roots to trust: PEM text, or the path of a file on the node.
	CA string `json:"ca,omitempty"`
}

// Probe puts each new config of the ports on trial, until a URL is reached through a management
// port. Its zero value stands for none.
type Probe struct {
	URL string `json:"url"`
	// CA is as in [Proxy].
	CA string `json:"ca,omitempty"`
	// Timeout is how long a config has to reach the URL.
	Timeout time.Duration `json:"timeout"`
	// Retry is how long after a fallback the new config is first tried again.
	Retry time.Duration `json:"retry"`
	// Controller is set by the node, never by a file. Whatever the server then says counts, as does
	// a certificate that is wrong only in its dates: neither is the fault of a port.
	Controller bool `json:"controller,omitempty"`
	// LastResort is set by the node too. If no stored config of the ports reaches the URL, DHCP is
	// tried on every Ethernet interface.
	LastResort bool `json:"last_resort,omitempty"`
	// NoRetry is set by the node too. A config that has failed is not tried again while the earlier one works.
	NoRetry bool `json:"no_retry,omitempty"`
}

const (
	defaultProbeTimeout = 40 * time.Second
	defaultProbeRetry   = 5 * time.Minute
)

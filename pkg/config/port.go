package config

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lists"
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
	Unmanaged bool           `json:"unmanaged,omitempty" key:"managed"`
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
	// WaitForAny makes the port online once any one of its address sources has given an address. By default, each source must give one.
	WaitForAny bool `json:"wait_for_any,omitempty" key:"wait_for"`
	// Search lists the domains under which the node looks up short names.
	Search []string `json:"search,omitempty"`
	// Routes are for the node's own traffic, not for that of apps.
	Routes []PortRoute `json:"routes,omitempty"`
	Health HealthTest  `json:"health,omitzero"`
	// Optional lets the node converge while the port is pending.
	Optional bool `json:"optional,omitempty"`
	// Metered keeps probes off the port while a port of lower cost works.
	Metered bool `json:"metered,omitempty"`
	// Adopt takes over the bond or VLAN, and the routes, that another program has set up for the port.
	Adopt bool `json:"adopt,omitempty" feature:"adopt"`
}

func (p *Port) keys(m *mapping) {
	if m.has("interface") || m.has("mac") || m.has("pci") || m.writing() && p.Interface != p.Name {
		valueKey(m, "interface", &p.Interface, parseText)
	} else {
		defaultKey(m, "interface", &p.Interface, parseText, p.Name)
	}
	valueKey(m, "mac", &p.MAC, parseMAC)
	valueKey(m, "pci", &p.PCI, parsePCI)
	pointerKey(m, "bond", block, &p.Bond, (*Bond).keys)
	pointerKey(m, "vlan", oneLine, &p.VLAN, func(v *VLAN, m *mapping) {
		valueKey(m, "parent", &v.Parent, parseText)
		valueKey(m, "id", &v.ID, parseVLAN(1))
	})
	valueKey(m, "management", &p.Management, parseBool)
	negatedKey(m, "managed", &p.Unmanaged)
	valueKey(m, "adopt", &p.Adopt, parseBool)
	valueKey(m, "dhcp", &p.DHCP, parseBool)
	valueKey(m, "dhcp6", &p.DHCP6, parseBool)
	groupKey(m, "dhcp_options", oneLine, p.DHCPOptions.isSet(), p.DHCPOptions.keys)
	valueKey(m, "slaac", &p.SLAAC, parseBool)
	eitherKey(m, "wait_for", &p.WaitForAny, "all", "any")
	valueKey(m, "cost", &p.Cost, parseNumber[uint8](0))
	valueKey(m, "optional", &p.Optional, parseBool)
	valueKey(m, "metered", &p.Metered, parseBool)
	groupKey(m, "health", oneLine, p.Health != HealthTest{}, p.Health.keys)
	listKey(m, "labels", &p.Labels, parseText)
	listKey(m, "addresses", &p.Addresses, parsePrefix)
	valueKey(m, "gateway", &p.Gateway, parseAddress)
	valueKey(m, "gateway6", &p.Gateway6, parseAddress)
	itemsKey(m, "routes", oneLine, &p.Routes, (*PortRoute).keys)
	listKey(m, "dns", &p.DNS, parseAddress)
	listKey(m, "search", &p.Search, parseDomain)
	listKey(m, "ntp", &p.NTP, parseServer)
	valueKey(m, "mtu", &p.MTU, parseMTU)
	pointerKey(m, "proxy", block, &p.Proxy, (*Proxy).keys)
}

// DHCPOptions says what a port's DHCP clients send, and which parts of a lease they ignore.
type DHCPOptions struct {
	Hostname    string      `json:"hostname,omitempty"`
	VendorClass string      `json:"vendor_class,omitempty"`
	Ignore      []LeasePart `json:"ignore,omitempty"`
}

func (o *DHCPOptions) keys(m *mapping) {
	valueKey(m, "hostname", &o.Hostname, func(text string) (string, error) {
		_, err := parseDomain(text)
		return strings.TrimSuffix(text, "."), err // Its case is kept, as servers may compare it exactly.
	})
	valueKey(m, "vendor_class", &o.VendorClass, parseText)
	listKey(m, "ignore", &o.Ignore, parseWord(LeaseAddress, LeaseGateway, LeaseDNS, LeaseSearch, LeaseNTP, LeaseMTU, LeaseRoutes))
}

// Ignores reports whether a part of each lease is left unused.
func (o DHCPOptions) Ignores(part LeasePart) bool { return slices.Contains(o.Ignore, part) }

func (o DHCPOptions) isSet() bool { return o.Hostname+o.VendorClass != "" || len(o.Ignore) > 0 }

// LeasePart is one of the settings that a DHCP server gives a port.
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

func (r *PortRoute) keys(m *mapping) {
	m.require("to")
	valueKey(m, "to", &r.To, func(text string) (netip.Prefix, error) {
		if strings.EqualFold(text, "default") {
			return netip.Prefix{}, errDefaultPortRoute
		}
		return parseRemote(text)
	})
	valueKey(m, "via", &r.Via, parseAddress)
}

// HealthTest tests whether a port reaches a host beyond its gateway. The zero value means no test.
type HealthTest struct {
	// One of these is set: a host and port to connect to, a host to ping, or a URL to fetch.
	TCP  string `json:"tcp,omitempty"`
	ICMP string `json:"icmp,omitempty"`
	URL  string `json:"url,omitempty"`
	// Interval is the time between two tests while they pass.
	Interval time.Duration `json:"interval"`
}

const defaultHealthInterval = 5 * time.Second

func (t *HealthTest) keys(m *mapping) {
	valueKey(m, "tcp", &t.TCP, parseEndpoint)
	valueKey(m, "icmp", &t.ICMP, parseServer)
	valueKey(m, "url", &t.URL, parseURL)
	defaultKey(m, "interval", &t.Interval, parseDuration(time.Second), defaultHealthInterval)
}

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
	return lists.Filter(c.Ports, func(port Port) bool { return selector != "" && port.Matches(selector) })
}

// Beneath returns a bond's members or a VLAN's parent. A member or parent that is not a port of the
// config is returned as a Port with only Interface set.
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

// displayName names a port, or a member or parent that is no port, in a message.
func (p Port) displayName() string { return cmp.Or(p.Name, p.Interface) }

// VLAN makes a port an 802.1Q VLAN interface on a parent port or interface.
type VLAN struct {
	// Parent is a port's name, or else an interface's.
	Parent string `json:"parent"`
	ID     uint16 `json:"id"`
}

// Proxy is how the node itself reaches web servers through a port.
type Proxy struct {
	// HTTP and HTTPS are the URLs of the proxies for those schemes.
	HTTP  string `json:"http,omitempty"`
	HTTPS string `json:"https,omitempty"`
	// Except lists domains, addresses and subnets that are reached directly.
	Except []string `json:"except,omitempty"`
	// CA has additional root certificates: PEM text, or the path of a file on the node.
	CA string `json:"ca,omitempty"`
}

func (p *Proxy) keys(m *mapping) {
	valueKey(m, "http", &p.HTTP, parseProxy)
	valueKey(m, "https", &p.HTTPS, parseProxy)
	listKey(m, "except", &p.Except, parseNoProxyEntry)
	valueKey(m, "ca", &p.CA, parseCA)
}

// Probe is the connectivity test of each new port config. The node must reach URL through a management port,
// or it falls back to the earlier port config. The zero value means no probe.
type Probe struct {
	URL string `json:"url"`
	// CA is as in [Proxy].
	CA string `json:"ca,omitempty"`
	// Timeout is how long a config has to reach the URL.
	Timeout time.Duration `json:"timeout"`
	// Retry is how long after a fallback the new config is first tried again.
	Retry time.Duration `json:"retry"`
	// Controller is true if URL is the node's controller. It is set by the node, never by a file. Any answer of the server then counts
	// as success, and so does a certificate that is wrong only in its dates: neither an error reply nor a date is a port's fault.
	Controller bool `json:"controller,omitempty"`
	// LastResort makes the node try DHCP on every Ethernet interface if no stored port config reaches the URL.
	// It is set by the node, never by a file.
	LastResort bool `json:"last_resort,omitempty"`
	// NoRetry stops retries of a failed port config while the earlier config works. It is set by the node, never by a file.
	NoRetry bool `json:"no_retry,omitempty"`
}

const (
	defaultProbeTimeout = 40 * time.Second
	defaultProbeRetry   = 5 * time.Minute
)

func (p *Probe) keys(m *mapping) {
	if valueKey(m, "url", &p.URL, parseURL); !m.has("url") && m.isMapping {
		m.fail("", m.line, "probe needs a url")
	}
	valueKey(m, "ca", &p.CA, parseCA)
	defaultKey(m, "timeout", &p.Timeout, parseDuration(time.Second), defaultProbeTimeout)
	defaultKey(m, "retry", &p.Retry, parseDuration(time.Second), defaultProbeRetry)
}

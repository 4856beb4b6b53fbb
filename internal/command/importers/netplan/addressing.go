package netplan

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/command/importers/draft"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// The metrics that networkd gives routes for which the file has none. A static IPv4 route has metric zero.
const leaseMetric, ipv6Metric = 100, 1024

// configure gives a port the settings that all types of definition have.
func (c *converter) configure(p *draft.Port) {
	d, master := c.definitions[p.Name], c.definitions[c.masters[p.Name]]
	readRenderer(d)
	readDefaults(d)
	// A bond's member has nothing to adopt.
	p.Optional, p.Adopt = d.get("optional").isTrue(), master == nil || c.ports[master.key] == nil
	switch mtu := d.get("mtu"); {
	case master == nil:
		setMTU(p, mtu)
		c.setAddressing(p, d)
		return
	case c.ports[master.key] == nil:
		setMTU(p, cmp.Or(mtu, master.get("mtu")))
		if mtu != nil && mtu.number(32) != master.get("mtu").number(32) {
			master.get("mtu").omit("a switch network takes the MTU of its ports, and one of them has its own")
		}
	case mtu.number(32) != master.get("mtu").number(32):
		mtu.omit("a member has the MTU of its bond")
	}
	for _, key := range []string{"dhcp4", "dhcp6", "accept-ra"} {
		if d.get(key).isTrue() {
			d.get(key).omit(ofMember)
		}
	}
	for _, key := range []string{"addresses", "gateway4", "gateway6", "routes", "nameservers", "dhcp4-overrides", "dhcp6-overrides"} {
		d.get(key).omit(ofMember)
	}
	if bridge := c.addressing[p.Name]; bridge != nil {
		readDefaults(bridge)
		p.Optional = bridge.get("optional").isTrue() || p.Optional
		c.setAddressing(p, bridge)
	}
}

const ofMember = "a member of a bond or bridge has no addressing of its own"

// readDefaults reads the keys that holdfast lacks, but which may ask for what holdfast does anyway.
func readDefaults(d *value) {
	for _, key := range []string{"wakeonlan", "emit-lldp", "ipv6-privacy", "critical", "ignore-carrier"} {
		if d.get(key).isTrue() {
			d.get(key).omit(whyUnread(key))
		}
	}
	if families := d.get("link-local"); families != nil && (len(families.items()) != 1 || families.items()[0].text() != "ipv6") {
		families.omit("a port has an IPv6 link-local address, and none in IPv4")
	}
}

func setMTU(p *draft.Port, mtu *value) {
	if bytes := mtu.number(32); bytes > 1<<16-1 {
		mtu.omit("a port's mtu is at most 65535")
	} else if bytes > 0 {
		mtu.omitOnError(p.Try(func(p *config.Port) { p.MTU = uint16(bytes) }))
	}
}

func (c *converter) setAddressing(p *draft.Port, d *value) {
	p.DHCP, p.DHCP6 = d.get("dhcp4").isTrue(), d.get("dhcp6").isTrue()
	for _, item := range d.get("addresses").items() {
		addAddress(p, item)
	}
	// With dhcp6, networkd uses SLAAC too, and asks a DHCPv6 server only if the routers say so. Neither may keep the port waiting.
	acceptRA := d.get("accept-ra")
	p.SLAAC = acceptRA.isTrue() || p.DHCP6 && acceptRA == nil
	p.WaitForAny = p.SLAAC && (p.DHCP || p.DHCP6 || len(p.Addresses) > 0)
	if p.DHCP6 && acceptRA.isFalse() {
		acceptRA.omit("with dhcp6, a port takes its gateway from router advertisements; it takes no address from them")
	}
	metric := c.setDHCPOptions(p, d)
	addRoutes(p, d, metric)
	for _, item := range d.get("nameservers").get("addresses").items() {
		if server := item.address(); server.IsValid() {
			item.omitOnError(p.AddResolver(server))
		}
	}
	for _, item := range d.get("nameservers").get("search").items() {
		item.omitOnError(p.Try(func(p *config.Port) { p.Search = append(p.Search, item.text()) }))
	}
	if acceptRA == nil && !p.SLAAC && p.Addressed() && !p.Gateway6.IsValid() {
		c.defaultRA = append(c.defaultRA, d.key)
	}
}

// addAddress adds an item of "addresses", which is an address, or a mapping from an address to its options.
func addAddress(p *draft.Port, item *value) {
	const what = "addresses with a prefix length, like 192.0.2.10/24"
	if item.kind != yaml.MappingNode {
		if address := parsed(item, what, netip.ParsePrefix); address.IsValid() {
			item.omitOnError(p.AddAddress(address))
		}
		return
	}
	for _, entry := range item.entries() {
		address, err := netip.ParsePrefix(entry.key)
		if err != nil {
			item.mustBe(what)
			return
		}
		if lifetime := entry.get("lifetime"); lifetime.text() != "forever" {
			lifetime.omit("a port's static addresses are always preferred")
		}
		entry.omitOnError(p.AddAddress(address))
	}
}

// setDHCPOptions reads the overrides of both clients, and returns the metric of the leased routes.
func (c *converter) setDHCPOptions(p *draft.Port, d *value) (metric int) {
	v4, v6 := d.get("dhcp4-overrides"), d.get("dhcp6-overrides")
	if !p.DHCP {
		v4.omit("it has no effect without dhcp4")
		v4 = v6
	} else if identifier := d.get("dhcp-identifier"); identifier == nil {
		c.defaultDUID = append(c.defaultDUID, d.key)
	} else if identifier.text() != "mac" {
		identifier.omit("holdfast's DHCP client identifier is the MAC, so the server may give another address")
	}
	if !p.DHCP6 {
		v6.omit("it has no effect without dhcp6")
	}
	if !p.DHCP && !p.DHCP6 {
		return leaseMetric
	}
	readOverrides(p, v4)
	if metric = leaseMetric; v4.get("route-metric") != nil {
		metric = v4.get("route-metric").number(32)
	}
	if p.DHCP && p.DHCP6 {
		for _, entry := range v6.entries() {
			if same := v4.get(entry.key); same == nil || !same.read || same.omitted != "" || !strings.EqualFold(entry.text(), same.scalar) {
				entry.omit("a port has one set of dhcp_options, which follows dhcp4-overrides")
			}
		}
	}
	return metric
}

func readOverrides(p *draft.Port, overrides *value) {
	for _, use := range []struct {
		key   string
		parts []config.LeasePart
	}{
		{"use-dns", []config.LeasePart{config.LeaseDNS}}, {"use-ntp", []config.LeasePart{config.LeaseNTP}},
		{"use-mtu", []config.LeasePart{config.LeaseMTU}}, {"use-routes", []config.LeasePart{config.LeaseGateway, config.LeaseRoutes}},
	} {
		if overrides.get(use.key).isFalse() {
			draft.Ignore(&p.Port, use.parts...)
		}
	}
	if domains := overrides.get("use-domains"); domains.text() == "route" {
		domains.omit("holdfast's resolver file cannot choose a server by domain")
		draft.Ignore(&p.Port, config.LeaseSearch)
	} else if domains.isFalse() {
		draft.Ignore(&p.Port, config.LeaseSearch)
	}
	if use := overrides.get("use-hostname"); use.isTrue() {
		use.omit("holdfast does not set the machine's host name")
	}
	switch hostname, send := overrides.get("hostname"), overrides.get("send-hostname"); {
	case send.isFalse():
		hostname.omit("it has no effect with send-hostname: false")
	case hostname != nil:
		hostname.omitOnError(p.Try(func(p *config.Port) { p.DHCPOptions.Hostname = hostname.text() }))
	default:
		send.omit("holdfast sends only the hostname in dhcp_options")
	}
}

// route is a static route, with the value that is listed if the port refuses the route.
type route struct {
	to     netip.Prefix
	via    netip.Addr
	metric int
	source *value
}

// addRoutes adds the static routes, and records the metric of each default route that the port learns.
func addRoutes(p *draft.Port, d *value, learntMetric int) {
	var routes []route
	if via := d.get("gateway4").address(); via.IsValid() {
		routes = append(routes, route{kernel.AnyIPv4, via, 0, d.get("gateway4")})
	}
	if via := d.get("gateway6").address(); via.IsValid() {
		routes = append(routes, route{kernel.AnyIPv6, via, ipv6Metric, d.get("gateway6")})
	}
	for _, item := range d.get("routes").items() {
		if r := readRoute(item); r.to.IsValid() && item.omitted == "" {
			routes = append(routes, r)
		}
	}
	leasesGateway := func() bool { return p.DHCP && !p.DHCPOptions.Ignores(config.LeaseGateway) }
	slices.SortStableFunc(routes, func(a, b route) int { return cmp.Compare(a.metric, b.metric) })
	for _, r := range routes {
		if r.to == kernel.AnyIPv4 && leasesGateway() && r.metric > learntMetric {
			r.source.omit("a port has one default route of each IP version, and the lease's has the lower metric")
		} else {
			r.source.omitOnError(p.AddRoute(r.to, r.via, r.metric))
		}
	}
	if leasesGateway() {
		p.Metrics[kernel.AnyIPv4] = learntMetric
	}
	if p.DHCP6 {
		p.Metrics[kernel.AnyIPv6] = learntMetric
	} else if p.SLAAC {
		p.Metrics[kernel.AnyIPv6] = ipv6Metric
	}
}

func readRoute(item *value) route {
	r, to := route{via: item.get("via").address(), source: item}, item.get("to")
	if to == nil {
		item.mustBe("routes with the key to")
		return r
	}
	r.to = parsed(to, "default, an address or a subnet", func(text string) (netip.Prefix, error) {
		if address, err := netip.ParseAddr(text); err == nil {
			return kernel.HostPrefix(address), nil
		} else if text == "default" {
			return kernel.DefaultPrefixFor(r.via), nil
		}
		return netip.ParsePrefix(text)
	}).Masked()
	if r.via, r.metric = kernel.NextHop(r.via), item.get("metric").number(32); r.metric == 0 && r.to.Addr().Is6() {
		r.metric = ipv6Metric
	}
	if r.to.Bits() > 0 {
		item.get("metric").omit("a port's routes rank by the port's cost")
	}
	if table := item.get("table").number(32); table != 0 && table != unix.RT_TABLE_MAIN {
		item.omit("holdfast has no key for other routing tables")
	}
	if cmp.Or(item.get("type").text(), "unicast") != "unicast" || item.get("scope").text() == "host" {
		item.omit("a port has only unicast routes that lead out of it")
	}
	item.get("on-link").isTrue() // The port decides by its own addresses whether the next hop is on its link.
	return r
}

package config

import (
	"net/netip"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

func (r *reading) readPort(node *yaml.Node) Port {
	var p Port
	m, finish := r.openObject(KindPort, node, &p.Object)
	if readValue(m, "interface", &p.Interface, parseText); !m.has("interface") && !m.has("mac") && !m.has("pci") {
		p.Interface = p.Name
	}
	readValue(m, "mac", &p.MAC, parseMAC)
	readValue(m, "pci", &p.PCI, parsePCI)
	readValue(m, "management", &p.Management, parseBool)
	readValue(m, "managed", &p.Unmanaged, parseNegated)
	readValue(m, "dhcp", &p.DHCP, parseBool)
	readValue(m, "dhcp6", &p.DHCP6, parseBool)
	readMapping(m, "dhcp_options", func(m *mapping) { p.DHCPOptions = readDHCPOptions(m) })
	readValue(m, "slaac", &p.SLAAC, parseBool)
	readValue(m, "wait_for", &p.WaitForAny, func(text string) (bool, error) {
		sources, err := parseWord("all", "any")(text)
		return sources == "any", err
	})
	readValue(m, "cost", &p.Cost, parseNumber[uint8](0))
	readValue(m, "optional", &p.Optional, parseBool)
	readValue(m, "metered", &p.Metered, parseBool)
	readMapping(m, "health", func(m *mapping) { p.Health = readHealthTest(m) })
	readList(m, "labels", &p.Labels, parseText)
	readList(m, "addresses", &p.Addresses, parsePrefix)
	readValue(m, "gateway", &p.Gateway, parseAddress)
	readValue(m, "gateway6", &p.Gateway6, parseAddress)
	p.Routes = readMappings(m, "routes", readPortRoute)
	readList(m, "dns", &p.DNS, parseAddress)
	readList(m, "search", &p.Search, parseDomain)
	readList(m, "ntp", &p.NTP, parseServer)
	readValue(m, "mtu", &p.MTU, parseNumber[uint16](minMTU))
	readMapping(m, "proxy", func(m *mapping) { p.Proxy = readProxy(m) })
	readMapping(m, "bond", func(m *mapping) { p.Bond = readBond(m) })
	readMapping(m, "vlan", func(m *mapping) {
		p.VLAN = &VLAN{}
		readValue(m, "parent", &p.VLAN.Parent, parseText)
		readValue(m, "id", &p.VLAN.ID, parseVLAN(1))
	})
	p.Invalid = finish()
	return p
}

func readDHCPOptions(m *mapping) (o DHCPOptions) {
	readValue(m, "hostname", &o.Hostname, func(text string) (string, error) {
		_, err := parseDomain(text)
		return strings.TrimSuffix(text, "."), err // Servers may match it by its case.
	})
	readValue(m, "vendor_class", &o.VendorClass, parseText)
	readList(m, "ignore", &o.Ignore, parseWord(LeaseAddress, LeaseGateway, LeaseDNS, LeaseSearch, LeaseNTP, LeaseMTU, LeaseRoutes))
	return o
}

func readPortRoute(m *mapping) (r PortRoute) {
	m.require("to")
	readValue(m, "to", &r.To, func(text string) (netip.Prefix, error) {
		if strings.EqualFold(text, "default") {
			return netip.Prefix{}, errDefaultPortRoute
		}
		return parseRemote(text)
	})
	readValue(m, "via", &r.Via, parseAddress)
	return r
}

func readHealthTest(m *mapping) HealthTest {
	t := HealthTest{Interval: defaultHealthInterval}
	readValue(m, "tcp", &t.TCP, parseEndpoint)
	readValue(m, "icmp", &t.ICMP, parseServer)
	readValue(m, "url", &t.URL, parseURL)
	readValue(m, "interval", &t.Interval, parseDuration(time.Second))
	return t
}

func readProxy(m *mapping) *Proxy {
	p := &Proxy{}
	readValue(m, "http", &p.HTTP, parseProxy)
	readValue(m, "https", &p.HTTPS, parseProxy)
	readList(m, "except", &p.Except, parseException)
	readValue(m, "ca", &p.CA, parseRoots)
	return p
}

func readBond(m *mapping) *Bond {
	b := &Bond{}
	readValue(m, "mode", &b.Mode, func(text string) (BondMode, error) {
		if strings.EqualFold(text, "lacp") {
			return LACP, nil
		}
		return parseWord(bondModes...)(text)
	})
	readList(m, "members", &b.Members, parseText)
	if m.has("mii") || !m.has("arp") {
		b.MII.Interval = defaultMIIInterval
	}
	readMapping(m, "mii", func(m *mapping) {
		readValue(m, "interval", &b.MII.Interval, parseDuration(time.Millisecond))
		readValue(m, "up_delay", &b.MII.UpDelay, parseDuration(0))
		readValue(m, "down_delay", &b.MII.DownDelay, parseDuration(0))
	})
	readMapping(m, "arp", func(m *mapping) {
		b.ARP.Interval = time.Second
		readValue(m, "interval", &b.ARP.Interval, parseDuration(time.Millisecond))
		readList(m, "targets", &b.ARP.Targets, parseAddress)
	})
	readValue(m, "lacp_rate", &b.FastLACP, func(text string) (bool, error) {
		rate, err := parseWord("slow", "fast")(text)
		return rate == "fast", err
	})
	return b
}

func readProbe(m *mapping) Probe {
	p := Probe{Timeout: defaultProbeTimeout, Retry: defaultProbeRetry}
	if readValue(m, "url", &p.URL, parseURL); !m.has("url") && m.isMapping {
		m.fail("", m.line, "probe needs a url")
	}
	readValue(m, "ca", &p.CA, parseRoots)
	readValue(m, "timeout", &p.Timeout, parseDuration(time.Second))
	readValue(m, "retry", &p.Retry, parseDuration(time.Second))
	return p
}

package config

import (
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
)

// eveVendorClass is what EVE's DHCP client sends. Some sites lease addresses only to that class.
const eveVendorClass = "LFEDGE-EVE"

// addressing sets a port's addresses, DHCP, DNS, MTU and proxy from the network of its system adapter.
func (s eveScope) addressing(p *Port, adapter *eveapi.SystemAdapter, network *eveapi.NetworkConfig) {
	ip := network.GetIp()
	inNetwork, inIP := s.in(network), s.in(network).in(ip)
	inNetwork.ignoreUnknown()
	inNetwork.ignoreFields("dns", "wireless")
	inIP.ignoreFields("dhcpRange")
	p.Proxy = inNetwork.in(network.GetEntProxy()).proxy(network.GetEntProxy())
	p.DNS, p.NTP = parseFields(inIP, "dns", ip.GetDns(), parseAddress), inIP.timeServers(ip)
	if domain, ok := parseOrIgnore(inIP, "the domain", ip.GetDomain(), parseDomain); ok {
		p.Search = []string{domain}
	}
	if p.Unmanaged = p.Unmanaged || network.GetWireless().GetType() != eveapi.WirelessType_TypeNOOP; p.Unmanaged {
		return
	}
	numberField(inNetwork, "mtu", network.GetMtu(), &p.MTU, parseMTU)
	ipv4, ipv6 := inNetwork.ipVersions(network.GetType())
	var gateway netip.Addr
	switch ip.GetDhcp() {
	case eveapi.DHCPType_Client:
		parseField(inIP, "gateway", ip.GetGateway(), &gateway, parseAddress)
		if adapter.GetAddr() == "" || ip.GetSubnet() == "" {
			s.ignoreFields("addr")
		} else {
			s.staticAddress(p, adapter, inIP, ip)
		}
		p.DHCP, p.SLAAC, p.DHCP6, p.WaitForAny = ipv4, ipv6, ipv6, ipv6
		inIP.overrideLease(p, gateway, ip.GetDhcpOptionsIgnore())
	case eveapi.DHCPType_Static:
		parseField(inIP, "gateway", ip.GetGateway(), &gateway, parseAddress)
		s.staticAddress(p, adapter, inIP, ip)
		p.setStatic(gateway, ipv6)
	case eveapi.DHCPType_DHCPNone, eveapi.DHCPType_DHCPNoop:
		s.ignoreFields("addr")
	default:
		inIP.fail("dhcp mode %s is not known", ip.GetDhcp())
	}
}

// ipVersions returns the IP versions that a network type enables. The types V4 and V6 enable both, and only state a preference.
func (s eveScope) ipVersions(kind eveapi.NetworkType) (ipv4, ipv6 bool) {
	switch kind {
	case eveapi.NetworkType_NETWORKTYPENOOP, eveapi.NetworkType_V4, eveapi.NetworkType_V6, eveapi.NetworkType_DualV4V6:
		return true, true
	case eveapi.NetworkType_V4Only:
		return true, false
	case eveapi.NetworkType_V6Only:
		return false, true
	}
	s.fail("network type %s is not supported", kind)
	return true, false
}

// setStatic sets the gateway of a port with a static address. With a static IPv4 address, IPv6 is still autoconfigured.
func (p *Port) setStatic(gateway netip.Addr, ipv6 bool) {
	switch {
	case gateway.IsUnspecified():
	case gateway.Is6():
		p.Gateway6 = gateway
	default:
		p.Gateway = gateway
	}
	if ipv6 && len(p.Addresses) > 0 && p.Addresses[0].Addr().Is4() && !p.Gateway6.IsValid() {
		p.SLAAC, p.DHCP6, p.WaitForAny = true, true, true
		if !p.Gateway.IsValid() {
			p.DHCPOptions.Ignore = []LeasePart{LeaseGateway}
		}
	}
}

// overrideLease decides which parts of a DHCP lease the static settings override. The unspecified address
// as gateway means that the port has no gateway.
func (s eveScope) overrideLease(p *Port, gateway netip.Addr, only *eveapi.DhcpOptionsIgnore) {
	s.in(only).failUnknown()
	if gateway.IsValid() && !gateway.IsUnspecified() && (gateway.Is6() || !p.DHCP) {
		s.ignore("gateway %s, as in IPv6 the routers give that", gateway)
		gateway = netip.Addr{}
	} else if !gateway.IsUnspecified() {
		p.Gateway = gateway
	}
	ignore := func(part LeasePart, ignored bool) {
		if ignored {
			p.DHCPOptions.Ignore = append(p.DHCPOptions.Ignore, part)
		}
	}
	if only.GetIpAddressesExclusively() && len(p.Addresses) == 0 {
		// Without an IPv4 address the rest of the lease is of no use.
		if p.DHCP, p.Gateway = false, (netip.Addr{}); !p.SLAAC {
			return
		}
	}
	ignore(LeaseAddress, only.GetIpAddressesExclusively() && p.DHCP)
	ignore(LeaseGateway, only.GetGatewaysExclusively() || gateway.IsValid())
	ignore(LeaseDNS, only.GetDnsConfigExclusively())
	ignore(LeaseSearch, len(p.Search) > 0 && !only.GetDnsConfigExclusively())
	ignore(LeaseNTP, only.GetNtpServerExclusively())
	if p.DHCP && s.sendVendorClass {
		p.DHCPOptions.VendorClass = eveVendorClass
	}
}

// staticAddress gives a port the adapter's address. As in EVE, only the prefix length is taken from the network's subnet.
func (s eveScope) staticAddress(p *Port, adapter *eveapi.SystemAdapter, inIP eveScope, ip *eveapi.Ipspec) {
	var address netip.Addr
	var subnet netip.Prefix
	before := len(s.Problems)
	parseField(s, "addr", adapter.GetAddr(), &address, parseAddress)
	parseField(inIP, "subnet", ip.GetSubnet(), &subnet, parsePrefix)
	if address.IsValid() && address.BitLen() == subnet.Addr().BitLen() {
		p.Addresses = []netip.Prefix{netip.PrefixFrom(address, subnet.Bits())}
	} else if len(s.Problems) == before {
		s.fail("a static port needs an addr, and its network a subnet of the same IP version")
	}
}

func (s eveScope) proxy(c *eveapi.ProxyConfig) *Proxy {
	s.ignoreFields("networkProxyEnable", "pacfile", "networkProxyURL")
	p := &Proxy{}
	for _, server := range c.GetProxies() {
		into := map[eveapi.ProxyProto]*string{eveapi.ProxyProto_PROXY_HTTP: &p.HTTP, eveapi.ProxyProto_PROXY_HTTPS: &p.HTTPS}[server.GetProto()]
		if into == nil || *into != "" {
			s.in(server).ignore("a proxy for %s", server.GetProto())
			continue
		}
		parseField(s.in(server), "server", server.GetServer(), into, func(text string) (string, error) {
			text, err := parseProxy(text)
			if err != nil || server.GetPort() == 0 {
				return text, err
			}
			u, _ := url.Parse(text)
			u.Host = net.JoinHostPort(u.Hostname(), fmt.Sprint(server.GetPort()))
			return parseProxy(u.String())
		})
	}
	p.Except = parseFields(s, "exceptions", strings.Split(c.GetExceptions(), ","), parseNoProxyEntry)
	roots := lists.Map(c.GetProxyCertPEM(), func(pem []byte) string { return strings.TrimSpace(strings.ToValidUTF8(string(pem), "")) })
	parseField(s, "proxyCertPEM", strings.Join(roots, "\n"), &p.CA, parseCA)
	if p.HTTP+p.HTTPS+p.CA == "" {
		return nil
	}
	return p
}

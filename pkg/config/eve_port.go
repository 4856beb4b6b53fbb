package config

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/eveapi"
)

func ioLabel(io *eveapi.PhysicalIO) string { return cmp.Or(io.GetLogicallabel(), io.GetPhylabel()) }

func lowerLabel(adapter *eveapi.SystemAdapter) string {
	return cmp.Or(adapter.GetLowerLayerName(), adapter.GetName())
}

func (t *eveTranslation) ports() {
	for i, adapter := range t.device.GetSystemAdapterList() {
		t.Config.Ports = append(t.Config.Ports, t.port(i, adapter))
	}
	// The list grows as it is read: a VLAN may need a bond, which needs its members.
	for i := 0; i < len(t.beneath); i++ {
		before := len(t.Problems)
		name := t.lowerName(t.beneath[i])
		o, s := t.open(KindPort, len(t.Config.Ports), name, name, &eveapi.SystemAdapter{})
		p := Port{Object: o}
		s.lowerLayer(&p, t.beneath[i])
		p.Invalid = t.invalidSince(before)
		t.Config.Ports = append(t.Config.Ports, p)
	}
}

// lowerName returns the name of the port for a label that a bond or VLAN rests on. If no system
// adapter has the label, it becomes a port for layer 2.
func (t *eveTranslation) lowerName(label string) string {
	adapters := t.device.GetSystemAdapterList()
	if i := slices.IndexFunc(adapters, func(a *eveapi.SystemAdapter) bool { return lowerLabel(a) == label }); i >= 0 {
		return strings.TrimSpace(adapters[i].GetName())
	}
	if !slices.Contains(t.beneath, label) && len(t.beneath) <= maxPorts {
		t.beneath = append(t.beneath, label)
	}
	if slices.ContainsFunc(adapters, func(a *eveapi.SystemAdapter) bool { return a.GetName() == label }) {
		label += " (lower layer)"
	}
	return strings.TrimSpace(label)
}

func (t *eveTranslation) port(index int, adapter *eveapi.SystemAdapter) Port {
	before := len(t.Problems)
	o, s := t.open(KindPort, index, adapter.GetName(), adapter.GetName(), adapter)
	p := Port{Object: o, Management: adapter.GetUplink()}
	p.Labels = parseFields(s, "sharedLabels", adapter.GetSharedLabels(), parseText)
	numberField(s, "cost", adapter.GetCost(), &p.Cost, 0)
	s.ignoreFields("alias", "allow_local_modifications")
	s.lowerLayer(&p, lowerLabel(adapter))
	if id := adapter.GetNetworkUUID(); id != "" {
		i := slices.IndexFunc(t.device.GetNetworks(), func(n *eveapi.NetworkConfig) bool { return strings.EqualFold(n.GetId(), id) })
		if i < 0 {
			s.fail("networkUUID %.130q is not among the networks", id)
		} else {
			s.addressing(&p, adapter, t.device.GetNetworks()[i])
		}
	}
	p.Invalid = t.invalidSince(before)
	return p
}

func (s eveScope) lowerLayer(p *Port, label string) {
	for _, vlan := range s.device.GetVlans() {
		if vlan.GetLogicallabel() == label {
			s := s.in(vlan)
			s.ignoreUnknown()
			p.Interface, p.VLAN = cmp.Or(vlan.GetInterfaceName(), label), &VLAN{Parent: s.lowerName(vlan.GetLowerLayerName())}
			parseField(s, "vlanId", fmt.Sprint(vlan.GetVlanId()), &p.VLAN.ID, parseVLAN(1))
			return
		}
	}
	for _, bond := range s.device.GetBonds() {
		if bond.GetLogicallabel() == label {
			p.Interface, p.Bond = cmp.Or(bond.GetInterfaceName(), label), s.in(bond).bond(bond)
			return
		}
	}
	for _, io := range s.device.GetDeviceIoList() {
		if ioLabel(io) == label {
			s.in(io).physical(p, io)
			return
		}
	}
	s.fail("nothing in deviceIoList, bonds or vlans has the label %.130q", label)
}

// ioAddresses has its keys in lower case.
func ioAddresses(io *eveapi.PhysicalIO) map[string]string {
	addresses := map[string]string{}
	for key, value := range io.GetPhyaddrs() {
		addresses[strings.ToLower(key)] = max(value, addresses[strings.ToLower(key)])
	}
	return addresses
}

func (s eveScope) physical(p *Port, io *eveapi.PhysicalIO) {
	if addresses := ioAddresses(io); addresses["ifname"] == "" && addresses["pcilong"] != "" {
		parseField(s, "PciLong", addresses["pcilong"], &p.PCI, parsePCI)
	} else {
		p.Interface = cmp.Or(addresses["ifname"], io.GetPhylabel())
	}
	// Another program brings a radio up.
	p.Unmanaged = io.GetPtype() == eveapi.PhyIoType_PhyIoNetWLAN || io.GetPtype() == eveapi.PhyIoType_PhyIoNetWWAN
}

func (s eveScope) bond(adapter *eveapi.BondAdapter) *Bond {
	s.ignoreUnknown()
	b := &Bond{}
	if mode := int(adapter.GetBondMode()); mode < 0 || mode > len(bondModes) {
		s.fail("bondMode %d is not known", mode)
	} else {
		b.Mode = bondModes[max(mode-1, 0)]
	}
	b.FastLACP = b.Mode == LACP && adapter.GetLacpRate() == eveapi.LacpRate_LACP_RATE_FAST
	for _, label := range adapter.GetLowerLayerNames() {
		b.Members = append(b.Members, s.lowerName(label))
	}
	milliseconds := func(n uint32) time.Duration { return min(time.Duration(n)*time.Millisecond, maxDuration) }
	if arp := adapter.GetArp(); arp.GetInterval() > 0 {
		b.ARP = ARPMonitor{milliseconds(arp.GetInterval()), parseFields(s.in(arp), "ipTargets", arp.GetIpTargets(), parseAddress)}
		return b
	}
	// The kernel rounds the delays down in the same way.
	mii := adapter.GetMii()
	interval := cmp.Or(milliseconds(mii.GetInterval()), defaultMIIInterval)
	b.MII = MIIMonitor{interval, milliseconds(mii.GetUpdelay()).Truncate(interval), milliseconds(mii.GetDowndelay()).Truncate(interval)}
	return b
}

func (s eveScope) addressing(p *Port, adapter *eveapi.SystemAdapter, network *eveapi.NetworkConfig) {
	ip := network.GetIp()
	inNetwork, inIP := s.in(network), s.in(network).in(ip)
	inNetwork.ignoreUnknown()
	inNetwork.ignoreFields("dns", "wireless")
	inIP.ignoreFields("domain", "dhcpRange")
	p.Proxy = inNetwork.in(network.GetEntProxy()).proxy(network.GetEntProxy())
	p.DNS = parseFields(inIP, "dns", ip.GetDns(), parseAddress)
	p.NTP = parseFields(inIP, "ntp", append([]string{ip.GetNtp()}, ip.GetMoreNtp()...), parseServer)
	if p.Unmanaged = p.Unmanaged || network.GetWireless().GetType() != eveapi.WirelessType_TypeNOOP; p.Unmanaged {
		return
	}
	numberField(inNetwork, "mtu", network.GetMtu(), &p.MTU, minMTU)
	kind := network.GetType()
	if !slices.Contains([]eveapi.NetworkType{
		eveapi.NetworkType_NETWORKTYPENOOP, eveapi.NetworkType_V4, eveapi.NetworkType_V6,
		eveapi.NetworkType_V4Only, eveapi.NetworkType_V6Only, eveapi.NetworkType_DualV4V6,
	}, kind) {
		inNetwork.fail("network type %s is not supported", kind)
	}
	switch ip.GetDhcp() {
	case eveapi.DHCPType_Client:
		p.DHCP = kind != eveapi.NetworkType_V6Only && kind != eveapi.NetworkType_V6
		p.SLAAC = !p.DHCP || kind == eveapi.NetworkType_DualV4V6
		inIP.ignoreFields("gateway")
		inIP.in(ip.GetDhcpOptionsIgnore()).ignoreFields("ntp_server_exclusively")
		inIP.in(ip.GetDhcpOptionsIgnore()).refuseFields("ip_addresses_exclusively", "dns_config_exclusively", "gateways_exclusively")
		if adapter.GetAddr() == "" || ip.GetSubnet() == "" {
			s.ignoreFields("addr")
		} else {
			s.staticAddress(p, adapter, inIP, ip)
		}
	case eveapi.DHCPType_Static:
		var gateway netip.Addr
		switch parseField(inIP, "gateway", ip.GetGateway(), &gateway, parseAddress); {
		case gateway.IsUnspecified():
		case gateway.Is6():
			p.Gateway6 = gateway
		default:
			p.Gateway = gateway
		}
		s.staticAddress(p, adapter, inIP, ip)
	case eveapi.DHCPType_DHCPNone, eveapi.DHCPType_DHCPNoop:
		s.ignoreFields("addr")
	default:
		inIP.fail("dhcp mode %s is not known", ip.GetDhcp())
	}
}

func (s eveScope) staticAddress(p *Port, adapter *eveapi.SystemAdapter, inIP eveScope, ip *eveapi.Ipspec) {
	var address netip.Addr
	var subnet netip.Prefix
	before := len(s.Problems)
	parseField(s, "addr", adapter.GetAddr(), &address, parseAddress)
	parseField(inIP, "subnet", ip.GetSubnet(), &subnet, parsePrefix)
	if subnet.Contains(address) {
		p.Addresses = []netip.Prefix{netip.PrefixFrom(address, subnet.Bits())}
	} else if len(s.Problems) == before {
		s.fail("a static port needs an addr within its network's subnet")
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
	p.Except = parseFields(s, "exceptions", strings.Split(c.GetExceptions(), ","), parseException)
	var roots []string
	for _, pem := range c.GetProxyCertPEM() {
		roots = append(roots, strings.TrimSpace(strings.ToValidUTF8(string(pem), "")))
	}
	parseField(s, "proxyCertPEM", strings.Join(roots, "\n"), &p.CA, parseRoots)
	if p.HTTP+p.HTTPS+p.CA == "" {
		return nil
	}
	return p
}

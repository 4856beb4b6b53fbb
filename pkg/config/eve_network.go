package config

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/eveapi"
)

func ioLabel(io *eveapi.PhysicalIO) string { return cmp.Or(io.GetLogicallabel(), io.GetPhylabel()) }

func (t *eveTranslation) port(index int, adapter *eveapi.SystemAdapter) Port {
	before := len(t.Problems)
	o, s := t.open(KindPort, index, adapter.GetName(), adapter.GetName(), adapter)
	p := Port{Object: o, Management: adapter.GetUplink()}
	p.Labels = parseFields(s, "sharedLabels", adapter.GetSharedLabels(), parseText)
	numberField(s, "cost", adapter.GetCost(), &p.Cost, 0)
	s.ignoreFields("alias", "allow_local_modifications")
	s.lowerLayer(&p, cmp.Or(adapter.GetLowerLayerName(), adapter.GetName()))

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
	for _, io := range s.device.GetDeviceIoList() {
		if ioLabel(io) != label {
			continue
		}
		p.Interface = io.GetPhylabel()
		for key, value := range io.GetPhyaddrs() {
			if strings.EqualFold(key, "ifname") && value != "" {
				p.Interface = value
			}
		}
		// Another program brings a radio up.
		p.Unmanaged = io.GetPtype() == eveapi.PhyIoType_PhyIoNetWLAN || io.GetPtype() == eveapi.PhyIoType_PhyIoNetWWAN
		return
	}
	switch {
	case slices.ContainsFunc(s.device.GetVlans(), func(v *eveapi.VlanAdapter) bool { return v.GetLogicallabel() == label }):
		s.fail("a port on a VLAN is not supported")
	case slices.ContainsFunc(s.device.GetBonds(), func(b *eveapi.BondAdapter) bool { return b.GetLogicallabel() == label }):
		s.fail("a port on a bond is not supported")
	default:
		s.fail("nothing in deviceIoList has the label %.130q", label)
	}
}

func (s eveScope) addressing(p *Port, adapter *eveapi.SystemAdapter, network *eveapi.NetworkConfig) {
	ip := network.GetIp()
	inNetwork, inIP := s.in(network), s.in(network).in(ip)
	inNetwork.ignoreUnknown()
	inNetwork.ignoreFields("dns", "entProxy", "wireless")
	inIP.ignoreFields("domain", "dhcpRange")
	p.DNS = parseFields(inIP, "dns", ip.GetDns(), parseAddress)
	p.NTP = parseFields(inIP, "ntp", append([]string{ip.GetNtp()}, ip.GetMoreNtp()...), parseServer)
	if p.Unmanaged = p.Unmanaged || network.GetWireless().GetType() != eveapi.WirelessType_TypeNOOP; p.Unmanaged {
		return
	}
	numberField(inNetwork, "mtu", network.GetMtu(), &p.MTU, minMTU)
	switch network.GetType() {
	case eveapi.NetworkType_NETWORKTYPENOOP, eveapi.NetworkType_V4, eveapi.NetworkType_V6,
		eveapi.NetworkType_V4Only, eveapi.NetworkType_DualV4V6:
	default:
		inNetwork.fail("network type %s is not supported", network.GetType())
	}
	switch ip.GetDhcp() {
	case eveapi.DHCPType_Client:
		p.DHCP = true
		inIP.ignoreFields("gateway")
		inIP.in(ip.GetDhcpOptionsIgnore()).ignoreFields("ntp_server_exclusively")
		inIP.in(ip.GetDhcpOptionsIgnore()).refuseFields("ip_addresses_exclusively", "dns_config_exclusively", "gateways_exclusively")
		if adapter.GetAddr() == "" || ip.GetSubnet() == "" {
			s.ignoreFields("addr")
			return
		}
	case eveapi.DHCPType_Static:
		if parseField(inIP, "gateway", ip.GetGateway(), &p.Gateway, parseAddress); p.Gateway.IsUnspecified() {
			p.Gateway = netip.Addr{}
		}
	case eveapi.DHCPType_DHCPNone, eveapi.DHCPType_DHCPNoop:
		s.ignoreFields("addr")
		return
	default:
		inIP.fail("dhcp mode %s is not known", ip.GetDhcp())
		return
	}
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

func (t *eveTranslation) network(index int, instance *eveapi.NetworkInstanceConfig) Network {
	before := len(t.Problems)
	id := instance.GetUuidandversion().GetUuid()
	o, s := t.open(KindNetwork, index, strings.ToLower(id), instance.GetDisplayname(), instance)
	n := Network{Object: o, Type: Local, Backend: Linux, Inactive: !instance.GetActivate(), Port: instance.GetPort().GetName()}
	if instance.GetInstType() != eveapi.ZNetworkInstType_ZnetInstLocal {
		s.fail("instType %s is not supported", instance.GetInstType())
	}
	parseField(s, "backend", s.takeItem("ext.ni."+id+".backend"), &n.Backend, parseWord(Linux))
	if s.takeItem("ext.ni."+id+".vxlan.vni")+s.takeItem("ext.ni."+id+".vxlan.underlay")+s.takeItem("ext.ni."+id+".vxlan.peers") != "" {
		s.fail("VXLAN is not supported")
	}
	if n.Port != "" && len(t.Config.SelectPorts(n.Port)) == 0 {
		s.ignore("port %.130q, which is no port's name or label, so the network is isolated", n.Port)
		n.Port = ""
	}
	s.refuseFields("static_routes", "propagate_connected_routes", "vlan_access_ports")
	s.ignoreFields("stp", "cfg", "disable_flowlog", "forward_lldp")
	numberField(s, "mtu", instance.GetMtu(), &n.MTU, minMTU)
	switch instance.GetIpType() {
	case eveapi.AddressType_IPV4:
		s.in(instance.GetIp()).subnet(&n, instance.GetIp())
	case eveapi.AddressType_First:
		s.ignoreFields("ip")
	default:
		s.fail("ipType %s is not supported", instance.GetIpType())
	}
	for _, record := range instance.GetDns() {
		var name string
		if parseField(s.in(record), "HostName", record.GetHostName(), &name, parseDomain); name == "" {
			continue
		}
		if n.Hosts == nil {
			n.Hosts = map[string][]netip.Addr{}
		}
		n.Hosts[name] = append(n.Hosts[name], parseFields(s.in(record), "Address", record.GetAddress(), parseAddress)...)
	}
	n.Invalid = t.invalidSince(before)
	return n
}

func (s eveScope) subnet(n *Network, ip *eveapi.Ipspec) {
	s.ignoreUnknown()
	parseField(s, "subnet", ip.GetSubnet(), &n.Subnet, parsePrefix)
	n.Subnet = n.Subnet.Masked()
	n.Gateway = n.Usable().First
	parseField(s, "gateway", ip.GetGateway(), &n.Gateway, parseAddress)
	parseField(s, "domain", ip.GetDomain(), &n.Domain, parseDomain)
	n.DNS = parseFields(s, "dns", ip.GetDns(), parseAddress)
	for _, server := range append([]string{ip.GetNtp()}, ip.GetMoreNtp()...) {
		if address, err := parseAddress(server); err == nil {
			n.NTP = append(n.NTP, address)
		} else if server != "" {
			s.ignore("ntp server %.130q, as DHCP can name one only by address", server)
		}
	}
	if pool := ip.GetDhcpRange(); pool.GetStart() != "" || pool.GetEnd() != "" {
		usable := n.Usable()
		text := cmp.Or(pool.GetStart(), usable.First.String()) + "-" + cmp.Or(pool.GetEnd(), usable.Last.String())
		parseField(s, "dhcpRange", text, &n.Pool, parseAs[AddressRange])
	}
}

package config

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
)

// eveInstance is a network with what the translation of its apps must know.
type eveInstance struct {
	Network
	ports []Port
	// namesPort is true even if no port has that label.
	namesPort bool
}

// bridged reports whether the instance is a switch. It is false of one that is missing.
func (n eveInstance) bridged() bool { return n.Type == Switch || n.Type == Overlay }

func (t *eveTranslation) network(index int, instance *eveapi.NetworkInstanceConfig) eveInstance {
	before := len(t.Problems)
	id := instance.GetUuidandversion().GetUuid()
	o, s := t.open(KindNetwork, index, strings.ToLower(id), instance.GetDisplayname(), instance)
	n := Network{Object: o, Type: Local, Backend: Linux, Inactive: !instance.GetActivate(), Port: instance.GetPort().GetName()}
	parseItem(s, "ext.ni."+id+".", "backend", &n.Backend, parseWord(Linux, OVS))
	ports := t.Config.SelectPorts(n.Port)
	if n.Port != "" && len(ports) == 0 {
		s.ignore("port %.130q, which is no port's name or label, so the network is isolated", n.Port)
		n.Port = ""
	}
	s.ignoreFields("cfg", "disable_flowlog")
	numberField(s, "mtu", instance.GetMtu(), &n.MTU, minMTU)
	n.FitMTU = n.MTU > minMTU && n.Port != ""
	switch instance.GetInstType() {
	case eveapi.ZNetworkInstType_ZnetInstLocal:
		s.local(&n, instance, ports)
	case eveapi.ZNetworkInstType_ZnetInstSwitch:
		s.switched(&n, instance, ports)
	default:
		s.fail("instType %s is not supported", instance.GetInstType())
	}
	s.overlay(&n, "ext.ni."+id+".vxlan.")
	n.Invalid = t.invalidSince(before)
	return eveInstance{n, ports, instance.GetPort().GetName() != ""}
}

// overlay makes one of a switch network that has these config items.
func (s eveScope) overlay(n *Network, items string) {
	vni, underlay, peers := s.takeItem(items+"vni"), s.takeItem(items+"underlay"), s.takeItem(items+"peers")
	switch {
	case vni+underlay+peers == "":
	case n.Type != Switch || n.Port != "":
		s.fail("VXLAN is for a switch instance without a port")
	default:
		n.Type, n.Port, n.ForwardLLDP = Overlay, strings.TrimSpace(underlay), false
		parseField(s.ofItem(items+"vni"), "vxlan.vni", vni, &n.VNI, parseVNI)
		n.Peers = parseFields(s.ofItem(items+"peers"), "vxlan.peers", strings.FieldsFunc(peers, func(r rune) bool { return r == ',' || r == ' ' }), parseAddress)
	}
}

func (s eveScope) switched(n *Network, instance *eveapi.NetworkInstanceConfig, ports []Port) {
	n.Type, n.ForwardLLDP = Switch, instance.GetForwardLldp()
	s.ignoreFields("ip", "dns", "static_routes", "propagate_connected_routes")
	s.in(instance.GetStp()).ignoreUnknown()
	own := Config{Ports: ports}
	if guarded := instance.GetStp().GetPortsWithBpduGuard(); len(own.SelectPorts(guarded)) > 0 {
		n.BPDUGuard = []string{guarded}
	} else {
		s.ignoreFields("stp")
	}
	for _, port := range instance.GetVlanAccessPorts() {
		access := AccessPort{Port: strings.TrimSpace(port.GetAccessPort())}
		s.in(port).failUnknown()
		if len(own.SelectPorts(access.Port)) == 0 {
			s.in(port).ignore("access port %.130q, which is not among the network's ports", access.Port)
			continue
		}
		parseField(s.in(port), "vlanId", fmt.Sprint(port.GetVlanId()), &access.VLAN, parseVLAN(firstAccessVLAN))
		n.AccessPorts = append(n.AccessPorts, access)
	}
}

func (s eveScope) local(n *Network, instance *eveapi.NetworkInstanceConfig, ports []Port) {
	s.ignoreFields("stp", "forward_lldp", "vlan_access_ports")
	switch instance.GetIpType() {
	case eveapi.AddressType_IPV4, eveapi.AddressType_IPV6, eveapi.AddressType_CryptoIPV4, eveapi.AddressType_CryptoIPV6:
		s.in(instance.GetIp()).subnet(n, instance.GetIp())
	case eveapi.AddressType_First:
		s.ignoreFields("ip")
	default:
		s.fail("ipType %s is not supported", instance.GetIpType())
	}
	n.PropagateRoutes = instance.GetPropagateConnectedRoutes()
	n.NoLANRoutes, n.PropagateServers, n.NoMSSClamp = n.Port != "", n.Port != "", !s.clampMSS
	s.routes(n, instance.GetStaticRoutes(), ports)
	for _, record := range instance.GetDns() {
		s.in(record).host(n, record)
	}
}

func (s eveScope) host(n *Network, record *eveapi.ZnetStaticDNSEntry) {
	name, named := parseOrIgnore(s, "a DNS entry", record.GetHostName(), parseDomain)
	for _, text := range record.GetAddress() {
		if address, ok := parseOrIgnore(s, "an address of a DNS entry", text, parseAddress); ok && named {
			if n.Hosts == nil {
				n.Hosts = map[string][]netip.Addr{}
			}
			n.Hosts[name] = append(n.Hosts[name], address)
		}
	}
}

func (s eveScope) subnet(n *Network, ip *eveapi.Ipspec) {
	s.ignoreUnknown()
	parseField(s, "subnet", ip.GetSubnet(), &n.Subnet, parsePrefix)
	n.Subnet = n.Subnet.Masked()
	if domain, ok := parseOrIgnore(s, "the domain", ip.GetDomain(), parseDomain); ok {
		n.Domain = domain
	}
	n.DNS = parseFields(s, "dns", ip.GetDns(), parseAddress)
	if n.Subnet.Addr().Is6() {
		n.Subnet, n.Subnet6 = netip.Prefix{}, n.Subnet
		s.ignoreFields("dhcpRange", "ntp", "more_ntp")
		own := n.Gateways()[0].Addr()
		gateway := own
		if parseField(s, "gateway", ip.GetGateway(), &gateway, parseAddress); gateway != own {
			s.fail("the gateway of an IPv6 network is %s", own)
		}
		return
	}
	n.Gateway = n.usualGateway()
	parseField(s, "gateway", ip.GetGateway(), &n.Gateway, parseAddress)
	for _, server := range s.timeServers(ip) {
		if address, err := parseAddress(server); err == nil && !isUnicast4(address) {
			s.ignore("time server %s, which DHCP cannot name", address)
		} else {
			n.addTimeServer(server)
		}
	}
	if pool := ip.GetDhcpRange(); pool.GetStart() != "" || pool.GetEnd() != "" {
		usable := n.Usable()
		text := cmp.Or(pool.GetStart(), usable.First.String()) + "-" + cmp.Or(pool.GetEnd(), usable.Last.String())
		parseField(s, "dhcpRange", text, &n.Pool, parseAs[AddressRange])
		// EVE lets a range include the subnet's first and last address, and gives out neither.
		if n.Pool.First == usable.First.Prev() && n.Pool.First != n.Pool.Last {
			n.Pool.First = usable.First
		}
		if n.Pool.Last == usable.Last.Next() && n.Pool.First != n.Pool.Last {
			n.Pool.Last = usable.Last
		}
	}
}

func (s eveScope) timeServers(ip *eveapi.Ipspec) (servers []string) {
	for _, text := range append([]string{ip.GetNtp()}, ip.GetMoreNtp()...) {
		if server, ok := parseOrIgnore(s, "a time server", text, parseTimeServer); ok {
			servers = append(servers, server)
		}
	}
	return servers
}

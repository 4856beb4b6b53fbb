package config

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"net/netip"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/eveapi"
)

func (t *eveTranslation) network(index int, instance *eveapi.NetworkInstanceConfig) Network {
	before := len(t.Problems)
	id := instance.GetUuidandversion().GetUuid()
	o, s := t.open(KindNetwork, index, strings.ToLower(id), instance.GetDisplayname(), instance)
	n := Network{Object: o, Type: Local, Backend: Linux, Inactive: !instance.GetActivate(), Port: instance.GetPort().GetName()}
	parseItem(s, "ext.ni."+id+".", "backend", &n.Backend, parseWord(Linux, OVS))
	if n.Port != "" && len(t.Config.SelectPorts(n.Port)) == 0 {
		s.ignore("port %.130q, which is no port's name or label, so the network is isolated", n.Port)
		n.Port = ""
	}
	s.ignoreFields("cfg", "disable_flowlog")
	numberField(s, "mtu", instance.GetMtu(), &n.MTU, minMTU)
	switch instance.GetInstType() {
	case eveapi.ZNetworkInstType_ZnetInstLocal:
		s.local(&n, instance)
	case eveapi.ZNetworkInstType_ZnetInstSwitch:
		s.switched(&n, instance)
	default:
		s.fail("instType %s is not supported", instance.GetInstType())
	}
	s.overlay(&n, "ext.ni."+id+".vxlan.")
	n.Invalid = t.invalidSince(before)
	return n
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

func (s eveScope) switched(n *Network, instance *eveapi.NetworkInstanceConfig) {
	n.Type, n.ForwardLLDP = Switch, instance.GetForwardLldp()
	s.ignoreFields("ip", "dns", "static_routes", "propagate_connected_routes")
	s.in(instance.GetStp()).ignoreUnknown()
	own := Config{Ports: s.Config.SelectPorts(n.Port)}
	if guarded := instance.GetStp().GetPortsWithBpduGuard(); len(own.SelectPorts(guarded)) > 0 {
		n.BPDUGuard = []string{guarded}
	} else {
		s.ignoreFields("stp")
	}
	for _, port := range instance.GetVlanAccessPorts() {
		access := AccessPort{Port: strings.TrimSpace(port.GetAccessPort())}
		s.in(port).failUnknown()
		parseField(s.in(port), "vlanId", fmt.Sprint(port.GetVlanId()), &access.VLAN, parseVLAN(firstAccessVLAN))
		n.AccessPorts = append(n.AccessPorts, access)
	}
}

func (s eveScope) route(route *eveapi.IPRoute) Route {
	s.failUnknown()
	s.ignoreFields("prefer_stronger_wwan_signal")
	r := Route{Port: strings.TrimSpace(route.GetPort()), PreferLowerCost: route.GetPreferLowerCost()}
	parseField(s, "destinationNetwork", route.GetDestinationNetwork(), &r.To, parsePrefix)
	r.To = r.To.Masked()
	if parseField(s, "gateway", route.GetGateway(), &r.Via, parseAddress); r.Via.IsUnspecified() {
		r.Via = netip.Addr{}
	}
	if r.Probe.Gateway = route.GetProbe().GetEnableGwPing(); r.Probe.Gateway {
		r.Probe.MaxCost = uint8(min(route.GetProbe().GetGwPingMaxCost(), math.MaxUint8))
	}
	custom := route.GetProbe().GetCustomProbe()
	switch endpoint := custom.GetProbeEndpoint(); custom.GetProbeMethod() {
	case eveapi.ConnectivityProbeMethod_CONNECTIVITY_PROBE_METHOD_UNSPECIFIED:
	case eveapi.ConnectivityProbeMethod_CONNECTIVITY_PROBE_METHOD_ICMP:
		parseField(s, "probeEndpoint", endpoint.GetHost(), &r.Probe.ICMP, parseServer)
	case eveapi.ConnectivityProbeMethod_CONNECTIVITY_PROBE_METHOD_TCP:
		parseField(s, "probeEndpoint", net.JoinHostPort(endpoint.GetHost(), fmt.Sprint(endpoint.GetPort())), &r.Probe.TCP, parseEndpoint)
	default:
		s.fail("probeMethod %s is not known", custom.GetProbeMethod())
	}
	return r
}

func (s eveScope) local(n *Network, instance *eveapi.NetworkInstanceConfig) {
	s.refuseFields("vlan_access_ports")
	s.ignoreFields("stp", "forward_lldp")
	switch instance.GetIpType() {
	case eveapi.AddressType_IPV4, eveapi.AddressType_IPV6:
		s.in(instance.GetIp()).subnet(n, instance.GetIp())
	case eveapi.AddressType_First:
		s.ignoreFields("ip")
	default:
		s.fail("ipType %s is not supported", instance.GetIpType())
	}
	n.PropagateRoutes = instance.GetPropagateConnectedRoutes()
	for _, route := range instance.GetStaticRoutes() {
		n.Routes = append(n.Routes, s.in(route).route(route))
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
}

func (s eveScope) subnet(n *Network, ip *eveapi.Ipspec) {
	s.ignoreUnknown()
	parseField(s, "subnet", ip.GetSubnet(), &n.Subnet, parsePrefix)
	n.Subnet = n.Subnet.Masked()
	parseField(s, "domain", ip.GetDomain(), &n.Domain, parseDomain)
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

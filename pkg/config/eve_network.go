package config

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
)

// eveInstance is a translated network instance, with the details needed to translate the apps on it.
type eveInstance struct {
	Network
	ports []Port
	// namesPort is true if the instance gives a port label, even one that no port has.
	namesPort bool
}

// bridged reports whether the instance is a switch or an overlay. It is false for the zero value, a missing network.
func (n eveInstance) bridged() bool { return n.Type == Switch || n.Type == Overlay }

func (t *eveTranslation) network(index int, instance *eveapi.NetworkInstanceConfig) eveInstance {
	id := instance.GetUuidandversion().GetUuid()
	o, s := t.beginObject(KindNetwork, index, strings.ToLower(id), instance.GetDisplayname(), instance)
	n := Network{Object: o, Type: Local, Backend: Linux, Inactive: !instance.GetActivate(), Port: instance.GetPort().GetName()}
	parseItem(s, "ext.ni."+id+".", "backend", &n.Backend, parseWord(Linux, OVS))
	ports := t.Config.SelectPorts(n.Port)
	if n.Port != "" && len(ports) == 0 {
		s.ignore("port %.130q, which is no port's name or label, so the network is isolated", n.Port)
		n.Port = ""
	}
	s.ignoreFields("cfg")
	n.NoFlowLog = instance.GetDisableFlowlog()
	numberField(s, "mtu", instance.GetMtu(), &n.MTU, parseMTU)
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
	n.Invalid = s.firstReason()
	return eveInstance{n, ports, instance.GetPort().GetName() != ""}
}

// overlay turns a switch network into an overlay if it has the VXLAN config items. The argument items is the prefix of their keys.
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
			n.addHost(name, address)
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
	n.Gateway = n.defaultGateway()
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

// routes translates the static routes, except those that EVE accepts but never installs.
func (s eveScope) routes(n *Network, routes []*eveapi.IPRoute, ports []Port) {
	seen := map[netip.Prefix]bool{}
	for _, route := range routes {
		s := s.in(route)
		r := s.route(route)
		if n.Contains(r.Via) && (r.Port != "" || r.Probe != RouteProbe{}) {
			s.ignore("the port and probe of the route to %s, as its gateway is on the network", r.To)
			r.Port, r.Probe = "", RouteProbe{}
		}
		switch cause := nextHopFault(r, *n, ports); {
		case s.failed() || !r.To.IsValid():
			n.Routes = append(n.Routes, r)
		case seen[r.To]:
			s.ignore("a second route to %s", r.To)
		case !n.hasIPVersionOf(r.To.Addr()):
			s.ignore("the route to %s, as the network has no subnet of that IP version", r.To)
		case cause != "" && r.To.Bits() > 0: // A bad default route stays an error, or the implicit one would replace it.
			s.ignore("the route to %s, as %s", r.To, cause)
		default:
			n.Routes, seen[r.To] = append(n.Routes, r), true
		}
	}
	if len(ports) > 1 && !slices.ContainsFunc(n.Routes, func(r Route) bool { return r.To.Bits() == 0 && !n.isGateway(r.Via) }) {
		n.Probe = RouteProbe{Gateway: true}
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

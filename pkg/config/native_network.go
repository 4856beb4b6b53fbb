package config

import (
	"fmt"
	"math"
	"net/netip"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

func (r *reading) readNetwork(node *yaml.Node) Network {
	n := Network{Type: Local, Backend: Linux}
	m, finish := r.openObject(KindNetwork, node, &n.Object)
	readValue(m, "type", &n.Type, parseWord(Local, Switch, Overlay))
	readValue(m, "backend", &n.Backend, parseWord(Linux, OVS))
	readValue(m, "active", &n.Inactive, parseNegated)
	readValue(m, "port", &n.Port, parseText)
	readValue(m, "subnet", &n.Subnet, parsePrefix)
	readValue(m, "subnet6", &n.Subnet6, parsePrefix)
	n.Gateway = n.usualGateway()
	readValue(m, "gateway", &n.Gateway, parseAddress)
	readValue(m, "pool", &n.Pool, parseAs[AddressRange])
	readValue(m, "domain", &n.Domain, parseDomain)
	readList(m, "dns", &n.DNS, parseAddress)
	var timeServers []string
	readList(m, "ntp", &timeServers, parseTimeServer)
	for _, server := range timeServers {
		n.addTimeServer(server)
	}
	readValue(m, "mtu", &n.MTU, parseNumber[uint16](minMTU))
	readValue(m, "fit_mtu", &n.FitMTU, parseBool)
	if hosts := m.take("hosts"); hosts != nil && !isNull(hosts) {
		n.Hosts = readHosts(openMapping(m.problems, m.at.at("hosts"), hosts))
	}
	n.Routes = readMappings(m, "routes", readRoute)
	readValue(m, "propagate_routes", &n.PropagateRoutes, parseBool)
	readValue(m, "propagate_servers", &n.PropagateServers, parseBool)
	readMapping(m, "probe", func(m *mapping) { n.Probe = readRouteProbe(m) })
	readValue(m, "lan_routes", &n.NoLANRoutes, parseNegated)
	readValue(m, "clamp_mss", &n.NoMSSClamp, parseNegated)
	readValue(m, "vlan", &n.VLAN, parseVLAN(1))
	n.AccessPorts = readMappings(m, "access_ports", func(m *mapping) (a AccessPort) {
		readValue(m, "port", &a.Port, parseText)
		readValue(m, "vlan", &a.VLAN, parseVLAN(firstAccessVLAN))
		return a
	})
	readMapping(m, "stp", func(m *mapping) { readList(m, "bpdu_guard", &n.BPDUGuard, parseText) })
	readValue(m, "forward_lldp", &n.ForwardLLDP, parseBool)
	readValue(m, "vni", &n.VNI, parseVNI)
	readList(m, "peers", &n.Peers, parseAddress)
	n.Invalid = finish()
	return n
}

// parseTimeServer takes a DNS name too, but not a mistyped address for one.
func parseTimeServer(text string) (string, error) {
	if _, err := parseAddress(text); err != nil && strings.Trim(text, "0123456789.") == "" {
		return "", err
	}
	return parseServer(text)
}

// addTimeServer takes an address or a DNS name.
func (n *Network) addTimeServer(server string) {
	if address, err := parseAddress(server); err == nil {
		n.NTP = append(n.NTP, address)
	} else {
		n.NTPNames = append(n.NTPNames, server)
	}
}

func parseVNI(text string) (uint32, error) {
	vni, err := parseNumber[uint32](1)(text)
	if err != nil || vni > maxVNI {
		return 0, fmt.Errorf("%.80q is not a VNI from 1 to %d", text, maxVNI)
	}
	return vni, nil
}

func (n Network) usualGateway() netip.Addr {
	if n.Type != Local {
		return netip.Addr{}
	}
	return n.Usable().First
}

func readHosts(m *mapping) (hosts map[string][]netip.Addr) {
	m.rejectRepeats()
	for _, e := range m.entries {
		name, ok := parseNode(m, "hosts", e.key, parseDomain)
		if _, seen := hosts[name]; !ok || seen {
			continue
		}
		if hosts == nil {
			hosts = map[string][]netip.Addr{}
		}
		hosts[name] = parseList(m, name, e.value, parseAddress)
	}
	return hosts
}

func readRoute(m *mapping) (r Route) {
	readValue(m, "to", &r.To, func(text string) (netip.Prefix, error) {
		if strings.EqualFold(text, "default") {
			return netip.Prefix{}, fmt.Errorf("write %s as 0.0.0.0/0 or ::/0", text)
		}
		return parseRemote(text)
	})
	readValue(m, "via", &r.Via, func(text string) (netip.Addr, error) {
		via, err := parseAddress(text)
		if err != nil {
			err = fmt.Errorf("%w; for an app, give the ip of its interface", err)
		}
		return via, err
	})
	readValue(m, "port", &r.Port, parseText)
	readValue(m, "prefer_lower_cost", &r.PreferLowerCost, parseBool)
	readMapping(m, "probe", func(m *mapping) { r.Probe = readRouteProbe(m) })
	return r
}

func readRouteProbe(m *mapping) (p RouteProbe) {
	if readValue(m, "gateway", &p.Gateway, parseBool); p.Gateway {
		p.MaxCost = math.MaxUint8
	}
	readValue(m, "max_cost", &p.MaxCost, parseNumber[uint8](0))
	readValue(m, "tcp", &p.TCP, parseEndpoint)
	readValue(m, "icmp", &p.ICMP, parseServer)
	readValue(m, "interval", &p.Interval, parseDuration(time.Second))
	return p
}

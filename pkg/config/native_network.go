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
	readList(m, "ntp", &n.NTP, parseAddress)
	readValue(m, "mtu", &n.MTU, parseNumber[uint16](minMTU))
	if hosts := m.take("hosts"); hosts != nil && !isNull(hosts) {
		n.Hosts = readHosts(openMapping(m.problems, m.at.at("hosts"), hosts))
	}
	n.Routes = readMappings(m, "routes", readRoute)
	readValue(m, "propagate_routes", &n.PropagateRoutes, parseBool)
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
	readMapping(m, "probe", func(m *mapping) {
		if readValue(m, "gateway", &r.Probe.Gateway, parseBool); r.Probe.Gateway {
			r.Probe.MaxCost = math.MaxUint8
		}
		readValue(m, "max_cost", &r.Probe.MaxCost, parseNumber[uint8](0))
		readValue(m, "tcp", &r.Probe.TCP, parseEndpoint)
		readValue(m, "icmp", &r.Probe.ICMP, parseServer)
		readValue(m, "interval", &r.Probe.Interval, parseDuration(time.Second))
	})
	return r
}

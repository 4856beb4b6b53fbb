package config

import (
	"maps"
	"math"
	"slices"

	"go.yaml.in/yaml/v3"
)

// How ports and networks are written.

func writeProbe(p Probe) fields {
	f := newFields(0)
	addSet(f, "url", p.URL)
	addSet(f, "ca", p.CA)
	addUnless(f, "timeout", p.Timeout, defaultProbeTimeout)
	addUnless(f, "retry", p.Retry, defaultProbeRetry)
	return f
}

func addMAC(f fields, mac MAC) {
	if mac != (MAC{}) {
		f.add("mac", &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: mac.String()})
	}
}

func writePort(p Port) fields {
	f := writeObject(p.Object)
	if p.Interface != p.Name {
		addSet(f, "interface", p.Interface)
	}
	addMAC(f, p.MAC)
	addSet(f, "pci", p.PCI)
	if p.Bond != nil {
		f.add("bond", writeBond(*p.Bond).node)
	}
	if p.VLAN != nil {
		vlan := f.nest("vlan")
		addSet(vlan, "parent", p.VLAN.Parent)
		addSet(vlan, "id", p.VLAN.ID)
	}
	addSet(f, "management", p.Management)
	addUnless(f, "managed", !p.Unmanaged, true)
	addSet(f, "dhcp", p.DHCP)
	addSet(f, "dhcp6", p.DHCP6)
	if p.DHCPOptions.given() {
		options := f.nest("dhcp_options")
		addSet(options, "hostname", p.DHCPOptions.Hostname)
		addSet(options, "vendor_class", p.DHCPOptions.VendorClass)
		addList(options, "ignore", p.DHCPOptions.Ignore)
	}
	addSet(f, "slaac", p.SLAAC)
	if p.WaitForAny {
		addSet(f, "wait_for", "any")
	}
	addSet(f, "cost", p.Cost)
	addSet(f, "optional", p.Optional)
	addSet(f, "metered", p.Metered)
	if p.Health != (HealthTest{}) {
		health := f.nest("health")
		addSet(health, "tcp", p.Health.TCP)
		addSet(health, "icmp", p.Health.ICMP)
		addSet(health, "url", p.Health.URL)
		addUnless(health, "interval", p.Health.Interval, defaultHealthInterval)
	}
	addList(f, "labels", p.Labels)
	addList(f, "addresses", p.Addresses)
	addSet(f, "gateway", p.Gateway)
	addSet(f, "gateway6", p.Gateway6)
	addEach(f, "routes", p.Routes, func(r PortRoute) fields {
		f := newFields(yaml.FlowStyle)
		addSet(f, "to", r.To)
		addSet(f, "via", r.Via)
		return f
	})
	addList(f, "dns", p.DNS)
	addList(f, "search", p.Search)
	addList(f, "ntp", p.NTP)
	addSet(f, "mtu", p.MTU)
	if p.Proxy != nil {
		proxy := newFields(0)
		addSet(proxy, "http", p.Proxy.HTTP)
		addSet(proxy, "https", p.Proxy.HTTPS)
		addList(proxy, "except", p.Proxy.Except)
		addSet(proxy, "ca", p.Proxy.CA)
		f.add("proxy", proxy.node)
	}
	return f
}

func writeBond(b Bond) fields {
	f := newFields(0)
	addSet(f, "mode", b.Mode)
	addList(f, "members", b.Members)
	if b.ARP.Interval != 0 {
		arp := f.nest("arp")
		addSet(arp, "interval", b.ARP.Interval)
		addList(arp, "targets", b.ARP.Targets)
	} else if b.MII != (MIIMonitor{Interval: defaultMIIInterval}) {
		mii := f.nest("mii")
		addSet(mii, "interval", b.MII.Interval)
		addSet(mii, "up_delay", b.MII.UpDelay)
		addSet(mii, "down_delay", b.MII.DownDelay)
	}
	if b.FastLACP {
		addSet(f, "lacp_rate", "fast")
	}
	return f
}

func writeNetwork(n Network) fields {
	f := writeObject(n.Object)
	addUnless(f, "type", n.Type, Local)
	addUnless(f, "backend", n.Backend, Linux)
	addUnless(f, "active", !n.Inactive, true)
	addSet(f, "port", n.Port)
	addSet(f, "subnet", n.Subnet)
	addUnless(f, "gateway", n.Gateway, n.usualGateway())
	addSet(f, "pool", n.Pool)
	addSet(f, "subnet6", n.Subnet6)
	addSet(f, "domain", n.Domain)
	addList(f, "dns", n.DNS)
	var timeServers []string
	for _, address := range n.NTP {
		timeServers = append(timeServers, address.String())
	}
	addList(f, "ntp", append(timeServers, n.NTPNames...))
	addSet(f, "mtu", n.MTU)
	addSet(f, "fit_mtu", n.FitMTU)
	if len(n.Hosts) > 0 {
		hosts := newFields(0)
		for _, name := range slices.Sorted(maps.Keys(n.Hosts)) {
			addList(hosts, name, n.Hosts[name])
		}
		f.add("hosts", hosts.node)
	}
	addEach(f, "routes", n.Routes, writeRoute)
	addSet(f, "propagate_routes", n.PropagateRoutes)
	addSet(f, "propagate_servers", n.PropagateServers)
	addRouteProbe(f, n.Probe)
	addUnless(f, "lan_routes", !n.NoLANRoutes, true)
	addUnless(f, "clamp_mss", !n.NoMSSClamp, true)
	addSet(f, "vlan", n.VLAN)
	addEach(f, "access_ports", n.AccessPorts, func(a AccessPort) fields {
		f := newFields(yaml.FlowStyle)
		addSet(f, "port", a.Port)
		addSet(f, "vlan", a.VLAN)
		return f
	})
	if len(n.BPDUGuard) > 0 {
		addList(f.nest("stp"), "bpdu_guard", n.BPDUGuard)
	}
	addSet(f, "forward_lldp", n.ForwardLLDP)
	addSet(f, "vni", n.VNI)
	addList(f, "peers", n.Peers)
	return f
}

func writeRoute(r Route) fields {
	f := newFields(yaml.FlowStyle)
	addSet(f, "to", r.To)
	addSet(f, "via", r.Via)
	addSet(f, "port", r.Port)
	addSet(f, "prefer_lower_cost", r.PreferLowerCost)
	addRouteProbe(f, r.Probe)
	return f
}

func addRouteProbe(f fields, p RouteProbe) {
	if p == (RouteProbe{}) {
		return
	}
	probe := f.nest("probe")
	if addSet(probe, "gateway", p.Gateway); p.Gateway {
		addUnless(probe, "max_cost", p.MaxCost, math.MaxUint8)
	}
	addSet(probe, "tcp", p.TCP)
	addSet(probe, "icmp", p.ICMP)
	addSet(probe, "interval", p.Interval)
}

package config

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
)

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

// ntpKey is one list in the file, and two in the model: addresses and names.
func (n *Network) ntpKey(m *mapping) {
	var servers []string
	for _, address := range n.NTP {
		servers = append(servers, address.String())
	}
	servers, n.NTP, n.NTPNames = append(servers, n.NTPNames...), nil, nil
	listKey(m, "ntp", &servers, parseTimeServer)
	for _, server := range servers {
		n.addTimeServer(server)
	}
}

// hostsKey is a mapping whose keys are the user's DNS names.
func (n *Network) hostsKey(m *mapping) {
	if m.writing() {
		groupKey(m, "hosts", block, len(n.Hosts) > 0, func(m *mapping) {
			for _, name := range slices.Sorted(maps.Keys(n.Hosts)) {
				listKey(m, name, new(n.Hosts[name]), parseAddress)
			}
		})
	} else if hosts := m.take("hosts"); hosts != nil && !isNull(hosts) {
		n.Hosts = readHosts(openMapping(m.problems, m.at.at("hosts"), hosts))
	}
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

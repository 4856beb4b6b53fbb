package config

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// What is wrong with one object, whatever other objects there are.

const (
	minMTU = 1280
	// maxServers is what one DHCP option holds.
	maxServers = 63
)

// findings collects the problems of one place.
type findings struct {
	at       Place
	problems []Problem
	// lenient is for a version that runs already. Better that it lacks a port than that it stops.
	lenient bool
}

func (f *findings) add(field, format string, args ...any) {
	f.problems = append(f.problems, f.at.at(field).problem(format, args...))
}

func (f *findings) addError(field string, err error) {
	if err != nil {
		f.add(field, "%s: %v", field, err)
	}
}

func (f *findings) conflict(field string, other Place, format string, args ...any) {
	f.add(field, format, args...)
	f.problems[len(f.problems)-1].Other = other
}

// printable includes the joiners, which some scripts and emoji are written with.
var printable = append(slices.Clone(unicode.GraphicRanges), unicode.Join_Control)

func checkName(name string) error {
	switch {
	case name == "":
		return errors.New("it is empty")
	case len(name) > maxNameSize:
		return fmt.Errorf("it is past the limit of %d bytes", maxNameSize)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return !unicode.In(r, printable...) }):
		return fmt.Errorf("%q has a character that cannot be printed", name)
	}
	return nil
}

func (f *findings) checkObject(o Object) {
	f.addError("id", checkName(o.ID))
	if o.Name != o.ID {
		f.addError("name", checkName(o.Name))
	}
}

var ownLinkName = regexp.MustCompile(`^hfv?\d+$`)

func isUnicast4(a netip.Addr) bool {
	return a.Is4() && a.As4()[0] != 0 && !a.IsLoopback() && !a.IsMulticast() && a.As4()[0] != 255
}

func (f *findings) checkPort(p Port) {
	f.checkObject(p.Object)
	if p.Interface == "" || len(p.Interface) > 15 || p.Interface == "." || p.Interface == ".." || p.Interface == "lo" ||
		strings.ContainsFunc(p.Interface, func(r rune) bool { return r <= ' ' || r > '~' || r == '/' || r == ':' }) {
		f.add("interface", "%.80q cannot be a network interface; give the kernel's name in interface", p.Interface)
	}
	if ownLinkName.MatchString(p.Interface) {
		f.add("interface", "%q is the name of a link that holdfast makes for a network or an app", p.Interface)
	}
	for _, label := range p.Labels {
		f.addError("labels", checkName(label))
		if label == "all" || label == "uplink" || label == "freeuplink" {
			f.add("labels", "label %q is implied by management and cost, and cannot be given", label)
		}
	}
	if p.Unmanaged && (p.DHCP || len(p.Addresses) > 0 || p.Gateway.IsValid() || p.MTU != 0) {
		f.add("managed", "with managed: false, another program sets dhcp, addresses, gateway and mtu")
	}
	f.checkAddresses(p)
	f.checkMTU(p.MTU)
}

func (f *findings) checkAddresses(p Port) {
	for i, address := range p.Addresses {
		switch {
		case !isUnicast4(address.Addr()) || address.Bits() == 0:
			f.add("addresses", "%s is not an IPv4 address for a port", address)
		case address.Bits() < 31 && !(Network{Subnet: address}).Usable().Contains(address.Addr()):
			f.add("addresses", "%s names a subnet or its broadcast address, not a host in it", address)
		case slices.ContainsFunc(p.Addresses[:i], func(a netip.Prefix) bool { return a.Addr() == address.Addr() }):
			f.add("addresses", "address %s is repeated", address.Addr())
		}
	}
	switch {
	case !p.Gateway.IsValid():
	case p.DHCP:
		f.add("gateway", "with dhcp, the gateway comes from the server")
	case slices.ContainsFunc(p.Addresses, func(a netip.Prefix) bool { return a.Addr() == p.Gateway }):
		f.add("gateway", "gateway %s is the port's own address", p.Gateway)
	case !slices.ContainsFunc(p.Addresses, func(a netip.Prefix) bool { return a.Contains(p.Gateway) }):
		f.add("gateway", "gateway %s is not in the subnet of any of the port's addresses", p.Gateway)
	}
}

func (f *findings) checkMTU(mtu uint16) {
	if mtu != 0 && mtu < minMTU {
		f.add("mtu", "mtu %d is below %d", mtu, minMTU)
	}
}

func (f *findings) checkNetwork(n Network) {
	f.checkObject(n.Object)
	if n.Type != Local || n.Backend != Linux {
		f.add("type", "type %.80q on backend %.80q is not supported", n.Type, n.Backend)
	}
	f.checkSubnet(n)
	if n.Domain != "" {
		f.addError("domain", checkDomain(n.Domain))
	}
	for field, servers := range map[string][]netip.Addr{"dns": n.DNS, "ntp": n.NTP} {
		if len(servers) > maxServers || slices.ContainsFunc(servers, func(a netip.Addr) bool { return !isUnicast4(a) }) {
			f.add(field, "%s takes up to %d IPv4 addresses that an app can reach", field, maxServers)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(n.Hosts)) {
		f.addError("hosts", checkDomain(name))
		if len(n.Hosts[name]) == 0 {
			f.add("hosts."+name, "host %q has no address", name)
		}
	}
	f.checkMTU(n.MTU)
}

func (f *findings) checkSubnet(n Network) {
	usable := n.Usable()
	switch {
	case !n.Subnet.IsValid():
		f.add("subnet", "a local network needs a subnet, like 10.1.0.0/24")
	case n.Subnet != n.Subnet.Masked():
		f.add("subnet", "subnet %s has host bits set; did you mean %s?", n.Subnet, n.Subnet.Masked())
	case !isUnicast4(n.Subnet.Addr()) || n.Subnet.Bits() < 8 || n.Subnet.Bits() > 30:
		f.add("subnet", "subnet %s is not an IPv4 subnet for hosts, from /8 to /30", n.Subnet)
	case !usable.Contains(n.Gateway):
		f.add("gateway", "gateway %s is not a host address in subnet %s", n.Gateway, n.Subnet)
	case n.Pool != AddressRange{} && (!usable.Contains(n.Pool.First) || !usable.Contains(n.Pool.Last)):
		f.add("pool", "pool %s is not within %s, the host addresses of subnet %s", n.Pool, usable, n.Subnet)
	}
}

func (f *findings) checkApp(a App) {
	f.checkObject(a.Object)
	switch {
	case a.Attach != AttachNetns && a.Attach != AttachTap:
		f.add("attach", "attach %.80q is not supported", a.Attach)
	case a.Netns == "":
	case a.Attach != AttachNetns:
		f.add("netns", "netns does not go with attach: %s", a.Attach)
	case !path.IsAbs(a.Netns) || strings.ContainsFunc(a.Netns, unicode.IsControl):
		f.add("netns", "netns %.80q is not an absolute path", a.Netns)
	}
}

func (f *findings) checkInterface(i Interface) {
	if i.Name != "" {
		f.addError("name", checkName(i.Name))
	}
	if i.MAC[0]&1 != 0 {
		f.add("mac", "%s is a multicast address; the first byte must be even", i.MAC)
	}
	if i.MAC[0] == 0x06 && i.MAC[1] == 0x68 {
		f.add("mac", "%s begins with 06:68, which is kept for gateways", i.MAC)
	}
	for index, p := range i.Publish {
		if cause := publishFault(p); cause != "" {
			f.add(fmt.Sprint("publish.", index), "%s", cause)
		}
	}
	for index, rule := range i.ACL {
		if cause := ruleFault(rule); cause != "" {
			f.add(fmt.Sprint("acl.", index), "%s", cause)
		}
	}
}

func remoteFault(remote netip.Prefix) string {
	if remote != remote.Masked() {
		return fmt.Sprintf("remote %s has host bits set; did you mean %s or %s?", remote, remote.Masked(), remote.Addr())
	}
	return ""
}

func publishFault(p Publish) string {
	switch {
	case p.Protocol != TCP && p.Protocol != UDP:
		return "a published port's protocol is tcp or udp"
	case p.Port == 0 || p.To == 0:
		return "a published port needs a port"
	case p.Remote.Addr().Is6():
		return "a published port's remote is IPv4"
	}
	return remoteFault(p.Remote)
}

func ruleFault(r Rule) string {
	switch {
	case r.Action != Allow && r.Action != Drop:
		return "it needs action: allow or action: drop"
	case r.Direction != Both && r.Direction != In && r.Direction != Out:
		return fmt.Sprintf("direction %.80q is not supported", r.Direction)
	case !r.Protocol.HasPorts() && (r.LocalPort != PortRange{} || r.RemotePort != PortRange{} || r.Published != 0):
		return "a port needs protocol: tcp, udp or sctp"
	case r.Published != 0 && r.Direction == Out:
		return "published is for connections that come in"
	case r.Limit != Rate{} && r.Action != Allow:
		return "limit goes with action: allow"
	case r.Limit == Rate{} && r.Burst != 0:
		return "burst needs a limit"
	case r.Neighbours && (r.Remote.IsValid() || r.Host != ""):
		return "neighbours does not go with a host or another remote"
	case r.Host != "" && checkDomain(r.Host) != nil:
		return checkDomain(r.Host).Error()
	}
	if _, err := netip.ParseAddr(r.Host); err == nil {
		return fmt.Sprintf("host %s is an address; that goes in remote", r.Host)
	}
	return remoteFault(r.Remote)
}

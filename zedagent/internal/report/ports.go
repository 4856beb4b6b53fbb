package report

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

func newPortConfig(origin Origin) *eveapi.DevicePortStatus {
	return &eveapi.DevicePortStatus{Version: 1, Key: string(origin)}
}

// portConfigs lists the port configs, newest first: one that was rejected as a whole, the
// present one, the one that nim falls back on, and the last resort.
func (b builder) portConfigs() *eveapi.SystemAdapterInfo {
	list := &eveapi.SystemAdapterInfo{}
	add := func(c *eveapi.DevicePortStatus, inForce bool) {
		if inForce {
			list.CurrentIndex = uint32(len(list.Status))
		}
		list.Status = append(list.Status, c)
	}
	if b.Delivery.Refusal != "" {
		refused := newPortConfig(Controller)
		refused.LastError, refused.LastFailed = validUTF8("the whole config is refused: "+b.Delivery.Refusal), b.now
		add(refused, false)
	}
	probe := *cmp.Or(b.Status.Probe, &status.Probe{State: status.ProbePassed})
	onFallback := probe.State == status.ProbeFallback || probe.State == status.ProbeChecking
	add(b.presentPorts(probe, !onFallback), !onFallback)
	if inForce := onFallback && !probe.LastResort; probe.Fallback != 0 {
		add(b.earlierPorts(probe.Fallback, b.Fallback, inForce), inForce)
	} else if b.Replaced.For != 0 && b.Replaced.For == probe.Generation {
		// Like EVE, keep listing the fallback of a config that has passed its trial only on a later try.
		add(b.earlierPorts(b.Replaced.Generation, b.Replaced.Ports, false), false)
	}
	if b.Config.Probe.LastResort || probe.LastResort {
		add(b.lastResortPorts(probe.LastResort), probe.LastResort)
	}
	return list
}

func (b builder) presentPorts(probe status.Probe, inForce bool) *eveapi.DevicePortStatus {
	c := newPortConfig(b.Origin)
	c.TimePriority = timestamp(b.Revision.Time)
	if i := slices.IndexFunc(b.Status.PendingDetails, func(why status.Detail) bool { return why.Code == status.CodePortsRefused }); i >= 0 {
		c.LastError, c.LastFailed = validUTF8(b.Status.PendingDetails[i].Message), b.now
	} else if probe.Stage != "" {
		c.LastError, c.LastFailed = validUTF8(fmt.Sprintf("it fails at %s: %s", probe.Stage, probe.Reason)), b.now
	} else if probe.State == status.ProbePassed {
		c.LastSucceeded = b.now
	}
	for _, port := range b.Config.Ports {
		p := b.port(port, inForce)
		if settings := b.Settings.Ports[port.ID]; b.Origin == Controller {
			p.NetworkUUID, p.Usage = settings.Network, settings.Usage
		}
		c.Ports = append(c.Ports, p)
	}
	return c
}

// earlierPorts describes a fallback port config. Its origin is never an override, as nim does not fall back on an override.
func (b builder) earlierPorts(generation uint64, ports []config.Port, inForce bool) *eveapi.DevicePortStatus {
	c := newPortConfig(Controller)
	if generation < b.Settings.Since || b.Settings.UUID == "" {
		c = newPortConfig(Bootstrap)
	}
	c.Ports = lists.Map(ports, func(port config.Port) *eveapi.DevicePort { return b.port(port, inForce) })
	if inForce {
		c.LastSucceeded = b.now
	}
	return c
}

// lastResortPorts describes the last-resort config. It lists ports only while that config is in force, as nim chooses them only then.
func (b builder) lastResortPorts(inForce bool) *eveapi.DevicePortStatus {
	c := newPortConfig(lastResort)
	if !inForce {
		return c
	}
	c.LastSucceeded = b.now
	for _, s := range b.Status.Ports {
		if len(s.Addresses) > 0 {
			c.Ports = append(c.Ports, b.port(config.Port{Object: config.Object{ID: s.ID, Name: s.Name}, Interface: s.Interface, DHCP: true, Management: true}, true))
		}
	}
	return c
}

// port reports the port's present state if its config is in force, and otherwise what that config says.
func (b builder) port(c config.Port, inForce bool) *eveapi.DevicePort {
	p := &eveapi.DevicePort{
		Name: c.Name, IsMgmt: c.Management, Free: c.Cost == 0, Cost: uint32(c.Cost), DhcpType: uint32(eveapi.DHCPType_DHCPNone),
		Gateway: text(cmp.Or(c.Gateway, c.Gateway6)), Proxy: proxyStatus(c.Proxy), Err: &eveapi.ErrorInfo{},
	}
	if !c.DHCP && len(c.Addresses) > 0 {
		p.DhcpType = uint32(eveapi.DHCPType_Static)
	} else if c.DHCP || c.DHCP6 || c.SLAAC {
		p.DhcpType = uint32(eveapi.DHCPType_Client)
	}
	s, observed := b.ports[c.ID]
	if observed && inForce {
		p.MacAddr, p.Up, p.Mtu, p.IPAddrs = text(s.MAC), s.Carrier, uint32(s.MTU), bareAddresses(s.Addresses)
		p.Err, p.BondStatus = b.portErrorInfo(s, c.Management), b.bondStatus(s)
	} else {
		s = status.Port{Interface: c.Interface, Addresses: c.Addresses, Gateway: c.Gateway, Gateway6: c.Gateway6, DNS: c.DNS, NTP: c.NTP, Search: c.Search}
	}
	p.Ifname, p.DefaultRouters, p.Dns = validUTF8(s.Interface), texts(s.Gateway, s.Gateway6), resolvers(s.DNS, s.Search)
	p.Subnet, p.Domainname = text(subnetOf(s.Addresses)), p.GetDns().GetDNSdomain()
	if len(s.NTP) > 0 {
		p.NtpServer, p.MoreNtpServers = s.NTP[0], s.NTP[1:]
	}
	return p
}

// portErrorInfo returns a port's error for a report. The error has a description only if something is wrong, and has no
// timestamp if the port has not been tested.
func (b builder) portErrorInfo(s status.Port, management bool) *eveapi.ErrorInfo {
	switch errorInfo := b.errorInfo(s.Condition); {
	case errorInfo != nil && s.Code != status.CodePortsFallback:
		return errorInfo
	case s.Health.State == status.Unhealthy && management:
		return b.errorInfo(status.Condition{State: status.Error, Reason: s.Health.Reason})
	case s.Health.State == status.Healthy || s.Health.State == status.Degraded:
		return &eveapi.ErrorInfo{Timestamp: b.now}
	}
	return &eveapi.ErrorInfo{}
}

// subnetOf returns the subnet of one of the addresses, preferably IPv4, as a report has room for only one subnet.
func subnetOf(addresses []netip.Prefix) netip.Prefix {
	if len(addresses) == 0 {
		return netip.Prefix{}
	}
	return addresses[max(slices.IndexFunc(addresses, func(a netip.Prefix) bool { return a.Addr().Is4() }), 0)].Masked()
}

func resolvers(servers []netip.Addr, search []string) *eveapi.ZInfoDNS {
	return &eveapi.ZInfoDNS{DNSservers: texts(servers...), DNSdomain: validUTF8(cmp.Or(search...))}
}

// proxyStatus describes a port's proxy settings, without the credentials.
func proxyStatus(c *config.Proxy) *eveapi.ProxyStatus {
	s := &eveapi.ProxyStatus{}
	if c == nil {
		return s
	}
	s.Exceptions = strings.Join(c.Except, ",")
	for kind, address := range []string{eveapi.ProxyProto_PROXY_HTTP: c.HTTP, eveapi.ProxyProto_PROXY_HTTPS: c.HTTPS} {
		if u, err := url.Parse(address); err == nil && address != "" {
			port, _ := strconv.ParseUint(u.Port(), 10, 16)
			s.Proxies = append(s.Proxies, &eveapi.ProxyEntry{Type: uint32(kind), Server: validUTF8(u.Hostname()), Port: uint32(port)})
		}
	}
	return s
}

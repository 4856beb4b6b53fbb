package linux

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/internal/advertise"
	"github.com/holdfast-edge/holdfast/internal/dhcp"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/dns"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/nft"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/site"
)

// leaseTime bounds how long a VM goes on with an address that its config has changed.
const leaseTime = 10 * time.Minute

// answers is what one network's servers say.
type answers struct {
	terms  *dhcp.Terms
	terms6 *advertise.Terms
	zone   *dns.Zone
}

func (v *version) only(addresses []netip.Addr) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(addresses), func(a netip.Addr) bool { return versionOf(a) != v })
}

func termsOf(n *site.Network) *dhcp.Terms {
	if !n.Gateway.IsValid() {
		return nil
	}
	terms := &dhcp.Terms{
		Server: n.Gateways()[0], Lease: leaseTime, DNS: ipv4.only(n.Resolvers()), NTP: n.NTP, Domain: n.Domain, MTU: n.LinkMTU,
		Clients: map[config.MAC]dhcp.Client{},
	}
	for _, member := range n.Members {
		client := dhcp.Client{Address: member.Given.IP, Hostname: member.App.Hostname()}
		for _, told := range member.Told() {
			switch {
			case told.To.Addr().Is6():
			case told.To.Bits() == 0:
				client.Router = told.Via
			default:
				client.Routes = append(client.Routes, dhcp.Route(told))
			}
		}
		terms.Clients[member.Given.MAC] = client
	}
	return terms
}

// terms6Of sends every route through the node, as an advertisement can name no other router.
func terms6Of(n *site.Network) *advertise.Terms {
	if n.Type != config.Local || !n.Subnet6.IsValid() {
		return nil
	}
	terms := &advertise.Terms{
		MAC: n.GatewayMAC(), Subnet: n.Subnet6, MTU: n.LinkMTU, DNS: ipv6.only(n.Resolvers()), Domain: n.Domain,
		Clients: map[config.MAC]advertise.Client{},
	}
	for _, member := range n.Members {
		client := advertise.Client{Address: member.Given.IP6, Quiet: member.App.Attach == config.AttachNetns}
		for _, told := range member.Told() {
			if told.To.Addr().Is6() {
				client.Routes = append(client.Routes, told.To)
			}
		}
		terms.Clients[member.Given.MAC] = client
	}
	return terms
}

func zoneOf(n *site.Network, firewall *nft.Driver) *dns.Zone {
	zone := &dns.Zone{
		Subnet: n.Subnet, Subnet6: n.Subnet6, Domain: n.Domain, Names: n.Names(),
		Isolated: n.Port == "", Undecided: !site.Known(n.Ports), Watched: map[string]dns.Watcher{},
	}
	for _, port := range n.Ports {
		if !port.Usable() {
			continue
		}
		var upstreams []dns.Upstream
		for _, resolver := range port.Status.DNS {
			upstreams = append(upstreams, dns.Upstream{Address: netip.AddrPortFrom(resolver, 53), Link: port.Status.Link()})
		}
		// The port that the default route has left would only keep the app waiting.
		if port == n.Uplink() {
			zone.Upstreams = append(upstreams, zone.Upstreams...)
		} else {
			zone.Upstreams = append(zone.Upstreams, upstreams...)
		}
	}
	for _, domain := range watchedDomains(n) {
		zone.Watched[domain] = func(addresses []netip.Addr, ttl time.Duration) (err error) {
			for _, v := range versionsOf(n.Network) {
				err = errors.Join(err, firewall.Learn(hostSet(n.Bridge, domain, v).Name, v.only(addresses), ttl))
			}
			return err
		}
	}
	return zone
}

package linux

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/proto/advertise"
	"github.com/holdfast-edge/holdfast/internal/proto/dhcp"
	"github.com/holdfast-edge/holdfast/internal/proto/dnsclient"
	"github.com/holdfast-edge/holdfast/internal/proto/reach"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/dns"
)

// leaseTime bounds how long a VM goes on with an address that its config has changed.
const leaseTime = 10 * time.Minute

// answers is what one network's servers say.
type answers struct {
	terms  *dhcp.Terms
	terms6 *advertise.Terms
	zone   *dns.Zone
}

// only returns the addresses of this version. The result may share memory with the argument.
func (v *version) only(addresses []netip.Addr) []netip.Addr {
	other := func(a netip.Addr) bool { return versionOf(a) != v }
	if !slices.ContainsFunc(addresses, other) {
		return slices.Clip(addresses)
	}
	return slices.DeleteFunc(slices.Clone(addresses), other)
}

func termsOf(n *site.Network) *dhcp.Terms {
	if !n.Gateway.IsValid() {
		return nil
	}
	terms := &dhcp.Terms{
		Server: n.Gateways()[0], Lease: leaseTime, DNS: ipv4.only(n.Resolvers()), NTP: n.TimeServers, Domain: n.Domain, MTU: n.LinkMTU,
		Clients: map[config.MAC]dhcp.Client{},
	}
	for _, member := range n.Members {
		client := dhcp.Client{Address: member.Allocation.IP, Hostname: member.App.Hostname()}
		for _, told := range member.AppRoutes() {
			switch {
			case told.To.Addr().Is6():
			case told.To.Bits() == 0:
				client.Router = told.Via
			default:
				client.Routes = append(client.Routes, dhcp.Route(told))
			}
		}
		terms.Clients[member.Allocation.MAC] = client
	}
	return terms
}

// terms6Of sends every route through the node, as an advertisement can name no other router.
// For a network without IPv6 the terms are empty, and serve to withdraw what it had.
func terms6Of(n *site.Network) *advertise.Terms {
	if n.Bridged() {
		return nil
	}
	terms := &advertise.Terms{MAC: n.GatewayMAC(), Clients: map[config.MAC]advertise.Client{}}
	if n.Subnet6.IsValid() {
		terms.Subnet, terms.MTU, terms.DNS, terms.Domain = n.Subnet6, n.LinkMTU, ipv6.only(n.Resolvers()), n.Domain
		terms.Undecided = !site.Known(n.Ports)
	}
	for _, member := range n.Members {
		client := advertise.Client{Address: member.Allocation.IP6, Quiet: member.App.Attach == config.AttachNetns}
		for _, told := range member.AppRoutes() {
			if told.To.Addr().Is6() {
				client.Routes = append(client.Routes, told.To)
			}
		}
		terms.Clients[member.Allocation.MAC] = client
	}
	return terms
}

func zoneOf(n *site.Network, firewall *nft.Driver) *dns.Zone {
	zone := &dns.Zone{
		Network: n.ID, Subnet: n.Subnet, Subnet6: n.Subnet6, Domain: n.Domain, Names: n.Names(), Apps: map[netip.Addr]string{},
		Isolated: n.Port == "", Upstreams: upstreamsOf(n), Undecided: !site.Known(n.Ports), Watched: map[string]dns.Watcher{},
	}
	for _, member := range n.Members {
		for _, address := range member.Allocation.Addresses() {
			zone.Apps[address] = member.App.ID
		}
	}
	for _, domain := range watchedDomains(n) {
		sets := hostSets{firewall, map[*version]string{}}
		for _, v := range versionsOf(n.Network) {
			sets.names[v] = hostSet(n.Bridge, domain, v).Name
		}
		zone.Watched[domain] = sets
	}
	return zone
}

// upstreamsOf returns the resolvers of the port in use, and then those of the network's other ports.
// A metered port that is not in use is the last resort.
func upstreamsOf(n *site.Network) (upstreams []dnsclient.Server) {
	inUse := n.Uplink()
	for _, port := range n.Ports {
		if !port.Usable() {
			continue
		}
		servers := reach.Way{Port: *port.Status}.Resolvers()
		if port == inUse {
			upstreams = append(servers, upstreams...)
			continue
		}
		for _, server := range servers {
			server.LastResort = port.Metered
			upstreams = append(upstreams, server)
		}
	}
	return upstreams
}

// hostSets is the firewall's sets for one domain on one network. It implements [dns.Watcher].
type hostSets struct {
	firewall *nft.Driver
	names    map[*version]string
}

func (h hostSets) Renew(app string, addresses []netip.Addr, ttl time.Duration) bool {
	for v, name := range h.names {
		if own := v.only(addresses); len(own) > 0 && !h.firewall.Renew(app, name, own, ttl) {
			return false
		}
	}
	return true
}

func (h hostSets) Learn(app string, addresses []netip.Addr, ttl time.Duration) (err error) {
	for v, name := range h.names {
		err = errors.Join(err, h.firewall.LearnFor(app, name, v.only(addresses), ttl))
	}
	return err
}

// Package leftover finds addresses and routes that another program has left on holdfast's ports, and that override the config.
// holdfast leaves what it has neither made nor adopted, so each warning gives the command that removes the leftover.
package leftover

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Port is a port of a config, with the interface that has its addresses.
type Port struct {
	config.Port
	Link string
}

// Host is what the kernel has now.
type Host struct {
	Addresses []kernel.Address
	Routes    []kernel.Route
	// Ours reports whether holdfast has set an address, or is going to keep it.
	Ours func(kernel.Address) bool
}

// Warnings describes each default route and each address that overrules the config of one of these ports.
func Warnings(ports []Port, host Host) (warnings []string) {
	for _, p := range ports {
		if p.Unmanaged || !p.Addressed() {
			continue
		}
		for _, r := range host.Routes {
			if r.Link == p.Link && r.Table == unix.RT_TABLE_MAIN && r.To.Bits() == 0 && r.Metric < reserved.FirstPortMetric && hasOwnDefaultRoute(ports, r) && !p.owns(r) {
				warnings = append(warnings, fmt.Sprintf(
					"port %q has a default route of another program, which goes before holdfast's and defeats failover; stop that program, and run: %s",
					p.Name, removalCommand(r)))
			}
		}
		if a, found := p.foreignSource(host); found {
			warnings = append(warnings, fmt.Sprintf(
				"port %q has address %s of another program, which stays the source of the node's traffic; add it to the port's addresses, or stop that program and run: ip address del %s dev %s",
				p.Name, a, a, p.Link))
		}
	}
	return warnings
}

// hasOwnDefaultRoute reports whether the config gives the node a default route of the same IP version as r.
func hasOwnDefaultRoute(ports []Port, r kernel.Route) bool {
	return slices.ContainsFunc(ports, func(p Port) bool {
		if r.To.Addr().Is6() {
			return p.Gateway6.IsValid() || p.SLAAC || p.DHCP6
		}
		return p.Gateway.IsValid() || p.DHCP && !p.DHCPOptions.Ignores(config.LeaseGateway)
	})
}

func (p Port) owns(r kernel.Route) bool {
	return r.Protocol == reserved.PortProtocol || r.Protocol == unix.RTPROT_RA && (p.SLAAC || p.DHCP6)
}

func removalCommand(r kernel.Route) string {
	command := map[bool]string{false: "ip", true: "ip -6"}[r.To.Addr().Is6()] + " route del default"
	if r.Via.IsValid() {
		command += " via " + r.Via.String()
	}
	return fmt.Sprintf("%s dev %s metric %d", command, r.Link, r.Metric)
}

// foreignSource returns another program's IPv4 address if the kernel prefers it to ours as the source address. The kernel sends
// from the oldest address in the subnet of the next hop; later addresses in that subnet are secondaries.
func (p Port) foreignSource(host Host) (netip.Prefix, bool) {
	own := slices.Clone(p.Addresses)
	for _, a := range host.Addresses {
		if a.Link == p.Link && host.Ours(a) {
			own = append(own, a.Prefix)
		}
	}
	leaseToCome := p.DHCP && len(own) == len(p.Addresses) // With adopt, the client asks for the address that is there.
	for _, a := range host.Addresses {                    // The kernel lists them oldest first.
		if a.Link != p.Link || !a.Prefix.Addr().Is4() || a.Secondary || slices.Contains(own, a.Prefix) {
			continue
		}
		gateway := cmp.Or(p.Gateway, gatewayOn(p.Link, host.Routes))
		if slices.ContainsFunc(own, func(o netip.Prefix) bool { return o.Masked() == a.Prefix.Masked() }) || leaseToCome && !p.Adopt && a.Prefix.Contains(gateway) {
			return a.Prefix, true
		}
	}
	return netip.Prefix{}, false
}

func gatewayOn(link string, routes []kernel.Route) netip.Addr {
	return lists.First(routes, func(r kernel.Route) bool { return r.Link == link && r.To == kernel.AnyIPv4 }).Via
}

// PredictWarnings returns the warnings that a config would get on this node. It only reads, and needs no service to run.
func PredictWarnings(dirs store.Dirs, next []config.Port, reported []status.Port) ([]string, error) {
	var links kernel.Links
	var host Host
	if err := kernel.WithConn(func(conn *kernel.Conn) error {
		var errs [3]error
		links, errs[0] = conn.Links()
		host.Addresses, errs[1] = conn.ListAddresses(links)
		defaults := kernel.RouteFilter{Table: unix.RT_TABLE_MAIN, To: func(to netip.Prefix) bool { return to.Bits() == 0 }}
		host.Routes, errs[2] = conn.FindRoutes(links, defaults)
		return errors.Join(errs[:]...)
	}); err != nil {
		return nil, fmt.Errorf("cannot look for what other programs have left on the ports: %w", err)
	}
	nim := pubsub.NewSubscriber(dirs.State(store.Nim))
	ledger := store.Ledger.Table(nim)
	if err := nim.Update().Err(); err != nil {
		return nil, fmt.Errorf("cannot tell holdfast's addresses from those of other programs: %w", err)
	}
	host.Ours = func(a kernel.Address) bool {
		_, recorded := ledger.Items()[a.LedgerKey().String()]
		return recorded
	}
	// nim's status says which link has a port's addresses. For a port that it has not reported, the selector decides.
	linkOf := map[string]string{}
	for _, link := range links.ByName {
		if link.IsEthernet() {
			linkOf[config.Port{MAC: link.PermanentMAC}.Selector()] = link.Name
		}
	}
	for _, p := range reported {
		linkOf[cmp.Or(p.Selector, p.Interface)] = p.Link()
	}
	ports := lists.Map(next, func(p config.Port) Port { return Port{p, cmp.Or(linkOf[p.Selector()], p.Selector())} })
	host.Routes = slices.DeleteFunc(host.Routes, func(r kernel.Route) bool { return slices.ContainsFunc(ports, func(p Port) bool { return p.adopts(r) }) })
	return Warnings(ports, host), nil
}

// adopts reports whether the port's own default route is expected to displace another program's.
func (p Port) adopts(r kernel.Route) bool {
	leased := r.Via.Is4() && p.DHCP && !p.DHCPOptions.Ignores(config.LeaseGateway)
	return p.Adopt && r.Link == p.Link && r.Via.IsValid() && !r.Multipath && (leased || r.Via == p.Gateway || r.Via == p.Gateway6)
}

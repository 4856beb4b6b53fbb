package nim

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// describe returns the status of each port, by ID.
func describe(intake *service.Intake, ports []port, now view, report *reconcile.Report) map[string]status.Port {
	statuses := map[string]status.Port{}
	for _, p := range ports {
		statuses[p.ID] = p.describe(now, report)
	}
	for _, problem := range intake.Problems {
		if problem.Kind != config.KindPort {
			continue
		}
		s, runs := statuses[problem.ID]
		if !runs {
			s.Addresses = []netip.Prefix{}
		}
		s.Object = status.Object{ID: problem.ID, Name: problem.Name, Condition: service.Invalid(problem, runs)}
		statuses[problem.ID] = s
	}
	return statuses
}

func (p port) describe(now view, report *reconcile.Report) status.Port {
	s := status.Port{
		Object:    status.Object{ID: p.ID, Name: p.Name, Condition: service.ConditionOf(report, p.Interface)},
		Interface: p.Interface, Addresses: now.addressesOn(p.Interface), Gateway: now.gatewayOn(p.Interface),
		DNS: slices.Clone(p.DNS), NTP: slices.Clone(p.NTP),
	}
	if p.lease.Valid() {
		s.DNS = append(s.DNS, p.lease.DNS...)
		for _, server := range p.lease.NTP {
			s.NTP = append(s.NTP, server.String())
		}
	}
	if p.Unmanaged && len(s.DNS) == 0 {
		s.DNS = systemResolvers()
	}
	link := now.links.ByName[p.Interface]
	if link == nil {
		s.Condition = service.Pending("interface %s does not exist%s", p.Interface, now.listInterfaces())
		return s
	}
	s.MAC, s.MTU, s.Up, s.Carrier = link.MAC, link.MTU, link.Up, link.Running
	switch {
	case !s.Done():
	case !link.Up:
		s.Condition = service.Pending("interface %s is down", p.Interface)
	case !link.Running:
		s.Condition = service.Pending("interface %s has no carrier", p.Interface)
	case p.DHCP && !p.lease.Valid() && p.leaseErr != nil:
		s.Condition = service.Pending("it has no DHCP lease: %v", p.leaseErr)
	case p.DHCP && !p.lease.Valid():
		s.Condition = service.Pending("it has no DHCP lease yet")
	case p.Unmanaged && len(s.Addresses) == 0:
		s.Condition = service.Pending("no other program has given interface %s an address yet", p.Interface)
	}
	return s
}

// gatewayOn returns the next hop of the best default route through a link, whoever made it.
func (v view) gatewayOn(link string) netip.Addr {
	for _, route := range v.routes { // The kernel lists them by metric.
		if route.Link == link && route.Table == unix.RT_TABLE_MAIN && route.To == kernel.Anywhere {
			if !route.Via.IsValid() {
				return netip.IPv4Unspecified() // A point-to-point link needs no next hop.
			}
			return route.Via
		}
	}
	return netip.Addr{}
}

func (v view) listInterfaces() string {
	var names []string
	for name, link := range v.links.ByName {
		if name != "lo" && !link.Own() {
			names = append(names, name)
		}
	}
	if slices.Sort(names); len(names) == 0 || len(names) > 12 {
		return ""
	}
	return "; the node has " + strings.Join(names, ", ")
}

// systemResolvers returns the resolvers that the program which manages a port has chosen.
func systemResolvers() (resolvers []netip.Addr) {
	file, err := dns.ClientConfigFromFile("/etc/resolv.conf")
	if err != nil {
		return nil
	}
	for _, server := range file.Servers {
		if address, err := netip.ParseAddr(server); err == nil {
			resolvers = append(resolvers, address)
		}
	}
	return resolvers
}

package nim

import (
	"cmp"
	"errors"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/proto/reach"
	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// roundResult is the kernel's state after a round, with the reconciler's report.
type roundResult struct {
	hostState
	report       *reconcile.Report
	resolverFile string
	// provisional is true if another round may find more to do.
	provisional bool
}

// unchangedSince reports whether the ports have the same carriers and addresses as in an earlier state.
func (h hostState) unchangedSince(before hostState, topo *topology) bool {
	return !slices.ContainsFunc(topo.ports, func(p *port) bool {
		link := h.links.ByName[p.name]
		return p.link != nil && (link == nil || link.Running != p.link.Running) || !slices.Equal(h.addressesOn(p.l3Link), before.addressesOn(p.l3Link)) ||
			p.Adopt && h.hasStaleRAMetric(p.l3Link) != before.hasStaleRAMetric(p.l3Link) // A renewed route lets nim displace other routes.
	})
}

// describe returns the status of each port, by ID, and the ports through which to probe, the preferred one first.
func (r roundResult) describe(topo *topology) (statuses map[string]status.Port, uplinks []uplink) {
	statuses = map[string]status.Port{}
	anyManagement := slices.ContainsFunc(topo.ports, func(p *port) bool { return p.Management && p.Addressed() })
	for _, p := range slices.SortedStableFunc(slices.Values(topo.ports), comparePreference) {
		if p.ID == "" {
			continue
		}
		s := r.observedStatus(p)
		s.Switches = lists.Map(p.bridgePorts, r.describeBridgePort)
		u := uplink{Sender: reach.Sender{Port: s}, port: p}
		if s.Condition = r.linkCondition(p); !s.Done() {
			u.unready = &reach.Failure{Stage: status.StageLink, Err: errors.New(s.Reason)}
		} else if s.Condition = r.addressCondition(p); len(s.Addresses) == 0 {
			u.unready = &reach.Failure{Stage: status.StageAddress, Err: errors.New(cmp.Or(s.Reason, "it has no address"))}
		}
		// A config written for a release without probes may have no management port. Every port with addresses is then an uplink.
		if statuses[p.ID] = s; p.Addressed() && (p.Management || !anyManagement) {
			uplinks = append(uplinks, u)
		}
	}
	return statuses, uplinks
}

func bareStatus(p *port) status.Port {
	s := status.Port{Object: status.Object{ID: p.ID, Name: p.Name}, Interface: p.name, Addresses: []netip.Prefix{}, Optional: p.Optional}
	if p.Selector() != p.name {
		s.Selector = p.Selector()
	}
	return s
}

// observedStatus returns the part of a port's status that does not depend on the reconciler's report.
func (r roundResult) observedStatus(p *port) status.Port {
	s := bareStatus(p)
	s.Table, s.NTP, s.Routes, s.Health = p.table, p.timeServers(), p.wantedRoutes(), p.health
	s.DNS, s.Search = p.resolvers()
	if p.Unmanaged && len(s.DNS) == 0 {
		s.DNS = systemResolvers(r.resolverFile)
	}
	for _, member := range p.bridgePorts {
		if member.bridge.VLAN != 0 {
			s.Tags = append(s.Tags, member.bridge.VLAN)
		}
	}
	for _, upper := range p.upper {
		if upper.VLAN != nil {
			s.Tags = append(s.Tags, upper.VLAN.ID)
		}
	}
	link := r.links.ByName[p.name]
	if link == nil || p.unavailable != nil {
		return s
	}
	if p.l3Link != p.name && p.Addressed() {
		s.Bridge = p.l3Link
	}
	s.MAC, s.MTU, s.Up, s.Carrier = link.MAC, link.MTU, link.Up, p.carrier(r.links)
	s.Addresses, s.Gateway, s.Gateway6 = r.addressesOn(s.Link()), r.gatewayOn(s.Link(), kernel.AnyIPv4), r.gatewayOn(s.Link(), kernel.AnyIPv6)
	if link.Bond != nil {
		s.Bond = r.describeBond(p, link)
	}
	return s
}

func (r roundResult) describeBond(p *port, bond *kernel.Link) *status.Bond {
	s := &status.Bond{Active: r.links.Name(bond.Bond.Active), Working: []string{}}
	for _, member := range p.lower {
		if link := r.links.ByName[member.name]; link != nil && link.Running && link.Master == bond.Index {
			s.Working = append(s.Working, member.name)
		} else {
			s.Failed = append(s.Failed, cmp.Or(member.name, member.Selector()))
		}
	}
	return s
}

func (r roundResult) describeBridgePort(member *bridgePort) status.SwitchPort {
	s := status.SwitchPort{NetworkID: member.bridge.ID, Bridge: member.bridge.name, Interface: member.link, VLANs: len(member.bridge.AccessPorts) > 0}
	if link := r.links.ByName[member.link]; link != nil && r.links.Name(link.Master) == member.bridge.name {
		s.State = link.AsPort.State.String()
	}
	if c := service.ConditionOf(r.report, member.owner(), member.bridge.name); !c.Done() {
		s.Problem = &c
	}
	if member.refusal != "" {
		s.Problem = new(service.Failed("interface-in-use", "%s", member.refusal))
	}
	return s
}

// linkCondition says whether the port is set up as asked, and passes frames.
func (r roundResult) linkCondition(p *port) status.Condition {
	if p.unavailable != nil {
		return *p.unavailable
	}
	owners, member := []string{p.name}, p.untaggedBridgePort()
	for _, member := range p.lower {
		if p.Bond != nil && member.unavailable == nil {
			owners = append(owners, member.name)
		}
	}
	if member != nil && p.Addressed() {
		owners = append(owners, member.owner(), p.l3Link)
	}
	link := r.links.ByName[p.name]
	switch c := service.ConditionOf(r.report, owners...); {
	case !c.Done():
		return c
	case link == nil:
		return service.Pending("interface-absent", "interface %s does not exist", p.name)
	case !link.Up:
		return service.Pending("interface-down", "interface %s is down", p.name)
	case !link.Running && !p.carrier(r.links):
		return service.Pending("no-carrier", "interface %s has no carrier", p.name)
	case link.Bond != nil && link.Bond.Mode == config.LACP && link.Bond.Partner == config.MAC{}:
		return service.Pending("no-lacp-partner", "no switch answers LACP on %s", p.name)
	}
	return r.bridgedCondition(p, link)
}

func (r roundResult) bridgedCondition(p *port, link *kernel.Link) status.Condition {
	for _, member := range p.bridgePorts {
		if l := r.links.ByName[member.link]; l != nil && l.Running && l.AsPort.BPDUGuard && l.AsPort.State == kernel.Disabled {
			return status.Condition{State: status.Error, Code: "bpdu-guard", Reason: "BPDU guard has shut it, as a switch is plugged in; it opens when its link goes down and up"}
		}
	}
	switch member := p.untaggedBridgePort(); {
	case member == nil || !p.Addressed():
	case p.l3Link != member.bridge.name || r.links.ByName[p.l3Link] == nil || !r.links.ByName[p.l3Link].Running && !r.links.ByName[p.l3Link].Bridge.STP:
		return service.Pending("link-not-forwarding", "its addresses are moving to bridge %s", member.bridge.name)
	case link.AsPort.State == kernel.Listening || link.AsPort.State == kernel.Learning:
		return service.Pending("spanning-tree", "spanning tree is %s on it", link.AsPort.State)
	}
	return service.Online
}

func (r roundResult) addressCondition(p *port) status.Condition {
	// With wait_for: any, IPv6 suffices only once DHCPv4 has failed, or a node on a dual-stack LAN would converge too early.
	suffices := p.WaitForAny && len(r.addressesOn(p.l3Link)) > 0 && (!p.DHCP || p.lease.Valid() || p.leaseErr != nil)
	switch lack := r.sourceCondition(p); {
	case !suffices && !lack.Done():
		return lack
	case p.unconfirmed:
		return service.Pending("dhcp-lease-unconfirmed", "its DHCP lease is not confirmed since the carrier returned")
	case p.acceptsRA() && r.hasStaleRAMetric(p.l3Link):
		return service.Pending("no-router-advertisement", "no router has renewed its IPv6 default route since its rank changed")
	}
	return service.Online
}

// sourceCondition returns the condition for the first of the port's address sources, such as DHCP or SLAAC, that has given no address.
func (r roundResult) sourceCondition(p *port) status.Condition {
	switch {
	case p.DHCP && !p.lease.Valid() && p.leaseErr != nil:
		return service.Pending("no-dhcp-lease", "it has no DHCP lease: %v", p.leaseErr)
	case p.DHCP && !p.lease.Valid():
		return service.Pending("no-dhcp-lease", "it has no DHCP lease yet")
	case p.acceptsRA() && !kernel.HasIPv6():
		return status.Condition{State: status.Error, Code: "kernel-option-missing", Reason: kernel.MissingOption("CONFIG_IPV6").Error()}
	case p.DHCP6 && !p.lease6.Valid() && p.lease6Err != nil:
		return service.Pending("no-dhcp6-lease", "it has no DHCPv6 lease: %v", p.lease6Err)
	case p.DHCP6 && !p.lease6.Valid():
		return service.Pending("no-dhcp6-lease", "it has no DHCPv6 lease yet")
	case p.SLAAC && !r.hasSLAACAddress(p.l3Link):
		return service.Pending("no-router-advertisement", "no router has given it an IPv6 address yet")
	case p.Unmanaged && len(r.addressesOn(p.name)) == 0:
		return service.Pending("no-address", "no other program has given interface %s an address yet", p.name)
	}
	return service.Online
}

// describeFallback gives each port of the requested config the status of the fallback's port on the same interface, so that
// zedrouter's networks use the ports as they really are.
func describeFallback(statuses map[string]status.Port, requested, running *topology, reason string) {
	byID, byInterface := map[string]*port{}, map[string]status.Port{}
	for _, p := range running.ports {
		if byID[p.ID] = p; p.ID != "" && p.name != "" {
			byInterface[p.name] = statuses[p.ID]
		}
	}
	for _, p := range requested.ports {
		if p.ID == "" || byID[p.ID] != nil && reflect.DeepEqual(byID[p.ID].Port, p.Port) {
			continue
		}
		s, runs := statuses[p.ID]
		if same, exists := byInterface[p.name]; exists && (!runs || len(same.Addresses) > 0) {
			s = same
		} else if !runs {
			s = bareStatus(p)
		}
		if s.Selector = p.Selector(); s.Selector == s.Interface {
			s.Selector = ""
		}
		s.Object = status.Object{ID: p.ID, Name: p.Name, Condition: service.Pending(status.CodePortsFallback, "%s", reason)}
		s.Optional = p.Optional
		statuses[p.ID] = s
	}
}

// describeProblems adds the status of each port whose config was refused. It returns the reason if the ports were refused as a
// whole.
func describeProblems(statuses map[string]status.Port, problems []config.Problem) (refusal string) {
	for _, problem := range problems {
		if problem.Kind == "" {
			refusal = "refuses the ports: " + problem.Reason()
		}
		if problem.Kind != config.KindPort {
			continue
		}
		s, runs := statuses[problem.ID]
		if !runs {
			s.Addresses = []netip.Prefix{}
		}
		s.Object = service.Refused(problem, runs)
		statuses[problem.ID] = s
	}
	return refusal
}

func (h hostState) listInterfaces() string {
	var names []string
	for name, link := range h.links.ByName {
		if name != "lo" && !link.MadeByZedrouter() && !link.MadeByNim() {
			names = append(names, name)
		}
	}
	if slices.Sort(names); len(names) == 0 || len(names) > 12 {
		return ""
	}
	return "; the node has " + strings.Join(names, ", ")
}

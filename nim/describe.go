package nim

import (
	"cmp"
	"errors"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/proto/reach"
	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// outcome is the kernel after a pass.
type outcome struct {
	view
	report *reconcile.Report
	// advertised has routers' resolvers, by selector.
	advertised   map[string][]netip.Addr
	resolverFile string
	// provisional is true if another round may find more to do.
	provisional bool
}

// follows reports whether the ports have the carriers and addresses that they had in an earlier view.
func (v view) follows(before view, w *wiring) bool {
	return !slices.ContainsFunc(w.ports, func(p *port) bool {
		link := v.links.ByName[p.name]
		return p.link != nil && (link == nil || link.Running != p.link.Running) || !slices.Equal(v.addressesOn(p.holder), before.addressesOn(p.holder))
	})
}

// describe returns the status of each port, by ID, and the ports through which to probe, the preferred one first.
func (o outcome) describe(w *wiring) (statuses map[string]status.Port, uplinks []uplink) {
	statuses = map[string]status.Port{}
	anyManagement := slices.ContainsFunc(w.ports, func(p *port) bool { return p.Management && p.Addressed() })
	for _, p := range slices.SortedStableFunc(slices.Values(w.ports), comparePreference) {
		if p.ID == "" {
			continue
		}
		s := o.facts(p)
		for _, seat := range p.seats {
			s.Switches = append(s.Switches, o.describeSeat(seat))
		}
		u := uplink{Sender: reach.Sender{Port: s}, proxy: p.Proxy, port: p}
		if s.Condition = o.linkCondition(p); !s.Done() {
			u.unready = &reach.Failure{Stage: status.StageLink, Err: errors.New(s.Reason)}
		} else if s.Condition = o.addressCondition(p); len(s.Addresses) == 0 {
			u.unready = &reach.Failure{Stage: status.StageAddress, Err: errors.New(cmp.Or(s.Reason, "it has no address"))}
		}
		// A config from before there was a probe may have no management port.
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

// facts returns the part of a port's status that needs no report of the reconciler.
func (o outcome) facts(p *port) status.Port {
	s := bareStatus(p)
	s.Table, s.NTP, s.Routes, s.Health = p.table, p.timeServers(), p.wantedRoutes(), p.health
	s.DNS, s.Search = p.resolvers(o.advertised[p.Selector()])
	if p.Unmanaged && len(s.DNS) == 0 {
		s.DNS = systemResolvers(o.resolverFile)
	}
	for _, seat := range p.seats {
		if seat.bridge.VLAN != 0 {
			s.Tags = append(s.Tags, seat.bridge.VLAN)
		}
	}
	for _, upper := range p.upper {
		if upper.VLAN != nil {
			s.Tags = append(s.Tags, upper.VLAN.ID)
		}
	}
	link := o.links.ByName[p.name]
	if link == nil || p.absent != nil {
		return s
	}
	if p.holder != p.name && p.Addressed() {
		s.Bridge = p.holder
	}
	s.MAC, s.MTU, s.Up, s.Carrier = link.MAC, link.MTU, link.Up, p.carrier(o.links)
	s.Addresses, s.Gateway, s.Gateway6 = o.addressesOn(s.Link()), o.gatewayOn(s.Link(), kernel.AnyIPv4), o.gatewayOn(s.Link(), kernel.AnyIPv6)
	if link.Bond != nil {
		s.Bond = o.describeBond(p, link)
	}
	return s
}

func (o outcome) describeBond(p *port, bond *kernel.Link) *status.Bond {
	s := &status.Bond{Active: o.links.Name(bond.Bond.Active), Working: []string{}}
	for _, member := range p.lower {
		if link := o.links.ByName[member.name]; link != nil && link.Running && link.Master == bond.Index {
			s.Working = append(s.Working, member.name)
		} else {
			s.Failed = append(s.Failed, cmp.Or(member.name, member.Selector()))
		}
	}
	return s
}

func (o outcome) describeSeat(seat *seat) status.SwitchPort {
	s := status.SwitchPort{NetworkID: seat.bridge.ID, Bridge: seat.bridge.name, Interface: seat.link, VLANs: len(seat.bridge.AccessPorts) > 0}
	if link := o.links.ByName[seat.link]; link != nil && o.links.Name(link.Master) == seat.bridge.name {
		s.State = link.AsPort.State.String()
	}
	if c := service.ConditionOf(o.report, seat.owner(), seat.bridge.name); !c.Done() {
		s.Problem = &c
	}
	if seat.refusal != "" {
		s.Problem = new(service.Failed("interface-in-use", "%s", seat.refusal))
	}
	return s
}

// linkCondition says whether the port is set up as asked, and passes frames.
func (o outcome) linkCondition(p *port) status.Condition {
	if p.absent != nil {
		return *p.absent
	}
	owners, seat := []string{p.name}, p.untagged()
	for _, member := range p.lower {
		if p.Bond != nil && member.absent == nil {
			owners = append(owners, member.name)
		}
	}
	if seat != nil && p.Addressed() {
		owners = append(owners, seat.owner(), p.holder)
	}
	link := o.links.ByName[p.name]
	switch c := service.ConditionOf(o.report, owners...); {
	case !c.Done():
		return c
	case link == nil:
		return service.Pending("interface-absent", "interface %s does not exist", p.name)
	case !link.Up:
		return service.Pending("interface-down", "interface %s is down", p.name)
	case !link.Running && !p.carrier(o.links):
		return service.Pending("no-carrier", "interface %s has no carrier", p.name)
	case link.Bond != nil && link.Bond.Mode == config.LACP && link.Bond.Partner == config.MAC{}:
		return service.Pending("no-lacp-partner", "no switch answers LACP on %s", p.name)
	}
	return o.bridgedCondition(p, link)
}

func (o outcome) bridgedCondition(p *port, link *kernel.Link) status.Condition {
	for _, seat := range p.seats {
		if l := o.links.ByName[seat.link]; l != nil && l.Running && l.AsPort.BPDUGuard && l.AsPort.State == kernel.Disabled {
			return status.Condition{State: status.Error, Code: "bpdu-guard", Reason: "BPDU guard has shut it, as a switch is plugged in; it opens when its link goes down and up"}
		}
	}
	switch seat := p.untagged(); {
	case seat == nil || !p.Addressed():
	case p.holder != seat.bridge.name || o.links.ByName[p.holder] == nil || !o.links.ByName[p.holder].Running && !o.links.ByName[p.holder].Bridge.STP:
		return service.Pending("link-not-forwarding", "its addresses are moving to bridge %s", seat.bridge.name)
	case link.AsPort.State == kernel.Listening || link.AsPort.State == kernel.Learning:
		return service.Pending("spanning-tree", "spanning tree is %s on it", link.AsPort.State)
	}
	return service.Online
}

func (o outcome) addressCondition(p *port) status.Condition {
	// With wait_for: any, IPv6 suffices only once DHCPv4 has failed, or a node on a dual-stack LAN would converge too early.
	suffices := p.WaitForAny && len(o.addressesOn(p.holder)) > 0 && (!p.DHCP || p.lease.Valid() || p.leaseErr != nil)
	switch lack := o.sourceCondition(p); {
	case !suffices && !lack.Done():
		return lack
	case p.unconfirmed:
		return service.Pending("dhcp-lease-unconfirmed", "its DHCP lease is not confirmed since the carrier returned")
	case p.hearsRouters() && o.misrankedOn(p.holder):
		return service.Pending("no-router-advertisement", "no router has renewed its IPv6 default route since its rank changed")
	}
	return service.Online
}

// sourceCondition names the first of the port's sources of addresses that has given it none.
func (o outcome) sourceCondition(p *port) status.Condition {
	switch {
	case p.DHCP && !p.lease.Valid() && p.leaseErr != nil:
		return service.Pending("no-dhcp-lease", "it has no DHCP lease: %v", p.leaseErr)
	case p.DHCP && !p.lease.Valid():
		return service.Pending("no-dhcp-lease", "it has no DHCP lease yet")
	case p.hearsRouters() && !kernel.HasIPv6():
		return status.Condition{State: status.Error, Code: "kernel-option-missing", Reason: kernel.MissingOption("CONFIG_IPV6").Error()}
	case p.DHCP6 && !p.lease6.Valid() && p.lease6Err != nil:
		return service.Pending("no-dhcp6-lease", "it has no DHCPv6 lease: %v", p.lease6Err)
	case p.DHCP6 && !p.lease6.Valid():
		return service.Pending("no-dhcp6-lease", "it has no DHCPv6 lease yet")
	case p.SLAAC && !o.advertisedOn(p.holder):
		return service.Pending("no-router-advertisement", "no router has given it an IPv6 address yet")
	case p.Unmanaged && len(o.addressesOn(p.name)) == 0:
		return service.Pending("no-address", "no other program has given interface %s an address yet", p.name)
	}
	return service.Online
}

// describeFallback gives each port that was asked for the status of what runs on its interface,
// so that networks follow the ports as they are.
func describeFallback(statuses map[string]status.Port, asked, running *wiring, reason string) {
	byID, byInterface := map[string]*port{}, map[string]status.Port{}
	for _, p := range running.ports {
		if byID[p.ID] = p; p.ID != "" && p.name != "" {
			byInterface[p.name] = statuses[p.ID]
		}
	}
	for _, p := range asked.ports {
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

// describeProblems adds the ports whose config was refused, and returns the refusal of all of them.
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

// gatewayOn returns the next hop of the best default route through a link, whoever made it.
func (v view) gatewayOn(link string, anywhere netip.Prefix) netip.Addr {
	for _, route := range v.routes { // The kernel lists them by metric.
		if route.Link == link && route.Table == unix.RT_TABLE_MAIN && route.To == anywhere && !isFailover(route) {
			return cmp.Or(route.Via, anywhere.Addr()) // A point-to-point link needs no next hop.
		}
	}
	return netip.Addr{}
}

func (v view) listInterfaces() string {
	var names []string
	for name, link := range v.links.ByName {
		if name != "lo" && !link.MadeByZedrouter() && !link.MadeByNim() {
			names = append(names, name)
		}
	}
	if slices.Sort(names); len(names) == 0 || len(names) > 12 {
		return ""
	}
	return "; the node has " + strings.Join(names, ", ")
}

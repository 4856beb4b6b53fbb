package linux

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/proto/advertise"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/ovs"
)

// circumstances is all that an intent depends on beside the site.
type circumstances struct {
	// absent is as in [Result].
	absent  map[string]string
	routing routing
	// bridges lists those of nim and of other programs.
	bridges []string
	// tunnels lists our VXLAN links.
	tunnels []string
	ovs     ovs.State
	// lacksVLANs is true once a bridge has shown that the kernel cannot keep VLANs apart.
	lacksVLANs   bool
	failedChains []string
	// takenDNS has the gateways whose port 53 another program holds.
	takenDNS map[dnsEndpoint]bool
}

// routing says for which IP versions another program has made the node forward on all links.
type routing struct{ ipv4, ipv6 bool }

var forwardIPv6 = kernel.Setting{
	Ownership: kernel.Ownership{For: "IPv6", Requires: []reconcile.Need{forwardingNeed}}, Link: kernel.AllLinks, Key: kernel.IPv6Forwarding, Value: "1",
}

func (c circumstances) sameCircumstances(o circumstances) bool {
	return c.ovs == o.ovs && slices.Equal(c.tunnels, o.tunnels) && c.routing == o.routing && c.lacksVLANs == o.lacksVLANs && maps.Equal(c.absent, o.absent) &&
		slices.Equal(c.bridges, o.bridges) && slices.Equal(c.failedChains, o.failedChains) && maps.Equal(c.takenDNS, o.takenDNS)
}

func (b *Backend) circumstances(s *site.Site) circumstances {
	c := circumstances{absent: b.namespaces.borrow(s.Apps), failedChains: b.failedChains, lacksVLANs: b.intended.lacksVLANs}
	c.takenDNS = b.servers.takenDNS(s)
	c.ovs = b.ovs.Look(slices.ContainsFunc(s.Networks, onOVS))
	links, _ := b.host.Links()
	c.routing.ipv4 = kernel.ReadSysctl(kernel.SysctlPath("ipv4", kernel.AllLinks, "forwarding")) == "1"
	if c.routing.ipv6 = forwardIPv6.Read(links) == "1"; c.routing.ipv6 {
		_, ours := b.ledger.Get(forwardIPv6.Name())
		c.routing.ipv6 = !ours
	}
	for name, link := range links.ByName {
		if link.Kind == kernel.VXLANKind && link.MadeByZedrouter() {
			c.tunnels = append(c.tunnels, name)
		}
		if link.Kind != kernel.BridgeKind {
			continue
		}
		if c.lacksVLANs = !link.Bridge.SupportsVLANFiltering; !link.MadeByZedrouter() {
			c.bridges = append(c.bridges, name)
		}
	}
	slices.Sort(c.bridges)
	slices.Sort(c.tunnels)
	return c
}

// builder collects the items of one intent. It makes no system call.
type builder struct {
	kinds
	circumstances
	site     *site.Site
	onOVS    []*site.Network
	intent   *reconcile.Intent
	settings []kernel.Setting
	features features
	// compiled has the ACLs of the last intent, and acls those of this one.
	compiled, acls map[string]*compiledACL
	// verdicts sums up everything that decides whether a connection may go on.
	verdicts uint64
	nat      translations
}

func (b *Backend) intend(s *site.Site, outside circumstances) *builder {
	w := &builder{
		kinds: b.kinds, circumstances: outside, site: s, intent: &reconcile.Intent{},
		compiled: b.intended.acls, acls: map[string]*compiledACL{}, nat: newTranslations(),
	}
	w.guests.Hold(w.intent, func(guest) bool { return true })
	w.vlans.Hold(w.intent, kernel.VLANs.InForce)
	networks := slices.DeleteFunc(slices.Clone(s.Networks), func(n *site.Network) bool { return !n.Exists() })
	for _, n := range networks {
		if w.network(n); onOVS(n) {
			w.onOVS = append(w.onOVS, n)
		}
	}
	b.ovs.Intend(w.intent, w.onOVS, w.ovs.Userspace, linkNeed)
	for entry := range reservations(w.onOVS) {
		b.ledger.Note(entry, "")
	}
	for _, app := range s.Apps {
		if !app.Inactive && app.Attach == config.AttachNetns && app.Netns == "" {
			w.namespaces.Want(w.intent, namespace{Path: app.Namespace, Mounted: true})
		}
	}
	if len(networks) > 0 {
		local := slices.DeleteFunc(networks, func(n *site.Network) bool { return n.Bridged() })
		w.ports(local)
		w.clampMSS(local)
		w.connections.Want(w.intent, w.nat)
		w.baseFirewall()
	}
	w.compiled = nil
	return w
}

func (w *builder) network(n *site.Network) {
	if n.HasBridge() {
		w.links.Want(w.intent, bridgeLink(n))
	}
	at := surroundings{bridge: n.Bridge, switched: n.Bridged(), byLink: n.Bridged() || n.HasRouter(), tagless: n.SingleVLAN()}
	at.subnets = [2]netip.Prefix{n.Subnet, n.Subnet6}
	var company []holding
	switch {
	case n.Routed():
		if company = w.localNetwork(n); n.Backend == config.OVS {
			w.gatewayLink(n)
		}
	case n.Backend == config.Linux:
		w.switchNetwork(n)
	case n.Tunnelled():
		w.guardTunnel(n)
	default:
		w.uplink(n)
	}
	for _, member := range n.Members {
		w.member(member, at, company)
	}
}

// localNetwork returns who has which address on it.
func (w *builder) localNetwork(n *site.Network) (company []holding) {
	for _, gateway := range n.Gateways() {
		address := gatewayAddress(n.Bridge, gateway)
		w.addresses.Want(w.intent, address)
		w.wantServers(address)
		w.nat.subnets = append(w.nat.subnets, gateway.Masked())
		company = append(company, holding{gateway.Addr(), n.GatewayMAC()})
	}
	if n.Subnet6.IsValid() {
		w.features.ipv6 = true
		w.addresses.Want(w.intent, gatewayAddress(n.Bridge, netip.PrefixFrom(advertise.Router, 64)))
		company = append(company, holding{advertise.Router, n.GatewayMAC()})
	}
	w.networkRoutes(n)
	w.localFirewall(n)
	for _, member := range n.Members {
		for _, address := range member.Allocation.Addresses() {
			company = append(company, holding{address, member.Allocation.MAC})
		}
	}
	return company
}

func (w *builder) member(i *site.Interface, at surroundings, company []holding) {
	name := i.Allocation.Link()
	var guards []reconcile.Need
	if i.Net.HasBridge() {
		guards = append(guards, w.memberFirewall(i, at))
	}
	if i.Net.Backend == config.OVS {
		guards = append(guards, w.handToOVS(name))
	}
	var known []neighbour
	for _, address := range i.Allocation.Addresses() {
		if !at.switched {
			known, w.nat.holders[address] = append(known, neighbourOf(i, address, guards[0])), name
			w.tenancies.Want(w.intent, tenancy{kernel.Ownership{For: name, Requires: guards[:1]}, address, name})
		}
	}
	w.neighbours.Want(w.intent, known...)
	if _, absent := w.absent[i.App.ID]; absent {
		// The namespace may only have lost its name.
		w.links.Hold(w.intent, func(l link) bool { return l.name == name })
		return
	}
	if w.wantLink(i.Net, memberLink(i, guards, company)) && i.App.Attach == config.AttachNetns {
		w.guests.Want(w.intent, guestOf(i, known))
	}
}

func (w *builder) want(owner string, objects ...*nft.Object) {
	for _, object := range objects {
		w.firewall.Want(w.intent, object.OwnedBy(owner))
	}
}

func (w *builder) set(s kernel.Setting) {
	w.kinds.settings.Want(w.intent, s)
	w.settings = append(w.settings, s)
}

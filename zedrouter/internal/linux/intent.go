package linux

import (
	"maps"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/nft"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/site"
)

// circumstances is all that an intent depends on beside the site.
type circumstances struct {
	// absent is as in [Result].
	absent map[string]string
	// router is true if another program has made the node forward on all links.
	router bool
	// bridgedPorts lists the ports that are bridges of another program.
	bridgedPorts []string
	failedChains []string
}

func (c circumstances) sameCircumstances(o circumstances) bool {
	return c.router == o.router && maps.Equal(c.absent, o.absent) &&
		slices.Equal(c.bridgedPorts, o.bridgedPorts) && slices.Equal(c.failedChains, o.failedChains)
}

func (b *Backend) circumstances(s *site.Site) circumstances {
	c := circumstances{
		absent: b.namespaces.borrow(s.Apps), failedChains: b.failedChains,
		router: kernel.ReadSysctl(kernel.SysctlPath("ipv4", "all", "forwarding")) == "1",
	}
	links, _ := b.host.Links()
	for _, port := range s.Ports {
		if link := links.ByName[port.Interface]; link != nil && link.Kind == "bridge" {
			c.bridgedPorts = append(c.bridgedPorts, port.Interface)
		}
	}
	return c
}

// builder collects the items of one intent. It makes no system call.
type builder struct {
	kinds
	circumstances
	site     *site.Site
	intent   *reconcile.Intent
	settings []kernel.Setting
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
	networks := slices.DeleteFunc(slices.Clone(s.Networks), func(n *site.Network) bool { return !n.Exists() })
	for _, n := range networks {
		w.network(n)
	}
	for _, app := range s.Apps {
		if !app.Inactive && app.Attach == config.AttachNetns && app.Netns == "" {
			w.namespaces.Want(w.intent, namespace{Path: app.Namespace, Mounted: true})
		}
	}
	if len(networks) > 0 {
		w.ports(s.Ports, networks)
		w.rules.Want(w.intent, appsRule)
		w.connections.Want(w.intent, w.nat)
		w.baseFirewall()
	}
	w.compiled = nil
	return w
}

func (w *builder) network(n *site.Network) {
	w.links.Want(w.intent, bridgeLink(n))
	address := gatewayAddress(n.Bridge, n.Address())
	w.addresses.Want(w.intent, address)
	w.servers.Want(w.intent, server{Address: address})
	w.networkRoutes(n)
	w.networkFirewall(n)
	w.nat.subnets = append(w.nat.subnets, n.Subnet)
	company := []holding{gatewayHolding(n.Gateway)}
	for _, member := range n.Members {
		company = append(company, holding{member.Given.IP, member.Given.MAC})
	}
	for _, member := range n.Members {
		w.member(member, company)
	}
}

func (w *builder) member(i *site.Interface, company []holding) {
	name := i.Given.Link()
	guard := w.memberFirewall(i)
	known := neighbourOf(i, guard)
	w.neighbours.Want(w.intent, known)
	w.nat.holders[i.Given.IP] = name
	if _, absent := w.absent[i.App.ID]; absent {
		// The namespace may only have lost its name.
		w.links.Hold(w.intent, func(l link) bool { return l.name == name })
		return
	}
	w.links.Want(w.intent, memberLink(i, guard, company))
	if i.App.Attach == config.AttachNetns {
		w.guests.Want(w.intent, guestOf(i, known))
	}
}

func (w *builder) want(owner string, objects ...*nft.Object) {
	for _, object := range objects {
		w.firewall.Want(w.intent, object.OwnedBy(owner))
	}
}

package firewall

import (
	"net/netip"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// aclContext is all that an interface's rules depend on, beside the interface itself.
type aclContext struct {
	bridge                   string
	backend                  config.Backend
	switched, byLink, router bool
	// tagless is true on a switch network that is one VLAN.
	tagless bool
	// hairpins is true if the interface needs the chain of [outChains] for published ports.
	hairpins bool
	// logged is true if the rules record their verdicts for the flow log.
	logged bool
	// subnets has the network's subnets, which decide which rules can match an untracked packet.
	subnets [2]netip.Prefix
}

// InterfaceRuleset is one interface's part of the ruleset, with the inputs that it was compiled from.
type InterfaceRuleset struct {
	Ruleset
	config     config.Interface
	allocation ipam.Interface
	at         aclContext
	// Needs has the objects that must exist before the interface's link. The first is a set element without which the
	// link can send nothing.
	Needs []reconcile.Need
}

// Interface returns the part of the ruleset with an interface's ACLs and set elements. It reuses a part from earlier if
// the inputs are the same. sitePublishes says whether any app publishes a port that apps can connect to.
func Interface(i *site.Interface, host Host, sitePublishes bool, earlier []*InterfaceRuleset) *InterfaceRuleset {
	n, link := i.Net, i.Allocation.Link()
	at := aclContext{
		bridge: n.Bridge, backend: n.Backend, switched: n.Bridged(), byLink: n.Bridged() || n.HasRouter(), router: i.App.Router && n.Routed(),
		tagless: n.SingleVLAN(), subnets: [2]netip.Prefix{n.Subnet, n.Subnet6}, hairpins: sitePublishes && FiltersHairpins(i), logged: host.LogsFlows(n),
	}
	for _, part := range earlier {
		if part.at == at && part.allocation == i.Allocation && part.config.Equal(i.Interface) {
			return part
		}
	}
	part := &InterfaceRuleset{config: i.Interface, allocation: i.Allocation, at: at}
	if n.HasBridge() {
		part.compileACL(i, at)
	}
	if n.Backend == config.OVS {
		part.Objects, part.Needs = append(part.Objects, ovsLinks.Element(nft.Name(link)).OwnedBy(link)), append(part.Needs, OVSLinkNeed(link))
	}
	return part
}

func (r *InterfaceRuleset) compileACL(i *site.Interface, at aclContext) {
	link, number := i.Allocation.Link(), uint32(i.Allocation.Number)
	name, mac, out, in := nft.Name(link), i.Allocation.MAC[:], link+"_out", link+"_in"
	// The set elements in admissions let frames pass, so they depend on all objects in acls. Those in others let nothing
	// pass by themselves.
	acls := append(outChains(out, i, at), nft.Inet.Chain(in, nil, aclRules(i, at, config.In, ofConnection(config.In))...))
	var admissions []*nft.Object
	others := []*nft.Object{stations.Element(name, mac)}
	if at.switched {
		admissions, others = append(admissions, switchLinks.Element(name)), append(others, switchMemberships(i, at)...)
	} else {
		for _, address := range i.Allocation.Addresses() {
			v, ip := versionOf(address), address.AsSlice()
			acls = append(acls, v.apps.Element(ip), v.clients.Jump(out, ip), v.servers.Jump(in, ip))
			if admissions = append(admissions, v.senders.Element(name, mac, ip), v.receivers.Element(name, ip)); at.router {
				admissions = append(admissions, routers.Element(name, v.etherType))
			}
		}
		if at.router && i.Allocation.IP.IsValid() {
			admissions = append(admissions, routers.Element(name, arpType))
		}
	}
	if at.byLink {
		for _, mark := range [][]byte{nft.Word(reserved.SenderMark(number)), nft.Word(number)} {
			acls = append(acls, linkClients.Jump(out, mark), linkServers.Jump(in, mark))
		}
		acls = append(acls, senderMarks.Marking(reserved.SenderMark(number), name), receiverMarks.Jump(link+"_mark", name),
			nft.Bridge.Chain(link+"_mark", nil, nft.NewRule("for "+link, nft.ChangeMark(senderAndKubeProxyBits, number))))
	} else {
		acls, admissions = append(acls, receivers.Jump(in, nft.Word(reserved.FloodMark+number))), append(admissions, floodMarks.Marking(reserved.FloodMark+number, name))
	}
	if at.router {
		others = append(others, reflections.Element(name, name))
	}
	r.Needs = append(r.Needs, admissions[0].Need("no link forwards before its ACL exists"))
	var needs []reconcile.Need
	for _, dependency := range acls {
		r.Objects = append(r.Objects, dependency.OwnedBy(link))
		r.verdicts += dependency.Digest()
		needs = append(needs, dependency.Need("no frame passes before the ACL is in force"))
	}
	for _, admission := range admissions {
		r.Objects = append(r.Objects, admission.OwnedBy(link, needs...))
	}
	for _, other := range others {
		r.Objects = append(r.Objects, other.OwnedBy(link))
	}
}

func switchMemberships(i *site.Interface, at aclContext) (elements []*nft.Object) {
	name := nft.Name(i.Allocation.Link())
	if i.VLAN == 0 && !at.tagless {
		elements = append(elements, trunks.Element(name))
	}
	if i.Filter().NonIPAction(config.Out) == config.Allow {
		elements = append(elements, plainSenders.Element(name))
	}
	if i.Filter().NonIPAction(config.In) == config.Allow {
		elements = append(elements, plainReceivers.Element(name))
	}
	return elements
}

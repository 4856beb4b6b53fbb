package firewall

import (
	"net/netip"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// aclContext is all that an interface's rules depend on, beside the interface itself.
type aclContext struct {
	bridge                   string
	switched, byLink, router bool
	// tagless is true on a switch network that is one VLAN.
	tagless bool
	// subnets decide which rules can match an untracked packet.
	subnets [2]netip.Prefix
}

// compiledACL is an interface's nftables objects, with all that they were made from.
type compiledACL struct {
	from    site.Interface
	at      aclContext
	objects []*nft.Object
	digest  uint64
	// admission is a set element without which the interface can send nothing.
	admission *nft.Object
}

// appInterface adds an interface's ACLs and set elements. It compiles them only if they have changed.
func (b *builder) appInterface(i *site.Interface, at aclContext) {
	link := i.Allocation.Link()
	at.router = i.App.Router && !at.switched
	acl := b.compiled[link]
	if acl == nil || acl.at != at || acl.from.Allocation != i.Allocation || !acl.from.Equal(i.Interface) {
		acl = compileACL(i, at)
	}
	b.acls[link] = acl
	b.Objects = append(b.Objects, acl.objects...)
	b.verdicts += acl.digest
}

func compileACL(i *site.Interface, at aclContext) *compiledACL {
	link, number := i.Allocation.Link(), uint32(i.Allocation.Number)
	name, mac, out, in := nft.Name(link), i.Allocation.MAC[:], link+"_out", link+"_in"
	// The admissions let frames pass, so they depend on all objects of the ACLs. The others let nothing pass by themselves.
	acls := []*nft.Object{nft.Inet.Chain(out, nil, aclRules(i, at, config.Out)...), nft.Inet.Chain(in, nil, aclRules(i, at, config.In)...)}
	var admissions []*nft.Object
	others := []*nft.Object{stations.Element(name, mac)}
	if at.switched {
		admissions, others = append(admissions, switchLinks.Element(name)), append(others, switchMemberships(i, at)...)
	} else {
		for _, address := range i.Allocation.Addresses() {
			v, ip := versionOf(address), address.AsSlice()
			acls = append(acls, v.apps.Element(ip), v.clients.Jump(out, ip), v.servers.Jump(in, ip))
			if admissions = append(admissions, v.senders.Element(name, mac, ip), v.holders.Element(name, ip)); at.router {
				admissions = append(admissions, routers.Element(name, v.etherType))
			}
		}
		if at.router && i.Allocation.IP.IsValid() {
			admissions = append(admissions, routers.Element(name, arpType))
		}
	}
	if at.byLink {
		for _, mark := range [][]byte{nft.Word(number << reserved.SenderShift), nft.Word(number)} {
			acls = append(acls, linkClients.Jump(out, mark), linkServers.Jump(in, mark))
		}
		acls = append(acls, senderMarks.Marking(number<<reserved.SenderShift, name), receiverMarks.Jump(link+"_mark", name),
			nft.Bridge.Chain(link+"_mark", nil, nft.NewRule("for "+link, nft.ChangeMark(reserved.SenderBits, number))))
	} else {
		acls, admissions = append(acls, receivers.Jump(in, nft.Word(reserved.FloodMark+number))), append(admissions, floodMarks.Marking(reserved.FloodMark+number, name))
	}
	if len(i.Publish) > 0 {
		others = append(others, reflections.Element(name, name))
	}
	acl := &compiledACL{from: site.Interface{Interface: i.Interface, Allocation: i.Allocation}, at: at, admission: admissions[0]}
	var needs []reconcile.Need
	for _, dependency := range acls {
		acl.objects = append(acl.objects, dependency.OwnedBy(link))
		acl.digest += dependency.Digest()
		needs = append(needs, dependency.Need("no frame passes before the ACL is in force"))
	}
	for _, admission := range admissions {
		acl.objects = append(acl.objects, admission.OwnedBy(link, needs...))
	}
	for _, other := range others {
		acl.objects = append(acl.objects, other.OwnedBy(link))
	}
	return acl
}

func switchMemberships(i *site.Interface, at aclContext) (elements []*nft.Object) {
	name := nft.Name(i.Allocation.Link())
	if i.VLAN == 0 && !at.tagless {
		elements = append(elements, trunks.Element(name))
	}
	if i.Filter(false).NonIPAction(config.Out) == config.Allow {
		elements = append(elements, plainSenders.Element(name))
	}
	if i.Filter(false).NonIPAction(config.In) == config.Allow {
		elements = append(elements, plainReceivers.Element(name))
	}
	return elements
}

package linux

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/nft"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/site"
)

const defaultBurst = 5

func neighbourSet(bridge string) nft.Set {
	return newSet(nft.Inet, bridge+"_neighbours", nft.NoValues, nft.Source)
}

func hostSet(bridge, domain string) nft.Set {
	return newSet(nft.Inet, fmt.Sprintf("%s%s_%016x", nft.LearntPrefix, bridge, hashOf(domain)), nft.NoValues, nft.Source)
}

// hashOf stands for users' text in the kernel's names.
func hashOf(text string) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:])
}

// watchedDomains lists the domains that the rules on a network name.
func watchedDomains(n *site.Network) (domains []string) {
	for _, member := range n.Members {
		for _, rule := range member.ACL {
			if rule.Host != "" {
				domains = append(domains, rule.Host)
			}
		}
	}
	slices.Sort(domains)
	return slices.Compact(domains)
}

func (w *builder) networkFirewall(n *site.Network) {
	bridge, gateway := nft.Name(n.Bridge), n.Gateway.AsSlice()
	w.want(n.Bridge, gateways.Element(gateway), ownGateways.Element(bridge, gateway), dhcpServers.Element(gateway), paths.Element(bridge, bridge))
	for _, port := range n.Ports {
		w.verdicts += hashOf(n.Bridge + " " + port.Interface)
	}
	for _, domain := range watchedDomains(n) {
		w.want(n.Bridge, hostSet(n.Bridge, domain).Object())
	}
	if !slices.ContainsFunc(n.Members, func(i *site.Interface) bool {
		return slices.ContainsFunc(i.ACL, func(r config.Rule) bool { return r.Neighbours })
	}) {
		return
	}
	set := neighbourSet(n.Bridge)
	w.want(n.Bridge, set.Object())
	add := func(address netip.Addr) {
		if address.Is4() {
			element := set.Element(address.AsSlice())
			w.want(n.Bridge, element)
			w.verdicts += element.Digest()
		}
	}
	for _, member := range n.Members {
		add(member.Given.IP)
	}
	for _, addresses := range n.Hosts {
		for _, address := range addresses {
			add(address)
		}
	}
}

// compiledACL is an interface's part of the firewall, with all that it was made from.
type compiledACL struct {
	from    site.Interface
	bridge  string
	objects []*nft.Object
	digest  uint64
	// guard is the object without which the interface can send nothing.
	guard *nft.Object
}

// memberFirewall adds an interface's rules, and returns what its link must wait for.
func (w *builder) memberFirewall(i *site.Interface) reconcile.Need {
	link := i.Given.Link()
	acl := w.compiled[link]
	if acl == nil || acl.bridge != i.On.Bridge || acl.from.Given != i.Given || !acl.from.Equal(i.Interface) {
		acl = compileACL(i)
	}
	w.acls[link] = acl
	w.firewall.Want(w.intent, acl.objects...)
	w.verdicts += acl.digest
	return acl.guard.Need("no link forwards before its ACL exists")
}

func compileACL(i *site.Interface) *compiledACL {
	link := i.Given.Link()
	name, ip, mac := nft.Name(link), i.Given.IP.AsSlice(), i.Given.MAC[:]
	mark := floodMark + uint32(i.Given.Number)
	guards := []*nft.Object{
		nft.Inet.Chain(link+"_out", nil, aclRules(i, config.Out)...),
		nft.Inet.Chain(link+"_in", nil, aclRules(i, config.In)...),
		apps.Element(ip), clients.Jump(link+"_out", ip), servers.Jump(link+"_in", ip), receivers.Jump(link+"_in", nft.Word(mark)),
	}
	acl := &compiledACL{from: site.Interface{Interface: i.Interface, Given: i.Given}, bridge: i.On.Bridge}
	var needs []reconcile.Need
	for _, guard := range guards {
		acl.objects = append(acl.objects, guard.OwnedBy(link))
		acl.digest += guard.Digest()
		needs = append(needs, guard.Need("no frame passes before the ACL is in force"))
	}
	acl.guard = senders.Element(name, mac, ip)
	for _, gate := range []*nft.Object{acl.guard, holders.Element(name, ip), floodMarks.Marking(mark, name)} {
		acl.objects = append(acl.objects, gate.OwnedBy(link, needs...))
	}
	acl.objects = append(acl.objects, stations.Element(name, mac).OwnedBy(link))
	if len(i.Publish) > 0 {
		acl.objects = append(acl.objects, reflections.Element(name, name).OwnedBy(link))
	}
	return acl
}

// aclRules match on the connection, not the packet, so that any of its packets can be judged.
func aclRules(i *site.Interface, direction config.Direction) []nft.Rule {
	var rules []nft.Rule
	for index, rule := range i.ACL {
		if !rule.Covers(direction) || rule.Remote.Addr().Is6() {
			continue
		}
		note, match := "rule "+strconv.Itoa(index+1), conditions(rule, direction, i.On.Bridge)
		if rule.Host != "" && (rule.Action == config.Drop || rule.Limit != config.Rate{}) {
			// The connection's address may turn out to be the host's later.
			anyHost := rule
			anyHost.Host = ""
			rules = append(rules, nft.NewRule(note, conditions(anyHost, direction, i.On.Bridge), nft.SetMark(provisionalMark)))
		}
		verdict := nft.Drop
		if limit := rule.Limit; limit != (config.Rate{}) {
			within := nft.All(nft.Limit(limit.Packets, limit.Per, cmp.Or(rule.Burst, defaultBurst)), nft.SetMark(provisionalMark), nft.Return)
			rules = append(rules,
				nft.NewRule(note, match, nft.Direction.Is(nft.Original), within),
				nft.NewRule(note, match, isReply, within))
		} else if rule.Action == config.Allow {
			verdict = nft.Return
		}
		rules = append(rules, nft.NewRule(note, match, verdict))
	}
	if direction == config.In {
		for _, p := range i.Publish {
			passes := config.Rule{Protocol: p.Protocol, Remote: p.Remote, Published: p.Port, LocalPort: config.PortRange{First: p.To, Last: p.To}}
			rules = append(rules, nft.NewRule("published port", conditions(passes, direction, ""), nft.Return))
		}
	}
	return append(rules, nft.NewRule("no rule matches", nft.Drop))
}

func conditions(rule config.Rule, direction config.Direction, bridge string) nft.Expr {
	remote, remotePort, localPort := nft.Dialled, nft.DialledPort, nft.ClientPort
	if direction == config.In {
		remote, remotePort, localPort = nft.Client, nft.ClientPort, nft.ServerPort
	}
	var match []nft.Expr
	if rule.Protocol != 0 {
		match = append(match, nft.Transport.Is(byte(rule.Protocol)))
	}
	if rule.Published != 0 {
		match = append(match, published, nft.DialledPort.Between(rule.Published, rule.Published))
	}
	if ports := rule.RemotePort; ports != (config.PortRange{}) {
		match = append(match, remotePort.Between(ports.First, ports.Last))
	}
	if ports := rule.LocalPort; ports != (config.PortRange{}) {
		match = append(match, localPort.Between(ports.First, ports.Last))
	}
	if rule.Remote.Bits() > 0 {
		match = append(match, remote.Within(rule.Remote))
	}
	if rule.Neighbours {
		match = append(match, neighbourSet(bridge).Has(remote))
	}
	if rule.Host != "" {
		match = append(match, hostSet(bridge, rule.Host).Has(remote))
	}
	return nft.All(match...)
}

package explain

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// NodeName stands for the node itself, at either end of a trace.
const NodeName = "node"

// Target is the remote end of a connection, if it is given by name.
type Target struct {
	Name string
	// AppID is set if the name is an app's.
	AppID string
}

// Answer is what a resolver says of a host.
type Answer struct {
	Addresses []netip.Addr
	// Aliases has the targets of the CNAME records that lead to the addresses.
	Aliases []string
}

// Resolver looks up a host's addresses of one IP version, by the resolvers of a port.
type Resolver func(port status.Port, host string, ipv6 bool) (Answer, error)

// TraceTo is like [Node.Trace], for a remote end that is given by name. It takes the name as the app would: the names of the app's own
// networks come first. Only for a name that the node does not know does it call resolve. It fails if the name has no address.
func (n Node) TraceTo(q Connection, target Target, resolve Resolver) (Trace, error) {
	t := n.newTracer(q)
	if len(t.own) > 0 || q.AppID == "" {
		addresses, err := t.addressesOf(target, resolve)
		if err != nil {
			return Trace{}, err
		}
		t.Remote = cmp.Or(lists.First(addresses, netip.Addr.Is4), addresses[0])
		if others := len(addresses) - 1; others > 0 {
			t.pass("%s is %s; it has %d more, which are not traced", target.Name, t.Remote, others)
		} else {
			t.pass("%s is %s", target.Name, t.Remote)
		}
	}
	return t.follow(), nil
}

func (t *tracer) addressesOf(target Target, resolve Resolver) ([]netip.Addr, error) {
	host := strings.ToLower(strings.TrimSuffix(target.Name, "."))
	routed := lists.Filter(t.own, func(i *site.Interface) bool { return i.Net.Routed() })
	for _, i := range routed {
		names := i.Net.Names()
		for _, name := range []string{host, strings.TrimSuffix(host, "."+i.Net.Domain)} {
			if addresses := names[name]; len(addresses) > 0 {
				t.learn(i, addresses, host)
				return addresses, nil
			}
		}
	}
	switch {
	case target.AppID != "":
		return t.addressesOfApp(target)
	case host == "localhost":
		return []netip.Addr{acl.Localhost}, nil
	case host == NodeName:
		return t.addressesOfNode()
	case len(routed) == 0:
		answer, err := lookUp(resolve, t.site.Ports, host, true, true)
		return answer.Addresses, err
	}
	i := cmp.Or(lists.First(routed, func(i *site.Interface) bool { return i.Net.Port != "" }), routed[0])
	ports := i.Net.Ports
	if inUse := lists.First(ports, func(p *site.Port) bool { return p.Name == t.networks[i.Net.ID].Port }); inUse != nil {
		ports = append([]*site.Port{inUse}, lists.Filter(ports, func(p *site.Port) bool { return p != inUse && !p.Metered })...)
	}
	answer, err := lookUp(resolve, ports, host, i.Allocation.IP.IsValid(), i.Allocation.IP6.IsValid())
	t.learn(i, answer.Addresses, append(answer.Aliases, host)...)
	return answer.Addresses, err
}

// lookUp returns the first answer by any of the ports, in IPv4 if there is one, or else the first error.
func lookUp(resolve Resolver, ports []*site.Port, host string, ipv4, ipv6 bool) (Answer, error) {
	var first error
	for _, port := range lists.Filter(ports, (*site.Port).Usable) {
		for version, wanted := range []bool{ipv4, ipv6} {
			if !wanted {
				continue
			}
			answer, err := resolve(*port.Status, host, version == 1)
			if err == nil {
				return answer, nil
			}
			first = cmp.Or(first, fmt.Errorf("on port %q, %w", port.Name, err))
		}
	}
	return Answer{}, fmt.Errorf("no app or host of the node is named %q, and the name cannot be looked up: %w",
		host, cmp.Or(first, errors.New("no port leads to a resolver")))
}

// learn does for this trace what the gateway's resolver does when an app asks for a name: it adds the addresses to the domains
// of the host rules that contain the name or one of its aliases.
func (t *tracer) learn(i *site.Interface, addresses []netip.Addr, names ...string) {
	if !slices.ContainsFunc(i.Net.Resolvers(), func(server netip.Addr) bool { return server == i.Net.GatewayFor(server) }) {
		return
	}
	learnt := map[string][]netip.Addr{}
	maps.Copy(learnt, t.Learnt)
	for _, rule := range i.ACL {
		if rule.Host != "" && slices.ContainsFunc(names, func(name string) bool { return dns.IsSubDomain(rule.Host+".", name+".") }) {
			key := store.LearntKey(i.Network, rule.Host)
			learnt[key] = slices.Concat(learnt[key], addresses)
		}
	}
	t.Learnt = learnt
}

// addressesOfApp returns the addresses of one interface of an app. It prefers an interface on one of the traced app's networks.
func (t *tracer) addressesOfApp(target Target) ([]netip.Addr, error) {
	addressesOf := func(i *site.Interface) []netip.Addr {
		return lists.Filter([]netip.Addr{cmp.Or(i.Allocation.IP, t.statusOf(i).IP), cmp.Or(i.Allocation.IP6, t.statusOf(i).IP6)}, netip.Addr.IsValid)
	}
	theirs := lists.Filter(t.up, func(i *site.Interface) bool { return i.App.ID == target.AppID && len(addressesOf(i)) > 0 })
	if len(theirs) == 0 {
		return nil, fmt.Errorf("app %q has no address that the node knows%s", target.Name, afterColon(t.apps[target.AppID].Reason))
	}
	return addressesOf(cmp.Or(lists.First(theirs, func(i *site.Interface) bool {
		return slices.ContainsFunc(t.own, func(own *site.Interface) bool { return own.Net == i.Net })
	}), theirs[0])), nil
}

// addressesOfNode returns the node's addresses on the app's first local network, or else on the first port that has any.
func (t *tracer) addressesOfNode() ([]netip.Addr, error) {
	if i := lists.First(t.own, func(i *site.Interface) bool { return i.Net.Routed() }); i != nil {
		return lists.Map(i.Net.Gateways(), netip.Prefix.Addr), nil
	}
	if port := lists.First(t.site.Ports, (*site.Port).Usable); port != nil {
		return lists.Map(port.Status.Addresses, netip.Prefix.Addr), nil
	}
	return nil, errors.New("no port of the node has an address")
}

package linux

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/proto/advertise"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// inside is a connection to an app's namespace, and one of the app's links.
type inside struct {
	*kernel.Conn
	namespace string
	link      *kernel.Link
	links     kernel.Links
}

func enter(namespace string, index int) (in inside, err error) {
	in.namespace = namespace
	err = kernel.InNamespace(namespace, func() (err error) {
		in.Conn, err = kernel.Dial()
		return err
	})
	if err != nil {
		return in, err
	}
	if in.link, err = in.Link(index); err != nil {
		in.Close()
		return in, err
	}
	in.links = kernel.Links{ByName: map[string]*kernel.Link{in.link.Name: in.link}, ByIndex: map[int]*kernel.Link{index: in.link}}
	return in, nil
}

// The most that is read of what has our marks, which an app can give to anything. All of it that
// is not wanted is removed, so the next reading has the rest.
const maxGuestAddresses, maxGuestRules, maxGuestRoutes = 64, 64, 4096

// read asks only for what is ours, as an app can have any number of addresses, routes and rules.
func (in inside) read(outer *kernel.Link) (guest, error) {
	g := guest{link: outer.Name, up: in.link.Up, mac: in.link.MAC, mtu: in.link.MTU}
	mark, _ := parseAppAlias(outer.Alias)
	addresses, addressErr := in.FindAddresses(in.links, in.link.Index, func(a kernel.Address) bool {
		return a.Prefix == mark.address || a.NoPrefixRoute
	}, maxGuestAddresses)
	for _, address := range addresses {
		g.addresses = append(g.addresses, address.Prefix)
	}
	routes, routeErr := in.FindRoutes(in.links, kernel.RouteFilter{
		Protocol: reserved.RouterProtocol, Link: in.link.Index, PerLink: maxGuestRoutes, Keep: func(r kernel.Route) bool { return r.Link != "" },
	})
	for _, route := range routes {
		route.Link = ""
		g.routes = append(g.routes, route)
	}
	var ruleErr error
	g.rules, ruleErr = in.FindRules(reserved.RouterProtocol, func(r kernel.Rule) bool { return r.Priority%reserved.InAppRuleStride == reserved.InAppBase+mark.index }, maxGuestRules)
	return g, errors.Join(addressErr, routeErr, ruleErr)
}

func (in inside) bringUp(have, want guest) (err error) {
	var attrs []kernel.Attr
	if !have.keepsMTU(want) {
		attrs = append(attrs, kernel.Uint32(unix.IFLA_MTU, want.mtu))
	}
	if !have.up {
		// Else two interfaces on one network would each claim the other's address.
		if attrs = append(attrs, kernel.StrictARPAttr()); want.routed {
			err = in.setIPv6("accept_ra", "0")
		}
	}
	return errors.Join(err, in.SetLinkUp(in.link.Name, true, attrs...))
}

// announce tells a switch network of each address that is about to get this MAC. It goes first, so
// that a kill repeats it. On a local network the node tells.
func (in inside) announce(have, want guest) error {
	news := want.addresses
	if have.mac == want.mac {
		news = lacking(news, have.addresses, samePrefix)
	}
	if want.routed || len(news) == 0 {
		return nil
	}
	return kernel.InNamespace(in.namespace, func() error {
		announcer := advertise.NewAnnouncer(false)
		defer announcer.Close()
		for _, address := range news {
			announcer.Announce(in.link.Index, address.Addr(), want.mac)
		}
		return nil
	})
}

// configure is for a link that passes frames.
func (in inside) configure(have, want guest) error {
	err := in.announce(have, want)
	if err == nil && have.mac != want.mac {
		err = in.SetLink(in.link.Name, kernel.Bytes(unix.IFLA_ADDRESS, want.mac[:]...))
	}
	if err != nil {
		return err
	}
	for _, prefix := range have.surplus(want) {
		err = errors.Join(err, kernel.IgnoreAbsent(in.DeleteAddress(in.links, kernel.Address{Link: in.link.Name, Prefix: prefix})))
	}
	for _, prefix := range lacking(want.addresses, have.addresses, samePrefix) {
		if prefix.Addr().Is6() {
			err = errors.Join(err, in.setIPv6("disable_ipv6", "0"))
		}
		err = errors.Join(err, in.PutAddress(in.links, kernel.Address{Link: in.link.Name, Prefix: prefix, NoPrefixRoute: want.unrouted(prefix)}))
	}
	if err != nil {
		return err
	}
	return errors.Join(in.setRoutes(have.routes, want.routes), in.setRules(have.rules, want.rules))
}

// setRoutes adds before it removes, so that no packet is lost when a route gives way to a wider or
// a narrower one. Only a route to the same destination as a new one has to go first.
func (in inside) setRoutes(have, want []kernel.Route) (err error) {
	remove := func(routes []kernel.Route) {
		for _, route := range routes {
			route.Link = in.link.Name
			err = errors.Join(err, kernel.IgnoreAbsent(in.ChangeRoute(in.links, reconcile.Change[kernel.Route]{Have: &route})))
		}
	}
	stale, missing := lacking(have, want, kernel.Route.SameAs), lacking(want, have, kernel.Route.SameAs)
	last := lacking(stale, missing, func(a, b kernel.Route) bool { return a.Table == b.Table && a.To == b.To })
	remove(lacking(stale, last, kernel.Route.SameAs))
	for _, route := range missing {
		route.Link = in.link.Name
		err = errors.Join(err, in.ChangeRoute(in.links, reconcile.Change[kernel.Route]{Want: &route}))
	}
	remove(last)
	return err
}

func (in inside) setIPv6(key, value string) error {
	return kernel.InNamespace(in.namespace, func() error {
		return kernel.IgnoreAbsent(kernel.WriteSysctl(kernel.SysctlPath("ipv6", in.link.Name, key), value))
	})
}

func (in inside) setRules(have, want []kernel.Rule) (err error) {
	for _, rule := range lacking(have, want, kernel.Rule.SameAs) {
		err = errors.Join(err, kernel.IgnoreAbsent(in.ChangeRule(in.links, reconcile.Change[kernel.Rule]{Have: &rule})))
	}
	for _, rule := range lacking(want, have, kernel.Rule.SameAs) {
		err = errors.Join(err, in.ChangeRule(in.links, reconcile.Change[kernel.Rule]{Want: &rule}))
	}
	return err
}

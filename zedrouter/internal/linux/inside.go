package linux

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/kernel"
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

func (in inside) read(outer *kernel.Link) (guest, error) {
	g := guest{link: outer.Name, up: in.link.Up, mac: in.link.MAC, mtu: in.link.MTU}
	addresses, addressErr := in.ListAddresses(in.links)
	for _, address := range addresses {
		if address.Link != "" && (address.Prefix.Addr().Is4() || address.Unrouted) {
			g.addresses = append(g.addresses, address.Prefix)
		}
	}
	routes, routeErr := in.ListRoutes(in.links)
	for _, route := range routes {
		if route.Link != "" && route.Protocol == kernel.RouterProtocol {
			route.Link = ""
			g.routes = append(g.routes, route)
		}
	}
	mark, _ := parseAppAlias(outer.Alias)
	rules, ruleErr := in.ListRules()
	g.rules = slices.DeleteFunc(rules, func(r kernel.Rule) bool {
		return r.Protocol != kernel.RouterProtocol || r.Table != guestBase+mark.index
	})
	return g, errors.Join(addressErr, routeErr, ruleErr)
}

func (in inside) setUp(have, want guest) error {
	var attrs []kernel.Attr
	if have.mac != want.mac {
		attrs = append(attrs, kernel.Bytes(unix.IFLA_ADDRESS, want.mac[:]...))
	}
	if !have.keepsMTU(want) {
		attrs = append(attrs, kernel.Uint32(unix.IFLA_MTU, want.mtu))
	}
	var err error
	if want.routed && !have.up {
		err = in.setIPv6("accept_ra", "0")
	}
	if err = errors.Join(err, in.SetLinkUp(in.link.Name, true, attrs...)); err != nil {
		return err
	}
	for _, prefix := range have.surplus(want) {
		err = errors.Join(err, kernel.IgnoreAbsent(in.DeleteAddress(in.links, kernel.Address{Link: in.link.Name, Prefix: prefix})))
	}
	for _, prefix := range lacking(want.addresses, have.addresses, samePrefix) {
		if prefix.Addr().Is6() {
			err = errors.Join(err, in.setIPv6("disable_ipv6", "0"))
		}
		err = errors.Join(err, in.PutAddress(in.links, kernel.Address{Link: in.link.Name, Prefix: prefix, Unrouted: want.unrouted(prefix)}))
	}
	if err != nil {
		return err
	}
	for _, route := range lacking(have.routes, want.routes, kernel.Route.SameAs) {
		route.Link = in.link.Name
		err = errors.Join(err, kernel.IgnoreAbsent(in.ChangeRoute(in.links, reconcile.Change[kernel.Route]{Have: &route})))
	}
	for _, route := range lacking(want.routes, have.routes, kernel.Route.SameAs) {
		route.Link = in.link.Name
		err = errors.Join(err, in.ChangeRoute(in.links, reconcile.Change[kernel.Route]{Want: &route}))
	}
	return errors.Join(err, in.setRules(have.rules, want.rules))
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

package driver

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/proto/advertise"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/intent"
)

// appNamespace is a netlink connection in an app's namespace, and one of the app's links.
type appNamespace struct {
	*kernel.Conn
	namespace string
	link      *kernel.Link
	links     kernel.Links
	sysctls   *kernel.SysctlWriter
}

func enter(namespace string, index int) (in appNamespace, err error) {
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

// These bound how many addresses, rules and routes that look like ours are read from an app, which can create any number of them. Unwanted
// ones are removed, so the next read gets the rest.
const maxAddresses, maxRules, maxRoutes = 64, 64, 4096

// read returns the state of the app's end of a veth. It asks only for our addresses, routes and rules, as an app can have
// any number of its own.
func (in appNamespace) read(outer *kernel.Link) (intent.AppSide, error) {
	g := intent.AppSide{Ownership: kernel.Ownership{For: outer.Name}, Link: outer.Name, Up: in.link.Up, MAC: in.link.MAC, MTU: in.link.MTU}
	mark, _ := intent.ParseAppAlias(outer.Alias)
	addresses, addressErr := in.FindAddresses(in.links, in.link.Index, func(a kernel.Address) bool {
		// The alias does not list the addresses from a container's IPAM plugin. Reading too many is safe, as no IPv4 address is deleted.
		return a.Prefix == mark.Address || a.NoPrefixRoute || mark.Container && mark.Switched && a.Prefix.Addr().Is4()
	}, maxAddresses)
	g.Addresses = lists.Map(addresses, func(a kernel.Address) netip.Prefix { return a.Prefix })
	routes, routeErr := in.FindRoutes(in.links, kernel.RouteFilter{
		Protocol: reserved.RouterProtocol, Link: in.link.Index, PerLink: maxRoutes, Keep: func(r kernel.Route) bool { return r.Link != "" },
	})
	for _, route := range routes {
		// In a container, a route in another table is a copy that a later CNI plugin has made.
		if route.Link = ""; !mark.Container || route.Table == unix.RT_TABLE_MAIN || route.Table == reserved.InAppBase+mark.Index {
			g.Routes = append(g.Routes, route)
		}
	}
	// If the link has been down since the routes were set, and no route is left, it is the kernel that has deleted them and not a plugin.
	tag, carrierChanges, _ := strings.Cut(in.link.Alias, carrierSeparator)
	if strings.HasPrefix(tag, intent.RoutesTagPrefix) && (len(routes) > 0 || carrierChanges == strconv.Itoa(in.link.CarrierChanges)) {
		g.RoutesTag = tag
	}
	var ruleErr error
	g.Rules, ruleErr = in.FindRules(reserved.RouterProtocol, func(r kernel.Rule) bool { return r.Priority%reserved.InAppRuleStride == reserved.InAppBase+mark.Index }, maxRules)
	return g, errors.Join(addressErr, routeErr, ruleErr)
}

func (in appNamespace) bringUp(have, want intent.AppSide) (err error) {
	var attrs []kernel.Attr
	if !keepsMTU(have, want) {
		attrs = append(attrs, kernel.Uint32(unix.IFLA_MTU, want.MTU))
	}
	// The tag goes before anything is repaired, so that the routes are set again after a crash too.
	if have.RoutesTag != "" && !keepsRoutes(have, want) {
		attrs = append(attrs, kernel.Bytes(unix.IFLA_IFALIAS))
	}
	if !have.Up {
		// Without strict ARP, two interfaces on one network would each answer for the other's address.
		if attrs = append(attrs, kernel.StrictARPAttr()); want.Routed {
			err = in.setIPv6("accept_ra", "0")
		}
	}
	return errors.Join(err, in.SetLinkUp(in.link.Name, true, attrs...))
}

// announce sends a gratuitous ARP or neighbour advertisement on a switch network for each address that is about to get the wanted MAC. Call
// it before the change, so that a crash repeats it. On a local network it does nothing, as the node announces there.
func (in appNamespace) announce(have, want intent.AppSide) error {
	announced := want.Addresses
	if have.MAC == want.MAC {
		announced = lacking(announced, have.Addresses, samePrefix)
	}
	if want.Routed || len(announced) == 0 {
		return nil
	}
	return kernel.InNamespace(in.namespace, func() error {
		announcer := advertise.NewAnnouncer(false)
		defer announcer.Close()
		for _, address := range announced {
			announcer.Announce(in.link.Index, address.Addr(), want.MAC)
		}
		return nil
	})
}

// configure sets the MAC, addresses, routes and rules. The link must already pass frames.
func (in appNamespace) configure(have, want intent.AppSide) error {
	err := in.announce(have, want)
	if err == nil && have.MAC != want.MAC {
		err = in.SetLink(in.link.Name, kernel.Bytes(unix.IFLA_ADDRESS, want.MAC[:]...))
	}
	if err != nil {
		return err
	}
	for _, prefix := range surplus(have, want) {
		err = errors.Join(err, kernel.IgnoreAbsent(in.DeleteAddress(in.links, kernel.Address{Link: in.link.Name, Prefix: prefix})))
	}
	for _, prefix := range lacking(want.Addresses, have.Addresses, samePrefix) {
		if prefix.Addr().Is6() {
			err = errors.Join(err, in.setIPv6("disable_ipv6", "0"))
		}
		err = errors.Join(err, in.PutAddress(in.links, kernel.Address{Link: in.link.Name, Prefix: prefix, NoPrefixRoute: want.NoPrefixRoute(prefix)}))
	}
	if err != nil {
		return err
	}
	if !keepsRoutes(have, want) {
		err = in.setAndTagRoutes(have, want)
	}
	return errors.Join(err, in.setRules(have.Rules, want.Rules))
}

// carrierSeparator stands in a container's alias between the RoutesTag and the link's count of carrier changes.
const carrierSeparator = ", carrier "

// setAndTagRoutes sets the routes, and then notes in a container's alias that they have been set.
func (in appNamespace) setAndTagRoutes(have, want intent.AppSide) error {
	if want.RoutesTag == "" {
		return in.setRoutes(have.Routes, want.Routes)
	}
	link, err := in.Link(in.link.Index)
	if err == nil {
		err = in.setRoutes(have.Routes, want.Routes)
	}
	if err != nil {
		return err
	}
	return in.SetLink(link.Name, kernel.Bytes(unix.IFLA_IFALIAS, fmt.Append(nil, want.RoutesTag, carrierSeparator, link.CarrierChanges)...))
}

// keepsRoutes reports whether the routes need no change. A container's routes are set again only if the wanted routes have changed, or if
// the link has gone down or lost an address, as the kernel then deletes routes.
func keepsRoutes(have, want intent.AppSide) bool {
	if want.RoutesTag == "" {
		return sameItems(have.Routes, want.Routes, kernel.Route.SameAs)
	}
	return have.RoutesTag == want.RoutesTag && have.Up && len(lacking(want.Addresses, have.Addresses, samePrefix)) == 0
}

// setRoutes adds routes before it removes any, so that no packet is lost when a wider or narrower route replaces another. Only a route with
// the same table and destination as a new route is removed first.
func (in appNamespace) setRoutes(have, want []kernel.Route) (err error) {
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

func (in appNamespace) setIPv6(key, value string) error {
	return kernel.InNamespace(in.namespace, func() error {
		return kernel.IgnoreAbsent(in.sysctls.Write(kernel.SysctlPath("ipv6", in.link.Name, key), value))
	})
}

func (in appNamespace) setRules(have, want []kernel.Rule) (err error) {
	for _, rule := range lacking(have, want, kernel.Rule.SameAs) {
		err = errors.Join(err, kernel.IgnoreAbsent(in.ChangeRule(in.links, reconcile.Change[kernel.Rule]{Have: &rule})))
	}
	for _, rule := range lacking(want, have, kernel.Rule.SameAs) {
		err = errors.Join(err, in.ChangeRule(in.links, reconcile.Change[kernel.Rule]{Want: &rule}))
	}
	return err
}

// keepsMTU reports whether the MTU is acceptable. A container's may be lower than wanted, as a later CNI plugin may have lowered it.
func keepsMTU(g, want intent.AppSide) bool {
	return want.MTU == 0 || g.MTU == want.MTU || want.MayLowerMTU && g.Up && g.MTU < want.MTU
}

func samePrefix(a, b netip.Prefix) bool { return a == b }

// surplus returns the addresses to delete. An IPv4 address is removed only with the whole link.
func surplus(g, want intent.AppSide) []netip.Prefix {
	return slices.DeleteFunc(lacking(g.Addresses, want.Addresses, samePrefix), func(p netip.Prefix) bool { return p.Addr().Is4() })
}

// lacking returns the items of a that b does not have.
func lacking[T any](a, b []T, same func(T, T) bool) []T {
	return lists.Filter(a, func(item T) bool { return !slices.ContainsFunc(b, func(other T) bool { return same(item, other) }) })
}

func sameItems[T any](a, b []T, same func(T, T) bool) bool {
	return len(a) == len(b) && len(lacking(a, b, same)) == 0
}

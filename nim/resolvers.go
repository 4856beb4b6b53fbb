package nim

import (
	"errors"
	"math"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

const systemResolverFile = "/etc/resolv.conf"

// resolverChoice is the content of the node's resolver file.
type resolverChoice struct {
	servers []resolver
	search  []string
}

// resolver is a server, with the port that has named it.
type resolver struct {
	netip.Addr
	port *port
	// via is set if the server needs a route through this gateway of its port, as the default route uses
	// another port, whose own resolvers are dead. An ISP's resolver answers only that ISP's customers.
	via netip.Addr
}

// chooseResolvers lists the resolvers of the working ports, in the order of their default routes. The resolvers
// of non-management ports are used only if no management port has any.
func (topo *topology) chooseResolvers(statusOf func(*port) status.Port) (choice resolverChoice) {
	// A resolver is left out if a healthier uplink has a resolver to replace it.
	penalty := func(r resolver) int {
		return 2*r.port.health.Penalty(r.Addr) + map[bool]int{true: 1}[r.port.health.State == status.Degraded]
	}
	var all []resolver
	best, degraded := math.MaxInt, false
	for _, p := range topo.byPreference() {
		s := statusOf(p)
		if !s.Carrier || len(s.Addresses) == 0 {
			continue
		}
		for _, server := range s.DNS {
			r := resolver{Addr: server, port: p}
			if degraded && server.IsGlobalUnicast() && !hasOwnRoute(s, server) {
				r.via = s.GatewayFor(server)
			}
			if all = append(all, r); p.health.State != "" {
				best = min(best, penalty(r))
			}
		}
		degraded = degraded || p.health.State == status.Degraded
	}
	all = slices.DeleteFunc(all, func(r resolver) bool { return penalty(r) > best })
	if slices.ContainsFunc(all, func(r resolver) bool { return r.port.Management }) {
		all = slices.DeleteFunc(all, func(r resolver) bool { return !r.port.Management })
	}
	for _, r := range all {
		if r.Is6() && r.IsLinkLocalUnicast() {
			r.Addr = r.WithZone(r.port.l3Link)
		}
		if !slices.ContainsFunc(choice.servers, func(o resolver) bool { return o.Addr == r.Addr }) {
			choice.servers = append(choice.servers, r)
		}
	}
	// A domain in the config counts whatever its port's state, so that a name means the same after a failover.
	for _, p := range topo.byPreference() {
		if choice.search = append(choice.search, p.Search...); slices.ContainsFunc(all, func(r resolver) bool { return r.port == p }) {
			choice.search = append(choice.search, statusOf(p).Search...)
		}
	}
	choice.search = lists.AppendNew(nil, choice.search...)
	return choice
}

// hasOwnRoute reports whether packets for an address take the port without its default route.
func hasOwnRoute(s status.Port, to netip.Addr) bool {
	return slices.ContainsFunc(s.Addresses, func(a netip.Prefix) bool { return a.Contains(to) }) ||
		slices.ContainsFunc(s.Routes, func(r status.PortRoute) bool { return r.To.Contains(to) })
}

func (c resolverChoice) file() string {
	text := "# Written by holdfast from the ports' config. Changes are undone.\n"
	for _, server := range c.servers {
		text += "nameserver " + server.String() + "\n"
	}
	if len(c.search) > 0 {
		text += "search " + strings.Join(c.search, " ") + "\n"
	}
	return text
}

func writeResolverFile(path, text string) error {
	if present, err := os.ReadFile(path); err == nil && string(present) == text {
		return nil
	}
	// Every user reads it, whatever our umask.
	temporary := path + ".new"
	if err := errors.Join(os.WriteFile(temporary, []byte(text), 0o644), os.Chmod(temporary, 0o644)); err != nil {
		return err
	}
	return os.Rename(temporary, path)
}

// systemResolvers returns the resolvers in /etc/resolv.conf, for an unmanaged port. It returns nil if that file is nim's ownFile.
func systemResolvers(ownFile string) (resolvers []netip.Addr) {
	own, _ := os.Stat(ownFile)
	system, _ := os.Stat(systemResolverFile)
	file, err := dns.ClientConfigFromFile(systemResolverFile)
	if err != nil || os.SameFile(own, system) {
		return nil
	}
	for _, server := range file.Servers {
		if address, err := netip.ParseAddr(server); err == nil {
			resolvers = append(resolvers, address.WithZone(""))
		}
	}
	return resolvers
}

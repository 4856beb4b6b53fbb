package reach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/holdfast-edge/holdfast/internal/proto/dnsclient"
	"github.com/holdfast-edge/holdfast/internal/proto/dnswire"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// client outlives each [Sender], so that it remembers which resolvers answer. It caches nothing, as a
// probe must find out what works now.
var client dnsclient.Client

// Resolvers returns the port's resolvers, each to be asked through the port.
func (s Sender) Resolvers() (servers []dnsclient.Server) {
	for _, address := range s.DNS {
		server := dnsclient.Server{Address: netip.AddrPortFrom(address, 53)}
		if !address.IsLoopback() {
			server.Link = s.Link()
		}
		if !address.IsLoopback() && (address.Is4() || !address.IsLinkLocalUnicast()) {
			server.Source = s.source(address)
		}
		servers = append(servers, server)
	}
	return servers
}

// routedResolvers returns the resolvers to which the port has a route, or, if there are none, the error for the first resolver.
func (s Sender) routedResolvers() (servers []dnsclient.Server, err error) {
	for _, server := range s.Resolvers() {
		if noRoute := s.checkRoute(server.Address.Addr()); noRoute == nil {
			servers = append(servers, server)
		} else {
			err = cmp.Or(err, noRoute)
		}
	}
	if len(servers) > 0 {
		return servers, nil
	}
	return nil, cmp.Or(err, fail(status.StageDNS, "it has no resolver"))
}

// ask sends a query to the servers, and returns the reply or a [Failure].
func (s Sender) ask(ctx context.Context, servers []dnsclient.Server, query dnswire.Message, final func(dnswire.Message) bool) (dnswire.Message, error) {
	reply, err := client.Exchange(ctx, servers, query, final)
	if failed, ok := errors.AsType[*dnsclient.Error](err); ok {
		server := failed.Server.Address.Addr()
		err = s.diagnose(server, status.StageDNS, fmt.Errorf("resolver %s: %w", server, cause(failed.Err)))
	}
	return reply.Message, err
}

// Resolves returns nil if any of the port's resolvers answers a question with anything but
// SERVFAIL, and else a [Failure]. It takes until the deadline of ctx, and at most ten seconds.
func (s Sender) Resolves(ctx context.Context) error {
	servers, err := s.routedResolvers()
	if err != nil {
		return err
	}
	_, err = firstSuccess(ctx, servers, func(ctx context.Context, server dnsclient.Server) (bool, error) {
		reply, err := s.ask(ctx, []dnsclient.Server{server}, dnswire.Ping(), dnsclient.Served)
		if err == nil && reply.Flags(dnswire.Rcode) == dns.RcodeServerFailure {
			err = fail(status.StageDNS, "resolver %s answers SERVFAIL", server.Address.Addr())
		}
		return true, err
	}, func(bool) {})
	return err
}

// withAddresses looks a host up in the hosts file or by the port's own resolvers, and hands its addresses to use, in
// parallel for each IP version that the port has.
func withAddresses[Out any](
	ctx context.Context, s Sender, host string, use func(context.Context, []netip.Addr) (Out, error), discard func(Out),
) (Out, error) {
	var none Out // Not a named result: the return would write it while a slower attempt reads it.
	if address, err := netip.ParseAddr(host); err == nil {
		return use(ctx, []netip.Addr{address})
	}
	if fixed := hostsFileAddresses(host); len(fixed) > 0 {
		return use(ctx, fixed)
	}
	// firstSuccess returns the error of the first IP version, so put a version for which the port has a gateway first.
	versions := []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}
	if !s.Gateway.IsValid() && s.Gateway6.IsValid() {
		slices.Reverse(versions)
	}
	if versions = slices.DeleteFunc(versions, func(v netip.Addr) bool { return !s.source(v).IsValid() }); len(versions) == 0 || len(s.DNS) == 0 {
		return none, fail(status.StageDNS, "it has no resolver to look up %s", host)
	}
	return firstSuccess(ctx, versions, func(ctx context.Context, version netip.Addr) (Out, error) {
		addresses, err := s.lookUp(ctx, host, version.Is6())
		if err != nil {
			return none, err
		}
		return use(ctx, addresses)
	}, discard)
}

// LookUp4 returns a host's IPv4 addresses, from the hosts file or else from the port's own resolvers.
func (s Sender) LookUp4(ctx context.Context, host string) ([]netip.Addr, error) {
	if fixed := slices.DeleteFunc(hostsFileAddresses(host), netip.Addr.Is6); len(fixed) > 0 {
		return fixed, nil
	}
	return s.lookUp(ctx, host, false)
}

func (s Sender) lookUp(ctx context.Context, host string, ipv6 bool) ([]netip.Addr, error) {
	reply, err := s.Query(ctx, host, ipv6)
	if err != nil {
		return nil, err
	}
	addresses, _ := reply.Addresses()
	return addresses, nil
}

// Query returns a reply of the port's resolvers with a host's addresses of one IP version. After a reply without an address it
// tries the next resolver, as a private name may be known to only one resolver.
func (s Sender) Query(ctx context.Context, host string, ipv6 bool) (reply dnswire.Message, err error) {
	servers, err := s.routedResolvers()
	if err != nil {
		return reply, err
	}
	query, err := dnswire.NewQuery(host, map[bool]uint16{false: dns.TypeA, true: dns.TypeAAAA}[ipv6])
	if err != nil {
		return reply, &Failure{status.StageDNS, err}
	}
	hasAddress := func(reply dnswire.Message) bool {
		addresses, _ := reply.Addresses()
		return len(addresses) > 0
	}
	if reply, err = s.ask(ctx, servers, query, hasAddress); err == nil && !hasAddress(reply) {
		err = fail(status.StageDNS, "no resolver has an address for %s (%s)", host, dns.RcodeToString[int(reply.Flags(dnswire.Rcode))])
	}
	return reply, err
}

// hostsFileAddresses returns the addresses of a name in the node's hosts file.
func hostsFileAddresses(host string) (addresses []netip.Addr) {
	text, _ := os.ReadFile("/etc/hosts")
	for line := range strings.Lines(string(text)) {
		line, _, _ = strings.Cut(line, "#")
		if fields := strings.Fields(line); len(fields) > 1 && slices.ContainsFunc(fields[1:], func(name string) bool { return strings.EqualFold(name, host) }) {
			if address, err := netip.ParseAddr(fields[0]); err == nil {
				addresses = append(addresses, address)
			}
		}
	}
	return addresses
}

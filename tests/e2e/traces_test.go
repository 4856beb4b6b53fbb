package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/holdfast-edge/holdfast/internal/command/explain"
	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/tests/internal/labtest"
)

// The part of the random transitions that holds trace against packets.

var switchSubnets = netip.MustParsePrefix("172.20.0.0/16")

// probe is one connection between an app and a remote address.
type probe struct {
	app      status.App
	protocol config.Protocol
	// remote has the server's port, also if the app is the server.
	remote netip.AddrPort
	// sourcePort is zero for any.
	sourcePort uint16
	// An inbound probe is sent from client, to each of the destinations.
	inbound      bool
	client       lab.Place
	destinations []netip.Addr
	// kind is what the tally counts it as.
	kind string
}

// probeHost is an address that a probe can reach, and the namespace that has it.
type probeHost struct {
	place   lab.Place
	name    string
	address netip.Addr
}

// switchOf returns the switch network or overlay that an app is on.
func (t *transitionTest) switchOf(app status.App) (config.Network, bool) {
	for _, i := range app.Interfaces {
		if n := config.ByID(t.config.Networks)[i.NetworkID]; n.Type != config.Local && i.State == status.Online {
			return n, true
		}
	}
	return config.Network{}, false
}

// trace is not certain where it says that the rest is up to an app.
func (t *transitionTest) trace(p probe) (allowed, certain bool) {
	app := p.app
	args := []string{"trace", "app/" + app.ID, p.remote.String(), "--protocol", p.protocol.String(), fmt.Sprint("--in=", p.inbound)}
	if p.protocol == config.ICMP {
		args[2] = p.remote.Addr().String()
	} else if p.sourcePort != 0 {
		args = append(args, fmt.Sprint("--source-port=", p.sourcePort))
	}
	trace, err := holdfast[explain.Trace](t.node, "", args...)
	t.must(err)
	t.story += fmt.Sprintf("\n%v: %+v", args, trace)
	n, switched := t.switchOf(app)
	story := strings.Join(trace.Steps, "\n")
	hasRoute := n.Contains(p.remote.Addr()) && slices.ContainsFunc(t.addressesOf(app), n.Contains)
	guessed := switched && (p.inbound || strings.Contains(story, "if the app has a route") && !hasRoute) || t.soughtOnLink(trace, p.remote.Addr())
	return trace.Allowed, !guessed && !strings.Contains(story, "which decides") && !strings.Contains(story, "own rules decide")
}

// soughtOnLink is true if a route without a gateway makes the node look for a distant IPv6 host on a port's link.
// The outside answers ARP for all its addresses on every cable, but neighbour solicitations only for those of that cable.
func (t *transitionTest) soughtOnLink(trace explain.Trace, remote netip.Addr) bool {
	return trace.Allowed && remote.Is6() && slices.ContainsFunc(t.now.Ports, func(port status.Port) bool {
		return port.Name == trace.Port && !port.Gateway6.IsValid() && !slices.ContainsFunc(port.Addresses, func(a netip.Prefix) bool { return a.Contains(remote) })
	})
}

// addressesOf returns the addresses that an app has. An interface without a configured address has none once its local
// network has become a switch network, although the status may show an address that was learnt from it earlier.
func (t *transitionTest) addressesOf(app status.App) (addresses []netip.Addr) {
	for index, i := range app.Interfaces {
		if i.State != status.Online {
			continue
		}
		if wanted := config.ByID(t.config.Apps)[app.ID].Interfaces[index]; config.ByID(t.config.Networks)[i.NetworkID].Type != config.Local {
			i.IP, i.IP6 = wanted.IP, wanted.IP6
		}
		addresses = append(addresses, i.IP, i.IP6)
	}
	return addresses
}

// probeHosts returns the addresses of the outside, of each port and its gateway, and of all networks and apps.
func (t *transitionTest) probeHosts() (list []probeHost) {
	add := func(place lab.Place, name string, addresses ...netip.Addr) {
		for _, address := range addresses {
			if address.IsValid() && !address.IsLinkLocalUnicast() && !slices.ContainsFunc(list, func(e probeHost) bool { return e.address == address }) {
				list = append(list, probeHost{place, name, address})
			}
		}
	}
	add(t.node.Outside, "outside", append(slices.Clone(outsideHosts), lab.AddressOf(watchedDomain))...)
	for _, app := range t.appsWithNamespaces() {
		add(lab.Place(app.Netns), app.ID, t.addressesOf(app)...)
	}
	for _, n := range t.now.Networks {
		if n.State == status.Online {
			add(t.node.Node, "node", n.Gateway, n.Gateway6)
		}
		if switchSubnets.Overlaps(n.Subnet) {
			add(t.node.Outside, "outside", hostIn(n.Subnet, wireHost))
		}
	}
	for _, port := range t.now.Ports {
		for _, address := range port.Addresses {
			add(t.node.Node, "node", address.Addr())
		}
		add(t.node.Outside, "outside", port.Gateway, port.Gateway6)
	}
	return list
}

// startServers makes every host answer on the probes' ports. Where the node or the lab has a server of its own, it reports the address as taken.
func (t *transitionTest) startServers(hosts []probeHost, probes []probe) (servers []io.Closer, taken map[string]bool) {
	ports := slices.Concat(serverPorts, publishedPorts)
	for _, p := range probes {
		ports = append(ports, p.remote.Port())
	}
	slices.Sort(ports)
	taken = map[string]bool{}
	for _, port := range slices.Compact(ports) {
		for _, e := range hosts {
			for _, network := range []string{"tcp", "udp"} {
				address := netip.AddrPortFrom(e.address, port).String()
				if server, err := labtest.Serve(e.place, network, address, e.name); errors.Is(err, syscall.EADDRINUSE) {
					taken[network+" "+address] = true
				} else {
					t.must(err)
					servers = append(servers, server)
				}
			}
		}
	}
	return servers, taken
}

// portsIn returns the ports that an app's own config names, and those just outside its ranges.
func portsIn(app config.App) []uint16 {
	ports := slices.Concat(serverPorts, publishedPorts)
	for _, i := range app.Interfaces {
		for _, p := range i.Publish {
			ports = append(ports, p.Port, p.To)
		}
		for _, rule := range i.ACL {
			for _, r := range []config.PortRange{rule.RemotePort, rule.LocalPort} {
				if r.First > 1 {
					ports = append(ports, r.First-1, r.First, r.Last, max(r.Last, r.Last+1))
				}
			}
		}
	}
	return ports
}

// drawProbe returns a connection from or to an app. An app's clients are outside, on a port's own LAN, or on its own network.
func (t *transitionTest) drawProbe(app status.App, hosts []probeHost, dhcpPort uint16) probe {
	own := config.ByID(t.config.Apps)[app.ID]
	p, port := probe{app: app, protocol: pick(t.generator, config.TCP, config.UDP), kind: "out"}, pick(t.generator, portsIn(own)...)
	far := pick(t.generator, hosts...)
	if len(own.Interfaces) == 0 {
		p.remote = netip.AddrPortFrom(far.address, port)
		return p
	}
	index := t.IntN(len(own.Interfaces))
	i, n := own.Interfaces[index], config.ByID(t.config.Networks)[own.Interfaces[index].Network]
	near := far
	if onLink := slices.DeleteFunc(slices.Clone(hosts), func(e probeHost) bool { return !n.Contains(e.address) || e.name == app.ID }); len(onLink) > 0 {
		near = pick(t.generator, onLink...)
	}
	if n.Type != config.Local && !t.oneIn(3) {
		far = near
	}
	first := app.Interfaces[slices.IndexFunc(own.Interfaces, func(other config.Interface) bool { return other.Network == n.ID })]
	switch choice := t.IntN(8); {
	case choice == 0:
		far, p.protocol, port, p.kind = pick(t.generator, near, near, far), config.UDP, dhcpPort, "to DHCP's ports"
		if far.address.Is6() {
			port += acl.DHCP6ClientPort - acl.DHCPServerPort
		} else if port == acl.DHCPServerPort && n.Type != config.Local {
			p.sourcePort = acl.DHCPClientPort
		}
	case choice == 1 && t.drawsResolver(n):
		far.address, p.protocol, port, p.kind = n.Gateway, config.TCP, acl.DNSPort, "to the resolver"
	case choice == 1:
		far.address, p.protocol, port, p.kind = pick(t.generator, outsideHosts...), config.UDP, acl.VXLANPort, "to VXLAN's port"
	case choice == 2 && n.Contains(near.address) && near.name != app.ID && t.isReachable(app, first):
		far, p.inbound, p.client, p.kind = near, true, near.place, "in from the network"
		if p.destinations = []netip.Addr{first.IP}; far.address.Is6() {
			p.destinations[0] = first.IP6
		}
	case choice <= 4 && (len(i.Publish) > 0 || t.oneIn(3)):
		return t.fromOutside(p, i, hosts)
	}
	p.remote = netip.AddrPortFrom(far.address, port)
	return p
}

// isReachable reports whether an interface is online, and has the address that its status shows.
func (t *transitionTest) isReachable(app status.App, i status.Interface) bool {
	return i.State == status.Online && slices.Contains(t.addressesOf(app), i.IP)
}

// drawsResolver is true half of the time if a network has a resolver.
func (t *transitionTest) drawsResolver(n config.Network) bool {
	return n.Gateway.IsValid() && t.oneIn(2) && !n.Inactive
}

// fromOutside makes a probe come from beyond the ports, mostly to a port that an interface publishes.
func (t *transitionTest) fromOutside(p probe, i config.Interface, hosts []probeHost) probe {
	far := pick(t.generator, slices.DeleteFunc(slices.Clone(hosts), func(e probeHost) bool { return e.name != "outside" || switchSubnets.Contains(e.address) })...)
	port := pick(t.generator, publishedPorts...)
	if len(i.Publish) > 0 && !t.oneIn(4) {
		// Not every kernel has SCTP sockets. Such a port is probed in another protocol, in which it must stay closed.
		if port = i.Publish[0].Port; i.Publish[0].Protocol != config.SCTP {
			p.protocol = i.Publish[0].Protocol
		}
	}
	p.inbound, p.client, p.destinations, p.kind = true, t.node.Outside, t.portAddresses(far.address), "in from outside"
	for _, lan := range t.now.Ports {
		if at := slices.IndexFunc(lan.Addresses, func(a netip.Prefix) bool { return a.Contains(far.address) }); at >= 0 {
			p.destinations, p.kind = []netip.Addr{lan.Addresses[at].Addr()}, "in from a port's LAN"
		}
	}
	p.remote = netip.AddrPortFrom(far.address, port)
	return p
}

func (t *transitionTest) compareTraceWithPackets(c config.Config) {
	apps := t.appsWithNamespaces()
	if len(apps) == 0 {
		return
	}
	// Only one of DHCP's ports gets servers, so that a client can bind the other.
	hosts, dhcpPort := t.probeHosts(), pick[uint16](t.generator, acl.DHCPServerPort, acl.DHCPClientPort)
	var probes []probe
	for range 16 {
		p := t.drawProbe(pick(t.generator, apps...), hosts, dhcpPort)
		if p.sourcePort == 0 || !slices.ContainsFunc(probes, func(other probe) bool { return other.sourcePort != 0 && other.app.ID == p.app.ID }) {
			probes = append(probes, p)
		}
	}
	servers, taken := t.startServers(hosts, probes)
	t.learnAddresses(c, pick(t.generator, apps...))
	var sent sync.WaitGroup
	errs := make([]error, len(probes))
	for i, p := range probes {
		// The outside routes nothing from one of its cables to another.
		if n, _ := t.switchOf(p.app); t.mayReachTap(p) || switchSubnets.Contains(p.remote.Addr()) && !n.Contains(p.remote.Addr()) {
			continue
		}
		// Another program's TCP server completes a handshake, but its UDP server does not answer a probe.
		foreign := !p.inbound && taken[p.protocol.String()+" "+p.remote.String()]
		if foreign && p.protocol == config.UDP {
			continue
		}
		allowed, certain := t.trace(p)
		if !certain {
			continue
		}
		t.tally[map[bool]string{true: "traces allowed", false: "traces dropped"}[allowed]]++
		t.tally["traces "+p.kind]++
		sent.Go(func() { errs[i] = t.send(p, allowed, foreign) })
	}
	sent.Wait()
	for _, server := range servers {
		_ = server.Close()
	}
	t.must(errors.Join(errs...))
}

// portAddresses returns the node's that have the IP version of another address.
func (t *transitionTest) portAddresses(other netip.Addr) (addresses []netip.Addr) {
	for _, port := range t.now.Ports {
		for _, address := range port.Addresses {
			if address.Addr().Is4() == other.Is4() {
				addresses = append(addresses, address.Addr())
			}
		}
	}
	return addresses
}

// mayReachTap is true where a published port could lead to a VM, which the test does not have.
func (t *transitionTest) mayReachTap(p probe) bool {
	return !p.inbound && slices.Contains(publishedPorts, p.remote.Port()) &&
		slices.Contains(t.portAddresses(p.remote.Addr()), p.remote.Addr()) &&
		slices.ContainsFunc(t.now.Apps, func(a status.App) bool { return a.Netns == "" && a.State == status.Online })
}

// learnAddresses has an app look up the domain of the host rules, and waits until trace knows.
func (t *transitionTest) learnAddresses(c config.Config, app status.App) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	if len(app.Interfaces) == 0 {
		return
	}
	own := config.ByID(c.Apps)[app.ID].Interfaces[0]
	network := config.ByID(c.Networks)[own.Network]
	if network.Port == "" || network.Inactive || !network.Gateway.IsValid() || !slices.ContainsFunc(own.ACL, func(r config.Rule) bool { return r.Host != "" }) {
		return
	}
	_, err := lab.Place(app.Netns).Resolve(ctx, network.Gateway, watchedDomain)
	t.must(err)
	t.must(lab.Eventually(ctx, func() error {
		_, err := holdfast[[]netip.Addr](t.node, "", "pubsub", "get", string(store.Learnt), store.LearntKey(network.ID, watchedDomain))
		return err
	}))
}

func (t *transitionTest) send(p probe, allowed, handshakeOnly bool) error {
	ctx, cancel := context.WithTimeout(t.Context(), map[bool]time.Duration{true: patience / 6, false: silence / 3}[allowed])
	defer cancel()
	passes, place := false, lab.Place(p.app.Netns)
	switch {
	case handshakeOnly:
		conn, err := place.Dial(ctx, "tcp", netip.AddrPort{}, p.remote)
		if passes = err == nil; passes {
			_ = conn.Close()
		}
	case !p.inbound:
		_, err := place.Ask(ctx, p.protocol.String(), netip.AddrPortFrom(netip.Addr{}, p.sourcePort), p.remote)
		passes = err == nil
	}
	reached := make(chan bool, len(p.destinations))
	for _, address := range p.destinations {
		go func() {
			answer, _ := p.client.Ask(ctx, p.protocol.String(), netip.AddrPortFrom(p.remote.Addr(), 0), netip.AddrPortFrom(address, p.remote.Port()))
			reached <- answer.Server == p.app.ID
		}()
	}
	for range p.destinations {
		passes = passes || <-reached
	}
	if passes != allowed {
		return fmt.Errorf("app %s, %s %s (%s): trace says allowed=%v, and packets say %v", p.app.ID, p.protocol, p.remote, p.kind, allowed, passes)
	}
	return nil
}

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
	"time"

	"github.com/holdfast-edge/holdfast/internal/command/explain"
	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// The part of the random transitions that holds trace against packets.

var switchSubnets = netip.MustParsePrefix("172.20.0.0/16")

// probe is one connection. An inbound one comes from the outside, to a port of the node.
type probe struct {
	protocol config.Protocol
	remote   netip.AddrPort
	inbound  bool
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
func (t *transitionTest) trace(app status.App, p probe) (allowed, certain bool) {
	args := []string{"trace", "app/" + app.ID, p.remote.String(), "--protocol", p.protocol.String(), fmt.Sprint("--in=", p.inbound)}
	if p.protocol == config.ICMP {
		args[2] = p.remote.Addr().String()
	}
	trace, err := holdfast[explain.Trace](t.node, "", args...)
	t.must(err)
	t.story += fmt.Sprintf("\n%v: %+v", args, trace)
	n, switched := t.switchOf(app)
	story := strings.Join(trace.Steps, "\n")
	guessed := switched && (p.inbound || strings.Contains(story, "if the app has a route") && !n.Contains(p.remote.Addr()))
	return trace.Allowed, !guessed && !strings.Contains(story, "which decides") && !strings.Contains(story, "own rules decide")
}

// startServers makes every address that a probe can reach answer, and returns those addresses.
func (t *transitionTest) startServers() (targets []netip.Addr, servers []io.Closer) {
	serve := func(place lab.Place, name string, address netip.Addr) {
		if !address.IsValid() {
			return
		}
		targets = append(targets, address)
		for _, port := range slices.Concat(serverPorts, publishedPorts) {
			for _, network := range []string{"tcp", "udp"} {
				if place == t.node.Outside && network == "tcp" && port == 80 {
					continue
				}
				server, err := place.Serve(network, netip.AddrPortFrom(address, port).String(), name)
				t.must(err)
				servers = append(servers, server)
			}
		}
	}
	for _, address := range append(slices.Clone(outsideHosts), lab.AddressOf(watchedDomain)) {
		serve(t.node.Outside, "outside", address)
	}
	for _, app := range t.appsWithNamespaces() {
		for _, i := range app.Interfaces {
			if i.State == status.Online {
				serve(lab.Place(app.Netns), app.ID, i.IP)
				serve(lab.Place(app.Netns), app.ID, i.IP6)
			}
		}
	}
	for _, n := range t.now.Networks {
		if n.State == status.Online {
			serve(t.node.Node, "node", n.Gateway)
			serve(t.node.Node, "node", n.Gateway6)
		}
		if switchSubnets.Overlaps(n.Subnet) {
			serve(t.node.Outside, "outside", hostIn(n.Subnet, wireHost))
		}
	}
	for _, port := range t.now.Ports {
		for _, address := range port.Addresses {
			serve(t.node.Node, "node", address.Addr())
		}
	}
	return targets, servers
}

func (t *transitionTest) compareTraceWithPackets(c config.Config) {
	apps := t.appsWithNamespaces()
	if len(apps) == 0 {
		return
	}
	targets, servers := t.startServers()
	t.learnAddresses(c, pick(t.generator, apps...))
	var probes sync.WaitGroup
	errs := make([]error, 8)
	for i := range errs {
		app := pick(t.generator, apps...)
		p := probe{protocol: pick(t.generator, config.TCP, config.UDP), inbound: t.oneIn(4)}
		near := targets
		if n, switched := t.switchOf(app); switched && !t.oneIn(3) {
			near = slices.DeleteFunc(slices.Clone(targets), func(a netip.Addr) bool { return !n.Contains(a) })
		}
		p.remote = netip.AddrPortFrom(pick(t.generator, near...), pick(t.generator, slices.Concat(serverPorts, publishedPorts)...))
		if p.inbound {
			p.remote = netip.AddrPortFrom(pick(t.generator, outsideHosts...), pick(t.generator, publishedPorts...))
		}
		// The outside routes nothing from one of its cables to another.
		if n, _ := t.switchOf(app); t.mayReachTap(p) || switchSubnets.Contains(p.remote.Addr()) && !n.Contains(p.remote.Addr()) {
			continue
		}
		allowed, certain := t.trace(app, p)
		if !certain {
			continue
		}
		t.tally[map[bool]string{true: "traces allowed", false: "traces dropped"}[allowed]]++
		probes.Go(func() { errs[i] = t.send(app, p, allowed) })
	}
	probes.Wait()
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

func (t *transitionTest) send(app status.App, p probe, allowed bool) error {
	ctx, cancel := context.WithTimeout(t.Context(), map[bool]time.Duration{true: patience / 6, false: silence / 3}[allowed])
	defer cancel()
	reached := make(chan bool, 2*len(t.now.Ports))
	attempts := 1
	if !p.inbound {
		_, err := lab.Place(app.Netns).Ask(ctx, p.protocol.String(), netip.AddrPort{}, p.remote)
		reached <- err == nil
	} else {
		attempts = len(t.portAddresses(p.remote.Addr()))
		for _, address := range t.portAddresses(p.remote.Addr()) {
			go func() {
				answer, _ := t.node.Outside.Ask(ctx, p.protocol.String(), netip.AddrPortFrom(p.remote.Addr(), 0),
					netip.AddrPortFrom(address, p.remote.Port()))
				reached <- answer.Server == app.ID
			}()
		}
	}
	passes := false
	for ; attempts > 0 && !passes; attempts-- {
		passes = <-reached
	}
	if passes != allowed {
		return fmt.Errorf("app %s, %s %s: trace says allowed=%v, and packets say %v", app.ID, p.protocol, p.remote, allowed, passes)
	}
	return nil
}

package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/internal/explain"
	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/layout"
	"github.com/holdfast-edge/holdfast/internal/seeded"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/tests/harness"
)

var transitions = flag.Int("transitions", 100, "how many random configs to push")

type transitionTest struct {
	*testing.T
	generator
	// node lives through all configs, and fresh boots on each.
	node, fresh *lab.Lab
	now         status.Node
	// story is what to show if the present transition fails.
	story string
	tally map[string]int
}

func TestAnyConfigCanFollowAnyOther(t *testing.T) {
	t.Parallel()
	test := &transitionTest{
		T: t, generator: generator{rand.New(rand.NewPCG(seeded.Seed(t), 0))},
		node: harness.NewLab(t), fresh: harness.NewLab(t), tally: map[string]int{},
	}
	configs := generator{rand.New(rand.NewPCG(seeded.Seed(t), 1))}
	test.must(test.node.Start())
	var c config.Config
	for number := range *transitions {
		before := c
		c = configs.next(c)
		test.story = fmt.Sprintf("transition %d, from\n%s\nto\n%s", number, yamlOf(before), yamlOf(c))
		test.push(c)
		test.compareWithFreshBoot(c)
		test.compareTraceWithPackets(c)
	}
	t.Logf("%d transitions: %v", *transitions, test.tally)
	for _, exercised := range []string{"kills", "pings kept", "pings cut as foretold", "traces allowed", "traces dropped"} {
		if test.tally[exercised] == 0 && *transitions >= 50 {
			t.Errorf("the test had no %s", exercised)
		}
	}
}

func (t *transitionTest) must(err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v\n%s", err, t.story)
	}
}

func yamlOf(c config.Config) string {
	var text strings.Builder
	_ = config.Write(&text, c)
	return text.String()
}

// holdfast runs a command on the node, and decodes its JSON.
func holdfast[T any](l *lab.Lab, stdin string, args ...string) (result T, err error) {
	var stdout, stderr bytes.Buffer
	command := l.Command(append(args, "--json")...)
	command.Stdin = strings.NewReader(stdin)
	if err := harness.Execute(l.Node, command, &stdout, &stderr); err != nil {
		return result, fmt.Errorf("holdfast %v: %w: %s", args, err, stderr.String())
	}
	err = json.Unmarshal(stdout.Bytes(), &result)
	return result, err
}

func (t *transitionTest) converge(l *lab.Lab) status.Node {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	now, err := l.Converge(ctx)
	t.must(err)
	return now
}

// push applies a config, with kills, while each app that can pings the outside.
func (t *transitionTest) push(c config.Config) {
	plan, err := holdfast[explain.Plan](t.node, yamlOf(c), "plan", "-")
	t.must(err)
	pings := t.startPings()
	t.must(t.node.Plug(c))
	_, err = holdfast[status.Node](t.node, yamlOf(c), "apply", "-", "--no-wait")
	t.must(err)
	for range pick(t.generator, 0, 1, 1, 2) {
		time.Sleep(time.Duration(t.IntN(40_000)) * time.Microsecond) // Chooses the moment; nothing waits on it.
		t.kill()
	}
	t.now = t.converge(t.node)

	var stops sync.WaitGroup
	losses := make([]lab.Loss, len(pings))
	for i, p := range pings {
		stops.Go(func() { losses[i] = p.Stop() })
	}
	stops.Wait()
	for i, p := range pings {
		foretold := slices.ContainsFunc(plan.Disrupted, func(d explain.Disruption) bool { return d.ID == p.app })
		switch lost := losses[i].Lost > 0; {
		case lost && !foretold:
			t.must(fmt.Errorf("app %s lost traffic (%+v), and plan had said %+v", p.app, losses[i], plan.Disrupted))
		case lost:
			t.tally["pings cut as foretold"]++
		case foretold:
			t.tally["pings kept despite a warning"]++
		default:
			t.tally["pings kept"]++
		}
	}
}

func (t *transitionTest) kill() {
	t.tally["kills"]++
	service := pick(t.generator, t.node.Status().Services...)
	if t.oneIn(3) || service.PID == 0 {
		t.node.Stop(syscall.SIGKILL)
		t.must(t.node.Start())
		return
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	t.must(t.node.Signal(ctx, pick(t.generator, syscall.SIGKILL, syscall.SIGKILL, syscall.SIGTERM), service.Name))
}

type appPing struct {
	*lab.Ping
	app string
}

func (t *transitionTest) startPings() (pings []appPing) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for _, app := range t.appsWithNamespaces() {
		target := pick(t.generator, outsideHosts...)
		if !t.trace(app, probe{protocol: config.ICMP, remote: netip.AddrPortFrom(target, 0)}) {
			continue
		}
		ping, err := lab.Place(app.Netns).Ping(target)
		t.must(err)
		if err := ping.Flowing(ctx); err != nil {
			t.must(fmt.Errorf("before the push, app %s to %s: %w", app.ID, target, err))
		}
		pings = append(pings, appPing{ping, app.ID})
	}
	return pings
}

func (t *transitionTest) appsWithNamespaces() []status.App {
	return slices.DeleteFunc(slices.Clone(t.now.Apps), func(a status.App) bool { return a.Netns == "" })
}

func (t *transitionTest) compareWithFreshBoot(c config.Config) {
	t.must(errors.Join(t.fresh.Plug(c), t.fresh.Reboot(), os.RemoveAll(t.fresh.Dirs.Persist)))
	// A temporary file may go while it is copied.
	for attempt := 0; os.CopyFS(t.fresh.Dirs.Persist, os.DirFS(t.node.Dirs.Persist)) != nil && attempt < 5; attempt++ {
		t.must(os.RemoveAll(t.fresh.Dirs.Persist))
	}
	t.must(t.fresh.Start())
	t.converge(t.fresh)
	lived, livedErr := harness.Snapshot(t.node)
	booted, bootedErr := harness.Snapshot(t.fresh)
	t.must(errors.Join(livedErr, bootedErr))
	if lived != booted {
		t.must(fmt.Errorf("the node (-) differs from a fresh boot (+):\n%s", harness.Difference(lived, booted)))
	}
}

// probe is one connection. An inbound one comes from the outside, to a port of the node.
type probe struct {
	protocol config.Protocol
	remote   netip.AddrPort
	inbound  bool
}

func (t *transitionTest) trace(app status.App, p probe) bool {
	args := []string{"trace", "app/" + app.ID, p.remote.String(), "--protocol", p.protocol.String(), fmt.Sprint("--in=", p.inbound)}
	if p.protocol == config.ICMP {
		args[2] = p.remote.Addr().String()
	}
	trace, err := holdfast[explain.Trace](t.node, "", args...)
	t.must(err)
	t.story += fmt.Sprintf("\n%v: %+v", args, trace)
	return trace.Allowed
}

// startServers makes every address that a probe can reach answer, and returns those addresses.
func (t *transitionTest) startServers() (targets []netip.Addr, servers []io.Closer) {
	serve := func(place lab.Place, name string, address netip.Addr) {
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
			}
		}
	}
	for _, n := range t.now.Networks {
		if n.State == status.Online {
			serve(t.node.Node, "node", n.Gateway)
		}
	}
	for _, port := range t.now.Ports {
		serve(t.node.Node, "node", port.Addresses[0].Addr())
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
		p.remote = netip.AddrPortFrom(pick(t.generator, targets...), pick(t.generator, slices.Concat(serverPorts, publishedPorts)...))
		if p.inbound {
			p.remote = netip.AddrPortFrom(pick(t.generator, outsideHosts...), pick(t.generator, publishedPorts...))
		}
		if t.mayReachTap(p) {
			continue
		}
		allowed := t.trace(app, p)
		t.tally[map[bool]string{true: "traces allowed", false: "traces dropped"}[allowed]]++
		probes.Go(func() { errs[i] = t.send(app, p, allowed) })
	}
	probes.Wait()
	for _, server := range servers {
		_ = server.Close()
	}
	t.must(errors.Join(errs...))
}

// mayReachTap is true where a published port could lead to a VM, which the test does not have.
func (t *transitionTest) mayReachTap(p probe) bool {
	return !p.inbound && slices.Contains(publishedPorts, p.remote.Port()) &&
		slices.ContainsFunc(t.now.Ports, func(port status.Port) bool { return port.Addresses[0].Addr() == p.remote.Addr() }) &&
		slices.ContainsFunc(t.now.Apps, func(a status.App) bool { return a.Netns == "" && a.State == status.Online })
}

// learnAddresses has an app look up the domain of the host rules, and waits until trace knows.
func (t *transitionTest) learnAddresses(c config.Config, app status.App) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	own := layout.ByID(c.Apps)[app.ID].Interfaces[0]
	network := layout.ByID(c.Networks)[own.Network]
	if network.Port == "" || network.Inactive || !slices.ContainsFunc(own.ACL, func(r config.Rule) bool { return r.Host != "" }) {
		return
	}
	_, err := lab.Place(app.Netns).Resolve(ctx, network.Gateway, watchedDomain)
	t.must(err)
	t.must(lab.Eventually(ctx, func() error {
		_, err := holdfast[[]netip.Addr](t.node, "", "pubsub", "get", string(layout.Learnt), layout.LearntKey(network.ID, watchedDomain))
		return err
	}))
}

func (t *transitionTest) send(app status.App, p probe, allowed bool) error {
	ctx, cancel := context.WithTimeout(t.Context(), map[bool]time.Duration{true: patience / 6, false: silence / 3}[allowed])
	defer cancel()
	reached := make(chan bool, len(t.now.Ports))
	attempts := 1
	if !p.inbound {
		_, err := lab.Place(app.Netns).Ask(ctx, p.protocol.String(), netip.AddrPort{}, p.remote)
		reached <- err == nil
	} else {
		attempts = len(t.now.Ports)
		for _, port := range t.now.Ports {
			go func() {
				answer, _ := t.node.Outside.Ask(ctx, p.protocol.String(), netip.AddrPortFrom(p.remote.Addr(), 0),
					netip.AddrPortFrom(port.Addresses[0].Addr(), p.remote.Port()))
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

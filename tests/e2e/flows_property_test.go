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
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/internal/command/explain"
	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/store/flowlog"
	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
	"github.com/holdfast-edge/holdfast/internal/testkit/seeded"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

var flowRounds = flag.Int("flow-rounds", 3, "how many sets of random ACLs to send connections under")

// flowSite is a format that takes the back end. On the network routed, as on a switch network, apps are identified by their links.
const flowSite = `version: 1
ports:
  - {name: wan, interface: eth0, dhcp: true, addresses: ["2001:db8:1::10/64"], gateway6: "2001:db8:1::1"}
  - {name: plant, interface: eth1}
networks:
  - {name: lan, backend: %[1]s, port: wan, subnet: 10.1.0.0/24, subnet6: "fd00:1::/64"}
  - {name: routed, backend: %[1]s, port: wan, subnet: 10.2.0.0/24, subnet6: "fd00:2::/64", routes: [{to: 10.99.0.0/24, via: 10.2.0.2}]}
  - {name: field, backend: %[1]s, type: switch, port: plant, subnet: 172.20.0.0/24, subnet6: "fd00:3::/64"}
apps:
  - {name: router, interfaces: [{network: routed, ip: 10.2.0.2}]}
`

const connectionsPerRound = 60

// flowEnd is one end of a connection. If the end is an app, it has a config.
type flowEnd struct {
	place   lab.Place
	address netip.AddrPort
	app     *config.App
}

// flowCase is one connection, with what trace says about it and what was sent.
type flowCase struct {
	kind           string
	protocol       config.Protocol
	client, server flowEnd
	// dialled is the server's address before DNAT.
	dialled netip.AddrPort
	// sizes has the payload of each datagram or echo request.
	sizes []int

	allowed bool
	// rules has the deciding rule of each end that is an app.
	rules map[config.Direction]int
	// check compares traffic, as the client sees it, with what was sent.
	check func(flowlog.Traffic) error
}

type flowTest struct {
	*transitionTest
	backend    config.Backend
	sourcePort uint16
}

// TestFlowsAgreeWithTrace sends random connections under random ACLs. Each app's record must have the rule and the verdict that trace
// names, and the packets and bytes that were sent.
func TestFlowsAgreeWithTrace(t *testing.T) {
	t.Parallel()
	for _, backend := range []config.Backend{config.Linux, config.OVS} {
		t.Run(string(backend), func(t *testing.T) {
			t.Parallel()
			random := generator{Rand: rand.New(rand.NewPCG(seeded.Seed(t), 2))}
			test := &flowTest{&transitionTest{T: t, generator: random, tally: map[string]int{}}, backend, 20_000}
			t.Cleanup(test.tellFailure)
			test.node = harness.NewLab(t)
			test.must(test.node.Start())
			for number := range *flowRounds {
				test.round(number)
			}
			t.Log(test.tally)
			for _, exercised := range []string{"out allowed", "in allowed", "published allowed", "hairpin allowed", "between apps allowed", "field allowed",
				"routed allowed", "IPv6 allowed", "out dropped", "between apps dropped", "tcp dropped", "udp dropped", "icmp dropped", "IPv6 dropped"} {
				if *flowRounds >= 3 && test.tally[exercised] == 0 {
					t.Errorf("the test had no connection of the kind %q", exercised)
				}
			}
		})
	}
}

// drawSite gives each round its own apps and addresses, so that no record of an earlier round matches.
func (t *flowTest) drawSite(round int) config.Config {
	c, err := config.ReadValid("site", strings.NewReader(fmt.Sprintf(flowSite, t.backend)))
	t.must(err)
	for _, n := range c.Networks {
		for index := range 3 {
			host, name := 10+round%60*3+index, fmt.Sprint(n.Name, "-", round, "-", index)
			i := config.Interface{Network: n.ID, IP: hostIn(n.Subnet, host), IP6: hostIn(n.Subnet6, host), ACL: append(t.acl(), t.acl()...)}
			for r := range i.ACL {
				if i.ACL[r].Host = ""; t.backend == config.OVS {
					i.ACL[r].Limit, i.ACL[r].Burst = config.Rate{}, 0
				}
			}
			for _, protocol := range []config.Protocol{config.TCP, config.UDP} {
				if n.Type == config.Local {
					i.Publish = append(i.Publish, config.Publish{Protocol: protocol, Port: publishedPorts[0] + uint16(len(c.Apps)), To: pick(t.generator, serverPorts...)})
				}
			}
			c.Apps = append(c.Apps, config.App{Object: config.Object{ID: name, Name: name}, Attach: config.AttachNetns, Interfaces: []config.Interface{i}})
		}
	}
	return c
}

func (t *flowTest) round(number int) {
	t.config = t.drawSite(number)
	t.story = fmt.Sprintf("round %d, with\n%s", number, yamlOf(t.config))
	t.must(t.node.Plug(t.config))
	_, err := holdfast[status.Node](t.node, yamlOf(t.config), "apply", "-")
	t.must(err)
	t.now = t.converge(t.node)
	var cases []*flowCase
	var hosts []probeHost
	for len(cases) < connectionsPerRound {
		// Open vSwitch has one record for all pings from one address to another.
		c := t.drawCase()
		if !slices.ContainsFunc(cases, func(o *flowCase) bool { return o.client.address == c.client.address && o.dialled == c.dialled }) {
			cases, hosts = append(cases, c), append(hosts, probeHost{c.server.place, "server", c.server.address.Addr()})
		}
	}
	servers, _ := t.startServers(hosts, nil)
	// The sockets outlast the wait for the records, as a TCP socket is asked what it has sent.
	ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
	defer cancel()
	for _, c := range cases {
		t.traceCase(c)
		if err := c.send(ctx); err != nil {
			t.must(fmt.Errorf("%s: %w", c, err))
		}
	}
	recorded, stop := context.WithTimeout(ctx, patience)
	defer stop()
	t.must(lab.Eventually(recorded, func() error {
		records, err := t.flows()
		for _, c := range cases {
			if mismatch := c.compare(records); mismatch != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", c, mismatch))
			}
		}
		if err != nil {
			time.Sleep(100 * time.Millisecond) // Each attempt starts a process.
		}
		return err
	}))
	for _, server := range servers {
		_ = server.Close()
	}
}

func (t *flowTest) drawCase() *flowCase {
	c := &flowCase{protocol: pick(t.generator, config.TCP, config.UDP, config.ICMP)}
	for range 1 + t.IntN(4) {
		c.sizes = append(c.sizes, 8+t.IntN(1200))
	}
	ipv6, apps := t.oneIn(3), t.config.Apps[1:]
	inVersion := func(v4, v6 netip.Addr) netip.Addr { return map[bool]netip.Addr{false: v4, true: v6}[ipv6] }
	end := func(place lab.Place, address netip.Addr) flowEnd {
		return flowEnd{place: place, address: netip.AddrPortFrom(address, pick(t.generator, serverPorts...))}
	}
	appEnd := func(suits func(*config.App) bool) flowEnd {
		app := &apps[t.IntN(len(apps))]
		for !suits(app) {
			app = &apps[t.IntN(len(apps))]
		}
		at := slices.IndexFunc(t.now.Apps, func(a status.App) bool { return a.ID == app.ID })
		e := end(lab.Place(t.now.Apps[at].Netns), inVersion(app.Interfaces[0].IP, app.Interfaces[0].IP6))
		e.app = app
		return e
	}
	own := appEnd(func(*config.App) bool { return true })
	i := own.app.Interfaces[0]
	n := t.now.Networks[slices.IndexFunc(t.now.Networks, func(n status.Network) bool { return n.ID == i.Network })]
	far, near := end(t.node.Outside, inVersion(pick(t.generator, outsideHosts[:3]...), outsideHosts[3])), end(t.node.Node, inVersion(n.Gateway, n.Gateway6))
	if len(i.Publish) == 0 {
		far = end(t.node.Outside, inVersion(hostIn(n.Subnet, wireHost), hostIn(n.Subnet6, 1)))
		near = far
	}
	switch choice := t.IntN(7); {
	case choice < 2:
		c.kind, c.client, c.server = "out", own, pick(t.generator, far, far, near)
	case choice == 2:
		c.kind, c.client, c.server = "in", near, own
	case choice < 5 && len(i.Publish) > 0:
		p := pick(t.generator, i.Publish...)
		c.kind, c.protocol, c.client, c.server = "published", p.Protocol, far, own
		c.server.address, c.dialled = netip.AddrPortFrom(own.address.Addr(), p.To), netip.AddrPortFrom(t.portAddresses(far.address.Addr())[0], p.Port)
		if choice == 4 {
			c.kind, c.client = "hairpin", appEnd(func(a *config.App) bool {
				return a.Interfaces[0].Network != i.Network && a.Interfaces[0].Publish != nil
			})
		}
	default:
		c.kind, c.server = "between apps", own
		c.client = appEnd(func(a *config.App) bool { return a != own.app && a.Interfaces[0].Network == i.Network })
	}
	t.sourcePort++
	if c.client.address = netip.AddrPortFrom(c.client.address.Addr(), t.sourcePort); c.protocol == config.ICMP {
		c.client.address, c.server.address = netip.AddrPortFrom(c.client.address.Addr(), 0), netip.AddrPortFrom(c.server.address.Addr(), 0)
	}
	if !c.dialled.IsValid() {
		c.dialled = c.server.address
	}
	return c
}

func (c *flowCase) String() string {
	return fmt.Sprintf("%s %s from %s to %s (trace: allowed=%v, rules %v)", c.kind, c.protocol, c.client.address, c.dialled, c.allowed, c.rules)
}

// view returns the end that sees the connection in a direction, and the remote address that the end sees.
func (c *flowCase) view(direction config.Direction) (own flowEnd, remote netip.AddrPort) {
	if direction == config.Out {
		return c.client, c.dialled
	}
	return c.server, c.client.address
}

// traceCase asks trace about the connection, once for each end that is an app.
func (t *flowTest) traceCase(c *flowCase) {
	c.rules = map[config.Direction]int{}
	network := ""
	for _, direction := range []config.Direction{config.In, config.Out} {
		own, remote := c.view(direction)
		if own.app == nil {
			continue
		}
		args := []string{"trace", "app/" + own.app.ID, remote.Addr().String(), "--protocol", c.protocol.String(), fmt.Sprint("--in=", direction == config.In)}
		if c.protocol != config.ICMP {
			args[2] = netip.AddrPortFrom(remote.Addr(), c.dialled.Port()).String()
			args = append(args, fmt.Sprint("--source-port=", c.client.address.Port()))
		}
		trace, err := holdfast[explain.Trace](t.node, "", args...)
		t.must(err)
		c.allowed, c.rules[direction], network = trace.Allowed, trace.Rule, own.app.Interfaces[0].Network
	}
	version := map[bool]string{false: "IPv4", true: "IPv6"}[c.dialled.Addr().Is6()]
	for _, property := range []string{c.kind, c.protocol.String(), version, config.ByID(t.config.Networks)[network].Name} {
		t.tally[property+map[bool]string{true: " allowed", false: " dropped"}[c.allowed]]++
	}
}

func (t *flowTest) flows() (records []flowlog.Record, err error) {
	var stdout, stderr bytes.Buffer
	if err := harness.Execute(t.node.Node, t.node.Command("flows", "--json"), &stdout, &stderr); err != nil {
		return nil, fmt.Errorf("holdfast flows: %w: %s", err, &stderr)
	}
	for lines := json.NewDecoder(&stdout); ; {
		var r flowlog.Record
		if err := lines.Decode(&r); errors.Is(err, io.EOF) {
			return records, nil
		} else if err != nil {
			return nil, err
		}
		records = append(records, r)
	}
}

// dropsAt returns the direction whose ACL drops the connection, if trace says that it is dropped.
func (c *flowCase) dropsAt() config.Direction {
	if rule := c.rules[config.Out]; c.client.app != nil && (rule == 0 || c.client.app.Interfaces[0].ACL[rule-1].Action == config.Drop) {
		return config.Out
	}
	return config.In
}

// compare expects a record from each ACL that the connection has reached, and none from a server whose client's ACL has dropped it.
func (c *flowCase) compare(records []flowlog.Record) error {
	for direction, rule := range c.rules {
		own, remote := c.view(direction)
		expected, verdict := c.allowed || direction == config.Out || c.dropsAt() == config.In, config.Allow
		if !c.allowed && direction == c.dropsAt() {
			verdict = config.Drop
		}
		var sum flowlog.Traffic
		for _, r := range records {
			if r.AppID != own.app.ID || r.Direction != direction || r.Local != own.address || r.Remote != remote || r.Protocol.HasPorts() && r.Protocol != c.protocol {
				continue
			}
			if !expected || r.Rule != rule || r.Verdict != verdict {
				return fmt.Errorf("app %s has a record with the verdict %s by rule %d: %+v", r.App, r.Verdict, r.Rule, r.Traffic)
			}
			if direction == config.In {
				r.Traffic = flowlog.Traffic{SentBytes: r.ReceivedBytes, SentPackets: r.ReceivedPackets, ReceivedBytes: r.SentBytes, ReceivedPackets: r.SentPackets}
			}
			sum.SentBytes, sum.SentPackets = sum.SentBytes+r.SentBytes, sum.SentPackets+r.SentPackets
			sum.ReceivedBytes, sum.ReceivedPackets = sum.ReceivedBytes+r.ReceivedBytes, sum.ReceivedPackets+r.ReceivedPackets
		}
		if err := c.check(sum); expected && err != nil {
			return fmt.Errorf("the records of app %s have %+v from the client's side: %w", own.app.Name, sum, err)
		}
	}
	return nil
}

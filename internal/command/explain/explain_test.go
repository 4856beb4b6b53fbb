package explain

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

const sample = `version: 1
ports:
  - {name: wan, interface: eth0, addresses: [192.0.2.10/24], gateway: 192.0.2.1}
  - {name: plant, interface: eth1, addresses: [198.51.100.10/24], gateway: 198.51.100.1}
networks: [{name: lan, port: all, subnet: 10.1.0.0/24, hosts: {db: [203.0.113.7]}}]
apps:
  - {name: a, interfaces: [{network: lan, ip: 10.1.0.10, acl: [action: allow]}]}
  - {name: b, interfaces: [{network: lan, ip: 10.1.0.11, acl: [{action: allow, remote: neighbours}], publish: [{port: 8080, to: 80, via: plant}]}]}
`

func edited(t *testing.T, oldNew ...string) config.Config {
	t.Helper()
	document, err := config.Read("site.yaml", strings.NewReader(strings.NewReplacer(oldNew...).Replace(sample)))
	if err != nil || len(document.Problems) > 0 {
		t.Fatal(err, document.Problems)
	}
	return config.Accept(document.Config, config.Config{}).Running
}

// sampleNode returns a node on which the sample has converged.
func sampleNode(t *testing.T) Node {
	n := Node{Running: edited(t)}
	n.Allocations = ipam.Allocate(n.Running, ipam.Sources{})
	for _, p := range n.Running.Ports {
		n.Status.Ports = append(n.Status.Ports, status.Port{
			Object: status.Object{ID: p.ID, Name: p.Name}, Interface: p.Interface, MTU: 1500, Up: true, Carrier: true, Addresses: p.Addresses, Gateway: p.Gateway,
		})
	}
	n.Status.Networks = []status.Network{
		{Object: status.Object{ID: "lan"}, Port: "wan", Routes: []status.Route{{To: netip.MustParsePrefix("0.0.0.0/0"), Port: "wan"}}},
		{Object: status.Object{ID: "mesh"}, Overlay: &status.Overlay{Peers: []netip.Addr{netip.MustParseAddr("203.0.113.9")}}},
	}
	return n
}

func TestTraceNamesWhatDecides(t *testing.T) {
	unplug := func(n *Node) {
		for i := range n.Status.Ports {
			n.Status.Ports[i].Carrier = false
		}
	}
	block := func(n *Node) { n.Status.Ports[0].Addresses = []netip.Prefix{netip.MustParsePrefix("10.1.0.200/24")} }
	holdUp := func(n *Node) {
		n.Status.Apps = []status.App{{Object: status.Object{ID: "b"}, Interfaces: []status.Interface{{Condition: status.Condition{State: status.Pending}}}}}
	}
	for _, c := range []struct {
		question string
		change   func(*Node)
		allowed  bool
		lastStep string
	}{
		{"a to udp 203.0.113.9:4788", nil, true, `on port "wan", with NAT`},
		{"a to udp 203.0.113.9:4789", nil, false, "VXLAN port"},
		{"a to udp 203.0.113.8:4789", nil, true, "with NAT"},
		{"a to udp 10.1.0.11:66", nil, true, `rule 1 of app "b" matches`},
		{"a to udp 10.1.0.11:67", nil, false, "only the node serves DHCP"},
		{"b from udp 10.1.0.10:68", nil, false, "only the node serves DHCP"},
		{"a to udp 10.1.0.255:68", nil, false, "only the node serves DHCP"},
		{"b to udp 10.1.0.1:53", nil, true, "DNS to the gateway always passes"},
		{"b to udp 10.1.0.1:54", nil, false, `no rule of app "b" matches`},
		{"b to tcp 203.0.113.7:80", nil, true, "with NAT"},
		{"b from tcp 198.51.100.7:8080", nil, true, `replies leave by port "plant"`},
		{"b from tcp 203.0.113.5:8080", nil, true, `replies leave by port "plant"`},
		{"b from tcp 192.0.2.7:8080", nil, false, "publishes no tcp port 8080"},
		{"a to tcp 198.51.100.10:8080", nil, true, `rule 1 of app "b" matches`},
		{"a to tcp 192.0.2.10:8080", nil, true, "reaches the node itself"},
		{"a to tcp 203.0.113.5:80", unplug, false, "no carrier"},
		{"b from tcp 203.0.113.5:8080", unplug, false, "no carrier"},
		{"a to udp 10.1.0.11:66", block, false, "no interface that is up"},
		{"a to udp 10.1.0.11:66", holdUp, false, "no app has address"},
	} {
		n, words := sampleNode(t), strings.Fields(c.question)
		if c.change != nil {
			c.change(&n)
		}
		remote := netip.MustParseAddrPort(words[3])
		q := Connection{AppID: words[0], In: words[1] == "from", Remote: remote.Addr(), Port: remote.Port(), SourcePort: 49152}
		if err := q.Protocol.UnmarshalText([]byte(words[2])); err != nil {
			t.Fatal(err)
		}
		if got := n.Trace(q); got.Allowed != c.allowed || !strings.Contains(got.Steps[len(got.Steps)-1], c.lastStep) {
			t.Errorf("%s: %+v, want allowed=%v after %q", c.question, got, c.allowed, c.lastStep)
		}
	}
}

func TestTraceTakesANameAsTheAppWould(t *testing.T) {
	for _, c := range []struct {
		name, address string
		rule          int
		asked         string
	}{
		{"db", "203.0.113.7", 0, ""},
		{"b", "10.1.0.11", 0, ""},
		{"node", "10.1.0.1", 0, ""},
		{"cdn.example.com", "198.18.0.1", 1, "wan"},
		{"alias.example.org", "198.18.0.1", 1, "wan"},
		{"notexample.com", "198.18.0.1", 0, "wan"},
		{"private.example", "198.18.0.1", 0, "wan plant"},
	} {
		n, asked := sampleNode(t), []string{}
		n.Running = edited(t, "[action: allow]", "[{action: allow, host: example.com}]")
		got, err := n.TraceTo(Connection{AppID: "a", Protocol: config.ICMP}, Target{Name: c.name}, func(port status.Port, host string, _ bool) (Answer, error) {
			if asked = append(asked, port.Name); host == "private.example" && port.Name == "wan" {
				return Answer{}, errors.New("NXDOMAIN")
			}
			aliases := map[string][]string{"alias.example.org": {"edge.example.com"}}
			return Answer{[]netip.Addr{netip.MustParseAddr("198.18.0.1")}, aliases[host]}, nil
		})
		if err != nil || got.Address.String() != c.address || got.Rule != c.rule || strings.Join(asked, " ") != c.asked {
			t.Errorf("%s: %+v, %v, after asking on %v; want %+v", c.name, got, err, asked, c)
		}
	}
}

func TestPlanWarnsOnlyOfWhatIsLost(t *testing.T) {
	host := Host{MTUs: map[string]int{"eth0": 1500, "eth1": 1500, "eth2": 1400}, Listeners: map[config.Protocol][]netip.AddrPort{config.TCP: {
		netip.MustParseAddrPort("0.0.0.0:22"), netip.MustParseAddrPort("[::]:23"), netip.MustParseAddrPort("127.0.0.1:24"),
		netip.MustParseAddrPort("192.0.2.10:25"), netip.MustParseAddrPort("0.0.0.0:8080"),
	}}}
	const nothing, publish = "[] []", "publish: ["
	for _, c := range []struct{ old, new, want string }{
		{", remote: neighbours", "", nothing},
		{"remote: neighbours", "remote: neighbours, protocol: tcp", "gets an ACL that may refuse"},
		{"[203.0.113.7]", "[203.0.113.7, 203.0.113.8]", nothing},
		{"[203.0.113.7]", "[203.0.113.8]", "its network's hosts change"},
		{"via: plant", "via: wan", "loses a published port"},
		{"via: plant", "via: plant, remote: 203.0.113.0/24", "loses a published port"},
		{", via: plant", "", `tcp port 8080, and its clients on port "wan" would reach app "b" instead] []`},
		{publish, publish + "{port: 22}, ", "tcp port 22"},
		{publish, publish + "{port: 23}, ", "tcp port 23"},
		{publish, publish + "{port: 25}, ", `[a program on the node listens on tcp port 25, and its clients on port "wan" would reach app "b" instead] []`},
		{publish, publish + "{port: 24}, {port: 25, via: plant}, {port: 22, protocol: udp}, ", nothing},
		{publish, publish + "{port: 24, localhost: true}, ", `[a program on the node listens on tcp port 24, and its clients on localhost would reach app "b" instead] []`},
		{publish, publish + "{port: 25, localhost: true, remote: 127.0.0.1}, ", nothing},
		{"via: plant", "localhost: true, remote: 127.0.0.1", "loses a published port"},
		{"ports:", "ports:\n  - {name: lte, interface: eth2, dhcp: true}", `would fall from 1500 to 1400, as port "lte" has 1400`},
		{"ports:", "ports:\n  - {name: tagged, vlan: {parent: eth2, id: 5}, dhcp: true}", `as port "tagged" has 1400`},
		{"eth1,", "eth1, mtu: 1300,", `as port "plant" has 1300`},
		{"port: all,", "port: all, mtu: 1280,", "would fall from 1500 to 1280]"},
		{"port: all,", "port: all, mtu: 9000,", nothing},
	} {
		plan := NewPlan(sampleNode(t), nil, host, edited(t, c.old, c.new))
		if got := fmt.Sprint(plan.Warnings, plan.Disrupted); !strings.Contains(got, c.want) {
			t.Errorf("from %q to %q: %s, want %s", c.old, c.new, got, c.want)
		}
	}
}

package acl

import (
	"fmt"
	"iter"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/internal/testkit/seeded"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// A remote end, as the manual would describe it.
type party struct {
	address                          string
	app, listed, gateway, node, peer bool
}

var (
	parties = []party{
		{address: "10.1.0.1", gateway: true, node: true}, {address: "fd00::1", gateway: true, node: true},
		{address: "10.1.0.2", app: true}, {address: "10.1.0.130", app: true}, {address: "fd00::2", app: true},
		{address: "10.1.0.9"}, {address: "192.0.2.10", node: true}, {address: "198.51.100.20", listed: true},
		{address: "198.51.100.21", peer: true}, {address: "203.0.113.5"}, {address: "2001:db8::5"},
	}
	remotes    = []string{"0.0.0.0/0", "::/0", "10.1.0.0/24", "10.1.0.0/25", "10.1.0.2/32", "198.51.100.0/24", "2001:db8::/32", "fd00::/8"}
	portRanges = []config.PortRange{{}, {}, {First: 80, Last: 80}, {First: 53, Last: 80}, {First: 81, Last: 65535}}
	somePorts  = []uint16{53, 67, 68, 80, 81, 546, 547, 4789}
	domains    = []string{"a.example", "b.example"}
	directions = []config.Direction{config.Out, config.In}
)

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func network(kind config.NetworkType, backend config.Backend) *config.Network {
	n := &config.Network{Type: kind, Backend: backend, Subnet: netip.MustParsePrefix("10.1.0.0/24"), Subnet6: netip.MustParsePrefix("fd00::/64")}
	if kind == config.Local {
		n.Hosts = map[string][]netip.Addr{"historian": {netip.MustParseAddr("198.51.100.20")}}
	}
	return n
}

func randomRule(r *rand.Rand, local bool) config.Rule {
	rule := config.Rule{
		Action: pick(r, config.Allow, config.Drop), Direction: pick(r, config.Both, config.In, config.Out),
		Protocol: pick(r, 0, 0, config.TCP, config.UDP, config.ICMP, config.ICMPv6),
	}
	switch choice := r.IntN(5); {
	case choice == 0:
		rule.Neighbours = true
	case choice == 1 && local:
		rule.Host = pick(r, domains...)
	case choice == 2:
		rule.Remote = netip.MustParsePrefix(pick(r, remotes...))
	}
	if rule.Protocol.HasPorts() {
		if rule.RemotePort, rule.LocalPort = pick(r, portRanges...), pick(r, portRanges...); local && r.IntN(5) == 0 {
			rule.Published = pick[uint16](r, 8080, 8081)
		}
	}
	if rule.Action == config.Allow && r.IntN(5) == 0 {
		rule.Limit = config.Rate{Packets: pick[uint32](r, 5, 50), Per: time.Second}
	}
	return rule
}

func randomList(r *rand.Rand) List {
	l := List{Interface: &config.Interface{}, Network: network(pick(r, config.Local, config.Local, config.Switch, config.Overlay), pick(r, config.Linux, config.OVS))}
	for range r.IntN(6) {
		l.Interface.ACL = append(l.Interface.ACL, randomRule(r, l.routed()))
	}
	if l.routed() && r.IntN(2) == 0 {
		l.Interface.Publish = []config.Publish{{Protocol: pick(r, config.TCP, config.UDP), Port: 8080, To: 80}}
	}
	return l
}

func randomPacket(r *rand.Rand, l List, direction config.Direction) (Packet, party) {
	other := pick(r, parties...)
	p := Packet{Kind: pick(r, Connection, Connection, Connection, Connection, Untracked, EchoReply, Discovery, NonIP), Remote: netip.MustParseAddr(other.address)}
	if !l.routed() {
		other.gateway, other.node, other.listed = false, false, false
	}
	for role, has := range map[Role]bool{AppAddress | AppLink: other.app, Gateway: other.gateway, Node: other.node, OverlayPeer: other.peer} {
		if has {
			p.RemoteIs |= role
		}
	}
	if p.Kind == EchoReply && !other.app {
		p.Kind = Untracked
	}
	if p.Protocol = pick(r, config.TCP, config.UDP, config.UDP, config.ICMP, 47); p.Kind == EchoReply {
		p.Protocol = config.ICMP
	}
	if p.Protocol == config.ICMP && p.Remote.Is6() {
		p.Protocol = config.ICMPv6
	}
	if p.Protocol.HasPorts() {
		p.RemotePort, p.LocalPort = pick(r, somePorts...), pick(r, somePorts...)
	}
	if published := l.Interface.Publish; len(published) > 0 && direction == config.In && p.Kind == Connection && r.IntN(3) == 0 {
		p.Protocol, p.Published, p.LocalPort, p.RemotePort = published[0].Protocol, published[0].Port, published[0].To, 49152
	}
	p.Domains = pick(r, nil, domains[:1], domains[1:], domains)
	return p, other
}

// byTheManual follows "ACLs" and "Published ports" in config.md, and "Switch networks" and "Overlays" in networks.md.
// It returns the number of the rule that decides, or zero.
func byTheManual(l List, direction config.Direction, p Packet, other party) (allowed bool, number int) {
	local := l.Network.Type == config.Local
	rules := func(yield func(int, config.Rule) bool) {
		for i, r := range l.Interface.ACL {
			if (r.Direction == config.Both || r.Direction == direction) && !yield(i+1, r) {
				return
			}
		}
	}
	switch {
	case p.Kind == Discovery:
		return true, 0
	case local && (p.Kind == NonIP || p.Kind == Untracked):
		return false, 0
	case p.Kind == NonIP:
		return framesPass(rules), 0
	case !local && isDHCPClients(p), local && isForTheNodesServers(l, direction, p, other):
		return true, 0
	case local && isAlwaysDropped(l, direction, p, other):
		return false, 0
	}
	for number, r := range rules {
		if meets(r, p, other.app || other.listed || l.Network.Type == config.Overlay) {
			return r.Action == config.Allow, number
		}
	}
	return p.Published != 0, 0
}

func framesPass(rules iter.Seq2[int, config.Rule]) bool {
	for _, r := range rules {
		if r.Protocol == 0 && !r.Neighbours && (!r.Remote.IsValid() || r.Remote.String() == "0.0.0.0/0") {
			return r.Action == config.Allow && r.Limit.Packets == 0
		}
	}
	return false
}

func isDHCPClients(p Packet) bool {
	v4 := p.Remote.Is4()
	return p.Protocol == config.UDP && (v4 && p.LocalPort == 68 && p.RemotePort == 67 || !v4 && p.LocalPort == 546 && p.RemotePort == 547)
}

func isForTheNodesServers(l List, direction config.Direction, p Packet, other party) bool {
	isServer := other.node
	if direction == config.Out {
		isServer = p.Remote.Is4() && (other.gateway || other.node && l.Network.Backend == config.Linux)
	}
	return other.gateway && p.RemotePort == 53 || isServer && p.Protocol == config.UDP && p.RemotePort == 67
}

func isAlwaysDropped(l List, direction config.Direction, p Packet, other party) bool {
	out := direction == config.Out
	port := map[bool]uint16{true: p.RemotePort, false: p.LocalPort}[out]
	toDHCP := slices.Contains(map[bool][]uint16{true: {67, 68}, false: {546, 547}}[p.Remote.Is4()], port)
	return p.Protocol == config.UDP && (toDHCP && (other.app || out && l.Network.Backend == config.OVS) || out && other.peer && port == 4789)
}

func meets(r config.Rule, p Packet, isNeighbour bool) bool {
	within := func(r config.PortRange, port uint16) bool { return r.Last == 0 || port >= r.First && port <= r.Last }
	return (r.Protocol == 0 || r.Protocol == p.Protocol || r.Protocol == config.ICMP && p.Protocol == config.ICMPv6) &&
		(!r.Remote.IsValid() || r.Remote.Contains(p.Remote)) && (!r.Neighbours || isNeighbour) && (r.Host == "" || slices.Contains(p.Domains, r.Host)) &&
		within(r.RemotePort, p.RemotePort) && within(r.LocalPort, p.LocalPort) && (r.Published == 0 || r.Published == p.Published)
}

func TestEvalAgreesWithTheManual(t *testing.T) {
	r := rand.New(rand.NewPCG(seeded.Seed(t), 0))
	decided := map[ID]bool{}
	for range 3000 {
		l := randomList(r)
		for range 50 {
			direction := pick(r, directions...)
			p, other := randomPacket(r, l, direction)
			term := l.Eval(direction, p)
			if allowed, number := byTheManual(l, direction, p, other); term.Allows() != allowed || term.Number != number {
				t.Fatalf("on a %s network on %s, with %+v\n%s %+v\nterm %+v decides; the manual says allowed=%v by rule %d",
					l.Network.Type, l.Network.Backend, *l.Interface, direction, p, term, allowed, number)
			}
			decided[term.ID] = true
		}
	}
	for id := NoMatch; id <= UntrackedPackets; id++ {
		if !decided[id] {
			t.Errorf("implicit rule %#x never decided", id)
		}
	}
}

func TestIDsAreStableAndFitTheirField(t *testing.T) {
	// Marks in the kernel keep these across an upgrade.
	implicit := []ID{LateRule, NoMatch, PublishedPort, GatewayDNS, DHCP, ForeignDHCP, OverlayPort, NeighbourDiscovery, NonIPFrames, UntrackedPackets}
	for i, id := range implicit {
		if id != 0x1ff0+ID(i) {
			t.Errorf("implicit rule %d has ID %#x", i, id)
		}
	}
	rules := slices.Repeat([]config.Rule{{Action: config.Allow, Direction: config.In}, {Action: config.Drop, Direction: config.Out}}, 10_000)
	for term := range (List{Interface: &config.Interface{ACL: rules}, Network: network(config.Local, config.Linux)}).Terms(config.Out) {
		if term.ID == 0 || term.ID>>IDBits != 0 || term.Number%2 != 0 || term.Number > 0 && int(term.ID) != min(term.Number, 0x1ff0) {
			t.Fatalf("rule %d has ID %#x", term.Number, term.ID)
		}
	}
}

func TestNarrowsMissesNoPacketThatIsLost(t *testing.T) {
	r := rand.New(rand.NewPCG(seeded.Seed(t), 1))
	wider := 0
	for range 2000 {
		before := randomList(r)
		after, rules := before, slices.Clone(before.Interface.ACL)
		if at := r.IntN(len(rules) + 1); at < len(rules) && r.IntN(2) == 0 {
			rules = slices.Delete(rules, at, at+1)
		}
		rules = slices.Insert(rules, r.IntN(len(rules)+1), randomRule(r, before.routed()))
		after.Interface = &config.Interface{ACL: rules, Publish: before.Interface.Publish}
		if before.Narrows(after) {
			continue
		}
		wider++
		for range 200 {
			direction := pick(r, directions...)
			p, _ := randomPacket(r, before, direction)
			was, now := before.Eval(direction, p), after.Eval(direction, p)
			if was.Allows() && (!now.Allows() || now.Limited() && (!was.Limited() || now.Limit.Packets < was.Limit.Packets)) {
				t.Fatalf("from %v\nto %v\n%s %+v is lost", before.Interface.ACL, rules, direction, p)
			}
		}
	}
	if wider < 500 {
		t.Errorf("only %d changes were no narrower", wider)
	}
}

func TestOnlyANarrowerACLNarrows(t *testing.T) {
	read := func(rules string) List {
		document, err := config.Read("site.yaml", strings.NewReader(fmt.Sprintf(`{version: 1, ports: [{name: eth0, dhcp: true}],
  networks: [{name: lan, port: eth0, subnet: 10.1.0.0/24}], apps: [{name: web, interfaces: [{network: lan, publish: [{port: 8080, to: 80}], acl: [%s]}]}]}`, rules)))
		if err != nil || len(document.Problems) > 0 {
			t.Fatal(err, document.Problems)
		}
		return List{Interface: &document.Config.Apps[0].Interfaces[0], Network: &document.Config.Networks[0]}
	}
	const allow, drop = "{action: allow, ", "{action: drop, "
	for _, c := range []struct {
		narrow, wide string
		equal        bool
	}{
		{allow + "protocol: tcp, remote_port: 443}", allow + "protocol: tcp, remote_port: 400-500}", false},
		{allow + "protocol: tcp, remote_port: 400-450}", allow + "protocol: tcp, remote_port: 400-500}", false},
		{allow + "protocol: tcp}", "{action: allow}", false},
		{allow + "direction: out}", "{action: allow}", false},
		{allow + "remote: 203.0.113.0/25}", allow + "remote: 203.0.113.0/24}", false},
		{allow + "remote: neighbours}", allow + "remote: 10.1.0.0/24}", false},
		{allow + "host: a.example}", allow + "host: b.example}, " + allow + "host: a.example}", false},
		{drop + "host: b.example, direction: out}, " + allow + "host: a.example}", allow + "host: a.example}, " + drop + "host: b.example, direction: out}", false},
		{allow + "limit: 5/s}", allow + "limit: 600/m}", false},
		{allow + "limit: 5/s}", "{action: allow}", false},
		{drop + "remote: 10.0.0.0/8}, {action: allow}", drop + "remote: 10.9.0.0/16}, {action: allow}", false},
		{drop + "protocol: tcp, local_port: 80}", "", false},
		{drop + "protocol: tcp, local_port: 22}", "", true},
		{allow + "remote: 0.0.0.0/0}", "{action: allow}", true},
		{allow + "remote: 10.0.0.0/9}, " + allow + "remote: 10.128.0.0/9}", allow + "remote: 10.0.0.0/8}", true},
		{allow + "protocol: tcp}, " + allow + "protocol: udp}", allow + "protocol: udp}, " + allow + "protocol: tcp}", true},
	} {
		if narrow, wide := read(c.narrow), read(c.wide); narrow.Narrows(wide) || wide.Narrows(narrow) == c.equal {
			t.Errorf("from [%s] to [%s]: narrows=%v, and back: %v", c.narrow, c.wide, narrow.Narrows(wide), wide.Narrows(narrow))
		}
	}
}

func TestOneEditAmongManyRulesIsStillCompared(t *testing.T) {
	n, rules := network(config.Local, config.Linux), make([]config.Rule, 30_000)
	for i := range rules {
		remote := netip.PrefixFrom(netip.AddrFrom4([4]byte{172, 16, byte(i >> 8), byte(i)}), 32)
		rules[i] = config.Rule{Action: config.Allow, Direction: config.Both, Protocol: config.TCP, Remote: remote}
	}
	edited := slices.Clone(rules)
	edited[15_000].Protocol = 0
	narrow, wide := List{Interface: &config.Interface{ACL: rules}, Network: n}, List{Interface: &config.Interface{ACL: edited}, Network: n}
	if narrow.Narrows(wide) || !wide.Narrows(narrow) {
		t.Errorf("narrows=%v, and back: %v", narrow.Narrows(wide), wide.Narrows(narrow))
	}
}

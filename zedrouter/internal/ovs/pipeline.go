package ovs

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"

	of "github.com/digitalocean/go-openvswitch/ovs"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// table is an OpenFlow table of the pipeline, which docs/ovs.md describes. Any number but 0 may change between releases, because a packet
// comes back from connection tracking to table 0, unchanged, and starts anew.
type table int

const (
	classify        table = 0
	sourceCheck     table = 10
	arpResponder    table = 15
	prefilter       table = 20
	conntrack       table = 25
	clientNeighbour table = 30
	serverNeighbour table = 31
	macLookup       table = 35
	seen            table = 36
	forward         table = 40
	roles           table = 50
	clientACL       table = 55
	serverACL       table = 60
	denied          table = 65
	dropCounters    table = 66
	deliver         table = 70
	peers           table = 75
	// flowlog.go has the tables from 80.
)

// register is an OpenFlow register, which a packet carries through the tables.
type register int

const (
	// network has the local VLAN id.
	network register = iota
	// sender, receiver, client and server have port numbers.
	sender
	receiver
	client
	server
	// tag has the VLAN tag that the frame has within its network, or zero.
	tag
	flags
	// peer has the address of the other end of the tunnel.
	peer
	// droppedBy has the port of the app whose ACL drops the packet.
	droppedBy
	// decisions has a [decision] of each side's ACL.
	decisions
	// arrivalTag has the VLAN tag that the frame came in with.
	arrivalTag
)

// flag is a bit of the flags register.
type flag uint32

const (
	onLocal flag = 1 << iota
	// nonIP marks a frame that is not IP, or that ACLs treat as not IP. The frame skips conntrack.
	nonIP
	receiverExempt
	clientIsNeighbour
	serverIsNeighbour
	// delivered marks a packet that has been sent to a port.
	delivered
	// found marks that the latest lookup or learn action of the flow log has succeeded.
	found
)

// Port numbers follow from allocations, so a port's flows can be installed before the port exists.
const (
	appPorts      = 0x8000
	uplinkPorts   = 0xc000
	underlayPorts = 0xd000
	tunnelPort    = 0xe000
	// portKindMask is the mask that tells an app's port from all others.
	portKindMask = 0xc000
	// exempt stands in for the port of an app whose ACL does not apply.
	exempt = 0xffff
)

// learntBit is set in the cookie of a flow that OVS has learnt. A cookie consists of [reserved.FlowCookie], this bit and a hash.
const learntBit = 1 << 47

const (
	// macTimeout and addressTimeout are how long a learnt MAC and a learnt address are kept, in seconds.
	macTimeout, addressTimeout = 300, 65535
	// maxLearnt bounds the flows that one port or peer can make OVS learn.
	maxLearnt = 4096
)

func appPort(i *site.Interface) int  { return appPorts | i.Allocation.Number }
func uplinkPort(n *site.Network) int { return uplinkPorts | n.Number }

// literal is a match or an action that the library has no builder for.
type literal string

func (w literal) MarshalText() ([]byte, error) { return []byte(w), nil }
func (w literal) GoString() string             { return string(w) }

type (
	matches []of.Match
	actions []of.Action
)

func (m matches) and(more ...of.Match) matches { return slices.Concat(m, more) }

func field[T any](name string, value T) of.Match { return of.FieldMatch(name, fmt.Sprint(value)) }

func (r register) bits(first, last int) string {
	return fmt.Sprintf("NXM_NX_REG%d[%d..%d]", r, first, last)
}
func (r register) short() string         { return r.bits(0, 15) }
func (r register) is(value int) of.Match { return r.masked(value, 0xffffffff) }

func (r register) masked(value int, mask uint32) of.Match {
	return of.FieldMatch(fmt.Sprint("reg", r), fmt.Sprintf("%#x/%#x", value, mask))
}

func (r register) set(value int) of.Action { return of.Load(fmt.Sprintf("%#x", value), r.bits(0, 31)) }
func (r register) isApp() of.Match         { return r.masked(appPorts, portKindMask) }
func (r register) isNoApp() of.Match       { return r.masked(portKindMask, portKindMask) }

func (f flag) isSet() of.Match   { return flags.masked(int(f), uint32(f)) }
func (f flag) isUnset() of.Match { return flags.masked(0, uint32(f)) }
func (f flag) set() of.Action    { return of.Load("1", f.bit()) }
func (f flag) bit() string {
	bit := bits.TrailingZeros32(uint32(f))
	return flags.bits(bit, bit)
}

func (t table) next() of.Action { return of.Resubmit(0, int(t)) }

// flow is one OpenFlow flow. Its cookie is a hash of its text, so a flow that is already correct is never touched.
type flow struct {
	cookie uint64
	text   string
	// fromFeed is true for a feed's entry, without which frames are still delivered by flooding.
	fromFeed bool
}

func (f *flow) appendLine(lines []byte) []byte {
	return fmt.Appendf(lines, "cookie=%#x,%s\n", f.cookie, f.text)
}

// lineSize is an upper bound on the bytes that appendLine adds, for sizing a buffer. Growing a buffer line by line for 200,000 flows would
// allocate five times its final size.
func (f *flow) lineSize() int { return len("cookie=0x0123456789abcdef,\n") + len(f.text) }

// Pipeline is all flows of a site.
type Pipeline struct {
	// flows is keyed by cookie.
	flows map[uint64]*flow
	// learntCookies has the cookies of the flows that the pipeline's learn actions make.
	learntCookies map[uint64]bool
	zones         map[int]bool
	// keepsUnderlay keeps the underlay flows that the bridge has, while the underlay's port is unknown.
	keepsUnderlay bool
	// logs is true once the pipeline has the flow log's shared flows.
	logs bool
	// feedFlows caches the flows of feeds' entries from one pipeline to the next.
	feedFlows map[feedEntry]*flow
	digest    uint64
	err       error
}

// next returns an empty pipeline to follow p, with p's cache and room for as many flows.
func (p *Pipeline) next() *Pipeline {
	next := &Pipeline{flows: make(map[uint64]*flow, len(p.flows)), learntCookies: map[uint64]bool{}, zones: map[int]bool{}}
	if next.feedFlows = p.feedFlows; p.feedFlows == nil || len(p.feedFlows) > 2*len(p.flows) {
		next.feedFlows = map[feedEntry]*flow{}
	}
	return next
}

func (p *Pipeline) version() uint64 {
	if p.keepsUnderlay {
		return p.digest + 1<<40
	}
	return p.digest
}

// compile builds a flow. A flow without actions drops the packet.
func (p *Pipeline) compile(t table, priority int, when matches, then ...of.Action) *flow {
	if len(then) == 0 {
		then = actions{of.Drop()}
	}
	text, err := (&of.Flow{Table: int(t), Priority: priority, Matches: when, Actions: then}).MarshalText()
	p.err = cmp.Or(p.err, err)
	return &flow{cookie: reserved.FlowCookie | reserved.Hash(text)&(learntBit-1), text: string(text)}
}

func (p *Pipeline) include(f *flow) {
	before := len(p.flows)
	if p.flows[f.cookie] = f; len(p.flows) > before {
		p.digest += f.cookie
	}
}

func (p *Pipeline) add(t table, priority int, when matches, then ...of.Action) {
	p.include(p.compile(t, priority, when, then...))
}

// learn returns a learn action. The learnt flows' cookie depends on the source and on their form, so that they are deleted with
// the flow that made them.
func (p *Pipeline) learn(source string, t table, timeout int, when matches, then ...of.Action) of.Action {
	flow := &of.LearnedFlow{Table: int(t), Priority: 1, HardTimeout: timeout, Limit: maxLearnt, DeleteLearned: true, Matches: when, Actions: then}
	text, _ := flow.MarshalText() // An error shows when the action is added.
	flow.Cookie = p.learntCookie(append(text, source...))
	return of.Learn(flow)
}

// learntCookie returns the cookie for the flows of a learn action, and notes that such flows are wanted.
func (p *Pipeline) learntCookie(identity []byte) uint64 {
	cookie := reserved.FlowCookie | learntBit | reserved.Hash(identity)&(learntBit-1)
	p.learntCookies[cookie] = true
	return cookie
}

func (p *Pipeline) network(n *site.Network) {
	zone := reserved.FirstOVSZone + n.Number
	p.zones[zone] = true
	track := of.ConnectionTracking(fmt.Sprint("table=0,zone=", zone))
	for _, v := range versions {
		p.add(conntrack, 1, matches{network.is(n.Number), v.is, literal("ct_state=-trk")}, track)
	}
	var everyone actions
	flood := func(port int) { everyone = append(everyone, receiver.set(port), roles.next()) }
	for _, member := range n.Members {
		p.acl(member)
		flood(appPort(member))
	}
	switch n.Type {
	case config.Local:
		p.local(n)
		flood(uplinkPort(n))
	case config.Switch:
		p.switched(n)
		if n.Port != "" {
			p.uplink(n)
			flood(uplinkPort(n))
		}
	case config.Overlay:
		p.switched(n)
		p.overlay(n)
		flood(tunnelPort)
	}
	// After a flood, the decisions are those on the last copy. The flow log keeps only the decision on the sender of a multicast.
	if p.add(forward, 4, matches{network.is(n.Number), multicast}, slices.Concat(everyone, actions{serverSide.decide(0)})...); n.Bridged() {
		p.add(forward, 3, matches{network.is(n.Number), receiver.is(0)}, append(everyone, decisions.set(0))...)
	}
	p.flowLog(n)
}

// output adds the flows that deliver an allowed packet to a port. Only then is its connection committed to conntrack.
func (p *Pipeline) output(n *site.Network, when matches, then ...of.Action) {
	// Outside a clone, ct() would clear the conntrack fields, which the ACLs of a flooded frame's other receivers still need.
	commit := literal(fmt.Sprintf("clone(ct(commit,zone=%d))", reserved.FirstOVSZone+n.Number))
	then = append(then, delivered.set())
	p.add(deliver, 2, when, then...)
	for _, v := range versions {
		p.add(deliver, 3, when.and(v.is, literal("ct_state=+trk+new")), append(actions{commit}, then...)...)
	}
}

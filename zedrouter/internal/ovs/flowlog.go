package ovs

import (
	"fmt"
	"time"

	of "github.com/digitalocean/go-openvswitch/ovs"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
)

// The flow log makes OVS learn one flow for each direction of a connection, whose counters zedrouter reads. The userspace datapath's
// conntrack has neither events nor counters. A packet reaches these tables only after it has been delivered or dropped.
//
// Three facts about OVS shape the tables:
//   - A lookup by addresses and ports makes the datapath cache a flow for that connection alone, at the price of an upcall. So only
//     connections with a bit in their ct_mark are looked up, and an interface that has used up its limit closes a gate in front of the lookup.
//   - The packet that makes OVS learn a flow does not see that flow. So the packet is recirculated through conntrack to be counted.
//   - OVS credits a cached flow's packets to the flows that match at the time of the crediting. So, to count a packet exactly once, the
//     choice to recirculate depends on the ct_mark and the verdict. Only a connection that resumes after its flow has expired breaks this rule.
const (
	logFilter    table = 80
	logOwner     table = 81
	logState     table = 82
	logGate      table = 83
	logKey       table = 84
	logLookup    table = 85
	logLearn     table = 86
	logResult    table = 87
	logThrottle  table = 88
	logRecount   table = 89
	clientLosses table = 90
	serverLosses table = 91
	// closedGates, recentDrops and records have only learnt flows.
	closedGates table = 95
	recentDrops table = 96
	records     table = 97
)

var perConnectionTables = []uint8{uint8(closedGates), uint8(recentDrops), uint8(records)}

const (
	// maxRecords bounds the learnt flows of each of an interface's budgets.
	maxRecords = 256
	// recordTimeout is how long a record outlasts its last packet. A shorter timeout after a FIN would need learn actions for TCP alone:
	// OpenFlow 1.4 refuses fin_timeout in a flow that does not match TCP, so a saved dump of the flows could not be loaded.
	recordTimeout = 20 * time.Second
	// gateTimeout is how long a gate stays closed, and how long recentDrops keeps a flow.
	gateTimeout = 5 * time.Second
)

// The flow log reuses the registers that forwarding is done with. A record matches xxreg0 (reg0 to reg3), which has the next four
// values, and the addresses of the client and the server in xxreg2 and xxreg3.
const (
	keyDecisions register = iota
	// keyPorts and keyEnds have the client's value in their low half, and the server's in their high half. An end is an OVS port.
	keyPorts
	// keyProtocol has the IP protocol, and the three bits below.
	keyProtocol
	keyEnds

	keyClientAddress, keyServerAddress register = 8, 12
	// account has the OVS port of the interface that pays for a record, and in its high half a budget.
	account = peer
)

const keyIPv6Bit, keyReplyBit, keyTaggedBit = 8, 9, 10

// budget is one of an interface's separate limits. The client pays for a record if its ACL has decided, and otherwise the server.
// So an app that floods another app uses up only its own budgets.
type budget int

const (
	newAllowed budget = iota
	newDropped
	// admitted is for further flows of a connection that has a record: for its other direction, or after the flow has expired.
	admitted
)

func (b budget) is() of.Match   { return account.masked(int(b)<<16, 0xffff0000) }
func (b budget) set() of.Action { return of.Load(fmt.Sprint(int(b)), account.bits(16, 31)) }

// way is a packet's direction in its connection, with the bit of the ct_mark that says that the direction has a record.
type way struct {
	is      literal
	markBit int
	reply   bool
}

var ways = [2]way{{tracked + "-rpl", 1, false}, {tracked + "+rpl", 2, true}}

func (w way) marked() of.Match { return field("ct_mark", fmt.Sprintf("%d/%[1]d", 1<<w.markBit)) }

var (
	saveArrivalTag = of.Move(tagField, arrivalTag.short())
	countAsLost    = actions{clientLosses.next(), serverLosses.next()}
)

func (p *Pipeline) flowLog(n *site.Network) {
	if n.NoFlowLog {
		return
	}
	if !p.logs {
		p.logs = true
		p.selectForLog()
		p.buildKey()
		p.countInRecords()
	}
	p.add(logFilter, 1, matches{network.is(n.Number), tracked}, logOwner.next())
	if n.Routed() && !n.HasRouter() {
		// nftables applies the client's ACL again, and records the connection.
		p.add(logFilter, 2, matches{server.is(uplinkPort(n)), clientSide.has(refused, 0)})
	}
	for _, i := range n.Members {
		p.learnRecords(i)
		p.countLosses(i)
	}
}

// selectForLog adds the flows that choose a packet's account, and send the packet on to be counted, learnt from or lost.
func (p *Pipeline) selectForLog() {
	for index, s := range sides {
		p.add(logOwner, 2-index, matches{s.has(decided, decided)},
			account.set(0), of.Move(s.own.short(), account.short()), of.Move(decisions.bits(0, 31), keyDecisions.bits(0, 31)), logState.next())
		p.add(logState, 4, matches{s.has(refused, refused)}, newDropped.set(), closedGates.next(), logGate.next())
	}
	for index, w := range ways {
		p.add(logState, 6, matches{w.is, w.marked(), delivered.isSet(), clientSide.has(refused, 0)}, admitted.set(), logKey.next(), records.next(), logLookup.next())
		p.add(logState, 3, matches{w.is, ways[1-index].marked(), delivered.isSet()}, admitted.set(), logKey.next(), logLearn.next())
	}
	p.add(logState, 2, matches{delivered.isSet()}, newAllowed.set(), closedGates.next(), logGate.next())

	p.add(logGate, 3, matches{found.isSet(), newDropped.is()}, countAsLost...)
	p.add(logGate, 2, matches{found.isSet(), literal("ct_state=+trk+new")}, countAsLost...)
	// A dropped packet has no ct_mark. Without recentDrops each packet of a stream would be learnt from, and OVS never caches that for long.
	p.add(logGate, 1, matches{found.isUnset(), newDropped.is()}, logKey.next(), recentDrops.next(), logLookup.next())
	p.add(logGate, 1, matches{found.isUnset(), newAllowed.is()}, logKey.next(), logLearn.next())
	for _, t := range []table{logOwner, logState, logGate} {
		p.add(t, 0, nil)
	}
}

// buildKey adds the flows that copy a connection's identity into the registers that a record matches.
func (p *Pipeline) buildKey() {
	for _, v := range versions {
		for _, w := range ways {
			kind, address, lastBit := 0, "NXM_NX_CT_NW_", 31
			if v == ipv6 {
				kind, address, lastBit = 1<<keyIPv6Bit, "NXM_NX_CT_IPV6_", 127
			}
			if w.reply {
				kind |= 1 << keyReplyBit
			}
			p.add(logKey, 1, matches{v.is, w.is},
				of.Move("NXM_NX_CT_TP_SRC[]", keyPorts.short()), of.Move("NXM_NX_CT_TP_DST[]", keyPorts.bits(16, 31)),
				keyProtocol.set(kind), of.Move("NXM_NX_CT_NW_PROTO[]", keyProtocol.bits(0, 7)),
				// A recirculated packet must have the size that it came in with.
				of.Move(arrivalTag.bits(12, 12), keyProtocol.bits(keyTaggedBit, keyTaggedBit)), of.Move(arrivalTag.short(), tagField),
				of.Move(server.short(), keyEnds.bits(16, 31)),
				of.SetField("0", "xxreg2"), of.Move(address+"SRC[]", fmt.Sprintf("NXM_NX_XXREG2[0..%d]", lastBit)),
				of.SetField("0", "xxreg3"), of.Move(address+"DST[]", fmt.Sprintf("NXM_NX_XXREG3[0..%d]", lastBit)))
		}
	}
}

// countInRecords adds the flows that follow a lookup or a learn action.
func (p *Pipeline) countInRecords() {
	p.add(logLookup, 2, matches{found.isSet(), newDropped.is()}, logResult.next())
	p.add(logLookup, 1, matches{found.isSet()})
	p.add(logLookup, 0, nil, logLearn.next())
	recirculate := fmt.Sprintf("table=%d,zone=NXM_NX_CT_ZONE[]", logRecount)
	for _, v := range versions {
		whole := matches{v.is, of.IPFrag(of.IPFragFlagNo)}
		p.add(logResult, 4, whole.and(found.isSet(), newDropped.is()), of.ConnectionTracking(recirculate))
		for _, w := range ways {
			p.add(logResult, 3, whole.and(found.isSet(), w.is),
				of.ConnectionTracking(fmt.Sprintf("commit,%s,exec(load:1->NXM_NX_CT_MARK[%d])", recirculate, w.markBit)))
		}
		// Without its marks, the connection needs no cached flows of its own any more.
		forget := of.ConnectionTracking(fmt.Sprintf("commit,zone=NXM_NX_CT_ZONE[],exec(load:0->NXM_NX_CT_MARK[%d..%d])", ways[0].markBit, ways[1].markBit))
		p.add(logResult, 1, whole.and(admitted.is()), append(actions{forget}, countAsLost...)...)
	}
	// Only the userspace datapath shows fragments here. Its conntrack would queue them for reassembly again, and could lose them.
	p.add(logResult, 2, matches{found.isSet()}, records.next())
	p.add(logResult, 0, nil, append(actions{logThrottle.next()}, countAsLost...)...)
	p.add(logRecount, 0, nil, records.next())
}

// learnRecords adds an interface's learn actions. The library cannot write a learn action with a result.
func (p *Pipeline) learnRecords(i *site.Interface) {
	const key = "NXM_NX_XXREG0[],NXM_NX_XXREG2[],NXM_NX_XXREG3[]"
	port := appPort(i)
	learn := func(b budget, t table, details string) of.Action {
		cookie := p.learntCookie(fmt.Append(nil, i.Net.ID, i.Allocation.MAC, port, b, t, details))
		return literal(fmt.Sprintf("learn(table=%d,cookie=%#x,delete_learned,%s,load:1->%s)", t, cookie, details, found.bit()))
	}
	briefly := fmt.Sprintf("hard_timeout=%.0f,", gateTimeout.Seconds())
	for b, limit := range []int{newAllowed: maxRecords, newDropped: maxRecords, admitted: 2 * maxRecords} {
		then := actions{learn(budget(b), records, fmt.Sprintf("idle_timeout=%.0f,limit=%d,result_dst=%s,%s",
			recordTimeout.Seconds(), limit, found.bit(), key))}
		if budget(b) == newDropped {
			then = append(then, learn(newDropped, recentDrops, briefly+key))
		}
		p.add(logLearn, 1, matches{account.is(b<<16 | port)}, append(then, logResult.next())...)
	}
	p.add(logThrottle, 1, matches{account.masked(port, 0xffff)}, learn(0, closedGates, briefly+account.bits(0, 31)))
}

// countLosses adds a counter for each term of an interface's ACL.
func (p *Pipeline) countLosses(i *site.Interface) {
	for _, s := range sides {
		for t := range i.Filter().Terms(s.direction) {
			if t.Number > 0 && t.Published == 0 || t.ID == acl.NoMatch {
				p.addCounter(i, s.losses, 1, matches{s.own.masked(appPort(i), 0xffff), keyDecisions.masked(int(decisionOf(&t))<<s.decisionShift, 0xffff<<s.decisionShift)})
			}
		}
	}
}

// addCounter adds a flow that only counts. Its cookie depends on the MAC, so the next interface with this number gets a new flow,
// whose counters start from zero.
func (p *Pipeline) addCounter(i *site.Interface, t table, priority int, when matches) {
	f := p.compile(t, priority, when)
	f.cookie ^= reserved.Hash(i.Allocation.MAC[:]) & (learntBit - 1)
	p.include(f)
}

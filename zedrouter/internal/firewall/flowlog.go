package firewall

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"sync"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// With flow logging, an ACL's rule writes its tag to the packet's priority, and returns. The caller then jumps to a chain that puts the
// tag and the connection's original tuple in a set, which zedrouter polls. Unlike NFLOG, a set can have the tuple from before DNAT, folds
// the dropped packets of a connection, and keeps its elements while zedrouter restarts. Unlike conntrack's events, a set costs other
// programs' connections nothing.
//
// The ACLs do not go to the log's chains themselves, because at each commit an older kernel, such as 6.1, validates a chain once for each
// path to it. That would be once for each rule of each ACL.

// listingRates says how many connections a second may be added to the sets, after a burst. An interface has these rates for each direction
// and verdict, and the node for each verdict. The first rates are a reserve, which is left to quiet interfaces when busy ones have used up the
// node's second rate, as when one app scans all its neighbours.
var listingRates = [...]struct{ perSecond, burst, nodePerSecond, nodeBurst uint32 }{{1, 20, 500, 2000}, {20, 500, 200, 2000}}

const (
	logChain, refusedChain = "log_verdict", "refused"
	confirmed              = 1 << 3 // IPS_CONFIRMED
)

// FlowTotals counts, for each tag, the connections that the rule has allowed or the packets that it has dropped.
var FlowTotals = newSet(nft.Inet, nft.RecentPrefix+"verdicts", nft.NoValues, nft.Priority)

var flowRates = newSet(nft.Inet, nft.RecentPrefix+"rates", nft.NoValues, nft.Priority)

// FlowSet is a set of recent connections.
type FlowSet struct {
	nft.Set
	version *ipVersion
	// ported is true for the protocols of [ipVersion.portedProtocols].
	ported bool
}

// FlowSets returns all sets of recent connections.
func FlowSets() []FlowSet {
	return []FlowSet{ipv4.flowSet(true), ipv4.flowSet(false), ipv6.flowSet(true), ipv6.flowSet(false)}
}

// nft cannot load a saved set whose key has more than five parts, so a key with ports has the protocol's position in the tag.
func (v *ipVersion) flowSet(ported bool) FlowSet {
	if ported {
		return FlowSet{newSet(nft.Inet, nft.RecentPrefix+"flows"+v.suffix, nft.NoValues, nft.Priority, v.Source, nft.SourcePort, v.Source, nft.SourcePort), v, true}
	}
	return FlowSet{newSet(nft.Inet, nft.RecentPrefix+"other_flows"+v.suffix, nft.NoValues, nft.Priority, v.Source, v.Source, nft.Transport), v, false}
}

// portedProtocols lists the protocols whose conntrack tuples have ports, or ICMP's ID and type in their place.
func (v *ipVersion) portedProtocols() [reserved.TagProtocolBits + 1]config.Protocol {
	return [...]config.Protocol{config.TCP, config.UDP, config.SCTP, v.icmp}
}

// Flow is the key of an element of a [FlowSet].
type Flow struct {
	Tag                 reserved.RuleTag
	Protocol            config.Protocol
	Client, Destination netip.AddrPort
}

// Parse decodes an element's key. It reports false for a key of the wrong length.
func (s FlowSet) Parse(key []byte) (f Flow, ok bool) {
	const word = 4
	size := word
	if s.version == ipv6 {
		size = 4 * word
	}
	address := func(at int) netip.Addr {
		parsed, _ := netip.AddrFromSlice(key[at : at+size])
		return parsed
	}
	switch {
	case s.ported && len(key) == 3*word+2*size:
		end := func(at int) netip.AddrPort {
			return netip.AddrPortFrom(address(at), binary.BigEndian.Uint16(key[at+size:]))
		}
		tag := reserved.RuleTag(binary.NativeEndian.Uint32(key))
		return Flow{tag &^ reserved.TagProtocolBits, s.version.portedProtocols()[tag&reserved.TagProtocolBits], end(word), end(2*word + size)}, true
	case !s.ported && len(key) == 2*word+2*size:
		tag := reserved.RuleTag(binary.NativeEndian.Uint32(key))
		return Flow{tag, config.Protocol(key[word+2*size]), netip.AddrPortFrom(address(word), 0), netip.AddrPortFrom(address(word+size), 0)}, true
	}
	return f, false
}

// ConntrackZones returns the zones in which a connection of a network's app may be, the likeliest first.
func ConntrackZones(n *site.Network) []uint16 {
	switch {
	case n.Bridged():
		return []uint16{zoneOf(n)}
	case n.HasRouter():
		return []uint16{zoneOf(n), 0}
	}
	return []uint16{0}
}

func tagOf(i *site.Interface, direction config.Direction, id acl.ID) reserved.RuleTag {
	return reserved.NewRuleTag(i.Allocation.Number, uint16(id), direction == config.In)
}

func tagHas(bits reserved.RuleTag) nft.Expr { return nft.Priority.HasAny(nft.Word(uint32(bits))...) }

// callACL returns the rules that run one ACL and log its verdict. At most one of the rules in dispatch may find an ACL for a packet.
func (f features) callACL(dispatch ...nft.Rule) []nft.Rule {
	if !f.flowLog {
		return dispatch
	}
	return slices.Concat(rules(nft.NewRule("a refused packet may return", nft.ChangePriority(reserved.KeptPriorityBits, uint32(reserved.TagCallerDrops)))),
		dispatch, rules(nft.NewRule("log the verdict, and drop a refused packet", nft.Jump(logChain))))
}

// tagWith is the packet's tag as a key, with these low bits in place of the packet's own priority.
func tagWith(low reserved.RuleTag) nft.Field {
	return nft.Priority.Changed(^uint32(reserved.KeptPriorityBits), uint32(low))
}

// withinRates returns rules that take an action while neither a bucket of a set nor the node adds connections too fast. The bucket's key
// is these bits of the tag with the verdict, and further fields.
func withinRates(buckets nft.Set, tagBits, verdict reserved.RuleTag, action nft.Expr, further ...nft.Field) (list []nft.Rule) {
	for position, r := range listingRates {
		key := append([]nft.Field{nft.Priority.Changed(uint32(tagBits), uint32(verdict)|uint32(position))}, further...)
		list = append(list, nft.NewRule("within the rate limits",
			buckets.Metered(r.perSecond, r.burst, key...), nft.LimitPerSecond(r.nodePerSecond, r.nodeBurst), action))
	}
	return list
}

const interfaceAndDirection = ^(reserved.KeptPriorityBits | reserved.TagRuleBits)

func (v *ipVersion) clientRates() nft.Set {
	return newSet(nft.Inet, nft.RecentPrefix+"client_rates"+v.suffix, nft.NoValues, nft.Priority, v.Client)
}

// listChains returns the chain list_NAME, which after its first rules goes to add_NAME within the rate limits. An inbound connection from an
// app counts against that app, so that a scan does not use up the rates of its targets.
func listChains(name string, verdict reserved.RuleTag, versions []*ipVersion, first []nft.Rule) (chains []*nft.Object) {
	add, inbound := nft.Goto("add_"+name), tagHas(reserved.TagInbound)
	for _, v := range versions {
		fromApp := "list_" + name + "_from_app" + v.suffix
		first = append(first, nft.NewRule("from an app", inbound, v.is, v.apps.Has(v.Client), nft.Goto(fromApp)))
		chains = append(chains, nft.Inet.Chain(fromApp, nil, withinRates(v.clientRates(), reserved.TagInbound, verdict, add, v.Client)...))
	}
	return append(chains, nft.Inet.Chain("list_"+name, nil, append(first, withinRates(flowRates, interfaceAndDirection, verdict, add)...)...))
}

// flowRules returns a rule for each kind of packet, which uses the packet's key in its set and returns. Each protocol has a rule of its own,
// for the reason given at [ipVersion.forwardedRules].
func (v *ipVersion) flowRules(note string, verdict reserved.RuleTag, use func(nft.Set, ...nft.Field) nft.Expr) (list []nft.Rule) {
	ported, other := v.flowSet(true).Set, v.flowSet(false).Set
	add := func(condition nft.Expr, set nft.Set, key ...nft.Field) {
		list = append(list, nft.NewRule(note, v.is, condition, use(set, key...), nft.Return))
	}
	for position, protocol := range v.portedProtocols() {
		isProtocol, tag := nft.Transport.Is(byte(protocol)), tagWith(verdict|reserved.RuleTag(position))
		add(isProtocol, ported, tag, v.Client, nft.ClientPort, v.OriginalDestination, nft.OriginalPort)
		if verdict == reserved.TagDropped && protocol.HasPorts() {
			add(nft.All(isProtocol, untracked), ported, tag, v.Source, nft.SourcePort, v.Destination, nft.DestinationPort)
		}
	}
	add(nil, other, tagWith(verdict), v.Client, v.OriginalDestination, nft.ConnectionProtocol)
	if verdict == reserved.TagDropped {
		add(untracked, other, tagWith(verdict), v.Source, v.Destination, nft.Transport)
	}
	return list
}

// logDeniedChain logs a refused packet, and then goes to the chain that drops it.
func (f features) logDeniedChain() *nft.Object {
	return nft.Inet.Chain("log_denied", nil, slices.Concat(
		rules(nft.NewRule("list the connection", nft.Jump("list_denied")), nft.NewRule("count for the rule", FlowTotals.Count(tagWith(reserved.TagDropped)))),
		when(f.ovs, nft.NewRule("of an app on OVS", tagHas(reserved.TagOnOVS), nft.Goto(DeniedOnOVSChain))),
		rules(nft.NewRule("refused by an ACL", nft.Goto(DeniedChain))))...)
}

// newFlowLogObjects returns the shared sets and chains. A connection is listed before it is counted, so that a reader that reads the totals
// first never takes a listed connection for a lost one. versions has the IP versions of all networks, and local those of local networks.
func newFlowLogObjects(versions, local []*ipVersion) []*nft.Object {
	flowRules := func(note string, verdict reserved.RuleTag, use func(nft.Set, ...nft.Field) nft.Expr) []nft.Rule {
		return each(versions, func(v *ipVersion) []nft.Rule { return v.flowRules(note, verdict, use) })
	}
	firstPacket := nft.Status.Masked(nft.Word(confirmed)...).Is(zero...)
	removeTag := nft.ChangePriority(reserved.KeptPriorityBits, 0)
	objects := []*nft.Object{
		FlowTotals.Object(), flowRates.Object(),
		// An ACL fails closed: its refusal is left to the caller only if the caller has promised to drop the packet.
		nft.Inet.Chain(refusedChain, nil,
			nft.NewRule("the caller drops it", tagHas(reserved.TagCallerDrops), nft.Return), nft.NewRule("refused by an ACL", nft.Drop)),
		nft.Inet.Chain(logChain, nil,
			nft.NewRule("no ACL has logged", nft.Priority.Masked(nft.Word(uint32(reserved.TagLinkBits))...).Is(zero...), removeTag, nft.Return),
			nft.NewRule("refused", tagHas(reserved.TagCallerDrops), nft.ChangePriority(^uint32(reserved.TagCallerDrops), 0), nft.Goto("log_denied")),
			nft.NewRule("list a new connection", firstPacket, nft.Jump("list_allowed")),
			nft.NewRule("count it for the rule", firstPacket, FlowTotals.Count(tagWith(0))),
			nft.NewRule("remove the tag", removeTag)),
		nft.Inet.Chain("add_allowed", nil, flowRules("a new connection", 0, nft.Set.Enlist)...),
		nft.Inet.Chain("add_denied", nil, flowRules("a new connection", reserved.TagDropped, nft.Set.Enlist)...),
	}
	for _, v := range versions {
		objects = append(objects, v.flowSet(true).Object(), v.flowSet(false).Object())
	}
	for _, v := range local {
		objects = append(objects, v.clientRates().Object())
	}
	return slices.Concat(objects, listChains("allowed", 0, local, nil),
		listChains("denied", reserved.TagDropped, local, flowRules("listed already", reserved.TagDropped, nft.Set.Has)))
}

// The objects are built once, as the base chains are built again for each change of an app.
var (
	flowLogObjectsForIPv4     = sync.OnceValue(func() []*nft.Object { return newFlowLogObjects(bothVersions[:1], bothVersions[:1]) })
	flowLogObjectsForSwitches = sync.OnceValue(func() []*nft.Object { return newFlowLogObjects(bothVersions, bothVersions[:1]) })
	flowLogObjectsForBoth     = sync.OnceValue(func() []*nft.Object { return newFlowLogObjects(bothVersions, bothVersions) })
)

func (f features) flowLogObjects() []*nft.Object {
	objects := flowLogObjectsForIPv4
	if f.ipv6 {
		objects = flowLogObjectsForBoth
	} else if f.switches {
		objects = flowLogObjectsForSwitches
	}
	return append(slices.Clip(objects()), f.logDeniedChain())
}

// FlowLogTrial returns objects that a kernel accepts if it has the options for flow logging, beyond those that the firewall always needs.
func FlowLogTrial() []*nft.Object {
	return []*nft.Object{nft.Inet.Table(), flowRates.Object(), nft.Inet.Chain("trial", nil, withinRates(flowRates, interfaceAndDirection, 0, nil)...)}
}

// LogsFlows reports whether the ACLs of a network's apps in nftables record their verdicts.
func (h Host) LogsFlows(n *site.Network) bool {
	return n.HasBridge() && !n.NoFlowLog && !h.LacksFlowLog
}

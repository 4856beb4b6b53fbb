package reserved

// The packet mark (fwmark) has one of these layouts. N is the number in an app link's name, hfvN.
//
//	            31   28 27         16 15 14 13          2 1  0
//	           +-------+-------------+-----+------------------+
//	links      |0 S S 0|  sender's N |kube-|   receiver's N   |
//	route      |1 S S 1|  sender's N |proxy|  route number    |
//	           +-------+-------------+     +------------------+
//	flood      |       0x6866        |     |   receiver's N   |
//	provisional|       0x6867        |     |      0x3fff      |
//	           +---------------------+-----+-------------+----+
//	drop       |  hash of app's MAC  |         N         |kind|
//	           +---------------------+-------------------+----+
//
// S S are the two highest of the 14 bits of the sender's N.
//
// holdfast marks only packets from or to an app. The mark of all other traffic, such as the node's own
// or a VPN's, is left to other programs. holdfast also does not mark a unicast packet if all of these hold: its network is
// local and has no router app, the ACLs allow its whole connection, and it needs no route number.
const (
	// SenderBits and ReceiverBits identify the apps on networks where an address does not: switch
	// networks, and local networks with a router app. Zero stands for an end that is no app.
	SenderBits   = 0x6fff0000
	ReceiverBits = 0x3fff

	// KubeProxyBits are the bits with which kube-proxy asks for a packet to be masqueraded (0x4000) or dropped (0x8000). In a packet that it
	// passes on, holdfast neither sets nor reads them, and it keeps them once conntrack has seen the packet.
	KubeProxyBits = 0xc000

	// RouteMark, in KindBits, says that ReceiverBits have a route number, by which a policy routing rule chooses a table. For a
	// reply from a published port, the route number is the low bits of the table number of the node's outgoing port.
	RouteMark = 0x90000000
	KindBits  = RouteMark
	// FirstNetworkRoute is the first of a range of route numbers, one for each possible network. No port has a number in this
	// range. The range is reserved for choosing a network's table by mark, and is unused.
	FirstNetworkRoute = 0x2000

	// FloodMark plus N marks a frame that the bridge floods to that link. Without N it marks an
	// untracked echo reply between two apps, which the same chain filters.
	FloodMark = 0x68660000
	// ProvisionalMark marks a packet whose verdict does not hold for the rest of its connection.
	ProvisionalMark = 0x68673fff
)

// SenderMark returns the fwmark that names an app's link as a packet's sender.
func SenderMark(number uint32) uint32 { return number&0xfff<<16 | number>>12<<29 }

// The kinds in the mark of a packet that an ACL drops. That mark is only the key of a counter: the
// packet goes no further, so it may equal any other mark.
const (
	DropToApp = 1 << iota
	DropOverLimit
	DropKinds = DropToApp | DropOverLimit
)

// DropMark returns the mark, without its kind, for an interface's number and a hash of its MAC. The hash
// keeps the next interface with that number from inheriting the counters.
func DropMark(number int, macHash uint64) uint32 {
	return uint32(macHash>>32)&0xffff0000 | uint32(number)<<2
}

// AllowedMark returns the connection mark (ct mark) that says that a connection was allowed under the
// ACLs with this hash. Its packets skip the ACLs until the hash changes.
//
//	 31     24 23                                 0
//	+---------+------------------------------------+
//	|   tag   |    hash of all ACLs, never zero    |
//	+---------+------------------------------------+
func AllowedMark(tag uint32, aclHash uint64) uint32 { return tag | max(1, uint32(aclHash>>40)) }

// The tag of a connection mark says whose DNAT a connection has. Unlike a label, it needs no further kernel option.
const (
	TagBits = 0xff000000
	// OwnTag is for a connection with the DNAT of a published port, or with no DNAT. The DNAT rule sets the tag with a hash of zero.
	OwnTag = 0x6a000000
	// ForeignTag is for a connection with another program's DNAT. The first release gives this tag to every connection, so a connection
	// that has the tag and exactly the translation of a published port gets OwnTag at its next packet.
	ForeignTag = 0x68000000
)

// RuleTag names the ACL rule that has decided on a packet, for the flow log. The rule writes the tag to the packet's priority, because
// neither mark has room, and the chain that has called the ACL removes the tag.
//
//	 31      18  17  16            4  3   2        0
//	+----------+---+----------------+----+----------+
//	|    0     | 1 |       0        | 0  | priority |  before the ACL
//	|    N     | 0 | the rule's ID  | in | priority |  of an allowed packet
//	|    N     | 1 | the rule's ID  | in |   | OVS  |  of a refused packet
//	|    N     | 0 | the rule's ID  | in |drop|proto|  in the key of a set
//	+----------+---+----------------+----+----------+
type RuleTag uint32

// The parts of a [RuleTag].
const (
	// KeptPriorityBits stay as they are. They hold the priorities that the kernel derives from a packet's TOS or VLAN tag.
	KeptPriorityBits = 7

	TagProtocolBits RuleTag = 3
	TagDropped      RuleTag = 4
	TagInbound      RuleTag = 8
	TagRuleBits     RuleTag = 0x1fff << 4
	TagLinkBits     RuleTag = 0x3fff << 18

	// TagCallerDrops says that the chain which has called the ACL will drop the packet if the bit is still set afterwards.
	TagCallerDrops RuleTag = 1 << 17
	// TagOnOVS is set for a refused packet of an app on Open vSwitch.
	TagOnOVS RuleTag = 1
)

// NewRuleTag returns the tag of a rule of the link with a number.
func NewRuleTag(number int, rule uint16, inbound bool) RuleTag {
	tag := RuleTag(number)<<18 | RuleTag(rule)<<4
	if inbound {
		tag |= TagInbound
	}
	return tag
}

// Number returns the number of the link.
func (t RuleTag) Number() int { return int(t >> 18) }

// Rule returns the ID of the rule.
func (t RuleTag) Rule() uint16 { return uint16(t & TagRuleBits >> 4) }

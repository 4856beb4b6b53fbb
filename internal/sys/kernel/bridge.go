package kernel

import "golang.org/x/sys/unix"

// ForwardLLDP is the bit of a bridge's ForwardMask for 01:80:c2:00:00:0e.
const ForwardLLDP = 1 << 14

// BridgeSettings is what holdfast reads of a bridge.
type BridgeSettings struct {
	// CallsNetfilter is true if the bridge's own traffic passes the IP firewall.
	CallsNetfilter bool
	STP            bool
	// ForwardMask has a bit for each link-local group address that the bridge passes on.
	ForwardMask uint16
	// VLANFiltering is true if the bridge keeps VLANs apart, and SupportsVLANFiltering if the kernel is able to.
	VLANFiltering, SupportsVLANFiltering bool
}

func parseBridge(data []byte) BridgeSettings {
	number := func(kind int) int { return numberOf(Attribute(data, kind)) }
	return BridgeSettings{
		CallsNetfilter: number(unix.IFLA_BR_NF_CALL_IPTABLES) != 0 && number(unix.IFLA_BR_NF_CALL_IP6TABLES) != 0,
		STP:            number(unix.IFLA_BR_STP_STATE) != 0,
		ForwardMask:    uint16(number(unix.IFLA_BR_GROUP_FWD_MASK)),
		VLANFiltering:  number(unix.IFLA_BR_VLAN_FILTERING) != 0, SupportsVLANFiltering: number(unix.IFLA_BR_VLAN_PROTOCOL) != 0,
	}
}

// NewBridgeAttr asks for a bridge without multicast snooping and without a default PVID. With VLAN filtering, a new port is
// then in no VLAN, and passes nothing until it is given some.
func NewBridgeAttr(settings ...Attr) Attr {
	return KindAttr(BridgeKind, append(settings, Flag(unix.IFLA_BR_MCAST_SNOOPING, false), Uint16(unix.IFLA_BR_VLAN_DEFAULT_PVID, 0))...)
}

// PortState is a bridge port's state in spanning tree.
type PortState uint8

// The states, with the kernel's numbers.
const (
	Disabled PortState = iota
	Listening
	Learning
	Forwarding
	Blocking
)

func (s PortState) String() string {
	return [...]string{"disabled", "listening", "learning", "forwarding", "blocking"}[min(s, Blocking)]
}

// BridgePort is what holdfast reads of a link as a port of a bridge.
type BridgePort struct {
	State PortState
	// Hairpin lets the port get its own frames back. BPDUGuard shuts the port if it receives a spanning tree BPDU.
	Hairpin, BPDUGuard bool
	// NeighSuppress turns on ARP and ND suppression: the bridge itself answers for the known neighbours behind the port.
	NeighSuppress bool
}

func parseBridgePort(data []byte) BridgePort {
	number := func(kind int) int { return numberOf(Attribute(data, kind)) }
	return BridgePort{
		State:         PortState(number(unix.IFLA_BRPORT_STATE)),
		NeighSuppress: number(unix.IFLA_BRPORT_NEIGH_SUPPRESS) != 0,
		Hairpin:       number(unix.IFLA_BRPORT_MODE) != 0, BPDUGuard: number(unix.IFLA_BRPORT_GUARD) != 0,
	}
}

package status

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Port is the status of a port. Its addresses and gateways are as the kernel has them.
type Port struct {
	Object
	// Interface is the name of the port's interface. It is empty while no interface matches Selector.
	Interface string `json:"interface"`
	// Selector is how the config picks the interface. It is empty if it would be the same as Interface.
	Selector string `json:"selector,omitempty"`
	// Bridge has the port's addresses while the port is shared with a switch network.
	Bridge    string         `json:"bridge,omitempty"`
	MAC       config.MAC     `json:"mac,omitzero"`
	MTU       int            `json:"mtu,omitempty"`
	Up        bool           `json:"up"`
	Carrier   bool           `json:"carrier"`
	Addresses []netip.Prefix `json:"addresses"`
	// Gateway and Gateway6 are the unspecified address (0.0.0.0 or ::) on a link that needs no gateway.
	Gateway  netip.Addr   `json:"gateway,omitzero"`
	Gateway6 netip.Addr   `json:"gateway6,omitzero"`
	DNS      []netip.Addr `json:"dns,omitempty"`
	NTP      []string     `json:"ntp,omitempty"`
	// Vital lists the resolvers and servers that the probe last needed. No network's route may make them unreachable.
	Vital []netip.Addr `json:"vital,omitempty"`
	// Table is the route table for what the node sends from the port's addresses.
	Table    int          `json:"table,omitempty"`
	Bond     *Bond        `json:"bond,omitempty"`
	Switches []SwitchPort `json:"switches,omitempty"`
	// Tags lists the IDs of the VLANs on the port that have a VLAN interface of their own.
	Tags []uint16 `json:"tags,omitempty"`
	// Search lists the domains under which the node looks up short names.
	Search []string `json:"search,omitempty"`
	// Routes has the node's routes through the port other than the default, from the config and the lease.
	Routes []PortRoute `json:"routes,omitempty"`
	// Optional is true if the node converges while the port is pending.
	Optional bool `json:"optional,omitempty"`
	// Health is zero for a port that has neither a gateway nor a test.
	Health Health `json:"health,omitzero"`
	// Neighbour is set by a [Reader]. A VLAN has its parent's neighbour, and a bond has that of its active member, or else of any member.
	Neighbour *Neighbour `json:"neighbour,omitempty"`
	// MalformedLLDP counts the LLDP frames that were skipped in this boot.
	MalformedLLDP uint64 `json:"malformed_lldp,omitempty"`
}

// PortRoute is a route through a port.
type PortRoute struct {
	To netip.Prefix `json:"to"`
	// Via is zero if the destination is on the port's link.
	Via netip.Addr `json:"via,omitzero"`
	// Leased is true for a route from a DHCP server. The networks on the port use leased routes too.
	Leased bool `json:"leased,omitempty"`
}

// Link is the interface that has the port's addresses.
func (p Port) Link() string { return cmp.Or(p.Bridge, p.Interface) }

// GatewayFor returns the gateway of an address's IP version.
func (p Port) GatewayFor(address netip.Addr) netip.Addr {
	if address.Is6() {
		return p.Gateway6
	}
	return p.Gateway
}

// Bond is the state of a bond's members. Each member is given by its interface name.
type Bond struct {
	// Active is the member in use, in the modes that have one.
	Active  string   `json:"active,omitempty"`
	Working []string `json:"working"`
	// Failed has the members that are absent or have no carrier.
	Failed []string `json:"failed,omitempty"`
	// Neighbours has the LLDP neighbour of each working member that has one.
	Neighbours map[string]Neighbour `json:"neighbours,omitempty"`
}

// SwitchPort is a port's part in a switch network.
type SwitchPort struct {
	// NetworkID is the network's ID, or one ID that stands for all networks on OVS that share the port.
	NetworkID string `json:"network_id"`
	// Bridge joins the network's ports. Interface is the bridge's member for this port: the port itself, or a VLAN on it.
	Bridge    string `json:"bridge"`
	Interface string `json:"interface"`
	// State is that of spanning tree: disabled, listening, learning, forwarding or blocking.
	// It is empty until the interface is in the bridge.
	State string `json:"state,omitempty"`
	// VLANs is true if the bridge keeps VLANs apart.
	VLANs bool `json:"vlans,omitempty"`
	// Problem is set while the bridge, or the port's membership of the bridge, does not match the config.
	Problem *Condition `json:"problem,omitempty"`
}

// ProbeState is the state of the trial of a config of the ports.
type ProbeState string

// The states.
const (
	// ProbeTrial means that the new config is being tried.
	ProbeTrial ProbeState = "trial"
	// ProbePassed means that the new config has reached the URL.
	ProbePassed ProbeState = "passed"
	// ProbeChecking means that the new config has failed, and the earlier one is being tried.
	ProbeChecking ProbeState = "checking"
	// ProbeFallback means that the earlier config has reached the URL, and stays in use.
	ProbeFallback ProbeState = "fallback"
	// ProbeFailed means that neither config has reached the URL, and the new one stays in use.
	ProbeFailed ProbeState = "failed"
)

// Stage is one step of reaching a server. It says where a connectivity test failed.
type Stage string

// The stages, in order.
const (
	StageLink    Stage = "link"
	StageAddress Stage = "address"
	StageGateway Stage = "gateway"
	StageDNS     Stage = "dns"
	StageTLS     Stage = "tls"
	StageServer  Stage = "server"
)

// Probe is the trial of a config of the ports.
type Probe struct {
	State ProbeState `json:"state"`
	// Generation is the new config's generation. Fallback is the earlier config's generation, if there is an earlier config.
	Generation uint64 `json:"generation"`
	Fallback   uint64 `json:"fallback,omitempty"`
	// LastResort is true if DHCP on every Ethernet interface takes the place of the earlier config.
	LastResort bool `json:"last_resort,omitempty"`
	// Stage and Reason say how the new config last failed.
	Stage  Stage  `json:"stage,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// HealthState says whether a port leads to the outside.
type HealthState string

// The states of a port's health.
const (
	// HealthUnknown means that no test has given a result yet.
	HealthUnknown HealthState = "unknown"
	// Healthy means that all tests on the port pass.
	Healthy HealthState = "healthy"
	// Degraded means that the port carries traffic, but none of its resolvers answers.
	Degraded HealthState = "degraded"
	// Unhealthy means that the port has no carrier or address, or that its gateway or its test fails.
	Unhealthy HealthState = "unhealthy"
)

// Health is the result of watching a port's gateway, and of testing what lies beyond it.
type Health struct {
	State HealthState `json:"state"`
	// Stage and Reason say what fails.
	Stage  Stage  `json:"stage,omitempty"`
	Reason string `json:"reason,omitempty"`
	// Since is when the port came into this state.
	Since time.Time `json:"since"`
	// IPVersion is 4 or 6 if only the gateway of that version fails.
	IPVersion int `json:"ip_version,omitempty"`
	// Avoided is true while default routes and tunnels prefer other ports. A port that fails its test
	// is avoided only once another port has passed, as the fault may be the server's.
	Avoided bool `json:"avoided,omitempty"`
	// Recovering is true while the port's checks pass again, and its hold-down has not ended.
	Recovering bool `json:"recovering,omitempty"`
	// Backup is true while the node's default route uses this port because a preferred one fails.
	Backup bool `json:"backup,omitempty"`
}

// Penalty ranks the port for traffic of the destination's IP version; the port with the lowest penalty is used.
// It is 0 if the port is not avoided, 1 if it is recovering or its health is unknown, 2 if its test fails,
// 3 if its gateway does not answer, and 4 if it has no link or no address.
func (h Health) Penalty(destination netip.Addr) int {
	switch {
	case !h.Avoided, h.IPVersion == 4 && destination.Is6(), h.IPVersion == 6 && !destination.Is6():
		return 0
	case h.Recovering || h.State == HealthUnknown:
		return 1
	case h.Stage == StageLink || h.Stage == StageAddress:
		return 4
	case h.Stage == StageGateway:
		return 3
	}
	return 2
}

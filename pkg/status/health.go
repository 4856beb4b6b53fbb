package status

import (
	"net/netip"
	"time"
)

// HealthState says whether a port leads to the outside.
type HealthState string

// The states of a port's health.
const (
	// HealthUnknown waits for the first result of a test.
	HealthUnknown HealthState = "unknown"
	// Healthy passes all the tests that run on the port.
	Healthy HealthState = "healthy"
	// Degraded carries traffic, but none of its resolvers answers.
	Degraded HealthState = "degraded"
	// Unhealthy has no carrier or address, or its gateway or its test fails.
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
	// is avoided only once another has passed, as the fault may be the server's.
	Avoided bool `json:"avoided,omitempty"`
	// Recovering is true while the port's checks pass again, and its hold-down has not ended.
	Recovering bool `json:"recovering,omitempty"`
	// Backup is true while the node's default route uses this port because a preferred one fails.
	Backup bool `json:"backup,omitempty"`
}

// Penalty ranks ports for traffic of an address's IP version, and the lowest is used. It is 0 for a port that
// is not avoided, 1 for one that is coming back, 2 if its test fails, 3 for a silent gateway, and 4 for a dead link.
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

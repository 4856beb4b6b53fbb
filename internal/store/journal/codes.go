package journal

import (
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// The codes of events. An event about a reason or a warning has the code of that reason or warning instead.
const (
	Boot             status.Code = "boot"
	BootUnclean      status.Code = "boot-unclean"
	ClockSet         status.Code = "clock-set"
	ServiceStarted   status.Code = "service-started"
	ServiceRestarted status.Code = "service-restarted"
	ServiceStopped   status.Code = "service-stopped"
	Repaired         status.Code = "repaired"
	WarningCleared   status.Code = "warning-cleared"

	ConfigApplied    status.Code = "config-applied"
	ConfigConfirmed  status.Code = "config-confirmed"
	ConfigRolledBack status.Code = "config-rolled-back"

	ControllerLost  status.Code = "controller-lost"
	ControllerFound status.Code = "controller-reached"

	Online   status.Code = "online"
	Inactive status.Code = "inactive"
	Removed  status.Code = "removed"

	CarrierUp     status.Code = "carrier-up"
	CarrierDown   status.Code = "carrier-down"
	BondChanged   status.Code = "bond-changed"
	LeaseAcquired status.Code = "lease-acquired"
	LeaseChanged  status.Code = "lease-changed"
	LeaseDeclined status.Code = "lease-declined"
	LeaseLost     status.Code = "lease-lost"
	Healthy       status.Code = "health-ok"
	Degraded      status.Code = "health-degraded"
	Unhealthy     status.Code = "health-failed"
	Failover      status.Code = "failover"
	Failback      status.Code = "failback"
	RouteMoved    status.Code = "route-moved"

	NeighbourFound   status.Code = "neighbour-found"
	NeighbourChanged status.Code = "neighbour-changed"
	NeighbourLost    status.Code = "neighbour-lost"

	TrialStarted  status.Code = "trial-started"
	TrialPassed   status.Code = "trial-passed"
	TrialChecking status.Code = "trial-checking"
	TrialFallback status.Code = "trial-fallback"
	TrialFailed   status.Code = "trial-failed"
)

// urgency says how soon an event is saved under persist.
type urgency int

const (
	// background events wait for a sweep or for another event, so that attaching a container never waits for a sync.
	background urgency = iota
	// routine events are saved at once, within the budget for routine saves.
	routine
	// important events are saved at once, within a budget of their own.
	important
	// essential events are always saved at once. Only an operator, a controller or a boot causes them.
	essential
)

func urgencyOf(e Entry) urgency {
	if e.Kind() == string(config.KindApp) {
		return background
	}
	switch e.Code {
	// The next boot tells a clean shutdown from a power cut by the last start or stop of each service.
	case Boot, BootUnclean, ServiceStarted, ServiceStopped, ConfigApplied, ConfigConfirmed, ConfigRolledBack:
		return essential
	case ClockSet, Failover, Failback, RouteMoved, TrialChecking, TrialFallback, TrialFailed, TrialPassed, ControllerLost:
		return important
	}
	return routine
}

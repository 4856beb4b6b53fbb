package store

import (
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Only is the key of a topic that holds one value.
const Only = "current"

// The topics of a store that holds a config: the requested one, zedagent's, or the one that a
// service has accepted. Objects are keyed by ID.
const (
	probes   pubsub.Topic[Settings]       = "probe"
	ports    pubsub.Topic[config.Port]    = "ports"
	networks pubsub.Topic[config.Network] = "networks"
	apps     pubsub.Topic[config.App]     = "apps"

	devices pubsub.Topic[config.Device] = "devices"
	// appsWithoutInterfaces is the same as apps, read without their interfaces.
	appsWithoutInterfaces pubsub.Topic[appWithoutInterfaces] = "apps"
	// FallbackPorts, in nim's state, has the ports of the config that nim would fall back on.
	FallbackPorts pubsub.Topic[config.Port] = "fallback-ports"
	// Revisions describes the config in the same store.
	Revisions pubsub.Topic[Revision] = "revision"
	// Requests describes the config in the request store.
	Requests pubsub.Topic[Request] = "request"
	// Confirmations, in the request store, has the serial of the last request that was confirmed.
	Confirmations pubsub.Topic[uint64] = "confirmation"
	// Controllers, in zedagent's state, has the URL of the node's controller, if it has one.
	Controllers pubsub.Topic[string] = "controller"
	// Ledger holds what a service has changed on other owners' links.
	Ledger pubsub.Topic[string] = "ledger"
	// Learnt, in zedrouter's health store, has the addresses that the domains of host rules have resolved to: see [LearntKey].
	Learnt pubsub.Topic[[]netip.Addr] = "learnt-addresses"
	// Usages is in zedrouter's health store.
	Usages pubsub.Topic[Usage] = "usage"
	// Progress and Healths are in each service's status and health store.
	Progress pubsub.Topic[ServiceProgress] = "progress"
	Healths  pubsub.Topic[Health]          = "health"
)

// The names of the topics whose types are in package status.
const (
	PortStatus    = "port-status"
	ProbeStatus   = "probe-status"
	NetworkStatus = "network-status"
	AppStatus     = "app-status"
	DeviceStatus  = "device-status"
	ClaimStatus   = "claim-status"
	// ControllerStatus is in zedagent's health store, as it changes with each poll.
	ControllerStatus = "controller-status"
)

// FromController is the source of a controller's configs.
const FromController = "controller"

// LearntKey names the addresses of a domain on one network.
func LearntKey(networkID, domain string) string { return networkID + " " + domain }

// Revision says which config a store holds.
type Revision struct {
	// Generation is the config's number, which only rises.
	Generation uint64 `json:"generation"`
	// Request is the serial of the last request that zedagent has handled.
	Request uint64    `json:"request,omitempty"`
	Source  string    `json:"source,omitempty"`
	Time    time.Time `json:"time,omitzero"`
	// Restored is the serial of the last request that came with allocations from a backup.
	Restored uint64 `json:"restored,omitempty"`
	Trial    Trial  `json:"trial,omitzero"`
	// Reverted is true if the request's config was on trial, and has been rolled back.
	Reverted bool `json:"reverted,omitempty"`
	// OldestInHistory is the first generation that a rollback can return to. It is zero if an older release published this revision.
	OldestInHistory uint64 `json:"oldest_in_history,omitempty"`
}

// Trial is a pending return to the generation Fallback, which happens unless the present config is confirmed in time.
type Trial struct {
	Fallback uint64 `json:"fallback"`
	// Length is what was left of the trial when it was last stored.
	Length time.Duration `json:"length"`
	// Ends is the trial's end as a time since the boot whose ID is Boot, so that setting the clock does not move the end.
	Boot string        `json:"boot"`
	Ends time.Duration `json:"ends"`
	// Deadline is the end by the wall clock, which is used only after a reboot.
	Deadline time.Time `json:"deadline"`
	// Override marks a trial that delays the controller's configs, and that cannot be confirmed.
	Override bool `json:"override,omitempty"`
}

// Running reports whether there is a trial.
func (t Trial) Running() bool { return t.Boot != "" }

// Holds reports whether an override is in force, so that the controller's configs have to wait.
func (t Trial) Holds() bool { return t.Running() && t.Override }

// Restart returns a copy of the trial that begins now and lasts for length.
func (t Trial) Restart(boot string, length time.Duration) Trial {
	return Trial{Fallback: t.Fallback, Override: t.Override, Length: length, Boot: boot, Ends: SinceBoot() + length, Deadline: time.Now().Add(length)}
}

// Left returns how long the trial has to run. The result is at most Length, so a wrong clock cannot extend the trial.
func (t Trial) Left(boot string) time.Duration {
	left := t.Ends - SinceBoot()
	if boot != t.Boot {
		left = time.Until(t.Deadline)
	}
	return min(max(left, 0), t.Length)
}

// SinceBoot returns the time since the boot, which setting the clock does not change.
func SinceBoot() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // Every kernel with nftables has this clock.
	return time.Duration(now.Nano())
}

// Request asks zedagent to publish the config that is in the same store.
type Request struct {
	// Serial is above that of every earlier request.
	Serial uint64 `json:"serial"`
	Source string `json:"source"`
	// ConfirmWithin puts the config on trial.
	ConfirmWithin time.Duration `json:"confirm_within,omitempty"`
	// Override sets [Trial.Override] in that trial.
	Override bool `json:"override,omitempty"`
	// Restored is as in [Revision]; the allocations are in the same store.
	Restored uint64 `json:"restored,omitempty"`
}

// ServiceProgress says what a service's status reflects.
type ServiceProgress struct {
	// Instance identifies the process that wrote the status.
	Instance   string `json:"instance"`
	Generation uint64 `json:"generation"`
	// Upstream has the sequence number of each other service's status that was used.
	Upstream map[string]uint64 `json:"upstream,omitempty"`
	// Unfinished says why the service has work left that no object's state shows.
	Unfinished string `json:"unfinished,omitempty"`
	// Code is the status code for Unfinished, if that reason has a specific code.
	Code string `json:"code,omitempty"`
}

// Health is a running service's report on itself.
type Health struct {
	Instance string `json:"instance"`
	PID      int    `json:"pid"`
	// Netns is the inode number of the service's network namespace. An earlier release writes none.
	Netns uint64 `json:"netns,omitempty"`
	Counts
	// Reported is the sequence number of the service's status. A status with a lower number has lost commits to damage.
	Reported uint64   `json:"reported"`
	Warnings []string `json:"warnings,omitempty"`
	// WarningCodes has the code of each warning. An earlier release writes none.
	WarningCodes []string `json:"warning_codes,omitempty"`
}

// Counts has a service's counters. They start at the boot, and continue across restarts of the service.
type Counts struct {
	Starts  uint64 `json:"starts"`
	Repairs uint64 `json:"repairs"`
	// Audits counts the completed audits. AuditFindings counts the audits that found something the other passes had missed.
	Audits        uint64 `json:"audits,omitempty"`
	AuditFindings uint64 `json:"audit_findings,omitempty"`
	// Configs counts the configs that have been carried out, and Reconciling is the total time that they took.
	Configs     uint64        `json:"configs"`
	Reconciling time.Duration `json:"reconciling"`
}

// Usage counts the addresses that are left for apps, and the packets that ACLs have dropped.
type Usage struct {
	// FreeAddresses is by the ID of a local network.
	FreeAddresses map[string]int `json:"free_addresses"`
	// Denied counts dropped packets. A back end whose counters cannot be read is left out.
	Denied map[config.Backend]uint64 `json:"denied"`
	// Drops is keyed by the name of the node's end of an app interface. An interface whose ACL has dropped nothing is left out.
	Drops map[string]ACLDrops `json:"drops,omitempty"`
}

// ACLDrops counts the packets that one interface's ACL has dropped since the interface was made.
type ACLDrops struct {
	// FromApp and ToApp were dropped by a rule, or because none matched.
	FromApp uint64 `json:"from_app,omitempty"`
	ToApp   uint64 `json:"to_app,omitempty"`
	// LimitedFromApp and LimitedToApp were over a rule's rate limit. They are not included in FromApp and ToApp.
	LimitedFromApp uint64 `json:"limited_from_app,omitempty"`
	LimitedToApp   uint64 `json:"limited_to_app,omitempty"`
}

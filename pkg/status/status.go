// Package status is what a node says about itself: the types that "holdfast status --json" prints,
// and a [Reader] that assembles them from the services' stores.
package status

import (
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// The topics of the services' status stores. Objects are keyed by ID.
const (
	Ports    pubsub.Topic[Port]       = store.PortStatus
	Networks pubsub.Topic[Network]    = store.NetworkStatus
	Apps     pubsub.Topic[App]        = store.AppStatus
	Devices  pubsub.Topic[Device]     = store.DeviceStatus
	contacts pubsub.Topic[Controller] = store.ControllerStatus
	// claims is keyed by the app's ID. A Reader returns the claims in [App.Devices].
	claims pubsub.Topic[[]Claim] = store.ClaimStatus
	// Probes has at most one value.
	Probes pubsub.Topic[Probe] = store.ProbeStatus
)

// State is how far an object is from what its config asks.
type State string

// The states.
const (
	// Online means that the object has been read back from the system as configured.
	Online State = "online"
	// Pending means that the object waits for something, which Reason names.
	Pending State = "pending"
	// Error means that the object's config is invalid, or that the system refuses it.
	Error State = "error"
	// Deleting means that the object is gone from the config, but not yet from the system.
	Deleting State = "deleting"
	// Inactive means that the config switches the object off.
	Inactive State = "inactive"
)

// Phrase completes the sentence "it is …".
func (s State) Phrase() string {
	if s == Error {
		return "in error"
	}
	return string(s)
}

// Condition is a state and its explanation.
type Condition struct {
	State State `json:"state"`
	// Code and Reason are set unless the object is online or inactive.
	Code   Code   `json:"code,omitempty"`
	Reason string `json:"reason,omitempty"`
	// Chain leads, a step at a time, from the object to the cause of Reason.
	Chain []string `json:"chain,omitempty"`
}

// Done reports whether nothing is left to do for the object.
func (c Condition) Done() bool { return c.State == Online || c.State == Inactive }

// Object is what the statuses of ports, networks, apps and devices have in common.
type Object struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	Condition
	// Stale is true if this status may be out of date, because the service that reported it is not running or is frozen.
	Stale bool `json:"stale,omitempty"`
}

// Node is the status of a whole node.
type Node struct {
	Generation uint64 `json:"generation"`
	// Converged is true when every service runs and has handled this generation, and every
	// object is online or inactive. An optional port may also be pending.
	Converged bool      `json:"converged"`
	Warnings  []string  `json:"warnings"`
	Services  []Service `json:"services"`
	Ports     []Port    `json:"ports"`
	Networks  []Network `json:"networks"`
	Apps      []App     `json:"apps"`
	Devices   []Device  `json:"devices"`
	// Source says where the config has come from, as in the history.
	Source string `json:"source,omitempty"`
	// Controller is set if the node has a controller. Override is set while a local config replaces the controller's config.
	Controller *Controller `json:"controller,omitempty"`
	Override   *Trial      `json:"override,omitempty"`
	// Trial is set while the config waits to be confirmed.
	Trial *Trial `json:"trial,omitempty"`
	// Probe is set if the config has a probe.
	Probe *Probe `json:"probe,omitempty"`
	// Pending says, a line for each cause, why the node has not converged.
	Pending []string `json:"pending,omitempty"`
	// WarningDetails and PendingDetails repeat Warnings and Pending, in the same order and with their codes.
	WarningDetails []Detail `json:"warning_details,omitempty"`
	PendingDetails []Detail `json:"pending_details,omitempty"`
	// Silenced has the warnings whose codes the config silences. They are in neither Warnings nor WarningDetails.
	Silenced []Detail `json:"silenced,omitempty"`
}

// Objects lists the ports, networks, apps and devices.
func (n Node) Objects() []Object {
	return slices.Concat(
		lists.Map(n.Ports, func(p Port) Object { return p.Object }),
		lists.Map(n.Networks, func(n Network) Object { return n.Object }),
		lists.Map(n.Apps, func(a App) Object { return a.Object }),
		lists.Map(n.Devices, func(d Device) Object { return d.Object }))
}

// Trial is a config that is replaced by an earlier one unless it is confirmed in time.
type Trial struct {
	// Fallback is the generation to which the node would return.
	Fallback    uint64 `json:"fallback"`
	SecondsLeft int    `json:"seconds_left"`
}

// Controller is the state of the node's contact with its controller. A node can converge without contact.
type Controller struct {
	URL string `json:"url"`
	// UUID is the node's UUID. It is set once the node has onboarded.
	UUID string `json:"uuid,omitempty"`
	// LastContact is when the controller last answered, in this boot.
	LastContact time.Time `json:"last_contact,omitzero"`
	// Error is why the last attempt failed.
	Error string `json:"error,omitempty"`
	// UploadError is why the last upload of device logs or flow logs failed. Such a failure does not affect configs and reports.
	UploadError string `json:"upload_error,omitempty"`
}

// Service is the status of one service.
type Service struct {
	Name    string `json:"name"`
	Running bool   `json:"running"`
	PID     int    `json:"pid,omitempty"`
	// Stale is true while the service's status does not come from its running process, or while that process is frozen.
	Stale bool `json:"stale,omitempty"`
	// Generation is that of the config which the service's status reflects.
	Generation uint64 `json:"generation"`
	// Repairs counts the times since boot that the service undid someone else's change.
	Repairs uint64 `json:"repairs"`
}

// App is the status of an app. It is online when all of its interfaces and devices are.
type App struct {
	Object
	// Netns is the path of the app's network namespace. An app on taps has none.
	Netns      string      `json:"netns,omitempty"`
	Interfaces []Interface `json:"interfaces"`
	Devices    []Claim     `json:"devices,omitempty"`
	// Container is set if the CNI plugin has asked for the app.
	Container *Container `json:"container,omitempty"`
}

// Container identifies a CNI attachment by the names that the container runtime uses.
type Container struct {
	ID        string `json:"id"`
	Interface string `json:"interface"`
	// Network is the name of the CNI config, or of the network in podman or Docker.
	Network string `json:"network"`
	// Pod and PodNamespace are set for a pod of Kubernetes. Its app is named POD.NAMESPACE.
	Pod          string `json:"pod,omitempty"`
	PodNamespace string `json:"pod_namespace,omitempty"`
}

// Interface is the status of one of an app's interfaces.
type Interface struct {
	Name string `json:"name,omitempty"`
	Condition
	// Network is the network's name.
	Network   string `json:"network"`
	NetworkID string `json:"network_id"`
	// On a switch network, IP and IP6 are the last addresses that the app was seen to use, unless the config sets them.
	IP  netip.Addr `json:"ip,omitzero"`
	IP6 netip.Addr `json:"ip6,omitzero"`
	// Learnt has all addresses that the app was seen to use on a switch network.
	Learnt []netip.Addr `json:"learnt,omitempty"`
	VLAN   uint16       `json:"vlan,omitempty"`
	MAC    config.MAC   `json:"mac,omitzero"`
	// HostInterface is the node's end of the veth pair, or the tap.
	HostInterface string `json:"host_interface,omitempty"`
	// Queues is the number of queues to open on a tap, if the config sets it.
	Queues uint16 `json:"queues,omitempty"`
}

// Code names the kind of a reason or a warning. Scripts should match the code, as the wording may
// change in any release. docs/codes.md lists all codes, and none is ever withdrawn.
type Code string

// The codes that other parts of holdfast act on.
const (
	// CodePortsRefused means that nim refuses the config of all ports.
	CodePortsRefused Code = "ports-refused"
	// CodePortsFallback marks a port that is not as configured because nim has fallen back.
	CodePortsFallback Code = "ports-fallback"
	// CodeFeedsBehind means that zedrouter has not yet applied all forwarding entries.
	CodeFeedsBehind Code = "feeds-behind"
)

// Detail is a warning, or a reason why the node has not converged, with its code.
type Detail struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
}

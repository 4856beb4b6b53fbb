// Package report builds and sends the node's info and metrics messages of the EVE device API.
package report

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/zedagent/internal/controller"
	"github.com/holdfast-edge/holdfast/zedagent/internal/restart"
)

// Node is all the data from which reports are built.
type Node struct {
	Status status.Node
	// Config and Revision are zedagent's. Fallback has the ports that nim would return to.
	Config   config.Config
	Revision store.Revision
	Fallback []config.Port
	// Origin says where Config has come from.
	Origin Origin
	// Replaced is the last fallback port config that nim was seen to use.
	Replaced Fallback
	Settings controller.Settings
	Delivery Delivery
	Versions map[string]string
	// RestartRecords and Restarts are by the app's ID, and Bonds by the port's.
	RestartRecords restart.Records
	Restarts       map[string]Restart
	Bonds          map[string]Bond
	// Boot is the time of the boot, from [BootTime].
	Boot time.Time
	// Software is holdfast's version, and Persist is the persist directory.
	Serial, Software, Persist string
}

// Origin is where a config of the ports has come from, by the name that EVE's tools know.
type Origin string

// The origins.
const (
	Controller Origin = "zedagent"
	Bootstrap  Origin = "bootstrap"
	Override   Origin = "override"
	lastResort Origin = "lastresort"
)

// Fallback is an earlier port config. It has the ports of Generation, which nim has used in place of the ports of generation For.
type Fallback struct {
	Generation, For uint64
	Ports           []config.Port
}

// Delivery says what has become of the controller's configs.
type Delivery struct {
	// Received is [controller.Push.Received] of the last config, and Processed is that of the last config that was published.
	Received, Processed time.Time
	// Refusal is why the node rejects the controller's present config as a whole.
	Refusal string
}

// Restart is a command that has taken an app down in some generation.
type Restart struct {
	Command    restart.Command
	Generation uint64
}

// builder makes the messages for one snapshot of the node.
type builder struct {
	Node
	// now is the timestamp that all messages share. It is zero while messages are compared, so that a later time is not seen as a change.
	now      *timestamppb.Timestamp
	networks map[string]config.Network
	// ports has the status of each port, by ID.
	ports map[string]status.Port
	// announced has, for each app, the generation of the last restart that has been reported.
	announced map[string]uint64
}

func newBuilder(n Node) builder {
	b := builder{Node: n, now: &timestamppb.Timestamp{}, networks: config.ByID(n.Config.Networks), ports: map[string]status.Port{}}
	for _, port := range n.Status.Ports {
		b.ports[port.ID] = port
	}
	return b
}

// timestamp is nil for the zero time.
func timestamp(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}

// bareAddresses formats addresses without their prefix lengths, as EVE does, although the API's comment shows addresses with lengths.
func bareAddresses(prefixes []netip.Prefix) []string {
	return lists.Map(prefixes, func(p netip.Prefix) string { return p.Addr().String() })
}

// isCurrent reports whether a service's status is about the present config. An older status must not be reported.
func (n Node) isCurrent(name string) bool {
	return n.Status.Generation == n.Revision.Generation && !slices.ContainsFunc(n.Status.Services, func(s status.Service) bool {
		return s.Name == name && (s.Stale || s.Generation != n.Revision.Generation)
	})
}

// errorInfo converts a condition to EVE's error. It returns nil for an object that is as configured, and a warning for a waiting object.
func (b builder) errorInfo(c status.Condition) *eveapi.ErrorInfo {
	if c.Done() || c.State == "" {
		return nil
	}
	severity := map[status.State]eveapi.Severity{status.Error: eveapi.Severity_SEVERITY_ERROR, status.Deleting: eveapi.Severity_SEVERITY_NOTICE}[c.State]
	return &eveapi.ErrorInfo{Description: validUTF8(c.Reason), Timestamp: b.now, Severity: cmp.Or(severity, eveapi.Severity_SEVERITY_WARNING)}
}

func (b builder) errorInfos(c status.Condition) []*eveapi.ErrorInfo {
	if errorInfo := b.errorInfo(c); errorInfo != nil {
		return []*eveapi.ErrorInfo{errorInfo}
	}
	return nil
}

// validUTF8 cleans text that comes from the system, as protobuf takes only UTF-8.
func validUTF8(text string) string { return string([]rune(text)) }

type address interface {
	netip.Addr | netip.Prefix | config.MAC
	fmt.Stringer
}

// texts formats addresses, and leaves out those that are zero.
func texts[T address](values ...T) []string {
	return lists.Map(lists.Filter(values, func(value T) bool { return value != *new(T) }), T.String)
}

func text[T address](value T) string { return cmp.Or(texts(value)...) }

// Package report tells a controller of the node, in the messages of the EVE device API.
package report

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/zedagent/internal/controller"
	"github.com/holdfast-edge/holdfast/zedagent/internal/restart"
)

// Node is all that reports are made of.
type Node struct {
	Status status.Node
	// Config and Revision are zedagent's. Fallback has the ports that nim would return to.
	Config   config.Config
	Revision store.Revision
	Fallback []config.Port
	// Origin is that of Config.
	Origin Origin
	// Replaced is the last fallback that the ports were seen to run on.
	Replaced Fallback
	Terms    controller.Terms
	Delivery Delivery
	Versions map[string]string
	// Runs and Restarts are by the app's ID, and Bonds by the port's.
	Runs     restart.Records
	Restarts map[string]Restart
	Bonds    map[string]Bond
	// Boot is as [BootTime] gives it.
	Boot time.Time
	// Software is holdfast's version, and Persist its directory.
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

// Fallback is the ports of one generation, which have run in place of those of another.
type Fallback struct {
	Generation, For uint64
	Ports           []config.Port
}

// Delivery says what has become of the controller's configs.
type Delivery struct {
	// Received is as [controller.Push.Received], for the last config. Processed is that of the last that was put in force.
	Received, Processed time.Time
	// Refusal is why the node takes nothing of the config that the controller has now.
	Refusal string
}

// Restart is a command that has taken an app down in some generation.
type Restart struct {
	Command    restart.Command
	Generation uint64
}

// builder makes the messages of one moment.
type builder struct {
	Node
	// now is in every message. It is zero while those are compared, so that time alone is no change.
	now      *timestamppb.Timestamp
	networks map[string]config.Network
	// ports has their statuses.
	ports map[string]status.Port
	// announced has the generation of each app's last restart of which the controller has heard.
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

// bare is how EVE gives an interface's addresses, although the API's comment has them with a prefix length.
func bare(prefixes []netip.Prefix) (list []string) {
	for _, prefix := range prefixes {
		list = append(list, prefix.Addr().String())
	}
	return list
}

// current reports whether a service's status is about the present config. Any other says nothing of it.
func (n Node) current(name string) bool {
	return n.Status.Generation == n.Revision.Generation && !slices.ContainsFunc(n.Status.Services, func(s status.Service) bool {
		return s.Name == name && (s.Stale || s.Generation != n.Revision.Generation)
	})
}

// trouble is nil for an object that is as asked. What merely waits is a warning.
func (b builder) trouble(c status.Condition) *eveapi.ErrorInfo {
	if c.Done() || c.State == "" {
		return nil
	}
	severity := map[status.State]eveapi.Severity{status.Error: eveapi.Severity_SEVERITY_ERROR, status.Deleting: eveapi.Severity_SEVERITY_NOTICE}[c.State]
	return &eveapi.ErrorInfo{Description: valid(c.Reason), Timestamp: b.now, Severity: cmp.Or(severity, eveapi.Severity_SEVERITY_WARNING)}
}

func (b builder) troubles(c status.Condition) []*eveapi.ErrorInfo {
	if trouble := b.trouble(c); trouble != nil {
		return []*eveapi.ErrorInfo{trouble}
	}
	return nil
}

// valid is for text that comes from the system, as protobuf takes only UTF-8.
func valid(text string) string { return string([]rune(text)) }

// texts leaves out what is zero.
func texts[T interface {
	netip.Addr | netip.Prefix | config.MAC
	fmt.Stringer
}](values ...T) (list []string) {
	for _, value := range values {
		if value != *new(T) {
			list = append(list, value.String())
		}
	}
	return list
}

func text[T interface {
	netip.Addr | netip.Prefix | config.MAC
	fmt.Stringer
}](value T) string {
	return cmp.Or(texts(value)...)
}

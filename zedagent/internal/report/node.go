// Package report tells a controller of the node, in the messages of the EVE device API.
package report

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/holdfast-edge/holdfast/internal/eveapi"
	"github.com/holdfast-edge/holdfast/internal/layout"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/zedagent/internal/controller"
)

// Node is all that reports are made of.
type Node struct {
	Status status.Node
	// Config and Revision are zedagent's. Fallback has the ports that nim would return to.
	Config   config.Config
	Revision layout.Revision
	Fallback []config.Port
	Terms    controller.Terms
	Versions map[string]string
	Serial   string
}

// builder makes the messages of one moment.
type builder struct {
	Node
	// now is in every message. It is zero while those are compared, so that time alone is no change.
	now      *timestamppb.Timestamp
	networks map[string]config.Network
}

func newBuilder(n Node) builder {
	return builder{n, &timestamppb.Timestamp{}, layout.ByID(n.Config.Networks)}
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

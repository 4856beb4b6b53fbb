package container

import (
	"maps"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Revise returns an attachment of held as a later revision of its request changes it. With Handover the published ports may change too.
// They are validated against the running config as a new container's would be. If they are refused, the attachment keeps its earlier ports
// and has PortsRefused.
func Revise(r Request, held map[string]Attachment, running config.Config, given ipam.Allocations) Attachment {
	id := r.AppID()
	kept := held[id].Revised(r)
	if kept.PortsRefused = ""; !kept.Handover || slices.Equal(r.Wanted.Publish, kept.Wanted.Publish) {
		return kept
	}
	changed := kept
	changed.Wanted.Publish, changed.Needs = r.Wanted.Publish, r.Needs
	if len(r.Wanted.Publish) == 0 {
		return changed
	}
	others := maps.Clone(held)
	delete(others, id)
	if refusal, refused := Accept(Without(running, held), running, given, others, []Request{changed.Request}).Refused[id]; refused {
		kept.PortsRefused = refusal.Reason
		return kept
	}
	return changed
}

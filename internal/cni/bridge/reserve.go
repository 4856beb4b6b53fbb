package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// errContainerEnding is wrapped in the error of an ADD that needs a VF or MAC which a dying container still has.
var errContainerEnding = errors.New("that container is ending")

// reserve stores a new attachment's record, unless another attachment has its VF or its VF's MAC.
func (s *snapshot) reserve(ctx context.Context, r record) error {
	return s.records.editor.Edit(ctx, func(p *pubsub.Publisher, b *pubsub.Batch) error {
		if recordTopic.Put(b, r.Nonce, r); r.VF.PCI == "" {
			return nil
		}
		stored, _ := recordTopic.Published(p)
		others := maps.Clone(s.known)
		maps.Copy(others, stored)
		for _, other := range store.Sorted(others) {
			if err := s.conflict(r, other); err != nil {
				return err
			}
		}
		if !r.VF.Userspace && r.VF.Name == "" {
			return call.TryLaterf("deviceID: the interface of VF %s is not on the node; another program has it", r.VF.PCI)
		}
		return nil
	})
}

func (s *snapshot) conflict(r, other record) (err error) {
	switch {
	case other.Detached:
		return nil
	case other.VF.PCI == r.VF.PCI:
		err = call.TryLaterf("deviceID: container %s has VF %s", other.Container, r.VF.PCI)
	case other.VF.RequestedMAC == r.VF.RequestedMAC && r.VF.RequestedMAC != config.MAC{}:
		err = call.TryLaterf("container %s has MAC %s on VF %s", other.Container, r.VF.RequestedMAC, other.VF.PCI)
	default:
		return nil
	}
	if _, known := s.known[other.Nonce]; other.Namespace.GoneFrom(other.Netns) || known && s.isDead(other) {
		return fmt.Errorf("%w; %w", err, errContainerEnding)
	}
	return err
}

// checkVFIsFree fails if the node's own config needs a VF, or if devicemgr is still changing its card. Call it after
// [snapshot.reserve], for the reason that [container.Functions] gives.
func (s *snapshot) checkVFIsFree(r record) error {
	pf, index := s.root.Function(r.VF.PCI).Parent()
	view := store.NewClaimView(s.dirs.SharedState(store.Zedagent))
	if err := cmp.Or(view.Update().Err(), pubsub.NewSubscriber(s.dirs.Status(store.Nim)).Update().Err()); err != nil {
		return call.TryLaterf("deviceID: cannot tell whether the node needs VF %s: %v", r.VF.PCI, err)
	}
	c, now := view.Config(), status.NewReader(s.dirs.Persist, s.dirs.Runtime).Read()
	if port, used := first(now.Ports, func(p status.Port) bool { return !p.Stale && r.VF.Name != "" && p.Interface == r.VF.Name }); used {
		return call.Invalidf("deviceID: VF %s carries port %q", r.VF.PCI, port.Name)
	}
	device, managed := first(c.Devices, func(d config.Device) bool { return d.PCI == pf.PCI })
	if !managed {
		return nil
	}
	for _, app := range c.Apps {
		if !app.Inactive && slices.ContainsFunc(app.Devices, func(claim config.Claim) bool { return claim.Device == device.ID && int(claim.VF) == index }) {
			return call.Invalidf("deviceID: the node's config gives VF %s to app %q", r.VF.PCI, app.Name)
		}
	}
	manager, _ := first(now.Services, func(s status.Service) bool { return s.Name == store.Devicemgr })
	switch card, reported := first(now.Devices, func(d status.Device) bool { return d.ID == device.ID }); {
	case !manager.Running:
	case !reported || card.Stale:
		return call.TryLaterf("deviceID: devicemgr has not reported on device %q", device.Name)
	case card.State != status.Online:
		return call.TryLaterf("deviceID: device %q is %s: %s", device.Name, card.State.Phrase(), card.Reason)
	}
	return nil
}

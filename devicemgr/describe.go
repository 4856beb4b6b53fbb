package devicemgr

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/holdfast-edge/holdfast/devicemgr/internal/expected"
	"github.com/holdfast-edge/holdfast/devicemgr/internal/inventory"
	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// describe returns the status of each device and card, by ID. vfs has the managed cards' VFs with their holders.
func (m *manager) describe(wanted map[string]target, vfs map[string][]status.VF, report *reconcile.Report) map[string]status.Device {
	statuses, unmanaged := map[string]status.Device{}, maps.Clone(m.cards)
	for pci := range wanted {
		delete(unmanaged, pci)
	}
	for pci, s := range m.driver.states {
		if s.VFs = vfs[pci]; s.target.restoring {
			condition := status.Condition{State: status.Deleting, Code: "deleting", Reason: cmp.Or(m.condition(s, report).Reason, "it is being given back")}
			statuses[s.target.ID] = status.Device{Object: status.Object{ID: s.target.ID, Name: s.target.Name, Condition: condition}, Inventory: s.Inventory}
			delete(unmanaged, pci)
		}
	}
	for pci, t := range wanted {
		d := status.Device{Object: status.Object{ID: t.ID, Name: t.Name}, ExtraInfo: new(expected.ExtraInfo(t.Device)), Resource: t.Resource}
		if s, managed := m.driver.states[pci]; managed {
			d.Condition, d.Inventory, d.Differences = m.condition(s, report), s.Inventory, differences(s.steps())
			d.VFs = vfs[pci]
			found := s.record.originalTarget(pci)
			d.AsFound = status.AsFound{Driver: found.Driver, NumVFs: found.VFs, Mode: found.Mode}
		} else {
			d.Inventory = inventory.Read(m.driver.root, pci)
			d.Condition = absentOrReplacedCardCondition(d.Inventory, m.driver.records.all()[pci], unmanaged)
		}
		statuses[t.ID] = d
	}
	for _, problem := range m.accepted.Problems {
		if problem.Kind == config.KindDevice {
			d, runs := statuses[problem.ID]
			d.Object = service.Refused(problem, runs && d.ExtraInfo != nil)
			statuses[problem.ID] = d
		}
	}
	for pci, card := range unmanaged {
		id := pci
		if _, taken := statuses[id]; taken {
			id = "card " + pci
		}
		statuses[id] = status.Device{Object: status.Object{ID: id, Name: id, Condition: status.Condition{State: status.Inactive}}, Inventory: card}
	}
	return statuses
}

// absentOrReplacedCardCondition is the condition of a device whose card is not at its PCI address.
func absentOrReplacedCardCondition(present status.Inventory, record cardRecord, unmanaged map[string]status.Inventory) status.Condition {
	hint := ""
	for _, other := range store.Sorted(unmanaged) {
		if other.Card == record.Card {
			hint = fmt.Sprintf("; a card like it is at %s, so change pci if it has moved", other.PCI)
		}
	}
	if present.Card == "" {
		return service.Pending("card-absent", "there is no card at %s%s", present.PCI, hint)
	}
	return service.Failed("card-replaced", "the card at %s is %s, not the %s that was there, and is left alone%s; to use it, give the device a new id", present.PCI, present.Card, record.Card, hint)
}

func (m *manager) condition(s cardState, report *reconcile.Report) status.Condition {
	if running, busy := m.driver.runningOn(s.PCI); busy && time.Since(running.since) > stepHangTimeout {
		return service.Failed("device-hung", "%s, and the change has hung for over %v", running.difference, stepHangTimeout)
	} else if busy {
		return service.Pending("device-changing", "%s; that is being changed", running.difference)
	}
	steps, err := s.steps(), report.Explain(s.PCI).Cause.Err
	_, waits := errors.AsType[waitError](err)
	switch {
	case len(steps) == 0 && len(report.Unsettled[s.PCI]) == 0:
		return service.Online
	case waits:
		return service.Pending("device-blocked", "%v", err)
	case err != nil:
		return service.Failed("device-failed", "%v", err)
	case len(steps) > 0:
		return service.Pending("device-changing", "%s", steps[0].difference)
	}
	return service.Pending("device-changing", "it is being read back")
}

// describeClaims returns each app's virtual functions, by the app's ID.
func (m *manager) describeClaims(devices map[string]status.Device) map[string][]status.Claim {
	claims, configs := map[string][]status.Claim{}, config.ByID(m.accepted.Running.Devices)
	for _, app := range m.accepted.Running.Apps {
		for _, c := range app.Devices {
			d, exists := devices[c.Device]
			s := status.Claim{Device: cmp.Or(d.Name, c.Device), VF: int(c.VF)}
			seen, managed := m.driver.states[configs[c.Device].PCI]
			switch {
			case app.Inactive:
				s.State = status.Inactive
			case !exists || configs[c.Device].ID == "":
				s.Condition = service.Pending("vf-absent", "the device is missing from the config")
			case managed && seen.readyFor(int(c.VF)):
				m.describeClaim(&s, seen, app.ID)
			case d.Done():
				s.Condition = service.Pending("vf-absent", "the device has no such VF")
			default:
				s.Condition = service.Pending("device-not-online", "the device is %s: %s", d.State.Phrase(), d.Reason)
			}
			claims[app.ID] = append(claims[app.ID], s)
		}
	}
	return claims
}

// readyFor reports whether nothing is left to do to a VF, or to the card as a whole.
func (s cardState) readyFor(index int) bool {
	if index >= len(s.VFs) {
		return false
	}
	_, differs := s.nextVFStep(s.VFs[index])
	s.VFs = nil
	return !differs && len(s.steps()) == 0
}

func (m *manager) describeClaim(c *status.Claim, s cardState, app string) {
	vf, claim := s.VFs[c.VF], s.target.assignments[c.VF]
	link, hasNamespace := s.inApps[c.VF]
	switch pod, inPod := s.inPods[vf.PCI]; {
	case s.usedOutsideConfig(vf) && inPod:
		c.Condition = service.Pending("vf-in-use", "%s holds it", pod.Holder())
		return
	case s.usedOutsideConfig(vf) && s.inContainers[vf.PCI] != "":
		c.Condition = service.Pending("vf-in-use", "container %s holds it", s.inContainers[vf.PCI])
		return
	case s.usedOutsideConfig(vf) || s.record.Functions[c.VF].App != app:
		c.Condition = service.Pending("vf-in-use", "another program holds it")
		return
	case s.hasNetdev(vf) && claim.namespace == "":
		c.Condition = service.Failed("vf-wrong-driver", "it is on driver %s, and a VM needs vf_driver: %s", vf.Driver, config.VFIO)
		return
	case s.hasNetdev(vf) && !hasNamespace:
		c.Condition = service.Pending("namespace-absent", "the app has no namespace yet")
		return
	}
	if c.Condition, c.Function, c.MAC, c.VLAN = service.Online, vf.Function, vf.MAC, vf.VLAN; link != nil {
		c.Interface, c.MAC = link.Name, link.MAC
	}
	if s.job.Token != "" {
		c.TokenFile = cmp.Or(s.target.TokenFile, m.driver.ownTokenPath())
	}
}

package bridge

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/holdfast-edge/holdfast/internal/attach"
	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// This file has what is different for a VF of a card in legacy mode. The card's own switch carries the VF's traffic, so the
// attachment has no representor, no bridge and no OVSDB.

// isLegacy reports whether the call is about VFs in legacy mode. A config that asks for anything of OVS never is, so that a
// card which is not yet in switchdev mode cannot connect a container past its bridge.
func (m *Mode) isLegacy() bool {
	switch {
	case m.Bridge != "" || m.database == "" || hasOVSType(m.Call) || len(m.Trunk) > 0 || m.PortNumber != 0 || m.InterfaceType != "":
		return false
	case m.DeviceID != "":
		return m.node.root.Function(m.DeviceID).Representor() == ""
	}
	// GC and STATUS lack a deviceID that the runtime gives as a capability.
	path, local := strings.CutPrefix(string(m.database), "unix:")
	_, err := os.Stat(path)
	return local && errors.Is(err, fs.ErrNotExist)
}

// hasDeviceCapability reports whether the config leaves deviceID to the runtime.
func (m *Mode) hasDeviceCapability() bool {
	var capabilities map[string]bool
	_ = json.Unmarshal(m.Keys["capabilities"], &capabilities)
	return capabilities["deviceID"]
}

// vlanTag is the VLAN and the 802.1p priority that a card gives a VF's frames. VLAN 0 is untagged.
type vlanTag struct {
	ID  int `json:"id"`
	QoS int `json:"qos,omitempty"`
}

// vlanOnPF returns a function that sets a VF's tag through its PF, and the VF's current tag.
func (s *snapshot) vlanOnPF(pci string) (set func(vlanTag) error, tag vlanTag) {
	uplink, info, err := s.infoOnPF(pci)
	return func(tag vlanTag) error {
		if err != nil {
			return err
		}
		if err := netlink.LinkSetVfVlanQos(uplink, info.ID, tag.ID, tag.QoS); err != nil {
			return fmt.Errorf("set VLAN %d for VF %s through %s: %w", tag.ID, pci, uplink.Attrs().Name, err)
		}
		return nil
	}, vlanTag{info.Vlan, info.Qos}
}

// inspectLegacyVF completes the record of a VF in legacy mode.
func (m *Mode) inspectLegacyVF(s *snapshot, r *record) error {
	pf, _ := s.root.Function(r.VF.PCI).Parent()
	if uplink := s.links.ByName[pf.Uplink()]; uplink != nil && !uplink.Up {
		return call.TryLaterf("deviceID: interface %s is down, and VF %s with it; bring it up", uplink.Name, r.VF.PCI)
	}
	if m.VLAN == nil {
		return nil
	} else if *m.VLAN >= maxVLAN {
		return call.Invalidf("vlan %d is past %d, the last that a card gives a VF", *m.VLAN, maxVLAN-1)
	}
	_, r.VF.OriginalVLAN = s.vlanOnPF(r.VF.PCI)
	if r.VF.VLAN = (&vlanTag{ID: int(*m.VLAN)}); *m.VLAN != 0 {
		r.VF.VLAN.QoS = r.VF.OriginalVLAN.QoS
	}
	return nil
}

// connectLegacy gives a VF its VLAN, and then moves it into the container.
func (m *Mode) connectLegacy(s *snapshot, r record) (*kernel.Link, error) {
	if set, tag := s.vlanOnPF(r.VF.PCI); r.VF.VLAN != nil && tag != *r.VF.VLAN {
		if err := set(*r.VF.VLAN); err != nil {
			return nil, err
		}
	}
	inner, err := s.connectVF(r, m.MTU, false)
	// DHCP and the announcement of an address need a carrier. The cable may be out, which is no reason to fail.
	for began := time.Now(); err == nil && r.IPAM.Exists() && !inner.Running && time.Since(began) < m.portTimeout; {
		time.Sleep(10 * time.Millisecond)
		err = attach.InNamespace(r.Netns, func(conn *kernel.Conn, _ kernel.Links) (err error) {
			inner, err = conn.Link(inner.Index)
			return err
		})
	}
	return inner, err
}

// restoreVLAN gives a VF its earlier tag back, unless something else has changed the tag since the ADD.
func (s *snapshot) restoreVLAN(vf vfRecord) error {
	if vf.VLAN == nil {
		return nil
	}
	if set, tag := s.vlanOnPF(vf.PCI); tag == *vf.VLAN && tag != vf.OriginalVLAN {
		return set(vf.OriginalVLAN)
	}
	return nil
}

func (m *Mode) checkLegacy(ctx context.Context, s *snapshot) error {
	r, known := lists.Find(s.matching(m.isOwn), m.isAttached)
	if !known {
		return m.errUnknown()
	}
	driver := s.root.Function(r.VF.PCI).Driver()
	switch _, tag := s.vlanOnPF(r.VF.PCI); {
	case r.VF.PCI != cmp.Or(m.DeviceID, r.VF.PCI):
		return call.CheckFailedf("the container has VF %s, not %s", r.VF.PCI, m.DeviceID)
	case driver == "" || config.HasNetdev(driver) == r.VF.Userspace:
		return call.CheckFailedf("VF %s is gone, or has lost its driver", r.VF.PCI)
	case m.VLAN != nil && uint(tag.ID) != *m.VLAN:
		return call.CheckFailedf("VF %s has VLAN %d, not %d", r.VF.PCI, tag.ID, *m.VLAN)
	case r.VF.Userspace:
		return nil
	}
	return m.checkContainerAndIPAM(ctx)
}

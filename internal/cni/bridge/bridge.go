// Package bridge attaches containers to another program's Open vSwitch bridge. It accepts ovs-cni's config, and needs no
// running service. With a config that names no bridge, it also gives containers the VFs of cards in legacy mode.
//
// Each attachment is recorded before any part of it exists, so a later call can undo it after a crash or a reboot.
package bridge

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"

	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/cni/ipamplugin"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/internal/sys/ovsdb"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// vfReturnTimeout is how long the kernel may take to return a VF from a namespace that is being destroyed.
const vfReturnTimeout = 5 * time.Second

var errNoBridge = call.Invalidf("the config needs network, for one of holdfast's, or bridge, for one of Open vSwitch")

// Mode handles a CNI call whose config is in ovs-cni's format.
type Mode struct {
	*call.Call
	settings
	ipam ipamplugin.Plugin
	node *node
	// legacy is true of a call about VFs in legacy mode, which needs no OVS.
	legacy bool
}

// New returns the Mode for a call. It reads the config keys that only this mode has.
func New(c *call.Call) *Mode {
	m := &Mode{Call: c, settings: readSettings(c)}
	if m.IPAM.Type != "" {
		m.ipam = ipamplugin.Plugin{Config: c.Keys, Args: c.Args, Path: c.Path}
	}
	m.node = newNode(c.Dirs, cmp.Or(os.Getenv("HOLDFAST_SYSFS"), "/sys"))
	m.node.database, m.node.pluginPath, m.node.callIPAM, m.node.subject = m.database, c.Path, m.ipam.Storable(), new(c.Key())
	if m.legacy = m.isLegacy(); m.legacy {
		m.node.database = ""
	}
	return m
}

// withAttachmentLock runs work on a fresh snapshot, under the lock of the call's attachment. If dead containers have left
// anything behind, it cleans that up first.
func (m *Mode) withAttachmentLock(ctx context.Context, work func(*snapshot) error) error {
	for swept := false; ; swept = true {
		sweepFirst := false
		err := call.Locked(ctx, m.node.dirs, m.Key().AppID(), ownLockTimeout, func() error {
			s, err := m.node.takeSnapshot(ctx)
			if sweepFirst = err == nil && !swept && s.needsSweep(); err != nil || sweepFirst {
				return err
			}
			return work(s)
		})
		if !sweepFirst {
			return err
		}
		call.Warn(m.node.sweep(ctx))
	}
}

func (m *Mode) isOwn(r record) bool { return r.Key == m.Key() && cmp.Or(r.Network, m.Name) == m.Name }

// Add attaches the container. It stores the attachment's record first, and undoes the attachment if any step fails.
func (m *Mode) Add(ctx context.Context) (result *types100.Result, err error) {
	origin, err := m.Begin()
	if err != nil {
		return nil, err
	}
	if m.Bridge == "" && m.DeviceID == "" {
		return nil, errNoBridge
	}
	m.node.willWrite = true
	for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		err = m.withAttachmentLock(ctx, func(s *snapshot) (err error) {
			// Release what ovs-cni has left for this attachment. A runtime that reuses container IDs may send no DEL after a reboot.
			if s.databaseErr == nil && !m.legacy && m.hasInherited() {
				call.Warn(m.delInherited(ctx, s))
			}
			result, err = m.add(ctx, s, origin)
			return err
		})
		if !errors.Is(err, errContainerEnding) || time.Since(began) > vfReturnTimeout {
			return result, err
		}
	}
}

func (m *Mode) add(ctx context.Context, s *snapshot, origin container.Origin) (*types100.Result, error) {
	// As in ovs-cni, a MAC in CNI_ARGS overrides the config's, although the CNI conventions say the opposite.
	asked := cmp.Or(m.Arg("MAC"), string(m.Args.CNI.MAC), m.CapabilityMAC())
	if m.legacy {
		asked = cmp.Or(asked, string(m.LegacyMAC))
	}
	mac, err := m.MAC(asked)
	if err = cmp.Or(err, s.databaseErr); err != nil {
		return nil, err
	}
	if earlier := s.matching(func(r record) bool { return r.Key == m.Key() && !r.Detached }); len(earlier) > 0 {
		return nil, call.Errorf(types.ErrInvalidEnvironmentVariables, "CNI_IFNAME: container %s already has an interface %s; a DEL comes first", m.ContainerID, m.IfName)
	}
	r := record{Origin: origin, Database: m.database, Link: reserved.ContainerLink(origin.Nonce), IPAM: m.node.callIPAM}
	if m.DeviceID != "" {
		if err := m.inspectVF(s, &r, mac); err != nil {
			return nil, err
		}
	}
	if r.VF.Userspace {
		r.IPAM = ipamplugin.Plugin{}
	}
	bridge, err := m.chooseBridge(ctx, s)
	if err == nil {
		_, err = r.IPAM.Find()
	}
	if err == nil {
		err = s.reserve(ctx, r)
	}
	if err != nil {
		return nil, err
	}
	if r.VF.PCI != "" {
		if err = cmp.Or(s.checkVFIsFree(r), m.checkVFIsNoOtherPods(s, r.VF.PCI)); err == nil && !m.legacy {
			err = s.freeRepresentor(ctx, r)
		}
		if err != nil {
			return nil, errors.Join(err, s.deleteRecord(ctx, r))
		}
	}
	result, err := m.attach(ctx, s, &r, bridge, mac)
	if err != nil {
		if s, snapshotErr := m.node.takeSnapshot(ctx); snapshotErr == nil {
			call.Warn(s.release(ctx, r))
		}
	}
	return result, err
}

// chooseBridge returns the bridge for a new attachment. A VF in legacy mode has none.
func (m *Mode) chooseBridge(ctx context.Context, s *snapshot) (ovsdb.Bridge, error) {
	switch {
	case m.legacy:
		return ovsdb.Bridge{}, nil
	case m.Bridge == "":
		return s.bridgeOfVF(ctx, m.DeviceID)
	}
	return findBridge(s.bridges, m.Bridge)
}

// Del finds the attachment by its record, by the tags on its port and link, or by what ovs-cni has left, and releases it.
func (m *Mode) Del(ctx context.Context) error {
	if m.database == "" {
		return nil // The config names no usable OVSDB, so no ADD can have succeeded with it.
	}
	return m.withAttachmentLock(ctx, func(s *snapshot) (err error) {
		own := s.matching(m.isOwn)
		if slices.ContainsFunc(own, func(r record) bool { return !r.Detached && r.Outlives(m.Netns) }) {
			return nil
		}
		for _, r := range own {
			err = errors.Join(err, s.release(ctx, r))
		}
		if len(own) > 0 && (own[0].Database != "" || own[0].isLegacy()) {
			return err
		}
		if !m.legacy && len(s.matching(func(r record) bool { return r.Key == m.Key() && !m.isOwn(r) })) == 0 {
			err = errors.Join(err, s.databaseErr, m.delInherited(ctx, s))
		}
		if _, missing := m.ipam.Find(); missing != nil || m.Invalid != nil {
			return err
		}
		// ADD takes an address only after it has made the port. There is no port, so a failed release is only a warning.
		call.Warn(m.ipam.Release(ctx, container.Origin{Key: m.Key(), Netns: m.Netns}))
		return err
	})
}

// Check compares an attachment with its config. It also works for the ports that ovs-cni has made.
func (m *Mode) Check(ctx context.Context) error {
	if m.Invalid != nil {
		return m.Invalid
	}
	return m.withAttachmentLock(ctx, func(s *snapshot) error {
		if m.legacy {
			return m.checkLegacy(ctx, s)
		} else if s.databaseErr != nil {
			return s.databaseErr
		}
		r, known := lists.Find(s.matching(m.isOwn), m.isAttached)
		port, exists := lists.Find(s.ports, func(p ovsdb.Port) bool { return known && nonceOf(p) == r.Nonce })
		if !known {
			var err error
			if port, exists, err = s.inheritedPort(ctx, m.Netns, m.IfName); err != nil {
				return err
			} else if !exists {
				return m.errUnknown()
			}
		} else if !exists {
			return call.CheckFailedf("port %s is missing from Open vSwitch", r.Link)
		}
		if err := m.checkPort(ctx, port); err != nil || r.VF.Userspace || !known && !config.HasNetdev(s.root.Function(m.DeviceID).Driver()) {
			return err
		}
		return m.checkContainerAndIPAM(ctx)
	})
}

// isAttached reports whether an attachment has its interface in the call's namespace.
func (m *Mode) isAttached(r record) bool { return !r.Detached && !r.Namespace.GoneFrom(m.Netns) }

func (m *Mode) errUnknown() error {
	return call.Errorf(types.ErrUnknownContainer, "container %s has no interface %s from %q in %s", m.ContainerID, m.IfName, m.Name, m.Netns)
}

func (m *Mode) checkContainerAndIPAM(ctx context.Context) error {
	_, err := m.ipam.Run(ctx, "CHECK", container.Origin{Key: m.Key(), Netns: m.Netns})
	return cmp.Or(m.CheckContainer(), err)
}

func (m *Mode) checkPort(ctx context.Context, port ovsdb.Port) error {
	vlans, vlansErr := readVLANs(ctx, m.database, port.UUID)
	bridge, bridgeErr := bridgeOf(ctx, m.database, port)
	switch row, err := readInterface(ctx, m.database, port.Name); {
	case cmp.Or(err, vlansErr, bridgeErr) != nil:
		return cmp.Or(err, vlansErr, bridgeErr)
	case m.Bridge != "" && bridge.Name != m.Bridge:
		return call.CheckFailedf("port %s is on bridge %s, not %s", port.Name, bridge.Name, m.Bridge)
	case !vlans.Equal(m.vlans()):
		return call.CheckFailedf("port %s has tag %v and trunks %.20v, which are not the config's", port.Name, vlans.Tag, vlans.Trunks)
	case len(row.Error) > 0:
		return call.CheckFailedf("port %s does not work in Open vSwitch: %s", port.Name, row.Error.Only())
	}
	return nil
}

// GC releases the attachments of dead containers. If the runtime has sent a list of valid attachments,
// GC also releases the attachments that are not in the list.
func (m *Mode) GC(ctx context.Context) error {
	valid, err := m.ValidAttachments()
	if err = cmp.Or(m.Invalid, err); err != nil {
		return err
	}
	call.Warn(m.node.sweep(ctx))
	m.node.subject = nil
	s, err := m.node.takeSnapshot(ctx)
	if err != nil {
		return err
	}
	err = errors.Join(s.databaseErr, s.releaseWhere(ctx, ownLockTimeout, func(s *snapshot, r record) bool {
		return r.Network == m.Name && (valid != nil && !valid[r.Key] || s.isDead(r))
	}))
	if valid == nil || s.databaseErr != nil {
		return err
	}
	if !m.legacy {
		err = errors.Join(err, m.gcInherited(ctx, s, valid))
	}
	_, ipamErr := m.ipam.Run(ctx, "GC", container.Origin{})
	m.ipam.RemoveOwnerless()
	return errors.Join(err, ipamErr)
}

// Status checks that OVSDB, the bridge and the IPAM plugin are available.
func (m *Mode) Status(ctx context.Context) error {
	if m.Invalid != nil {
		return m.Invalid
	}
	call.Warn(m.node.sweep(ctx))
	var bridges []ovsdb.Bridge
	var err error
	if !m.legacy {
		err = transact(ctx, m.database, ovsdb.Select("Bridge", &bridges, bridgeColumns))
	}
	if err == nil && m.Bridge != "" {
		_, err = findBridge(bridges, m.Bridge)
		err = cmp.Or(err, checkVswitchd(ctx, m.database, m.Bridge))
	} else if err == nil && m.DeviceID == "" && !m.hasDeviceCapability() {
		err = errNoBridge
	}
	if err == nil {
		_, err = m.ipam.Run(ctx, "STATUS", container.Origin{})
	}
	if cause, coded := errors.AsType[*types.Error](err); err == nil || coded && cause.Code == types.ErrLimitedConnectivity {
		return err
	}
	return call.Errorf(types.ErrPluginNotAvailable, "%v", err)
}

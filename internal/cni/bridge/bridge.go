// Package bridge attaches containers to another program's Open vSwitch bridge, by ovs-cni's config.
// It needs no running service.
package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"

	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/container"
	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// leavingPatience is for the kernel to hand back the VF of a namespace that has ended.
const leavingPatience = 5 * time.Second

var errNoBridge = call.Invalidf("the config needs network, for one of holdfast's, or bridge, for one of Open vSwitch")

// Mode answers a call whose config is ovs-cni's.
type Mode struct {
	*call.Call
	settings
	node *node
}

// New reads the rest of the config.
func New(c *call.Call) *Mode {
	s := readSettings(c)
	m := &Mode{c, s, newNode(c.Dirs, cmp.Or(os.Getenv("HOLDFAST_SYSFS"), "/sys"), s.database, c.Path)}
	m.node.current = m.ipam().lasting()
	return m
}

// warn is for what must not fail a call. Runtimes log it.
func warn(err error) {
	if err != nil {
		fmt.Fprintf(os.Stderr, "holdfast: %q\n", err.Error())
	}
}

func (m *Mode) ipam() delegate {
	if m.IPAM.Type == "" {
		return delegate{}
	}
	return delegate{Config: m.Keys, Args: m.CmdArgs.Args, Path: m.Path}
}

// own runs work under the lock of the call's attachment, after a sweep.
func (m *Mode) own(ctx context.Context, work func(*survey) error) error {
	warn(m.node.sweep(ctx))
	return m.node.locked(ctx, m.Key().AppID(), callPatience, func() error {
		s, err := m.node.survey(ctx)
		if err != nil {
			return err
		}
		return work(s)
	})
}

func (m *Mode) isOwn(r record) bool { return r.Key == m.Key() && cmp.Or(r.Network, m.Name) == m.Name }

// Add stores the record first, and releases it if anything fails.
func (m *Mode) Add(ctx context.Context) (result *types100.Result, err error) {
	origin, err := m.Begin()
	if err != nil {
		return nil, err
	}
	if m.Bridge == "" && m.DeviceID == "" {
		return nil, errNoBridge
	}
	for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		err = m.own(ctx, func(s *survey) (err error) {
			// A runtime that keeps its containers' IDs may send no DEL after a reboot.
			if s.unanswered == nil && m.hasInherited() {
				warn(m.delInherited(ctx, s))
			}
			result, err = m.add(ctx, s, origin)
			return err
		})
		if !errors.Is(err, errLeaving) || time.Since(began) > leavingPatience {
			return result, err
		}
	}
}

func (m *Mode) add(ctx context.Context, s *survey, origin container.Origin) (*types100.Result, error) {
	mac, err := m.MAC()
	if err = cmp.Or(err, s.unanswered); err != nil {
		return nil, err
	}
	if earlier := s.matching(func(r record) bool { return r.Key == m.Key() && !r.Detached }); len(earlier) > 0 {
		return nil, call.Errorf(types.ErrInvalidEnvironmentVariables, "CNI_IFNAME: container %s already has an interface %s; a DEL comes first", m.ContainerID, m.IfName)
	}
	r := record{Origin: origin, Database: m.database, Link: "hfc" + strings.ToLower(origin.Nonce[:12]), IPAM: m.ipam().lasting()}
	if m.DeviceID != "" {
		if err := s.inspectVF(&r, m.DeviceID, mac); err != nil {
			return nil, err
		}
	}
	if r.VF.Userspace {
		r.IPAM = delegate{}
	}
	bridge, err := s.bridge(m.Bridge)
	if m.Bridge == "" {
		bridge, err = s.bridgeOfVF(ctx, m.DeviceID)
	}
	if err == nil {
		err = r.IPAM.installed(m.Path)
	}
	if err == nil {
		err = s.claim(ctx, r)
	}
	if err != nil {
		return nil, err
	}
	if r.VF.PCI != "" {
		if err = s.unclaimed(r); err == nil {
			err = s.yield(ctx, r)
		}
		if err != nil {
			return nil, errors.Join(err, s.drop(ctx, r))
		}
	}
	result, err := m.attach(ctx, s, &r, bridge, mac)
	if err != nil {
		if s, surveyErr := m.node.survey(ctx); surveyErr == nil {
			warn(s.release(ctx, r))
		}
	}
	return result, err
}

// attach makes the port before the VF moves or an address is taken, as its mark stands in for a lost record.
func (m *Mode) attach(ctx context.Context, s *survey, undo *record, bridge bridgeRow, mac config.MAC) (_ *types100.Result, err error) {
	r, isVF := *undo, undo.VF.PCI != ""
	undo.IPAM = delegate{}
	if !isVF {
		err = addVeth(r, mac, int(m.MTU))
	}
	if err == nil {
		err = addPort(ctx, m.settings, bridge.Name, r, r.mark(m.Arg("K8S_POD_UID")))
	}
	if err == nil && isVF {
		err = s.handOver(r, int(m.MTU))
	}
	if err == nil && !r.VF.Userspace {
		err = raise(r, bridge.Datapath == "netdev")
	}
	if err == nil {
		err = awaitPort(ctx, m.settings, r.Link, r.IPAM.exists())
	}
	given, derived := &types100.Result{}, config.MAC{}
	if err == nil && r.IPAM.exists() {
		// A plugin that refuses a config refuses its DEL too, which must not keep the record for good.
		if given, err = m.ipam().reserve(ctx, r.Origin, m.Path); err == nil {
			undo.IPAM = r.IPAM
		} else {
			warn(r.IPAM.release(ctx, r.Origin, m.Path))
		}
	}
	if err != nil {
		return nil, err
	}
	if !isVF && mac == (config.MAC{}) {
		derived = macFor(given.IPs)
	}
	inner := &kernel.Link{MAC: cmp.Or(mac, r.VF.OnPF)}
	if !r.VF.Userspace {
		if inner, err = configure(r, given, derived); err != nil {
			return nil, err
		}
	}
	result := m.Result(types100.Interface{Name: r.Link}, types100.Interface{Mac: inner.MAC.String(), Mtu: inner.MTU, PciID: r.VF.PCI})
	if result.IPs, result.Routes, result.DNS = given.IPs, given.Routes, m.DNS; m.DNS.IsEmpty() {
		result.DNS = given.DNS
	}
	return result, nil
}

// Del goes by the record, the marks, or what ovs-cni has left.
func (m *Mode) Del(ctx context.Context) error {
	if m.database == "" {
		return nil // No ADD has worked with such a config.
	}
	return m.own(ctx, func(s *survey) (err error) {
		own := s.matching(m.isOwn)
		if slices.ContainsFunc(own, func(r record) bool { return !r.Detached && r.Outlives(m.Netns) }) {
			return nil
		}
		for _, r := range own {
			err = errors.Join(err, s.release(ctx, r))
		}
		if len(own) > 0 && own[0].Database != "" {
			return err
		}
		if len(s.matching(func(r record) bool { return r.Key == m.Key() && !m.isOwn(r) })) == 0 {
			err = errors.Join(err, s.unanswered, m.delInherited(ctx, s))
		}
		if m.ipam().installed(m.Path) != nil || m.Invalid != nil {
			return err
		}
		// No address is taken before its port is made, so none is to be expected here.
		warn(m.ipam().release(ctx, container.Origin{Key: m.Key(), Netns: m.Netns}, m.Path))
		return err
	})
}

// Check also knows the ports that ovs-cni has made.
func (m *Mode) Check(ctx context.Context) error {
	if m.Invalid != nil {
		return m.Invalid
	}
	return m.own(ctx, func(s *survey) error {
		if s.unanswered != nil {
			return s.unanswered
		}
		r, known := first(s.matching(m.isOwn), func(r record) bool { return !r.Detached && !r.Namespace.Left(m.Netns) })
		port, exists := first(s.ports, func(p portRow) bool { return known && p.nonce() == r.Nonce })
		if !known {
			if port, exists = s.inheritedPort(m.Netns, m.IfName); !exists {
				return call.Errorf(types.ErrUnknownContainer, "container %s has no interface %s from %q in %s", m.ContainerID, m.IfName, m.Name, m.Netns)
			}
		} else if !exists {
			return call.Differs("port %s is missing from Open vSwitch", r.Link)
		}
		if err := m.checkPort(ctx, s, port); err != nil || r.VF.Userspace || !known && !config.HasNetdev(s.root.Function(m.DeviceID).Driver()) {
			return err
		}
		_, err := m.ipam().run(ctx, "CHECK", container.Origin{Key: m.Key(), Netns: m.Netns}, m.Path)
		return cmp.Or(m.CheckInside(), err)
	})
}

func (m *Mode) checkPort(ctx context.Context, s *survey, port portRow) error {
	vlans, vlansErr := readVLANs(ctx, m.database, port.UUID)
	switch row, err := readInterface(ctx, m.database, port.Name); {
	case err != nil || vlansErr != nil:
		return cmp.Or(err, vlansErr)
	case m.Bridge != "" && s.bridgeOf(port).Name != m.Bridge:
		return call.Differs("port %s is on bridge %s, not %s", port.Name, s.bridgeOf(port).Name, m.Bridge)
	case !vlans.equal(m.vlans()):
		return call.Differs("port %s has tag %v and trunks %.20v, which are not the config's", port.Name, vlans.Tag, vlans.Trunks)
	case len(row.Error) > 0:
		return call.Differs("port %s does not work in Open vSwitch: %s", port.Name, row.Error.Only())
	}
	return nil
}

// GC without a list releases only what is seen to be gone.
func (m *Mode) GC(ctx context.Context) error {
	valid, err := m.Valid()
	if err = cmp.Or(m.Invalid, err); err != nil {
		return err
	}
	warn(m.node.sweep(ctx))
	s, err := m.node.survey(ctx)
	if err != nil {
		return err
	}
	err = errors.Join(s.unanswered, s.releaseWhere(ctx, callPatience, func(s *survey, r record) bool {
		return r.Network == m.Name && (valid != nil && !valid[r.Key] || s.gone(r))
	}))
	if valid == nil || s.unanswered != nil {
		return err
	}
	err = errors.Join(err, m.collectInherited(ctx, s, valid))
	_, ipamErr := m.ipam().run(ctx, "GC", container.Origin{}, m.Path)
	m.ipam().reclaim()
	return errors.Join(err, ipamErr)
}

// Status asks the database and IPAM.
func (m *Mode) Status(ctx context.Context) error {
	if m.Invalid != nil {
		return m.Invalid
	}
	warn(m.node.sweep(ctx))
	t, err := readTables(ctx, m.database)
	if err == nil && m.Bridge != "" {
		_, err = t.bridge(m.Bridge)
		err = cmp.Or(err, switchDown(ctx, m.database, m.Bridge))
	} else if err == nil && m.DeviceID == "" {
		err = errNoBridge
	}
	if err == nil {
		_, err = m.ipam().run(ctx, "STATUS", container.Origin{}, m.Path)
	}
	if cause, coded := errors.AsType[*types.Error](err); err == nil || coded && cause.Code == types.ErrLimitedConnectivity {
		return err
	}
	return call.Errorf(types.ErrPluginNotAvailable, "%v", err)
}

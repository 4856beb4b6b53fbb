package bridge

import (
	"cmp"
	"context"

	types100 "github.com/containernetworking/cni/pkg/types/100"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// attach makes the port before the VF moves or an address is taken, as its mark stands in for a lost record.
func (m *Mode) attach(ctx context.Context, s *survey, undo *record, bridge bridgeRow, mac config.MAC) (*types100.Result, error) {
	r := *undo
	undo.IPAM = delegate{}
	inner, err := m.connect(ctx, s, r, bridge, mac)
	// IPAM runs while ovs-vswitchd opens the port, unless it may need that port, as DHCP does.
	overlaps := r.IPAM.worksOffline()
	if err == nil && !overlaps && m.waitsForPort(r) {
		err = awaitPort(ctx, m.settings, r.Link, r.IPAM.exists())
	}
	given := &types100.Result{}
	if err == nil && r.IPAM.exists() {
		// A plugin that refuses a config refuses its DEL too, which must not keep the record for good.
		if given, err = m.ipam().reserve(ctx, r.Origin, m.Path); err == nil {
			undo.IPAM = r.IPAM
		} else {
			warn(r.IPAM.release(ctx, r.Origin, m.Path))
		}
	}
	if err == nil && overlaps {
		err = awaitPort(ctx, m.settings, r.Link, true)
	}
	if err == nil && r.IPAM.exists() {
		if r.VF.PCI == "" && mac == (config.MAC{}) {
			inner.MAC = macFor(given.IPs[0].Address.IP)
		}
		err = configure(r, inner, given)
	}
	if err != nil {
		return nil, err
	}
	result := m.Result(r.Link, types100.Interface{Mac: inner.MAC.String(), Mtu: inner.MTU, PciID: r.VF.PCI})
	if result.IPs, result.Routes, result.DNS = given.IPs, given.Routes, given.DNS; given.DNS.IsEmpty() {
		result.DNS = m.DNS
	}
	return result, nil
}

// connect gives the bridge its port and the container its interface, which it returns. Of a VF on a
// userspace driver only the MAC is known.
func (m *Mode) connect(ctx context.Context, s *survey, r record, bridge bridgeRow, mac config.MAC) (inner *kernel.Link, err error) {
	mark, userspaceDatapath := r.mark(m.Arg("K8S_POD_UID")), bridge.Datapath == "netdev"
	if r.VF.PCI == "" {
		// With both ends up before the port is made, ovs-vswitchd has no later change to follow.
		if err = addVeth(r, mac, m.MTU); err == nil {
			inner, err = raise(r, userspaceDatapath)
		}
		if err == nil {
			err = addPort(ctx, m.settings, bridge.Name, r, mark)
		}
		return inner, err
	}
	if err = addPort(ctx, m.settings, bridge.Name, r, mark); err == nil {
		err = s.handOver(r, m.MTU)
	}
	if err != nil || r.VF.Userspace {
		return &kernel.Link{MAC: cmp.Or(mac, r.VF.OnPF)}, err
	}
	return raise(r, userspaceDatapath)
}

// waitsForPort is false of a plain veth without IPAM, unless the config sets a time for the wait. ovs-cni
// does not wait then either: no address is announced, and ovs-vswitchd takes longer the more ports it has.
func (m *Mode) waitsForPort(r record) bool {
	return r.IPAM.exists() || r.VF.PCI != "" || m.timeoutGiven || cmp.Or(m.InterfaceType, "system") != "system"
}

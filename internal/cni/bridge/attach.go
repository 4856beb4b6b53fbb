package bridge

import (
	"cmp"
	"context"

	types100 "github.com/containernetworking/cni/pkg/types/100"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ovsdb"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// attach creates the OVS port before it moves a VF or takes an address, because the port's external_ids can replace a lost
// record.
func (m *Mode) attach(ctx context.Context, s *snapshot, undo *record, bridge ovsdb.Bridge, mac config.MAC) (*types100.Result, error) {
	r := *undo
	undo.IPAM = ipamPlugin{}
	inner, err := m.connect(ctx, s, r, bridge, mac)
	// IPAM runs while ovs-vswitchd opens the port, unless it may need that port, as DHCP does.
	overlaps := r.IPAM.worksOffline()
	if err == nil && !overlaps && m.waitsForPort(r) {
		err = awaitPort(ctx, m.settings, r.Link, r.IPAM.exists())
	}
	given := &types100.Result{}
	if err == nil && r.IPAM.exists() {
		// An IPAM plugin that refuses a config refuses its DEL too. So undo gets the plugin only on success, or the record
		// would stay for ever.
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
func (m *Mode) connect(ctx context.Context, s *snapshot, r record, bridge ovsdb.Bridge, mac config.MAC) (inner *kernel.Link, err error) {
	externalIDs, userspaceDatapath := r.externalIDs(m.Arg("K8S_POD_UID")), bridge.Datapath == "netdev"
	if r.VF.PCI == "" {
		// With both ends up before the port is made, ovs-vswitchd has no later change to follow.
		if err = addVeth(r, mac, m.MTU); err == nil {
			inner, err = setContainerLinkUp(r, userspaceDatapath)
		}
		if err == nil {
			err = addPort(ctx, m.settings, bridge.Name, r, externalIDs)
		}
		return inner, err
	}
	if err = addPort(ctx, m.settings, bridge.Name, r, externalIDs); err == nil {
		err = s.moveVFToContainer(r, m.MTU)
	}
	if err != nil || r.VF.Userspace {
		return &kernel.Link{MAC: cmp.Or(mac, r.VF.OriginalPFMAC)}, err
	}
	return setContainerLinkUp(r, userspaceDatapath)
}

// waitsForPort reports whether ADD waits for ovs-vswitchd to open the port. Like ovs-cni, it does not for a plain veth without
// IPAM, unless the config sets a timeout: no address is announced then, and ovs-vswitchd takes longer the more ports it has.
func (m *Mode) waitsForPort(r record) bool {
	return r.IPAM.exists() || r.VF.PCI != "" || m.timeoutGiven || cmp.Or(m.InterfaceType, "system") != "system"
}

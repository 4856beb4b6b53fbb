package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/attach"
	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ovsdb"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// freeNamePattern makes the kernel choose an unused interface name.
const freeNamePattern = "dev%d"

// vfRecord identifies a VF, and has its original settings.
type vfRecord struct {
	PCI string `json:"pci"`
	// Userspace is true of a VF on a driver such as vfio-pci, which has no interface.
	Userspace bool `json:"userspace,omitempty"`
	// RequestedMAC is the MAC that the VF is given, if any. OriginalPFMAC is the VF's earlier MAC, as set through its PF.
	RequestedMAC  config.MAC `json:"asked,omitzero"`
	OriginalPFMAC config.MAC `json:"on_pf,omitzero"`
	// VLAN is the tag that a VF in legacy mode is given, if any. OriginalVLAN is then the VF's earlier tag.
	VLAN         *vlanTag `json:"vlan,omitempty"`
	OriginalVLAN vlanTag  `json:"original_vlan,omitzero"`

	Name           string     `json:"name,omitempty"`
	Alias          string     `json:"alias,omitempty"`
	MAC            config.MAC `json:"mac,omitzero"`
	MTU            int        `json:"mtu,omitempty"`
	RepresentorMTU int        `json:"representor_mtu,omitempty"`
}

// findVF returns a VF's interface, or nil if the interface is not in the node's namespace.
func (s *snapshot) findVF(r record) *kernel.Link {
	names := s.root.Function(r.VF.PCI).Interfaces()
	for name, link := range s.links.ByName {
		if slices.Contains(names, name) || r.Nonce != "" && link.Alias == r.alias() && link.Group != reserved.ContainerGroup {
			return link
		}
	}
	return nil
}

// inspectVF fills in a record's VF and Link. The VF's Name stays empty if its interface is not on the node.
func (m *Mode) inspectVF(s *snapshot, r *record, mac config.MAC) error {
	pci := m.DeviceID
	vf := s.root.Function(pci)
	pf, index := vf.Parent()
	if index < 0 {
		return call.Invalidf("deviceID: %.80q is not the PCI address of a VF", pci)
	}
	representor := s.links.ByName[vf.Representor()]
	switch {
	case representor == nil && !m.legacy:
		return call.Invalidf("deviceID: VF %s has no representor; its card %s needs mode: switchdev", pci, pf.PCI)
	case vf.Driver() == "":
		return call.TryLaterf("deviceID: VF %s is bound to no driver", pci)
	}
	r.VF = vfRecord{PCI: pci, Userspace: !config.HasNetdev(vf.Driver()), RequestedMAC: mac}
	_, r.VF.OriginalPFMAC = s.macOnPF(pci)
	if link := s.findVF(*r); link != nil {
		r.VF.Name, r.VF.Alias, r.VF.MAC, r.VF.MTU = link.Name, link.Alias, link.MAC, link.MTU
	}
	if m.legacy {
		r.Database, r.Link = "", ""
		return m.inspectLegacyVF(s, r)
	}
	r.Link, r.VF.RepresentorMTU = representor.Name, representor.MTU
	return nil
}

// infoOnPF returns the interface of a VF's PF, and the VF's settings as the PF reports them.
func (s *snapshot) infoOnPF(pci string) (uplink netlink.Link, info netlink.VfInfo, err error) {
	pf, index := s.root.Function(pci).Parent()
	if uplink, err = netlink.LinkByName(pf.Uplink()); err != nil {
		return nil, info, fmt.Errorf("the PF of %s has no interface: %w", pci, err)
	}
	info = lists.First(uplink.Attrs().Vfs, func(vf netlink.VfInfo) bool { return vf.ID == index })
	info.ID = index
	return uplink, info, nil
}

// macOnPF returns a function that sets a VF's MAC through its PF, and the VF's current MAC as the PF reports it.
func (s *snapshot) macOnPF(pci string) (set func(config.MAC) error, mac config.MAC) {
	uplink, info, err := s.infoOnPF(pci)
	if err != nil {
		return func(config.MAC) error { return err }, mac
	}
	copy(mac[:], info.Mac)
	return func(mac config.MAC) error { return netlink.LinkSetVfHardwareAddr(uplink, info.ID, mac[:]) }, mac
}

// bridgeOfVF returns the bridge that holds a VF's uplink, directly or in a Linux or OVS bond.
func (s *snapshot) bridgeOfVF(ctx context.Context, pci string) (ovsdb.Bridge, error) {
	pf, _ := s.root.Function(pci).Parent()
	names := []string{pf.Uplink()}
	if uplink := s.links.ByName[names[0]]; uplink != nil {
		if master := s.links.ByIndex[uplink.Master]; master != nil && master.Kind == kernel.BondKind {
			names = append(names, master.Name)
			for name, member := range s.links.ByName {
				if member.Master == master.Index && member != uplink {
					names = append(names, name)
				}
			}
		}
	}
	for _, name := range names {
		row, err := readInterface(ctx, s.database, name)
		var ports []ovsdb.Port
		if row.Name != "" {
			ports, err = readPorts(ctx, s.database, ovsdb.NewClause("interfaces", "includes", row.UUID))
		}
		if err != nil {
			return ovsdb.Bridge{}, err
		} else if len(ports) > 0 {
			return bridgeOf(ctx, s.database, ports[0])
		}
	}
	return ovsdb.Bridge{}, call.Invalidf("no bridge holds %s, the uplink of VF %s; name one in bridge", names[0], pci)
}

// moveVFToContainer sets a VF's MAC and MTU, and moves its interface into the container.
func (s *snapshot) moveVFToContainer(r record, mtu int) error {
	if set, _ := s.macOnPF(r.VF.PCI); r.VF.RequestedMAC != (config.MAC{}) {
		// Some cards take a MAC only through the PF, and some only through the VF's own interface.
		if err := set(r.VF.RequestedMAC); err != nil && r.VF.Userspace {
			return fmt.Errorf("set the MAC of VF %s: %w", r.VF.PCI, err)
		}
	}
	namespace, err := kernel.OpenNamespace(r.Netns)
	if err != nil {
		return err
	}
	defer namespace.Close()
	return kernel.WithConn(func(conn *kernel.Conn) error {
		if !r.isLegacy() {
			err = conn.SetLinkUp(r.Link, true, linkAttrs(config.MAC{}, mtu)...)
		}
		if err != nil || r.VF.Userspace {
			return err
		}
		index := s.links.ByName[r.VF.Name].Index
		if err = conn.ChangeDown(index, append(linkAttrs(config.MAC{}, mtu), aliasAttr(r.alias()))...); err == nil {
			err = setInterfaceMAC(conn, index, r.VF.RequestedMAC)
		}
		if err != nil {
			return fmt.Errorf("set up VF %s: %w", r.VF.PCI, err)
		}
		return conn.MoveLink(index, int(namespace.Fd()), r.Interface)
	})
}

// vfResetTimeout is how long a VF's driver may take to learn of a MAC that was set through the PF.
const vfResetTimeout = 3 * time.Second

// setInterfaceMAC sets the MAC of a VF's interface, unless mac is zero. Once a MAC has been set through the PF, a driver such as igbvf
// refuses every MAC, and takes the PF's choice at its next reset. Taking the interface down resets the VF.
func setInterfaceMAC(conn *kernel.Conn, index int, mac config.MAC) error {
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		link, err := conn.Link(index)
		if err != nil || link.MAC == mac || mac == (config.MAC{}) {
			return err
		}
		if err = conn.ChangeDown(index, linkAttrs(mac, 0)...); err == nil || time.Since(began) > vfResetTimeout {
			return err
		}
		// An error here only means that the VF is not reset, and then the refusal above is reported.
		_ = cmp.Or(conn.SetLinkUp(link.Name, true), conn.ChangeDown(index))
	}
}

// moveToNode moves the link that matches from a container's namespace to the node's. The name may be [freeNamePattern].
func moveToNode(netns, name string, matches func(*kernel.Link) bool) error {
	nodeNamespace, err := os.Open("/proc/self/ns/net")
	if err != nil {
		return err
	}
	defer nodeNamespace.Close()
	return attach.InNamespace(netns, func(conn *kernel.Conn, links kernel.Links) error {
		for index, link := range links.ByIndex {
			if matches(link) {
				return conn.ChangeDown(index, kernel.Uint32(unix.IFLA_NET_NS_FD, int(nodeNamespace.Fd())), kernel.Text(unix.IFLA_IFNAME, name))
			}
		}
		return nil
	})
}

// releaseVF restores a VF's original state, unless a reboot has already reset the VF or another container has it by now.
func (s *snapshot) releaseVF(r record) error {
	newer := s.matching(func(o record) bool { return o.VF.PCI == r.VF.PCI && o.Nonce != r.Nonce && !s.isDead(o) })
	if r.Namespace.Rebooted() || len(newer) > 0 {
		return nil
	}
	if !r.VF.Userspace && !r.Namespace.GoneFrom(r.Netns) {
		err := moveToNode(r.Netns, freeNamePattern, func(l *kernel.Link) bool {
			return l.Alias == r.alias() || l.Kind == "" && kernel.BusAddress(l.Name) == r.VF.PCI
		})
		if err != nil {
			return err
		}
	}
	return kernel.WithConn(func(conn *kernel.Conn) (err error) {
		link, err := s.awaitVF(conn, r)
		if set, mac := s.macOnPF(r.VF.PCI); err == nil && mac == r.VF.RequestedMAC && mac != r.VF.OriginalPFMAC {
			err = set(r.VF.OriginalPFMAC)
		}
		if err == nil {
			err = s.restoreVLAN(r.VF)
		}
		if representor := s.links.ByName[r.Link]; representor != nil && representor.MTU != r.VF.RepresentorMTU {
			_ = conn.SetLink(r.Link, linkAttrs(config.MAC{}, r.VF.RepresentorMTU)...)
		}
		if link == nil || err != nil {
			return err
		}
		return restoreVF(conn, s.links, link, r.VF)
	})
}

// awaitVF waits for a VF's interface to return to the node, and returns the interface, or nil if the VF has none. It fails if the interface
// stays in a namespace that has lost its path. The record must then be kept, or the VF would return with the container's MAC.
func (s *snapshot) awaitVF(conn *kernel.Conn, r record) (link *kernel.Link, err error) {
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		if s.links, err = conn.Links(); err != nil {
			return nil, err
		}
		if link = s.findVF(r); link != nil || r.VF.Userspace || !s.hasNetdev(r.VF.PCI) || !s.hasSwitchPort(r) || !r.Namespace.GoneFrom(r.Netns) {
			return link, nil
		}
		if time.Since(began) > vfReturnTimeout {
			return nil, errVFNotReturned
		}
	}
}

var errVFNotReturned = errors.New("its VF has not come back from a namespace that has no name")

func restoreVF(conn *kernel.Conn, links kernel.Links, link *kernel.Link, original vfRecord) error {
	if err := setInterfaceMAC(conn, link.Index, original.MAC); err != nil {
		return err
	}
	var attrs []kernel.Attr
	if original.Name != "" && links.ByName[original.Name] == nil {
		attrs = append(attrs, kernel.Text(unix.IFLA_IFNAME, original.Name))
	}
	return conn.ChangeDown(link.Index, slices.Concat(attrs, linkAttrs(config.MAC{}, original.MTU), []kernel.Attr{aliasAttr(original.Alias)})...)
}

// errContainerEnding is wrapped in the error of an ADD that needs a VF or MAC which a dying container still has.
var errContainerEnding = errors.New("that container is ending")

// reserve stores a new attachment's record, unless another attachment has its VF or its VF's MAC.
func (s *snapshot) reserve(ctx context.Context, r record) error {
	return s.editor.Edit(ctx, func(p *pubsub.Publisher, b *pubsub.Batch) error {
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

// podNameTimeout is how long devicemgr may take to learn from the kubelet which pod has been given a VF.
const podNameTimeout = 3 * time.Second

// checkVFIsNoOtherPods fails if the kubelet has given a VF to a pod other than the call's. Call it after
// [snapshot.reserve], for the reason that [container.Allocations] gives.
func (m *Mode) checkVFIsNoOtherPods(s *snapshot, pci string) error {
	pod := m.Arg("K8S_POD_NAMESPACE") + "/" + m.Arg("K8S_POD_NAME")
	for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		switch a, held, err := container.AllocationOf(s.dirs, pci); {
		case err != nil:
			return call.TryLaterf("deviceID: %v", err)
		case !held || a.Pod == pod:
			return nil
		case a.Pod != "" || time.Since(began) > podNameTimeout:
			return call.TryLaterf("deviceID: %s has VF %s", a.Holder(), pci)
		}
	}
}

// checkVFIsFree fails if the node's own config needs a VF, or if devicemgr is still changing its card. Call it after
// [snapshot.reserve], for the reason that [container.Functions] gives.
func (s *snapshot) checkVFIsFree(r record) error {
	pf, index := s.root.Function(r.VF.PCI).Parent()
	view := store.NewClaimView(s.dirs.SharedState(store.Zedagent))
	if err := cmp.Or(store.Unreadable(view.Update()), pubsub.NewSubscriber(s.dirs.Status(store.Nim)).Update().Err()); err != nil {
		return call.TryLaterf("deviceID: cannot tell whether the node needs VF %s: %v", r.VF.PCI, err)
	}
	c, now := view.Config(), status.NewReader(s.dirs.Persist, s.dirs.Runtime).Read()
	if port, used := lists.Find(now.Ports, func(p status.Port) bool { return !p.Stale && r.VF.Name != "" && p.Interface == r.VF.Name }); used {
		return call.Invalidf("deviceID: VF %s carries port %q", r.VF.PCI, port.Name)
	}
	device, managed := lists.Find(c.Devices, func(d config.Device) bool { return d.PCI == pf.PCI })
	if !managed {
		return nil
	} else if r.isLegacy() && device.Mode == config.Switchdev {
		return call.TryLaterf("deviceID: VF %s has no representor yet, and device %q has mode: switchdev", r.VF.PCI, device.Name)
	}
	for _, app := range c.Apps {
		if !app.Inactive && slices.ContainsFunc(app.Devices, func(claim config.Claim) bool { return claim.Device == device.ID && int(claim.VF) == index }) {
			return call.Invalidf("deviceID: the node's config gives VF %s to app %q", r.VF.PCI, app.Name)
		}
	}
	manager, _ := lists.Find(now.Services, func(s status.Service) bool { return s.Name == store.Devicemgr })
	switch card, reported := lists.Find(now.Devices, func(d status.Device) bool { return d.ID == device.ID }); {
	case !manager.Running:
	case !reported || card.Stale:
		return call.TryLaterf("deviceID: devicemgr has not reported on device %q", device.Name)
	case card.State != status.Online:
		return call.TryLaterf("deviceID: device %q is %s: %s", device.Name, card.State.Phrase(), card.Reason)
	}
	return nil
}

package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/firewall"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/intent"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/ovs"
)

type linkDriver struct {
	announcer
	kernel.Observed[intent.Link]
	host      *kernel.Host
	paths     *namespacePaths
	appSides  *appSideDriver
	forwarder *kernel.IPv6Forwarder
	site      *atomic.Pointer[site.Site]
	// changedLinks comes from [namespacePaths.follow].
	changedLinks func() (kernel.Links, map[string]bool, error)
	// filtering is true if br_netfilter was loaded at the last observation.
	filtering    bool
	lastCounters *lastCounters
}

func (d *linkDriver) Observe() (map[string]intent.Link, error) {
	links, names, err := d.changedLinks()
	stale := slices.Collect(maps.Keys(names))
	if d.filtering != kernel.BridgeFilteringLoaded() {
		d.filtering, stale = !d.filtering, slices.AppendSeq(stale, maps.Keys(d.Items))
	}
	for _, name := range stale {
		if l := links.ByName[name]; l.MadeByZedrouter() {
			d.Put(observedLink(l, links, d.paths.pathOf(l), d.filtering))
		} else {
			d.Delete(name)
		}
	}
	return d.Items, err
}

func (*linkDriver) Atomic() bool { return false }

func (d *linkDriver) Apply(ctx context.Context, change reconcile.Change[intent.Link]) error {
	return d.ApplyBatch(ctx, []reconcile.Change[intent.Link]{change})[0]
}

// ApplyBatch deletes links as a group, because the kernel takes tens of milliseconds for each request to delete.
func (d *linkDriver) ApplyBatch(ctx context.Context, changes []reconcile.Change[intent.Link]) []error {
	links, _ := d.host.Links() // The serial driver reports an error.
	defer d.appSides.beginBatch(len(changes), links)()
	errs := kernel.SerialDriver[intent.Link]{Host: d.host, Change: d.change}.ApplyBatch(ctx, changes)
	var groupErr error
	deleted := false
	for i, change := range changes {
		if change.Want != nil || errs[i] != nil {
			continue
		}
		if !deleted {
			groupErr, deleted = d.host.DeleteLinkGroupNoWait(reserved.LeavingGroup, change.Have.LinkName), true
		}
		errs[i] = groupErr
	}
	return errs
}

func (d *linkDriver) change(links kernel.Links, change reconcile.Change[intent.Link]) error {
	if change.Want == nil {
		leaving := links.ByName[change.Have.LinkName]
		if !leaving.MadeByZedrouter() {
			return nil
		}
		if err := kernel.IgnoreAbsent(d.appSides.removeRules(change.Have.Peer.Namespace, leaving)); err != nil {
			return err
		}
		d.lastCounters.note(leaving.Index)
		return d.host.SetLink(change.Have.LinkName, kernel.Uint32(unix.IFLA_GROUP, reserved.LeavingGroup))
	}
	want := *change.Want
	if want.Kind == intent.BridgeType && !kernel.LoadBridgeFiltering() {
		return errors.New("ACLs between apps need the module br_netfilter (kernel option CONFIG_BRIDGE_NETFILTER)")
	}
	if change.Have == nil {
		if err := d.create(want); err != nil {
			return err
		}
	}
	attrs := []kernel.Attr{kernel.Uint32(unix.IFLA_GROUP, reserved.AppGroup), kernel.Bytes(unix.IFLA_IFALIAS, []byte(want.Settings.SwitchedBy.InAlias(want.Settings.Alias))...)}
	if want.MTU != 0 {
		attrs = append(attrs, kernel.Uint32(unix.IFLA_MTU, want.MTU))
	}
	if err := errors.Join(d.setIPv6(links, want), d.prepareForOVS(links, change.Have, want)); err != nil {
		return err
	}
	if want.Kind == intent.BridgeType {
		// Setting the MAC, even to what it is, empties the bridge's neighbour table.
		if change.Have == nil || change.Have.Settings.MAC != want.Settings.MAC {
			attrs = append(attrs, kernel.Bytes(unix.IFLA_ADDRESS, want.Settings.MAC[:]...))
		}
		return d.setUpBridge(want, attrs)
	}
	return d.setUpPort(links, change.Have, want, attrs)
}

func (d *linkDriver) setUpPort(links kernel.Links, have *intent.Link, want intent.Link, attrs []kernel.Attr) (err error) {
	if present := links.ByName[want.LinkName]; masterOf(present, links) != want.Settings.Master {
		master := 0
		if want.Settings.Master != "" {
			master, err = links.Index(want.Settings.Master)
		}
		if attrs = append(attrs, kernel.Uint32(unix.IFLA_MASTER, master)); present != nil {
			d.announce(present.Index, intent.Stations(d.site.Load(), want)...)
		}
	}
	if err == nil {
		err = d.host.SetLinkUp(want.LinkName, true, attrs...)
	}
	if errors.Is(err, unix.EADDRINUSE) && want.Kind == kernel.VXLANKind {
		return fmt.Errorf("UDP port %d: %w; %s", want.Tunnel.Port, err, ovs.OneListener)
	}
	special := func(l *intent.Link) bool { return l != nil && (l.Settings.Hairpin || l.Settings.AnswersARP) }
	if err != nil || want.Settings.Master == "" || !special(&want) && !special(have) {
		return err
	}
	return d.host.SetLink(want.LinkName, kernel.PortAttr(
		kernel.Flag(unix.IFLA_BRPORT_MODE, want.Settings.Hairpin), kernel.Flag(unix.IFLA_BRPORT_NEIGH_SUPPRESS, want.Settings.AnswersARP)))
}

// setIPv6 switches IPv6 off where the node does not route it. The node is then silent on the link,
// and the link comes and goes faster.
func (d *linkDriver) setIPv6(links kernel.Links, want intent.Link) error {
	set := func(key, value string) error {
		return kernel.WriteSysctl(kernel.SysctlPath("ipv6", want.LinkName, key), value)
	}
	if !want.Settings.RoutesIPv6 {
		return kernel.IgnoreAbsent(set("disable_ipv6", "1"))
	}
	if !kernel.HasIPv6() {
		return kernel.MissingOption("CONFIG_IPV6")
	}
	const noOwnAddress = "1"
	err := errors.Join(set("addr_gen_mode", noOwnAddress), set("accept_ra", "0"), set("disable_ipv6", "0"))
	if err != nil {
		return err
	}
	return d.forwarder.Set(links, want.LinkName, "1")
}

func (d *linkDriver) setUpBridge(want intent.Link, attrs []kernel.Attr) error {
	forwarding, mask := "0", uint16(0)
	if want.Settings.RoutesIPv4 {
		forwarding = "1"
	}
	if want.Settings.ForwardsLLDP {
		mask = kernel.ForwardLLDP
	}
	if err := kernel.WriteSysctl(kernel.SysctlPath("ipv4", want.LinkName, "forwarding"), forwarding); err != nil {
		return err
	}
	return d.host.SetLinkUp(want.LinkName, true, append(attrs, kernel.Uint32(unix.IFLA_MASTER, 0),
		kernel.NewBridgeAttr(kernel.Flag(unix.IFLA_BR_NF_CALL_IPTABLES, true), kernel.Flag(unix.IFLA_BR_NF_CALL_IP6TABLES, true),
			kernel.Uint16(unix.IFLA_BR_GROUP_FWD_MASK, mask)))...)
}

// create makes a link that is down. It is in our link group from the start, which marks it as ours.
func (d *linkDriver) create(want intent.Link) error {
	mark := kernel.Uint32(unix.IFLA_GROUP, reserved.AppGroup)
	// By default a veth has a queue for each processor, and each takes time to make.
	sendQueue, receiveQueue := kernel.Uint32(unix.IFLA_NUM_TX_QUEUES, 1), kernel.Uint32(unix.IFLA_NUM_RX_QUEUES, 1)
	// Without spanning tree the forward delay does nothing but cause an event at its end.
	noDelay := kernel.Uint32(unix.IFLA_BR_FORWARD_DELAY, 0)
	switch {
	case want.TwinName != "":
		return kernel.NeedsOption("CONFIG_VETH", d.host.AddLink(want.LinkName, mark, sendQueue, receiveQueue,
			kernel.VethAttr(mark, sendQueue, receiveQueue, kernel.Text(unix.IFLA_IFNAME, want.TwinName))))
	case want.Kind == intent.BridgeType:
		// A bridge takes its ports' MTU until its own MTU is changed. Start with an unusual MTU, so that setting the
		// wanted one is a change.
		const firstMTU = 1499
		firstMTUAttr := kernel.Uint32(unix.IFLA_MTU, firstMTU)
		return kernel.NeedsOption("CONFIG_BRIDGE", d.host.AddLink(want.LinkName, mark, firstMTUAttr, kernel.KindAttr(intent.BridgeType, noDelay)))
	case want.Kind == kernel.VXLANKind:
		return kernel.NeedsOption("CONFIG_VXLAN", d.host.AddLink(want.LinkName, mark, want.Tunnel.Attr()))
	case want.Kind == intent.TapType:
		return d.createTap(want, mark)
	case want.TakenInto != "":
		return errors.New("the container's runtime has taken its other end, and would not take another")
	case want.Peer.Handover:
		// The container's end stays down, so the node neither sends nor receives on it.
		return kernel.NeedsOption("CONFIG_VETH", d.host.AddLink(want.LinkName, mark, sendQueue, receiveQueue, kernel.VethAttr(
			kernel.Uint32(unix.IFLA_GROUP, reserved.HandoverGroup), sendQueue, receiveQueue, kernel.Text(unix.IFLA_IFNAME, want.PeerName),
			kernel.Bytes(unix.IFLA_ADDRESS, want.PeerMAC[:]...), kernel.Uint32(unix.IFLA_MTU, want.MTU))))
	case want.Peer.Namespace == "":
		return fmt.Errorf("it comes with its other end: %w", unix.ENODEV)
	}
	namespace, err := kernel.OpenNamespace(want.Peer.Namespace)
	if err != nil {
		return err
	}
	defer namespace.Close()
	if want.Container != (kernel.NamespaceID{}) && want.Container.GoneFrom(fmt.Sprint("/proc/self/fd/", namespace.Fd())) {
		return errors.New(want.Peer.Namespace + notContainersNamespace)
	}
	err = d.host.AddLink(want.LinkName, mark, sendQueue, receiveQueue, kernel.VethAttr(sendQueue, receiveQueue,
		kernel.Text(unix.IFLA_IFNAME, want.PeerName), kernel.Bytes(unix.IFLA_ADDRESS, want.PeerMAC[:]...),
		kernel.Uint32(unix.IFLA_NET_NS_FD, int(namespace.Fd()))))
	if d.paths.linkedTo(want.Peer.Namespace); errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("%s already has an interface %s: %w", want.Peer.Namespace, want.PeerName, err)
	}
	return kernel.NeedsOption("CONFIG_VETH", err)
}

// createTap makes a tap under a temporary name. The tap gets its real name, and becomes persistent, only once it is in our link group, as
// until then it would look like another program's.
func (d *linkDriver) createTap(want intent.Link, mark kernel.Attr) error {
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open /dev/net/tun (kernel option CONFIG_TUN): %w", err)
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq(reserved.NewTap)
	if err != nil {
		return err
	}
	flags := uint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_TUN_EXCL)
	if want.MultiQueue {
		flags |= unix.IFF_MULTI_QUEUE
	}
	request.SetUint16(flags)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return os.NewSyscallError("make tap", err)
	}
	tap, err := d.host.LinkByName(request.Name())
	if err != nil {
		return err
	}
	if err := d.host.ChangeDown(tap.Attrs().Index, mark, kernel.Text(unix.IFLA_IFNAME, want.LinkName)); err != nil {
		return err
	}
	return os.NewSyscallError("keep tap", unix.IoctlSetInt(fd, unix.TUNSETPERSIST, 1))
}

// prepareForOVS sets arp_ignore and checksum offload to suit the kernel bridge or OVS datapath that will switch the link. Call it before
// writing the alias, so that a crash repeats it.
func (d *linkDriver) prepareForOVS(links kernel.Links, have *intent.Link, want intent.Link) error {
	from, to := intent.KernelBridge, want.Settings.SwitchedBy
	if have != nil {
		from = have.Settings.SwitchedBy
	}
	if from == to {
		return nil
	}
	const neverAnswer = "8"
	err := kernel.WriteSysctl(kernel.SysctlPath("ipv4", want.LinkName, "arp_ignore"), map[bool]string{true: "0", false: neverAnswer}[to == intent.KernelBridge])
	// The userspace datapath forwards a frame as it gets it, so the checksum must be complete by then.
	switch offload, namespace := to != intent.UserspaceOVS, cmp.Or(want.Peer.Namespace, want.TakenInto); {
	case offload == (from != intent.UserspaceOVS) || want.Kind != intent.VethType:
		return err
	case want.Peer.Handover && (have == nil || links.ByName[want.PeerName] != nil):
		// The setting goes with the link into the container.
		return errors.Join(err, kernel.SetChecksumOffload(want.PeerName, offload))
	case namespace == "":
		return errors.Join(err, kernel.SetChecksumOffload(want.LinkName, offload))
	default:
		inner := want.PeerName
		if outer := links.ByName[want.LinkName]; have != nil && outer != nil {
			err = errors.Join(err, d.appSides.withAppSide(namespace, outer, func(in appNamespace, _ intent.AppSide) error {
				inner = in.link.Name
				return nil
			}))
		}
		return errors.Join(err, kernel.InNamespace(namespace, func() error { return kernel.SetChecksumOffload(inner, offload) }))
	}
}

// masterOf returns the name of a link's bridge. It ignores the kernel datapath of OVS, which adds and removes links by itself.
func masterOf(l *kernel.Link, links kernel.Links) string {
	if l == nil || links.ByIndex[l.Master] == nil || links.ByIndex[l.Master].Kind == "openvswitch" {
		return ""
	}
	return links.Name(l.Master)
}

func observedLink(l *kernel.Link, links kernel.Links, namespace string, filtering bool) intent.Link {
	observed := intent.Link{LinkName: l.Name, Kind: l.Kind, MTU: l.MTU, Tunnel: l.VXLAN, MultiQueue: l.MultiQueue, Settings: intent.LinkSettings{
		Master: masterOf(l, links), Hairpin: l.AsPort.Hairpin, AnswersARP: l.AsPort.NeighSuppress, Ready: l.Up && l.Group == reserved.AppGroup,
	}}
	observed.Settings.SwitchedBy, observed.Settings.Alias = intent.SplitAlias(l.Alias)
	if l.Kind == intent.BridgeType {
		observed.Settings.MAC, observed.Requires = l.MAC, firewall.BaseNeeds
		observed.Settings.Ready = observed.Settings.Ready && l.Bridge.CallsNetfilter && filtering
		observed.Settings.RoutesIPv4, observed.Settings.RoutesIPv6 = l.Forwarding, l.IPv6 && l.IPv6Router
		observed.Settings.ForwardsLLDP = l.Bridge.ForwardMask&kernel.ForwardLLDP != 0
		return observed
	}
	if l.Kind == intent.VethType {
		mark, _ := intent.ParseAppAlias(l.Alias)
		observed.Peer = intent.Peer{Namespace: namespace, Index: mark.Index, Address: mark.Address, Switched: mark.Switched}
		if mark.Handover {
			observed.Peer.Namespace, observed.Peer.Handover = "", true
		}
	}
	observed.Requires = observed.BridgePortNeeds(true)
	return observed
}

func (*linkDriver) Compare(have, want intent.Link) reconcile.Difference {
	if have.Kind != want.Kind || have.Peer != want.Peer || have.Tunnel != want.Tunnel || have.MultiQueue != want.MultiQueue {
		return reconcile.Replace
	}
	return kernel.UpdateUnless(have.Settings == want.Settings && (want.MTU == 0 || have.MTU == want.MTU))
}

// Conflicts reports whether two links are tunnels with the same VNI, or veths whose app ends would have the same name in
// the same namespace.
func (*linkDriver) Conflicts(leaving, want intent.Link) bool {
	return want.Tunnel.VNI != 0 && leaving.Tunnel.VNI == want.Tunnel.VNI ||
		want.Peer.Namespace != "" && leaving.Peer.Index == want.Peer.Index && leaving.Peer.Namespace == want.Peer.Namespace
}

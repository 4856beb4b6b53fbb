package linux

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/ovs"
)

type linkDriver struct {
	announcer
	host       *kernel.Host
	namespaces *namespaceDriver
	guests     *guestDriver
	forwarder  *kernel.IPv6Forwarder
	observed   kernel.Cache[map[string]link]
}

func (d *linkDriver) Observe() (map[string]link, error) {
	return d.observed.Get(d.host.Version(kernel.LinkSubject)+d.namespaces.version(), func() (map[string]link, error) {
		links, paths, err := d.namespaces.linksAndPaths()
		observed, filtering := map[string]link{}, kernel.BridgeFilteringLoaded()
		for name, l := range links.ByName {
			if l.MadeByZedrouter() {
				observed[name] = observedLink(l, links, paths, filtering)
			}
		}
		return observed, err
	})
}

func (*linkDriver) Atomic() bool { return false }

func (d *linkDriver) Apply(ctx context.Context, change reconcile.Change[link]) error {
	return d.ApplyBatch(ctx, []reconcile.Change[link]{change})[0]
}

// ApplyBatch deletes links as a group, as the kernel waits tens of milliseconds for each request.
func (d *linkDriver) ApplyBatch(ctx context.Context, changes []reconcile.Change[link]) []error {
	errs := kernel.SerialDriver[link]{Host: d.host, Change: d.change}.ApplyBatch(ctx, changes)
	var groupErr error
	deleted := false
	for i, change := range changes {
		if change.Want != nil || errs[i] != nil {
			continue
		}
		if !deleted {
			groupErr, deleted = d.host.DeleteLinkGroupNoWait(reserved.LeavingGroup, change.Have.name), true
		}
		errs[i] = groupErr
	}
	return errs
}

func (d *linkDriver) change(links kernel.Links, change reconcile.Change[link]) error {
	if change.Want == nil {
		leaving := links.ByName[change.Have.name]
		if !leaving.MadeByZedrouter() {
			return nil
		}
		if err := kernel.IgnoreAbsent(d.guests.release(change.Have.peer.namespace, leaving)); err != nil {
			return err
		}
		return d.host.SetLink(change.Have.name, kernel.Uint32(unix.IFLA_GROUP, reserved.LeavingGroup))
	}
	want := *change.Want
	if want.kind == bridgeType && !kernel.LoadBridgeFiltering() {
		return errors.New("ACLs between apps need the module br_netfilter (kernel option CONFIG_BRIDGE_NETFILTER)")
	}
	if change.Have == nil {
		if err := d.create(want); err != nil {
			return err
		}
	}
	attrs := []kernel.Attr{kernel.Uint32(unix.IFLA_GROUP, reserved.AppGroup), kernel.Bytes(unix.IFLA_IFALIAS, []byte(want.settings.carrier.mark(want.settings.alias))...)}
	if want.mtu != 0 {
		attrs = append(attrs, kernel.Uint32(unix.IFLA_MTU, want.mtu))
	}
	if err := errors.Join(d.setIPv6(links, want), d.fitCarrier(links, change.Have, want)); err != nil {
		return err
	}
	if want.kind == bridgeType {
		// Setting the MAC, even to what it is, empties the bridge's neighbour table.
		if change.Have == nil || change.Have.settings.mac != want.settings.mac {
			attrs = append(attrs, kernel.Bytes(unix.IFLA_ADDRESS, want.settings.mac[:]...))
		}
		return d.setUpBridge(want, attrs)
	}
	return d.setUpPort(links, change.Have, want, attrs)
}

func (d *linkDriver) setUpPort(links kernel.Links, have *link, want link, attrs []kernel.Attr) (err error) {
	if present := links.ByName[want.name]; masterOf(present, links) != want.settings.master {
		master := 0
		if want.settings.master != "" {
			master, err = links.Index(want.settings.master)
		}
		if attrs = append(attrs, kernel.Uint32(unix.IFLA_MASTER, master)); present != nil {
			d.announce(present.Index, want.company...)
		}
	}
	if err == nil {
		err = d.host.SetLinkUp(want.name, true, attrs...)
	}
	if errors.Is(err, unix.EADDRINUSE) && want.kind == kernel.VXLANKind {
		return fmt.Errorf("UDP port %d: %w; %s", want.tunnel.Port, err, ovs.OneListener)
	}
	special := func(l *link) bool { return l != nil && (l.settings.hairpin || l.settings.answersARP) }
	if err != nil || want.settings.master == "" || !special(&want) && !special(have) {
		return err
	}
	return d.host.SetLink(want.name, kernel.PortAttr(
		kernel.Flag(unix.IFLA_BRPORT_MODE, want.settings.hairpin), kernel.Flag(unix.IFLA_BRPORT_NEIGH_SUPPRESS, want.settings.answersARP)))
}

// setIPv6 switches IPv6 off where the node does not route it. The node is then silent on the link,
// and the link comes and goes faster.
func (d *linkDriver) setIPv6(links kernel.Links, want link) error {
	set := func(key, value string) error {
		return kernel.WriteSysctl(kernel.SysctlPath("ipv6", want.name, key), value)
	}
	if !want.settings.routes6 {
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
	return d.forwarder.Set(links, want.name, "1")
}

func (d *linkDriver) setUpBridge(want link, attrs []kernel.Attr) error {
	forwarding, mask := "0", uint16(0)
	if want.settings.routes {
		forwarding = "1"
	}
	if want.settings.lldp {
		mask = kernel.ForwardLLDP
	}
	if err := kernel.WriteSysctl(kernel.SysctlPath("ipv4", want.name, "forwarding"), forwarding); err != nil {
		return err
	}
	return d.host.SetLinkUp(want.name, true, append(attrs, kernel.Uint32(unix.IFLA_MASTER, 0),
		kernel.NewBridgeAttr(kernel.Flag(unix.IFLA_BR_NF_CALL_IPTABLES, true), kernel.Flag(unix.IFLA_BR_NF_CALL_IP6TABLES, true),
			kernel.Uint16(unix.IFLA_BR_GROUP_FWD_MASK, mask)))...)
}

// create makes a link that is down, and has its mark from the start.
func (d *linkDriver) create(want link) error {
	mark := kernel.Uint32(unix.IFLA_GROUP, reserved.AppGroup)
	// By default a veth has a queue for each processor, and each takes time to make.
	sendQueue, receiveQueue := kernel.Uint32(unix.IFLA_NUM_TX_QUEUES, 1), kernel.Uint32(unix.IFLA_NUM_RX_QUEUES, 1)
	// Without spanning tree the delay does nothing but make an event at its end.
	noDelay := kernel.Uint32(unix.IFLA_BR_FORWARD_DELAY, 0)
	switch {
	case want.twin != "":
		return kernel.NeedsOption("CONFIG_VETH", d.host.AddLink(want.name, mark, sendQueue, receiveQueue,
			kernel.VethAttr(mark, sendQueue, receiveQueue, kernel.Text(unix.IFLA_IFNAME, want.twin))))
	case want.kind == bridgeType:
		return kernel.NeedsOption("CONFIG_BRIDGE", d.host.AddLink(want.name, mark, kernel.KindAttr(bridgeType, noDelay)))
	case want.kind == kernel.VXLANKind:
		return kernel.NeedsOption("CONFIG_VXLAN", d.host.AddLink(want.name, mark, want.tunnel.Attr()))
	case want.kind == tapType:
		return d.createTap(want.name, mark)
	case want.peer.namespace == "":
		return fmt.Errorf("it comes with its other end: %w", unix.ENODEV)
	}
	namespace, err := kernel.OpenNamespace(want.peer.namespace)
	if err != nil {
		return err
	}
	defer namespace.Close()
	if want.container != (kernel.NamespaceID{}) && want.container.GoneFrom(fmt.Sprint("/proc/self/fd/", namespace.Fd())) {
		return errors.New(want.peer.namespace + notTheContainers)
	}
	err = d.host.AddLink(want.name, mark, sendQueue, receiveQueue, kernel.VethAttr(sendQueue, receiveQueue,
		kernel.Text(unix.IFLA_IFNAME, want.inner), kernel.Bytes(unix.IFLA_ADDRESS, want.peerMAC[:]...),
		kernel.Uint32(unix.IFLA_NET_NS_FD, int(namespace.Fd()))))
	if errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("%s already has an interface %s: %w", want.peer.namespace, want.inner, err)
	}
	return kernel.NeedsOption("CONFIG_VETH", err)
}

// createTap gives the tap its name, and lets it outlive us, only once it is marked. Until then it would pass for another's.
func (d *linkDriver) createTap(name string, mark kernel.Attr) error {
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open /dev/net/tun (kernel option CONFIG_TUN): %w", err)
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq(reserved.NewTap)
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_TUN_EXCL)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return os.NewSyscallError("make tap", err)
	}
	tap, err := d.host.LinkByName(request.Name())
	if err != nil {
		return err
	}
	if err := d.host.ChangeDown(tap.Attrs().Index, mark, kernel.Text(unix.IFLA_IFNAME, name)); err != nil {
		return err
	}
	return os.NewSyscallError("keep tap", unix.IoctlSetInt(fd, unix.TUNSETPERSIST, 1))
}

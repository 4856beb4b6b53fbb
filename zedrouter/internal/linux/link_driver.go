package linux

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

type linkDriver struct {
	announcer
	host       *kernel.Host
	namespaces *namespaceDriver
	guests     *guestDriver
	observed   kernel.Cache[map[string]link]
}

func (d *linkDriver) Observe() (map[string]link, error) {
	return d.observed.Get(d.host.Version(kernel.LinkSubject)+d.namespaces.version(), func() (map[string]link, error) {
		links, paths, err := d.namespaces.linksAndPaths()
		observed, filtering := map[string]link{}, kernel.BridgeFilteringLoaded()
		for name, l := range links.ByName {
			if l.Own() {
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
	errs := kernel.Serial[link]{Host: d.host, Change: d.change}.ApplyBatch(ctx, changes)
	var groupErr error
	deleted := false
	for i, change := range changes {
		if change.Want != nil || errs[i] != nil {
			continue
		}
		if !deleted {
			groupErr, deleted = d.host.DeleteLinkGroup(kernel.LeavingLinkGroup), true
		}
		errs[i] = groupErr
	}
	return errs
}

func (d *linkDriver) change(links kernel.Links, change reconcile.Change[link]) error {
	if change.Want == nil {
		leaving := links.ByName[change.Have.name]
		if !leaving.Own() {
			return nil
		}
		if err := kernel.IgnoreAbsent(d.guests.release(change.Have.peer.namespace, leaving)); err != nil {
			return err
		}
		return d.host.SetLink(change.Have.name, kernel.Uint32(unix.IFLA_GROUP, kernel.LeavingLinkGroup))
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
	attrs := []kernel.Attr{kernel.Uint32(unix.IFLA_GROUP, kernel.LinkGroup), kernel.Bytes(unix.IFLA_IFALIAS, []byte(want.settings.alias)...)}
	if want.mtu != 0 {
		attrs = append(attrs, kernel.Uint32(unix.IFLA_MTU, want.mtu))
	}
	// Without IPv6 the node is silent on the link, and the link comes and goes faster.
	if err := kernel.IgnoreAbsent(kernel.WriteSysctl(kernel.SysctlPath("ipv6", want.name, "disable_ipv6"), "1")); err != nil {
		return err
	}
	if want.kind == bridgeType {
		return d.setUpBridge(want, attrs)
	}
	if present := links.ByName[want.name]; present != nil && links.Name(present.Master) != want.settings.master {
		d.announce(present.Index, want.company...)
	}
	master, err := links.Index(want.settings.master)
	if err == nil {
		err = d.host.SetLinkUp(want.name, true, append(attrs, kernel.Uint32(unix.IFLA_MASTER, master))...)
	}
	if err != nil || !want.settings.hairpin && (change.Have == nil || !change.Have.settings.hairpin) {
		return err
	}
	return d.host.SetLink(want.name, kernel.Nested(unix.IFLA_LINKINFO,
		kernel.Nested(unix.IFLA_INFO_SLAVE_DATA, kernel.Flag(unix.IFLA_BRPORT_MODE, want.settings.hairpin))))
}

func (d *linkDriver) setUpBridge(want link, attrs []kernel.Attr) error {
	if err := kernel.WriteSysctl(kernel.SysctlPath("ipv4", want.name, "forwarding"), "1"); err != nil {
		return err
	}
	return d.host.SetLinkUp(want.name, true, append(attrs,
		kernel.Bytes(unix.IFLA_ADDRESS, want.settings.mac[:]...), kernel.Uint32(unix.IFLA_MASTER, 0),
		kernel.KindAttr(bridgeType, kernel.Flag(unix.IFLA_BR_NF_CALL_IPTABLES, true), kernel.Flag(unix.IFLA_BR_MCAST_SNOOPING, false)))...)
}

// create makes a link that is down, and has its mark from the start.
func (d *linkDriver) create(want link) error {
	mark := kernel.Uint32(unix.IFLA_GROUP, kernel.LinkGroup)
	switch want.kind {
	case bridgeType:
		return needsOption("CONFIG_BRIDGE", d.host.AddLink(want.name, mark, kernel.KindAttr(bridgeType)))
	case tapType:
		return d.createTap(want.name, mark)
	}
	namespace, err := kernel.OpenNamespace(want.peer.namespace)
	if err != nil {
		return err
	}
	defer namespace.Close()
	inside := "eth" + strconv.Itoa(want.peer.index)
	// By default a veth has a queue for each processor, and each takes time to make.
	sendQueue, receiveQueue := kernel.Uint32(unix.IFLA_NUM_TX_QUEUES, 1), kernel.Uint32(unix.IFLA_NUM_RX_QUEUES, 1)
	err = d.host.AddLink(want.name, mark, sendQueue, receiveQueue, kernel.VethAttr(sendQueue, receiveQueue,
		kernel.Text(unix.IFLA_IFNAME, inside), kernel.Bytes(unix.IFLA_ADDRESS, want.peerMAC[:]...),
		kernel.Uint32(unix.IFLA_NET_NS_FD, int(namespace.Fd()))))
	if errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("%s already has an interface %s: %w", want.peer.namespace, inside, err)
	}
	return needsOption("CONFIG_VETH", err)
}

// createTap lets the tap outlive us only once it is marked.
func (d *linkDriver) createTap(name string, mark kernel.Attr) error {
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open /dev/net/tun (kernel option CONFIG_TUN): %w", err)
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq(name)
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_TUN_EXCL)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return os.NewSyscallError("make tap", err)
	}
	if err := d.host.SetLink(name, mark); err != nil {
		return err
	}
	return os.NewSyscallError("keep tap", unix.IoctlSetInt(fd, unix.TUNSETPERSIST, 1))
}

func needsOption(option string, err error) error {
	if errors.Is(err, unix.EOPNOTSUPP) {
		return fmt.Errorf("the kernel lacks option %s: %w", option, err)
	}
	return err
}

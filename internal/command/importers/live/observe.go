// Package live describes a running machine's network setup as a config. [Observe] only reads, and needs no root. [Import] is pure.
package live

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

const (
	resolverFile = "/etc/resolv.conf"
	// resolvedFile has the servers behind the stub resolver of systemd-resolved, which listens on resolvedStub.
	resolvedFile, resolvedStub = "/run/systemd/resolve/resolv.conf", "127.0.0.53"
	// maxRoutesOfAKind bounds the routes that are read for one table and protocol. A routing daemon may have a million.
	maxRoutesOfAKind = 1000
)

// Machine is what [Observe] has read.
type Machine struct {
	// Links is sorted by name.
	Links     []Link
	Addresses []kernel.Address
	// Routes has the routes outside the local table, and UnreadRoutes counts those beyond maxRoutesOfAKind.
	Routes       []kernel.RouteDetails
	UnreadRoutes int
	// Managed is true if holdfast has routes on ports. Routes lacks them.
	Managed bool
	// Rules describes the policy routing rules of other programs, and Neighbours their permanent neighbour entries.
	Rules, Neighbours []string
	// Resolvers is the text of the resolver file.
	Resolvers string
	Managers  []Manager
}

// Link is a network interface.
type Link struct {
	kernel.Link
	// Wired is [kernel.Link.IsEthernet].
	Wired bool
	// Options names the bond's or VLAN's options that differ from the kernel's defaults, and that holdfast has no key for.
	Options []string
}

// Manager is a running program that sets up interfaces.
type Manager struct {
	Name string
	PID  int
	Args []string
}

// Observe reads the network namespace of the calling thread.
func Observe() (m Machine, err error) {
	if err := kernel.WithConn(m.readKernel); err != nil {
		return m, fmt.Errorf("cannot read the network setup: %w", err)
	}
	// A machine may have no resolver file.
	text, _ := os.ReadFile(resolverFile)
	if bytes.Contains(text, []byte("nameserver "+resolvedStub)) {
		if upstream, err := os.ReadFile(resolvedFile); err == nil {
			text = upstream
		}
	}
	m.Resolvers, m.Managers = string(text), findManagers()
	return m, nil
}

func (m *Machine) readKernel(conn *kernel.Conn) error {
	links, err := conn.Links()
	if err != nil {
		return err
	}
	for _, l := range store.Sorted(links.ByName) {
		link := Link{Link: *l, Wired: l.IsEthernet()}
		if l.Kind == kernel.BondKind || l.Kind == kernel.VLANKind {
			details, err := conn.LinkByIndex(l.Index)
			if err != nil {
				return fmt.Errorf("%s: %w", l.Name, err)
			}
			link.Options = unusualOptions(details)
		}
		m.Links = append(m.Links, link)
	}
	m.Addresses, err = conn.ListAddresses(links)
	return errors.Join(err, m.readRoutes(conn, links), m.readRules(conn), m.readNeighbours(conn, links))
}

func unusualOptions(link netlink.Link) (names []string) {
	unusual := map[string]bool{}
	switch l := link.(type) {
	case *netlink.Bond:
		unusual = map[string]bool{
			"xmit_hash_policy": l.XmitHashPolicy > 0, "min_links": l.MinLinks > 0, "ad_select": l.AdSelect > 0, "fail_over_mac": l.FailOverMac > 0,
			"primary_reselect": l.PrimaryReselect > 0, "arp_validate": l.ArpValidate > 0, "arp_all_targets": l.ArpAllTargets > 0,
			"all_slaves_active": l.AllSlavesActive > 0, "num_grat_arp": l.NumPeerNotif != 1, "resend_igmp": l.ResendIgmp != 1,
			"packets_per_slave": l.PacketsPerSlave != 1, "lp_interval": l.LpInterval != 1, "tlb_dynamic_lb": l.TlbDynamicLb == 0, "use_carrier": l.UseCarrier == 0,
			"ad_actor_sys_prio": l.AdActorSysPrio > 0 && l.AdActorSysPrio != 65535, "ad_user_port_key": l.AdUserPortKey > 0,
		}
	case *netlink.Vlan:
		unusual = map[string]bool{"ingress-qos-map": len(l.IngressQosMap) > 0, "egress-qos-map": len(l.EgressQosMap) > 0}
	}
	for name, differs := range unusual {
		if differs {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (m *Machine) readRoutes(conn *kernel.Conn, links kernel.Links) (err error) {
	counts := map[[2]int]int{}
	m.Routes, err = conn.FindRouteDetails(links, kernel.RouteFilter{Keep: func(r kernel.Route) bool {
		m.Managed = m.Managed || r.Protocol == reserved.PortProtocol
		if isHoldfasts(r.Protocol) || r.Protocol == unix.RTPROT_KERNEL {
			return false
		}
		kind := [2]int{r.Table, r.Protocol}
		if counts[kind]++; counts[kind] <= maxRoutesOfAKind || r.To.Bits() == 0 {
			return true
		}
		m.UnreadRoutes++
		return false
	}})
	return err
}

func isHoldfasts(protocol int) bool {
	return protocol == reserved.PortProtocol || protocol == reserved.RouterProtocol
}

func (m *Machine) readRules(conn *kernel.Conn) error {
	for version, family := range []int{unix.AF_INET, unix.AF_INET6} {
		rules, err := kernel.Dump(func() ([]netlink.Rule, error) { return conn.RuleList(family) })
		if err != nil && !errors.Is(err, unix.EAFNOSUPPORT) && !errors.Is(err, unix.EOPNOTSUPP) {
			return err
		}
		for _, r := range rules {
			if r.Protocol != unix.RTPROT_KERNEL && !isHoldfasts(int(r.Protocol)) {
				m.Rules = append(m.Rules, fmt.Sprintf("%s rule %d", [...]string{"IPv4", "IPv6"}[version], r.Priority))
			}
		}
	}
	return nil
}

func (m *Machine) readNeighbours(conn *kernel.Conn, links kernel.Links) error {
	neighbours, err := kernel.Dump(func() ([]netlink.Neigh, error) { return conn.NeighList(0, unix.AF_UNSPEC) })
	for _, n := range neighbours {
		address, _ := netip.AddrFromSlice(n.IP)
		if link := links.ByIndex[n.LinkIndex]; n.State&unix.NUD_PERMANENT != 0 && address.IsValid() && link != nil && !link.MadeByZedrouter() {
			m.Neighbours = append(m.Neighbours, fmt.Sprintf("neighbour %s on %s", address.Unmap(), link.Name))
		}
	}
	return err
}

// findManagers lists the network managers and DHCP clients that run in this network namespace, as far as /proc shows them.
func findManagers() (managers []Manager) {
	names := []string{"systemd-networkd", "NetworkManager", "connmand", "wickedd", "netifd", "dhclient", "dhcpcd", "udhcpc"}
	// Each network namespace has its own file net/dev. Unlike the link ns/net, any user may look at it.
	own, _ := os.Stat("/proc/thread-self/net/dev")
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		line, _ := os.ReadFile(process + "/cmdline")
		args := strings.Split(strings.ReplaceAll(string(line), ": ", "\x00"), "\x00") // dhcpcd calls itself "dhcpcd: eth0".
		if len(args) > 1 && filepath.Base(args[0]) == "busybox" {
			args = args[1:]
		}
		manager := Manager{Name: filepath.Base(args[0]), Args: lists.Filter(args[1:], func(arg string) bool { return arg != "" })}
		if !slices.Contains(names, manager.Name) {
			continue
		}
		if theirs, err := os.Stat(process + "/net/dev"); err == nil && os.SameFile(own, theirs) {
			_, _ = fmt.Sscan(filepath.Base(process), &manager.PID)
			managers = append(managers, manager)
		}
	}
	return managers
}

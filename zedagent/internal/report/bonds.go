package report

import (
	"cmp"
	"slices"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// Bond is the kernel's data on a bond, beyond what the port's status has.
type Bond struct {
	kernel.BondSettings
	// Slaves has the members that are in the bond, by their interface.
	Slaves map[string]netlink.BondSlave
}

var bondModes = map[config.BondMode]eveapi.BondMode{
	config.RoundRobin: eveapi.BondMode_BOND_MODE_BALANCE_RR, config.ActiveBackup: eveapi.BondMode_BOND_MODE_ACTIVE_BACKUP,
	config.BalanceXOR: eveapi.BondMode_BOND_MODE_BALANCE_XOR, config.Broadcast: eveapi.BondMode_BOND_MODE_BROADCAST,
	config.LACP: eveapi.BondMode_BOND_MODE_802_3AD, config.BalanceTLB: eveapi.BondMode_BOND_MODE_BALANCE_TLB,
	config.BalanceALB: eveapi.BondMode_BOND_MODE_BALANCE_ALB,
}

// ReadBonds returns the bonds among the ports, by ID. A bond that cannot be read is left out, and is reported from its status alone.
func ReadBonds(ports []status.Port) map[string]Bond {
	bonds := map[string]Bond{}
	for _, port := range ports {
		if port.Bond == nil {
			continue
		}
		_ = kernel.WithConn(func(conn *kernel.Conn) error {
			named, err := conn.LinkByName(port.Interface)
			if err != nil {
				return err
			}
			link, err := conn.Link(named.Attrs().Index)
			if err != nil || link.Bond == nil {
				return err
			}
			bonds[port.ID] = Bond{*link.Bond, map[string]netlink.BondSlave{}}
			for _, name := range membersOf(port) {
				if member, err := conn.LinkByName(name); err == nil && member.Attrs().MasterIndex == link.Index {
					if slave, isSlave := member.Attrs().Slave.(*netlink.BondSlave); isSlave {
						bonds[port.ID].Slaves[name] = *slave
					}
				}
			}
			return nil
		})
	}
	return bonds
}

func membersOf(port status.Port) []string {
	return slices.Sorted(slices.Values(slices.Concat(port.Bond.Working, port.Bond.Failed)))
}

// labelOf returns the name of the port that has this interface. The controller knows the port by that name, its logical label.
func (b builder) labelOf(link string) string {
	if i := slices.IndexFunc(b.Status.Ports, func(p status.Port) bool { return link != "" && cmp.Or(p.Interface, p.Selector) == link }); i >= 0 {
		return b.Status.Ports[i].Name
	}
	return validUTF8(link)
}

func (b builder) bondStatus(port status.Port) *eveapi.BondStatus {
	if port.Bond == nil {
		return nil
	}
	bond := b.Bonds[port.ID]
	milliseconds := func(d time.Duration) uint32 { return uint32(d.Milliseconds()) }
	s := &eveapi.BondStatus{
		Mode: bondModes[bond.Mode], ActiveMember: b.labelOf(port.Bond.Active),
		MiiMonitor: &eveapi.BondMIIMonitorStatus{
			Enabled: bond.MII.Interval > 0, PollingInterval: milliseconds(bond.MII.Interval), Updelay: milliseconds(bond.MII.UpDelay), Downdelay: milliseconds(bond.MII.DownDelay),
		},
		ArpMonitor: &eveapi.BondArpMonitorStatus{
			Enabled: bond.ARP.Interval > 0, PollingInterval: milliseconds(bond.ARP.Interval), IpTargets: texts(bond.ARP.Targets...), MissedMax: uint32(bond.MissedMax),
		},
	}
	if bond.Mode == config.LACP {
		s.Lacp = &eveapi.BondLACPStatus{
			LacpRate: eveapi.LacpRate_LACP_RATE_SLOW, ActiveAggregatorId: uint32(bond.Aggregator),
			PartnerMac: text(bond.Partner), ActorKey: uint32(bond.ActorKey), PartnerKey: uint32(bond.PartnerKey),
		}
		if bond.FastLACP {
			s.Lacp.LacpRate = eveapi.LacpRate_LACP_RATE_FAST
		}
	}
	for _, link := range membersOf(port) {
		// The ARP monitor can mark a member as down although it has a carrier.
		slave := bond.Slaves[link]
		member := &eveapi.BondMemberStatus{Logicallabel: b.labelOf(link), MiiUp: slices.Contains(port.Bond.Working, link) && slave.MiiStatus == netlink.BondLinkUp}
		if s.Members = append(s.Members, member); s.Lacp != nil {
			member.Lacp = &eveapi.BondMemberLACPStatus{AggregatorId: uint32(slave.AggregatorId)}
		}
	}
	return s
}

func (b builder) bondMetrics() (all []*eveapi.BondMetrics) {
	for _, port := range b.Status.Ports {
		bond, exists := b.Bonds[port.ID]
		if !exists {
			continue
		}
		m := &eveapi.BondMetrics{Logicallabel: port.Name}
		for _, link := range membersOf(port) {
			member := &eveapi.BondMemberMetrics{Logicallabel: b.labelOf(link), LinkFailureCount: uint64(bond.Slaves[link].LinkFailureCount)}
			if m.Members = append(m.Members, member); bond.Mode == config.LACP {
				member.Lacp = &eveapi.BondMemberLACPMetrics{} // Netlink does not tell the churn counts.
			}
		}
		all = append(all, m)
	}
	return all
}

package kernel

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// bondModes is in the order of the kernel's numbers.
var bondModes = []config.BondMode{
	config.RoundRobin, config.ActiveBackup, config.BalanceXOR, config.Broadcast, config.LACP, config.BalanceTLB, config.BalanceALB,
}

// BondSettings is what holdfast reads of a bond.
type BondSettings struct {
	// Bond has the bond's options. Its list of members is left empty.
	config.Bond
	// Primary and Active are indexes of members, or zero.
	Primary, Active int
	// Partner is the system at the other end of LACP, or zero if none answers.
	Partner config.MAC
	// Aggregator is the ID of the active LACP aggregator. ActorKey and PartnerKey are the LACP keys of our end and of the partner.
	Aggregator, ActorKey, PartnerKey int
	// MissedMax is how many ARP intervals may pass without a reply. Old kernels do not report it.
	MissedMax int
}

func parseBond(data []byte) *BondSettings {
	number := func(kind int) int { return numberOf(Attribute(data, kind)) }
	duration := func(kind int) time.Duration { return time.Duration(number(kind)) * time.Millisecond }
	b := &BondSettings{
		Primary: number(unix.IFLA_BOND_PRIMARY), Active: number(unix.IFLA_BOND_ACTIVE_SLAVE),
		Partner: macOf(Attribute(data, unix.IFLA_BOND_AD_INFO, unix.IFLA_BOND_AD_INFO_PARTNER_MAC)),
	}
	ofLACP := func(kind int) int { return numberOf(Attribute(data, unix.IFLA_BOND_AD_INFO, kind)) }
	b.Aggregator, b.MissedMax = ofLACP(unix.IFLA_BOND_AD_INFO_AGGREGATOR), number(unix.IFLA_BOND_MISSED_MAX)
	b.ActorKey, b.PartnerKey = ofLACP(unix.IFLA_BOND_AD_INFO_ACTOR_KEY), ofLACP(unix.IFLA_BOND_AD_INFO_PARTNER_KEY)
	b.Mode, b.FastLACP = bondModes[min(number(unix.IFLA_BOND_MODE), len(bondModes)-1)], number(unix.IFLA_BOND_AD_LACP_RATE) != 0
	b.MII = config.MIIMonitor{
		Interval: duration(unix.IFLA_BOND_MIIMON), UpDelay: duration(unix.IFLA_BOND_UPDELAY), DownDelay: duration(unix.IFLA_BOND_DOWNDELAY),
	}
	b.ARP.Interval = duration(unix.IFLA_BOND_ARP_INTERVAL)
	for _, target := range Attributes(Attribute(data, unix.IFLA_BOND_ARP_IP_TARGET)) {
		b.ARP.Targets = append(b.ARP.Targets, addressIn(target))
	}
	return b
}

func milliseconds(kind int, d time.Duration) Attr { return Uint32(kind, int(d.Milliseconds())) }

// MIIAttrs returns a bond's settings for MII monitoring, which can change while the bond carries traffic.
func MIIAttrs(m config.MIIMonitor) []Attr {
	settings := []Attr{milliseconds(unix.IFLA_BOND_MIIMON, m.Interval)}
	if m.Interval > 0 { // The kernel refuses delays without an interval.
		settings = append(settings, milliseconds(unix.IFLA_BOND_UPDELAY, m.UpDelay), milliseconds(unix.IFLA_BOND_DOWNDELAY, m.DownDelay))
	}
	return settings
}

// BondAttr returns the netlink attribute with all settings of a bond. It can be used only when the bond is created.
func BondAttr(b config.Bond) Attr {
	settings := append([]Attr{Bytes(unix.IFLA_BOND_MODE, byte(slices.Index(bondModes, b.Mode)))}, MIIAttrs(b.MII)...)
	if b.MII.Interval == 0 {
		var targets []Attr
		for i, target := range b.ARP.Targets {
			targets = append(targets, Bytes(i, target.AsSlice()...))
		}
		settings = append(settings, milliseconds(unix.IFLA_BOND_ARP_INTERVAL, b.ARP.Interval), Nested(unix.IFLA_BOND_ARP_IP_TARGET, targets...))
	}
	if b.Mode == config.LACP {
		settings = append(settings, Flag(unix.IFLA_BOND_AD_LACP_RATE, b.FastLACP))
	}
	return KindAttr(BondKind, settings...)
}

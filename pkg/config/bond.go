package config

import (
	"cmp"
	"net/netip"
	"strings"
	"time"
)

// BondMode says how a bond uses its members.
type BondMode string

// The modes, with the kernel's names.
const (
	RoundRobin   BondMode = "balance-rr"
	ActiveBackup BondMode = "active-backup"
	BalanceXOR   BondMode = "balance-xor"
	Broadcast    BondMode = "broadcast"
	LACP         BondMode = "802.3ad"
	BalanceTLB   BondMode = "balance-tlb"
	BalanceALB   BondMode = "balance-alb"
)

// bondModes is in the order of the kernel's numbers.
var bondModes = []BondMode{RoundRobin, ActiveBackup, BalanceXOR, Broadcast, LACP, BalanceTLB, BalanceALB}

// Bond aggregates several interfaces into one port.
type Bond struct {
	Mode BondMode `json:"mode"`
	// Members are names of ports or of interfaces. The first member gives the bond its MAC, and is
	// the primary in mode active-backup.
	Members []string `json:"members"`
	// Exactly one of MII and ARP is in use: the one whose interval is not zero.
	MII      MIIMonitor `json:"mii,omitzero"`
	ARP      ARPMonitor `json:"arp,omitzero"`
	FastLACP bool       `json:"fast_lacp,omitempty"`
}

// MIIMonitor watches the carrier of a bond's members.
type MIIMonitor struct {
	Interval  time.Duration `json:"interval"`
	UpDelay   time.Duration `json:"up_delay,omitempty"`
	DownDelay time.Duration `json:"down_delay,omitempty"`
}

// ARPMonitor watches a bond's members by sending ARP requests to the targets.
type ARPMonitor struct {
	Interval time.Duration `json:"interval"`
	Targets  []netip.Addr  `json:"targets"`
}

const defaultMIIInterval = 100 * time.Millisecond

func (b *Bond) keys(m *mapping) {
	valueKey(m, "mode", &b.Mode, func(text string) (BondMode, error) {
		if strings.EqualFold(text, "lacp") {
			return LACP, nil
		}
		return parseWord(bondModes...)(text)
	})
	listKey(m, "members", &b.Members, parseText)
	if m.has("mii") || !m.has("arp") {
		b.MII.Interval = cmp.Or(b.MII.Interval, defaultMIIInterval)
	}
	groupKey(m, "mii", oneLine, b.ARP.Interval == 0 && b.MII != MIIMonitor{Interval: defaultMIIInterval}, func(m *mapping) {
		valueKey(m, "interval", &b.MII.Interval, parseDuration(time.Millisecond))
		valueKey(m, "up_delay", &b.MII.UpDelay, parseDuration(0))
		valueKey(m, "down_delay", &b.MII.DownDelay, parseDuration(0))
	})
	groupKey(m, "arp", oneLine, b.ARP.Interval != 0, func(m *mapping) {
		b.ARP.Interval = cmp.Or(b.ARP.Interval, time.Second)
		valueKey(m, "interval", &b.ARP.Interval, parseDuration(time.Millisecond))
		listKey(m, "targets", &b.ARP.Targets, parseAddress)
	})
	eitherKey(m, "lacp_rate", &b.FastLACP, "slow", "fast")
}

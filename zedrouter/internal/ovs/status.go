package ovs

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// Drops counts the packets that one interface's ACL has dropped.
type Drops struct{ FromApp, ToApp uint64 }

// Drops counts the packets that ACLs have dropped, in all and by an interface's number. The map must not be changed.
func (s *Switch) Drops() (total uint64, byNumber map[int]Drops, err error) {
	if err := s.flowMonitor.err(); err != nil {
		return 0, nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	sum, err := s.bridge().Sum(ctx, uint8(denied))
	if total = sum.Packets; err != nil || total == 0 {
		return total, nil, err
	}
	// The listing is cached until the total or the flows change, so an idle node does not dump flows.
	byNumber, err = s.dropCounters.Get(total+s.flowMonitor.version.Load()+s.pipeline.version(), func() (map[int]Drops, error) {
		output, err := s.ofctl(ctx, nil, "dump-flows", fmt.Sprint("table=", dropCounters))
		return parseDrops(string(output)), err
	})
	return total, byNumber, err
}

func parseDrops(listing string) map[int]Drops {
	byNumber := map[int]Drops{}
	for line := range strings.Lines(listing) {
		packets, port := numberAfter(line, "n_packets="), droppedBy.valueIn(line)
		if packets == 0 || port == 0 {
			continue
		}
		counts := byNumber[port&^portKindMask]
		if numberAfter(line, "priority=") == countsFromApp {
			counts.FromApp += packets
		} else {
			counts.ToApp += packets
		}
		byNumber[port&^portKindMask] = counts
	}
	return byNumber
}

// Seen returns the addresses that an app's interface was seen to use, the latest first. The slice must not be changed.
func (s *Switch) Seen(interfaceNumber int) []netip.Addr {
	if s.flowMonitor.err() != nil {
		return nil
	}
	byPort, _ := s.seenAddresses.Get(s.addressesLearnt.Load()+s.flowMonitor.version.Load(), func() (map[int][]netip.Addr, error) {
		output, err := s.list("dump-flows", fmt.Sprint("table=", seen))
		return parseSeen(string(output)), err
	})
	return byPort[appPorts|interfaceNumber]
}

func parseSeen(listing string) map[int][]netip.Addr {
	age := func(line string) time.Duration {
		duration, _ := time.ParseDuration(valueAfter(line, "duration="))
		return duration
	}
	byPort := map[int][]netip.Addr{}
	for _, line := range slices.SortedFunc(strings.Lines(listing), func(a, b string) int { return cmp.Compare(age(a), age(b)) }) {
		address, err := netip.ParseAddr(cmp.Or(valueAfter(line, "arp_spa="), valueAfter(line, "ipv6_src=")))
		if port := sender.valueIn(line); err == nil && !address.IsUnspecified() {
			byPort[port] = append(byPort[port], address)
		}
	}
	return byPort
}

// valueIn returns the value that a listed flow requires of the register, or zero.
func (r register) valueIn(line string) int { return int(numberAfter(line, fmt.Sprintf("reg%d=", r))) }

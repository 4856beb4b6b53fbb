package ovs

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
)

var sightingText = regexp.MustCompile(fmt.Sprintf(`duration=([\d.]+)s.*\breg%d=(0x[[:xdigit:]]+).*\b(?:arp_spa|ipv6_src)=([[:xdigit:].:]+)`, sender))

type sighting struct {
	address netip.Addr
	age     float64
}

// Seen returns the addresses that an app's interface was seen to use, the latest first.
func (s *Switch) Seen(interfaceNumber int) (addresses []netip.Addr) {
	if s.ofFlows.err() != nil {
		return nil
	}
	byPort, _ := s.sightings.Get(s.addressesLearnt.Load()+s.ofFlows.version.Load(), s.readSightings)
	for _, seen := range byPort[appPorts|interfaceNumber] {
		addresses = append(addresses, seen.address)
	}
	return addresses
}

func (s *Switch) readSightings() (map[int][]sighting, error) {
	ctx, cancel := context.WithTimeout(context.Background(), readPatience)
	defer cancel()
	output, err := s.ofctl(ctx, nil, "dump-flows", fmt.Sprint("table=", seen))
	if err != nil {
		s.ofFlows.distrust()
	}
	byPort := map[int][]sighting{}
	for _, parts := range sightingText.FindAllStringSubmatch(string(output), -1) {
		age, _ := strconv.ParseFloat(parts[1], 64)
		port, _ := strconv.ParseInt(parts[2], 0, 32)
		if address, err := netip.ParseAddr(parts[3]); err == nil && !address.IsUnspecified() {
			byPort[int(port)] = append(byPort[int(port)], sighting{address, age})
		}
	}
	for _, list := range byPort {
		slices.SortFunc(list, func(a, b sighting) int { return cmp.Compare(a.age, b.age) })
	}
	return byPort, err
}

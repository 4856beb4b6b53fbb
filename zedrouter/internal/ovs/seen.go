package ovs

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
)

var seenAddressText = regexp.MustCompile(fmt.Sprintf(`duration=([\d.]+)s.*\breg%d=(0x[[:xdigit:]]+).*\b(?:arp_spa|ipv6_src)=([[:xdigit:].:]+)`, sender))

type seenAddress struct {
	address netip.Addr
	age     float64
}

// Seen returns the addresses that an app's interface was seen to use, the latest first.
func (s *Switch) Seen(interfaceNumber int) (addresses []netip.Addr) {
	if s.flowMonitor.err() != nil {
		return nil
	}
	byPort, _ := s.seenAddresses.Get(s.addressesLearnt.Load()+s.flowMonitor.version.Load(), s.readSeenAddresses)
	for _, seen := range byPort[appPorts|interfaceNumber] {
		addresses = append(addresses, seen.address)
	}
	return addresses
}

func (s *Switch) readSeenAddresses() (map[int][]seenAddress, error) {
	output, err := s.list("dump-flows", fmt.Sprint("table=", seen))
	byPort := map[int][]seenAddress{}
	for _, parts := range seenAddressText.FindAllStringSubmatch(string(output), -1) {
		age, _ := strconv.ParseFloat(parts[1], 64)
		port, _ := strconv.ParseInt(parts[2], 0, 32)
		if address, err := netip.ParseAddr(parts[3]); err == nil && !address.IsUnspecified() {
			byPort[int(port)] = append(byPort[int(port)], seenAddress{address, age})
		}
	}
	for _, list := range byPort {
		slices.SortFunc(list, func(a, b seenAddress) int { return cmp.Compare(a.age, b.age) })
	}
	return byPort, err
}

package nft_test

import (
	"errors"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/internal/sys/nft"
)

func TestOneAppCannotPushOthersAddressesOutOfASet(t *testing.T) {
	set := nft.Set{Family: nft.Inet, Name: nft.LearntPrefix + "fair", Key: []nft.Field{nft.IPv4.Source}}
	driver, _ := settle(t, set.Object())
	own, common := []netip.Addr{netip.MustParseAddr("10.4.0.1")}, []netip.Addr{netip.MustParseAddr("10.4.0.2")}
	if driver.Renew("modest", set.Name, own, time.Second) {
		t.Error("an address is renewed before it is learnt")
	}
	err := errors.Join(driver.LearnFor("modest", set.Name, own, time.Second), driver.LearnFor("greedy", set.Name, common, time.Second))
	if !driver.Renew("modest", set.Name, common, time.Second) {
		t.Error("a learnt address is not renewed")
	}
	for block := range 20 {
		var many []netip.Addr
		for host := range 256 {
			many = append(many, netip.AddrFrom4([4]byte{10, 5, byte(block), byte(host)}))
		}
		err = errors.Join(err, driver.LearnFor("greedy", set.Name, many, 5*time.Hour))
	}
	if got := listing(t); err != nil || strings.Count(got, "10.4.0.") != 2 || strings.Count(got, "10.5.") != 4094 {
		t.Errorf("%v; the set has %d of the modest app's 2 addresses, and %d others", err, strings.Count(got, "10.4.0."), strings.Count(got, "10.5."))
	}
}

package lease

import (
	"net"
	"net/netip"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
)

func option4(code byte, value ...byte) []byte {
	return append([]byte{code, byte(len(value))}, value...)
}

// rawReply returns a message that grants 192.0.2.50/24, with more options and without an end option.
func rawReply(kind dhcpv4.MessageType, options, file, sname []byte) []byte {
	header := (&dhcpv4.DHCPv4{OpCode: dhcpv4.OpcodeBootReply, ClientHWAddr: ownMAC[:], YourIPAddr: net.IPv4(192, 0, 2, 50)}).ToBytes()[:optionsOffset]
	copy(header[fileOffset:], file)
	copy(header[snameOffset:], sname)
	return slices.Concat(header, option4(53, byte(kind)), option4(1, 255, 255, 255, 0), options)
}

var (
	router9     = option4(3, 192, 0, 2, 9)
	defaultVia1 = []byte{0, 192, 0, 2, 1}
	tenVia254   = []byte{8, 10, 192, 0, 2, 254}
	tenRoute    = []Route{{prefix("10.0.0.0/8"), ip("192.0.2.254")}}
)

var replies4 = map[string]struct {
	options     [][]byte
	file, sname []byte
	want        Lease
}{
	"the first router that can be one": {options: [][]byte{option4(3, 192, 0, 2, 50, 192, 0, 2, 255, 192, 0, 2, 9)}, want: Lease{Gateway: ip("192.0.2.9")}},
	"classless routes beat the router": {
		options: [][]byte{router9, option4(121, slices.Concat(tenVia254, defaultVia1)...)}, want: Lease{Gateway: ip("192.0.2.1"), Routes: tenRoute},
	},
	"unless they have no default route": {options: [][]byte{router9, option4(121, tenVia254...)}, want: Lease{Gateway: ip("192.0.2.9"), Routes: tenRoute}},
	"also in option 249":                {options: [][]byte{router9, option4(249, tenVia254...)}, want: Lease{Gateway: ip("192.0.2.9"), Routes: tenRoute}},
	"or are malformed":                  {options: [][]byte{router9, option4(121, 8, 10, 192)}, want: Lease{Gateway: ip("192.0.2.9")}},
	"option 249":                        {options: [][]byte{option4(249, defaultVia1...)}, want: Lease{Gateway: ip("192.0.2.1")}},
	"121 comes first":                   {options: [][]byte{option4(249, defaultVia1...), option4(121, tenVia254...)}, want: Lease{Routes: tenRoute}},
	"a route on the link, with host bits": {
		options: [][]byte{option4(121, 25, 203, 0, 113, 129, 0, 0, 0, 0)}, want: Lease{Routes: []Route{{To: prefix("203.0.113.128/25")}}},
	},
	"routes that cannot be set": {
		options: [][]byte{option4(121, slices.Concat([]byte{8, 127, 192, 0, 2, 1, 8, 11, 224, 0, 0, 1, 24, 192, 0, 2, 0, 0, 0, 0}, tenVia254, tenVia254)...)},
		want:    Lease{Routes: tenRoute},
	},
	"an option split over options, file and sname": {
		options: [][]byte{option4(52, 3), option4(121, 8, 10)}, file: option4(121, 192, 0), sname: option4(121, 2, 254), want: Lease{Routes: tenRoute},
	},
	"a file that is not overloaded": {options: [][]byte{option4(52, 2)}, file: router9},
	"pointers to pointers in the search list, then the domain": {
		options: [][]byte{option4(119, []byte("\x04Site\x07example\x00\x01a\xc0\x00\x01b\xc0\x0e")...), option4(15, []byte("site.example other.example.\x00")...)},
		want:    Lease{Search: []string{"site.example", "a.site.example", "b.a.site.example", "other.example"}},
	},
	"names that would add to resolv.conf, and a loop": {
		options: [][]byte{option4(119, []byte("\x03a\nb\x00\x03a b\x00\x02ok\x00\xc0\x0e")...), option4(15, []byte("a\nnameserver")...)},
		want:    Lease{Search: []string{"ok"}},
	},
	"resolvers that can be asked": {options: [][]byte{option4(6, 0, 0, 0, 0, 127, 0, 0, 1, 9, 9, 9, 9, 9, 9, 9, 9, 1)}, want: Lease{DNS: []netip.Addr{ip("9.9.9.9")}}},
	"an MTU":                      {options: [][]byte{option4(26, 5, 120)}, want: Lease{MTU: 1400}},
	"an MTU that is too small":    {options: [][]byte{option4(26, 0, 68)}},
}

func TestOptionsOfALease(t *testing.T) {
	for name, test := range replies4 {
		reply := parseReply4(fromServer(rawReply(dhcpv4.MessageTypeAck, slices.Concat(test.options...), test.file, test.sname)))
		got, err := readLease(reply, time.Now())
		if test.want.Address, test.want.Timers = prefix("192.0.2.50/24"), got.Timers; err != nil || !reflect.DeepEqual(got, test.want) {
			t.Errorf("%s: got %v with routes %v and error %v; want %v with %v", name, got, got.Routes, err, test.want, test.want.Routes)
		}
	}
}

func TestTimersAreBounded(t *testing.T) {
	const s = time.Second
	for _, test := range []struct{ given, want [3]time.Duration }{
		{[3]time.Duration{80 * s, 0, 0}, [3]time.Duration{80 * s, 40 * s, 70 * s}},
		{[3]time.Duration{80 * s, 10 * s, 20 * s}, [3]time.Duration{80 * s, 10 * s, 20 * s}},
		{[3]time.Duration{80 * s, 99 * s, 90 * s}, [3]time.Duration{80 * s, 70 * s, 70 * s}},
		{[3]time.Duration{0, s, s}, [3]time.Duration{4 * s, 2 * s, 2 * s}},
		{[3]time.Duration{1<<32*s - s, 0, 0}, [3]time.Duration{maxLeaseTime, maxLeaseTime / 2, maxLeaseTime / 8 * 7}},
	} {
		got := newTimers(time.Now(), test.given[0], test.given[1], test.given[2])
		if [3]time.Duration{got.Duration, got.Renew, got.Rebind} != test.want {
			t.Errorf("%v gives %+v, want %v", test.given, got, test.want)
		}
	}
}

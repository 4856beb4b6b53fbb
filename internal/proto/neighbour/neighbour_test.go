package neighbour_test

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/mdlayher/ndp"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/proto/neighbour"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

func TestPatternsTellRepliesFromRequestsAndProbes(t *testing.T) {
	four, six, other := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1"), netip.MustParseAddr("192.0.2.2")
	request := func(source, target netip.Addr) []byte {
		_, packet, err := neighbour.Request(config.MAC{2, 0, 0, 0, 0, 1}, source, target)
		if err != nil {
			t.Fatal(err)
		}
		return packet
	}
	reply := request(four, other)
	reply[7] = 2
	advertisement, _ := ndp.MarshalMessage(&ndp.NeighborAdvertisement{TargetAddress: six})
	for name, c := range map[string]struct {
		address netip.Addr
		packet  []byte
		want    []string
	}{
		"ARP reply":              {four, reply, []string{"owner", "reply"}},
		"ARP request of owner":   {four, request(four, other), []string{"owner"}},
		"ARP request for it":     {four, request(other, four), nil},
		"ARP probe":              {four, request(netip.Addr{}, four), []string{"probe"}},
		"advertisement":          {six, neighbour.IPv6Packet(six, six, unix.IPPROTO_ICMPV6, advertisement), []string{"owner", "reply"}},
		"solicitation":           {six, request(six.Next(), six), nil},
		"duplicate address test": {six, request(netip.Addr{}, six), []string{"probe"}},
	} {
		var got []string
		for kind, pattern := range map[string]func(netip.Addr) neighbour.Pattern{"owner": neighbour.FromOwner, "reply": neighbour.ReplyFrom, "probe": neighbour.ProbeFor} {
			filter, err := bpf.NewVM(neighbour.Compile([]neighbour.Pattern{pattern(c.address)}))
			if err != nil {
				t.Fatal(err)
			}
			if size, _ := filter.Run(c.packet); size > 0 {
				got = append(got, kind)
			}
		}
		if slices.Sort(got); !slices.Equal(got, c.want) {
			t.Errorf("%s matches %v, want %v", name, got, c.want)
		}
	}
}

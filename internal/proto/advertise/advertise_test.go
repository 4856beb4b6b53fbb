package advertise

import (
	"net"
	"net/netip"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv6"
	"github.com/mdlayher/ndp"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/proto/neighbour"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

var (
	vm        = config.MAC{2, 0, 0, 0, 0, 1}
	linkLocal = netip.MustParseAddr("fe80::2")
	terms     = &Terms{
		MAC: config.MAC{2, 0, 0, 0, 0, 9}, Subnet: netip.MustParsePrefix("fd00::/64"), MTU: 1400, DNS: []netip.Addr{netip.MustParseAddr("fd00::1")}, Domain: "site.example",
		Clients: map[config.MAC]Client{vm: {Address: netip.MustParseAddr("fd00::2"), Routes: []netip.Prefix{netip.MustParsePrefix("::/0")}}},
	}
)

func requests() [][]byte {
	packets := [][]byte{Discovery(linkLocal, &ndp.RouterSolicitation{})}
	for _, kind := range []dhcpv6.MessageType{dhcpv6.MessageTypeSolicit, dhcpv6.MessageTypeRenew, dhcpv6.MessageTypeConfirm, dhcpv6.MessageTypeInformationRequest} {
		request, _ := dhcpv6.NewSolicit(vm[:], dhcpv6.WithIANA(dhcpv6.OptIAAddress{IPv6Addr: net.ParseIP("fd00::7")}), dhcpv6.WithFQDN(0, "vm.example"),
			dhcpv6.WithServerID(&dhcpv6.DUIDLL{HWType: 1, LinkLayerAddr: terms.MAC[:]}), dhcpv6.WithIAPD([4]byte{1}), dhcpv6.WithDomainSearchList("a.example"))
		request.MessageType = kind
		packets = append(packets, neighbour.UDPPacket(netip.AddrPortFrom(linkLocal, dhcpv6.DefaultClientPort), netip.AddrPortFrom(netip.MustParseAddr("ff02::1:2"), dhcpv6.DefaultServerPort), request.ToBytes()))
	}
	return packets
}

func TestOnlyAdmittedRequestsOfKnownClientsAreAnswered(t *testing.T) {
	yes, no := func() bool { return true }, func() bool { return false }
	for i, request := range requests() {
		if h := new(History); terms.respond(vm, request, h, yes) == nil || terms.respond(vm, request, h, no) != nil || terms.respond(config.MAC{2}, request, h, yes) != nil {
			t.Errorf("request %d is not answered for exactly the known client within its rate", i)
		}
	}
}

func FuzzServer(f *testing.F) {
	for _, request := range requests() {
		f.Add(request)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		replies := terms.respond(vm, data[:min(len(data), 1500)], new(History), func() bool { return true })
		if replies == nil {
			return
		}
		var err error
		if protocol, payload := replies[0][6], replies[0][ipv6.HeaderLen:]; protocol == unix.IPPROTO_UDP {
			_, err = dhcpv6.MessageFromBytes(payload[udpHeader:])
		} else {
			_, err = ndp.ParseMessage(payload)
		}
		if err != nil {
			t.Errorf("the reply is malformed: %v", err)
		}
	})
}

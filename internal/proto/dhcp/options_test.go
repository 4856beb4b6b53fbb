package dhcp

import (
	"bytes"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/holdfast-edge/holdfast/internal/testkit/seeded"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// instances returns each instance of each option of a message, as a client that does not join them sees them.
func instances(t *testing.T, message []byte) map[byte][][]byte {
	t.Helper()
	found := map[byte][][]byte{}
	read := func(field []byte) {
		for ; field[0] != dhcpv4.OptionEnd.Code(); field = field[optionHeader+int(field[1]):] {
			found[field[0]] = append(found[field[0]], field[optionHeader:optionHeader+int(field[1])])
		}
	}
	if read(message[optionsOffset:]); found[dhcpv4.OptionOptionOverload.Code()] != nil {
		read(message[fileOffset:fileEnd])
		read(message[snameOffset:fileOffset])
	}
	return found
}

func TestEveryReplyFitsItsClientAndHasWholeRoutesWithTheDefaultFirst(t *testing.T) {
	random := rand.New(rand.NewPCG(seeded.Seed(t), 0))
	for range 300 {
		client := Client{Address: netip.MustParseAddr("10.1.0.2"), Hostname: "web", Router: gateway}
		for i := range random.IntN(60) {
			client.Routes = append(client.Routes, Route{netip.PrefixFrom(netip.AddrFrom4([4]byte{byte(100 + i)}), 8+random.IntN(25)), gateway})
		}
		servers := slices.Repeat([]netip.Addr{gateway}, 1+random.IntN(63))
		terms := &Terms{
			Server: netip.PrefixFrom(gateway, 24), DNS: servers, NTP: servers, MTU: []int{1280, 1500}[random.IntN(2)],
			Domain: strings.Repeat("subdomain.", random.IntN(12)) + "example", Clients: map[config.MAC]Client{web: client},
		}
		stated, limit := []uint16{0, 100, 576, 700, 9000}[random.IntN(5)], terms.MTU
		var modifiers []dhcpv4.Modifier
		if stated != 0 {
			modifiers, limit = append(modifiers, dhcpv4.WithOption(dhcpv4.OptMaxMessageSize(stated))), min(max(int(stated), 576), terms.MTU)
		}
		reply, _ := terms.respond(message(web, dhcpv4.MessageTypeDiscover, modifiers...), func(config.MAC) bool { return true })
		if len(reply)+ipAndUDPHeaders > limit {
			t.Fatalf("a client that takes %d bytes gets %d", limit, len(reply)+ipAndUDPHeaders)
		}
		options := instances(t, reply)
		var routes dhcpv4.Routes
		for _, instance := range options[dhcpv4.OptionClasslessStaticRoute.Code()] {
			if err := routes.FromBytes(instance); err != nil {
				t.Fatalf("an instance of the routes is not whole: %v", err)
			}
		}
		if len(client.Routes) > 0 && (len(routes) == 0 || routes[0].Dest.String() != "0.0.0.0/0") {
			t.Fatalf("the routes do not begin with the default: %v", routes)
		}
		resolvers := options[dhcpv4.OptionDomainNameServer.Code()]
		if len(resolvers) != 1 || len(resolvers[0]) < 4*min(len(servers), usedServers) || !bytes.Equal(options[dhcpv4.OptionRouter.Code()][0], gateway.AsSlice()) {
			t.Fatalf("the router or the first resolvers are missing: %v", options)
		}
		if limit == 1500 && (len(resolvers[0]) != 4*len(servers) || len(routes) < len(client.Routes)) {
			t.Fatalf("with room for all, %d of %d routes and %d of %d resolvers are sent", len(routes), len(client.Routes), len(resolvers[0])/4, len(servers))
		}
	}
}

func TestWhatTheClientAsksForGoesFirstInAFullReply(t *testing.T) {
	client := Client{Address: netip.MustParseAddr("10.1.0.2"), Router: gateway}
	for i := range 60 {
		client.Routes = append(client.Routes, Route{netip.PrefixFrom(netip.AddrFrom4([4]byte{172, 20, byte(i), 1}), 32), gateway})
	}
	terms := &Terms{Server: netip.PrefixFrom(gateway, 24), DNS: slices.Repeat([]netip.Addr{gateway}, 20), Clients: map[config.MAC]Client{web: client}}
	request := message(web, dhcpv4.MessageTypeDiscover, dhcpv4.WithOption(dhcpv4.OptMaxMessageSize(576)),
		dhcpv4.WithOption(dhcpv4.OptParameterRequestList(dhcpv4.OptionDomainNameServer)))
	reply, _ := terms.respond(request, func(config.MAC) bool { return true })
	if got := instances(t, reply)[dhcpv4.OptionDomainNameServer.Code()]; len(got) != 1 || len(got[0]) != 4*20 {
		t.Errorf("the resolvers are %v", got)
	}
}

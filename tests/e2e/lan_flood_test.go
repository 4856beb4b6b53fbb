package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"time"

	"github.com/mdlayher/ndp"
	"github.com/mdlayher/packet"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/proto/advertise"
)

func init() {
	commandSets = append(commandSets, func(add func(string, int, command)) { add("routers", 3, (*script).routers) })
}

// routers PLACE INTERFACE COUNT sends that many advertisements, each with a prefix, a resolver and
// a search domain of its own.
func (s *script) routers(_ bool, args []string) {
	const sources = 32 // Each takes an entry of the neighbour table, which all namespaces share.
	count, err := strconv.Atoi(args[2])
	s.ts.Check(err)
	s.ts.Check(s.place(args[0]).Do(func() error {
		link, err := net.InterfaceByName(args[1])
		if err != nil {
			return err
		}
		conn, err := packet.Listen(link, packet.Datagram, unix.ETH_P_IPV6, nil)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		allNodes := &packet.Addr{HardwareAddr: net.HardwareAddr{0x33, 0x33, 0, 0, 0, 1}}
		for n := 0; n < count && err == nil; n++ {
			prefix := netip.MustParseAddr(fmt.Sprintf("2001:db8:bad:%x::", n))
			_, err = conn.WriteTo(advertise.Discovery(netip.MustParseAddr(fmt.Sprintf("fe80::bad:%x", n%sources)), &ndp.RouterAdvertisement{
				RouterLifetime: time.Hour,
				Options: []ndp.Option{
					&ndp.PrefixInformation{
						Prefix: prefix, PrefixLength: 64, OnLink: true, AutonomousAddressConfiguration: true, ValidLifetime: time.Hour, PreferredLifetime: time.Hour,
					},
					&ndp.RecursiveDNSServer{Lifetime: time.Hour, Servers: []netip.Addr{prefix.Next()}},
					&ndp.DNSSearchList{Lifetime: time.Hour, DomainNames: []string{fmt.Sprintf("n%d.example", n)}},
				},
			}), allNodes)
		}
		return err
	}))
}

package reach_test

import (
	"context"
	"errors"
	"net/netip"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/proto/reach"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

func TestGatewayIsAskedByARPAndNeighbourDiscovery(t *testing.T) {
	path := filepath.Join(t.TempDir(), "gateway")
	check(t, kernel.NewNamespace(path))
	defer func() { check(t, kernel.RemoveNamespace(path)) }()
	namespace, err := kernel.OpenNamespace(path)
	check(t, err)
	defer namespace.Close()
	check(t, kernel.WithConn(func(conn *kernel.Conn) error {
		check(t, conn.AddLink("near", kernel.VethAttr(kernel.Text(unix.IFLA_IFNAME, "far"), kernel.Uint32(unix.IFLA_NET_NS_FD, int(namespace.Fd())))))
		return conn.SetLinkUp("near", true)
	}))
	gateways := []netip.Prefix{netip.MustParsePrefix("192.0.2.1/24"), netip.MustParsePrefix("2001:db8::1/64")}
	check(t, kernel.InNamespace(path, func() error {
		return kernel.WithConn(func(conn *kernel.Conn) error {
			links, err := conn.Links()
			for _, gateway := range gateways {
				err = errors.Join(err, conn.PutAddress(links, kernel.Address{Link: "far", Prefix: gateway}))
			}
			return errors.Join(err, conn.SetLinkUp("far", true))
		})
	}))
	way := reach.Sender{Port: status.Port{Interface: "near", Addresses: []netip.Prefix{netip.MustParsePrefix("192.0.2.9/24"), netip.MustParsePrefix("2001:db8::9/64")}}}
	for _, gateway := range gateways {
		var neighbour reach.Neighbour
		ask := func(address netip.Addr) error {
			ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
			defer cancel()
			return neighbour.Ask(ctx, way, address)
		}
		// A new link passes nothing for a moment. In IPv4 the second answer is to a unicast request.
		for answers, deadline := 0, time.Now().Add(30*time.Second); answers < 2; {
			if err := ask(gateway.Addr()); err == nil {
				answers++
			} else if answers = 0; time.Now().After(deadline) {
				t.Fatal(err)
			}
		}
		if ask(gateway.Addr().Next()) == nil {
			t.Errorf("%s answers, but no host has it", gateway.Addr().Next())
		}
	}
}

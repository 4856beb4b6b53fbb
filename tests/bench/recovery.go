package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/tests/internal/labtest"
)

const twoUplinks = `version: 1
ports:
- {name: eth0, addresses: [192.0.2.10/24], gateway: 192.0.2.1}
- {name: eth1, addresses: [198.51.100.10/24], gateway: 198.51.100.1, cost: 10}
networks:
- {name: lan, port: all, subnet: 10.1.0.0/24, routes: [{to: 0.0.0.0/0, port: all, prefer_lower_cost: true, probe: {tcp: "198.18.0.1:80"}}]}
apps: [{name: app, interfaces: [{network: lan, acl: [action: allow]}]}]
`

var preferred, costlier = netip.MustParseAddr("192.0.2.10"), netip.MustParseAddr("198.51.100.10")

func recoveryRows() []row {
	return []row{
		{"a flushed ruleset of large is back", "the promised limit", seconds, 1, 9, flushedRuleset},
		{"an app has left an uplink that went silent", "the promised limit", seconds, 1, 5, silentUplink},
	}
}

func flushedRuleset(s *stage) (sides, error) {
	b, err := s.runningBox(large.text())
	return sides{timed(func() error { return b.Node.FlushFirewall(s) }), limit(2)}, err
}

func silentUplink(s *stage) (sides, error) {
	c, err := config.ReadValid("site", strings.NewReader(twoUplinks))
	b, boxErr := s.runningBox(twoUplinks)
	// The fault comes just after a probe has passed, which is the worst moment.
	work := func() (float64, error) {
		if err := errors.Join(b.Plug(c), servedAs(s, b.Lab, preferred)); err != nil {
			return 0, err
		}
		return timed(func() error {
			return errors.Join(b.Outside.Netlink(func(conn *kernel.Conn) error {
				return conn.RouteDel(&netlink.Route{Table: unix.RT_TABLE_LOCAL, Scope: netlink.SCOPE_LINK, Dst: netlink.NewIPNet(preferred.AsSlice())})
			}), servedAs(s, b.Lab, costlier))
		})()
	}
	return sides{work, limit(5)}, errors.Join(err, boxErr)
}

// servedAs waits until the outside sees the app as this address.
func servedAs(ctx context.Context, l *lab.Lab, address netip.Addr) error {
	app, err := labtest.App(l, "app")
	if err != nil {
		return err
	}
	return lab.Eventually(ctx, func() error {
		answer, err := ask(ctx, lab.Place(app.Netns), "tcp", netip.MustParseAddrPort("198.18.0.2:80"))
		if err == nil && answer.Client != address {
			err = fmt.Errorf("the app is still %s", answer.Client)
		}
		return err
	})
}

// ask gives up soon, for a caller that tries until the way is open.
func ask(ctx context.Context, from lab.Place, network string, server netip.AddrPort) (lab.Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	return from.Ask(ctx, network, netip.AddrPort{}, server)
}

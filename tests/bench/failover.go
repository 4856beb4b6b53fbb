package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/tests/harness"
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

func failoverRow() row {
	return row{"an uplink goes silent, until an app is served by the other", "the promised limit", 1, 5, silentUplink}
}

func silentUplink(dir string) (sides, error) {
	document, err := config.Read("two uplinks", strings.NewReader(twoUplinks))
	dir, absErr := filepath.Abs(dir)
	if err := errors.Join(err, absErr); err != nil {
		return sides{}, err
	}
	l, err := lab.New(dir, harness.Program())
	if err != nil {
		return sides{}, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	if err = l.Start(); err == nil {
		_, err = l.Apply(ctx, document.Config)
	}
	// The fault comes just after a probe has passed, which is the worst moment.
	work := func() (time.Duration, error) {
		if err := errors.Join(l.Plug(document.Config), servedAs(ctx, l, preferred)); err != nil {
			return 0, err
		}
		return timed(func() error {
			return errors.Join(l.Outside.Netlink(func(conn *kernel.Conn) error {
				return conn.RouteDel(&netlink.Route{Table: unix.RT_TABLE_LOCAL, Scope: netlink.SCOPE_LINK, Dst: netlink.NewIPNet(preferred.AsSlice())})
			}), servedAs(ctx, l, costlier))
		})()
	}
	return sides{baseline: func() (time.Duration, error) { return 5 * time.Second, nil }, work: work, end: func() { cancel(); _ = l.Close() }}, err
}

// servedAs waits until the outside sees the app as this address.
func servedAs(ctx context.Context, l *lab.Lab, address netip.Addr) error {
	app, err := l.App("app")
	if err != nil {
		return err
	}
	return lab.Eventually(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
		defer cancel()
		answer, err := lab.Place(app.Netns).Ask(ctx, "tcp", netip.AddrPort{}, netip.MustParseAddrPort("198.18.0.2:80"))
		if err == nil && answer.Client != address {
			err = fmt.Errorf("the app is still %s", answer.Client)
		}
		return err
	})
}

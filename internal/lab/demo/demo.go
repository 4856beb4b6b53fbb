// Package demo checks holdfast's guarantees one by one on a built-in site, and reports a line for each.
package demo

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

//go:embed site.yaml
var siteFile string

const (
	checkTimeout = 30 * time.Second
	// dropTimeout is how long a connection must go unanswered to count as dropped.
	dropTimeout = 500 * time.Millisecond
)

// Result is the outcome of one check.
type Result struct {
	Passed bool   `json:"passed"`
	Text   string `json:"text"`
}

type runner struct {
	*lab.Lab
	status  status.Node
	servers []io.Closer
	// restoreISP ends the outage that a check has begun.
	restoreISP func() error
}

// check is one step of the demo. Its run returns the line to print, or why the step failed.
type check struct {
	subject string
	run     func(context.Context) (string, error)
}

// RunChecks runs the checks on a lab whose node is running, and stops at the first that fails.
func RunChecks(ctx context.Context, l *lab.Lab, report func(Result)) bool {
	t := &runner{Lab: l}
	defer t.stopServers()
	return run(ctx, report, []check{
		{"apply the site", t.apply},
		{"reach the outside by name", t.outsideByName},
		{"reach another app by name", t.appByName},
		{"a published port", t.publishedPort},
		{"a drop rule", t.dropRule},
		{"a host rule", t.hostRule},
		{"isolation", t.isolation},
		{"kill every service", t.killEverything},
		{"replace all networks", t.replaceNetworks},
		{"flush the firewall", t.flushFirewall},
		{"a dead ISP", t.deadISP},
		{"the ISP's return", t.returningISP},
		{"reboot", t.reboot},
	})
}

func run(ctx context.Context, report func(Result), checks []check) bool {
	for _, c := range checks {
		ctx, cancel := context.WithTimeout(ctx, checkTimeout)
		shown, err := c.run(ctx)
		cancel()
		if err != nil {
			report(Result{Text: fmt.Sprintf("%s: %v", c.subject, err)})
			return false
		}
		report(Result{Passed: true, Text: shown})
	}
	return true
}

// appStatus returns the status of the app with a name. An unknown app has an empty status with one interface.
func (t *runner) appStatus(name string) status.App {
	if app, found := lists.Find(t.status.Apps, func(app status.App) bool { return app.Name == name }); found {
		return app
	}
	return status.App{Interfaces: make([]status.Interface, 1)}
}

func (t *runner) place(app string) lab.Place { return lab.Place(t.appStatus(app).Netns) }

func (t *runner) address(app string) netip.Addr { return t.appStatus(app).Interfaces[0].IP }

func (t *runner) wanAddress() netip.Addr { return t.portAddress("wan") }

func (t *runner) portAddress(name string) netip.Addr {
	port := lists.First(t.status.Ports, func(port status.Port) bool { return port.Name == name })
	return cmp.Or(port.Addresses...).Addr()
}

func (t *runner) resolve(ctx context.Context, app, name string) (netip.Addr, error) {
	for _, n := range t.status.Networks {
		if n.ID == t.appStatus(app).Interfaces[0].NetworkID {
			return t.place(app).Resolve(ctx, n.Gateway, name)
		}
	}
	return netip.Addr{}, fmt.Errorf("%s has no network", app)
}

func (t *runner) startServers() error {
	for _, app := range t.status.Apps {
		server, err := lab.Place(app.Netns).ServeWeb(":80", app.Name)
		if err != nil {
			return err
		}
		t.servers = append(t.servers, server)
	}
	return nil
}

func (t *runner) stopServers() {
	for _, server := range t.servers {
		_ = server.Close()
	}
	t.servers = nil
}

func port80(address netip.Addr) netip.AddrPort { return netip.AddrPortFrom(address, 80) }

func expect(ctx context.Context, from lab.Place, local, remote netip.AddrPort, want lab.Answer) error {
	got, err := from.Ask(ctx, "tcp", local, remote)
	if err == nil && got != want {
		err = fmt.Errorf("the answer is %q, not %q", got, want)
	}
	return err
}

// expectDropped fails unless a connection times out. A refused connection does not count, as it shows that the packet arrived.
func expectDropped(ctx context.Context, from lab.Place, remote netip.AddrPort) error {
	ctx, cancel := context.WithTimeout(ctx, dropTimeout)
	defer cancel()
	answer, err := from.Ask(ctx, "tcp", netip.AddrPort{}, remote)
	if err == nil {
		return fmt.Errorf("%s answers: %s", remote, answer)
	}
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		return nil
	}
	return err
}

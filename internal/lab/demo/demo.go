// Package demo tours holdfast's promises on a built-in site. Each line that it prints is a check.
package demo

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

//go:embed site.yaml
var siteFile string

const (
	checkTimeout = 30 * time.Second
	// silence is how long a connection must go unanswered to count as dropped.
	silence = 500 * time.Millisecond
)

// Result is the outcome of one check.
type Result struct {
	Passed bool   `json:"passed"`
	Text   string `json:"text"`
}

type tour struct {
	*lab.Lab
	site    config.Config
	status  status.Node
	servers []io.Closer
	// restoreISP ends the outage that a check has begun.
	restoreISP func() error
}

// check returns what it has shown, or why it could not.
type check struct {
	subject string
	run     func(context.Context) (string, error)
}

// Tour runs the checks on a lab whose node is running, and stops at the first that fails.
func Tour(ctx context.Context, l *lab.Lab, report func(Result)) bool {
	t := &tour{Lab: l}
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

func (t *tour) app(name string) status.App {
	for _, app := range t.status.Apps {
		if app.Name == name {
			return app
		}
	}
	return status.App{Interfaces: make([]status.Interface, 1)}
}

func (t *tour) place(app string) lab.Place { return lab.Place(t.app(app).Netns) }

func (t *tour) address(app string) netip.Addr { return t.app(app).Interfaces[0].IP }

func (t *tour) wanAddress() netip.Addr { return t.portAddress("wan") }

func (t *tour) portAddress(name string) netip.Addr {
	for _, port := range t.status.Ports {
		if port.Name == name && len(port.Addresses) > 0 {
			return port.Addresses[0].Addr()
		}
	}
	return netip.Addr{}
}

func (t *tour) resolve(ctx context.Context, app, name string) (netip.Addr, error) {
	for _, n := range t.status.Networks {
		if n.ID == t.app(app).Interfaces[0].NetworkID {
			return t.place(app).Resolve(ctx, n.Gateway, name)
		}
	}
	return netip.Addr{}, fmt.Errorf("%s has no network", app)
}

func (t *tour) startServers() error {
	t.stopServers()
	for _, app := range t.status.Apps {
		server, err := lab.Place(app.Netns).Serve("tcp", ":80", app.Name)
		if err != nil {
			return err
		}
		t.servers = append(t.servers, server)
	}
	return nil
}

func (t *tour) stopServers() {
	for _, server := range t.servers {
		_ = server.Close()
	}
	t.servers = nil
}

func http(address netip.Addr) netip.AddrPort { return netip.AddrPortFrom(address, 80) }

func expect(ctx context.Context, from lab.Place, local, remote netip.AddrPort, want lab.Answer) error {
	got, err := from.Ask(ctx, "tcp", local, remote)
	if err == nil && got != want {
		err = fmt.Errorf("the answer is %q, not %q", got, want)
	}
	return err
}

// expectDropped needs silence; a refusal would show that the packet arrived.
func expectDropped(ctx context.Context, from lab.Place, remote netip.AddrPort) error {
	ctx, cancel := context.WithTimeout(ctx, silence)
	defer cancel()
	answer, err := from.Ask(ctx, "tcp", netip.AddrPort{}, remote)
	if err == nil {
		return fmt.Errorf("%s answers: %s", remote, answer)
	}
	if timeout, ok := errors.AsType[interface {
		error
		Timeout() bool
	}](err); ok && timeout.Timeout() {
		return nil
	}
	return err
}

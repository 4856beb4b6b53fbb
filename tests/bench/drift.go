package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/tests/harness"
)

// largeSite has 100 networks, 500 apps and 5,000 rules.
func largeSite() (config.Config, error) {
	var text strings.Builder
	text.WriteString("version: 1\nports: [{name: eth0, addresses: [192.0.2.10/24], gateway: 192.0.2.1}]\nnetworks:\n")
	for n := range 100 {
		fmt.Fprintf(&text, "- {name: net%d, port: eth0, subnet: 10.1.%[1]d.0/24}\n", n)
	}
	text.WriteString("apps:\n")
	for a := range 500 {
		fmt.Fprintf(&text, "- name: app%d\n  interfaces:\n  - network: net%d\n    acl:\n", a, a/5)
		for r := range 10 {
			fmt.Fprintf(&text, "    - {action: allow, protocol: tcp, remote: 198.18.%d.0/24, remote_port: %d}\n", r, 1000+a)
		}
	}
	document, err := config.Read("large", strings.NewReader(text.String()))
	if err != nil {
		return config.Config{}, err
	}
	return document.Config, nil
}

func driftRow() row {
	return row{"flushed ruleset of 500 apps and 5,000 rules, until it is back", "the promised limit", 1, 9, flushedRuleset}
}

func flushedRuleset(dir string) (sides, error) {
	site, err := largeSite()
	dir, absErr := filepath.Abs(dir)
	if err := errors.Join(err, absErr); err != nil {
		return sides{}, err
	}
	l, err := lab.New(dir, harness.Program())
	if err != nil {
		return sides{}, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	if err = l.Start(); err == nil {
		_, err = l.Apply(ctx, site)
	}
	return sides{
		baseline: func() (time.Duration, error) { return 2 * time.Second, nil },
		work:     timed(func() error { return l.Node.FlushFirewall(ctx) }),
		end:      func() { cancel(); _ = l.Close() },
	}, err
}

package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
)

const (
	// idleRest lets a node finish with its config. idleWindow is long, so that rare work counts too.
	idleRest, idleWindow = 10 * time.Second, time.Minute

	// A round of another program's changes has this many, far enough apart for the node to handle each by itself.
	foreignChanges, foreignInterval = 10, 100 * time.Millisecond
)

// smallChangeRows share two nodes. Each round takes away what it has added, so they keep their sizes.
func smallChangeRows() []row {
	const few = "the same among 20"
	nodes := densePair(2000, 20)
	return []row{
		{"a second of idling with 2,000 apps (CPU)", "the promised limit", seconds, 1, 1, func(s *stage) (sides, error) {
			both, err := nodes(s)
			return sides{both.work.idle, limit(0.003)}, err
		}},
		{"add one app among 2,000", few, seconds, 3, 11, onBoth(nodes, (*denseBox).addApp, wallTime)},
		{"add one app among 2,000 (CPU)", few, seconds, 3, 5, onBoth(nodes, (*denseBox).addApp, allCPU)},
		{"edit one rule among 2,000 apps", few, seconds, 3, 11, onBoth(nodes, (*denseBox).editRule, wallTime)},
		{"edit one rule among 2,000 apps (CPU)", few, seconds, 3, 5, onBoth(nodes, (*denseBox).editRule, allCPU)},
		{"CNI ADD among 2,000 apps", few, seconds, 2, 11, onBoth(nodes, (*denseBox).addContainer, wallTime)},
		{"CNI ADD among 2,000 apps (CPU)", few, seconds, 2, 5, onBoth(nodes, (*denseBox).addContainer, allCPU)},
	}
}

// foreignChangeRows share two nodes, on which another program makes and deletes things of its own.
func foreignChangeRows() []row {
	const few = "the same among 100"
	nodes := densePair(1000, 100)
	links := foreignChange("link add other0 up type veth peer name other1\n", "link delete other0\n", "ip", "-batch", "-")
	firewall := foreignChange("table inet other { chain input { type filter hook input priority 0; tcp dport 9 drop; }; }\n",
		"delete table inet other\n", "nft", "-f", "-")
	return []row{
		{"another program's link change among 1,000 apps (CPU)", few, seconds, 2, 5, onBoth(nodes, links, servicesCPU)},
		{"another program's nftables change among 1,000 apps (CPU)", few, seconds, 2, 5, onBoth(nodes, firewall, servicesCPU)},
	}
}

func growthRows() []row {
	return []row{{"5,000 apps from nothing (CPU)", "500 apps", seconds, 11, 3, func(s *stage) (sides, error) {
		return sides{s.cpuFromNothing(denseSite{apps: 5000}), s.cpuFromNothing(denseSite{apps: 500})}, nil
	}}}
}

func (s *stage) cpuFromNothing(site denseSite) side {
	return func() (float64, error) {
		b, err := s.idleBox(site.text())
		if err != nil {
			return 0, err
		}
		// The kernel frees namespaces in the background, which would slow the next round.
		defer awaitQuietWithin(time.Duration(site.apps) * 5 * time.Millisecond)
		defer b.close()
		return b.measureApply(site.text(), allCPU)
	}
}

// denseSite has 50 apps to a network, and one rule for each app.
type denseSite struct {
	apps int
	// newcomer, if set, names one more app, on the first network.
	newcomer string
	// edits is added to the port in the rule of the middle app.
	edits int
}

func (s denseSite) text() string {
	const perNetwork = 50
	var networks, apps strings.Builder
	app := func(name string, network, port int) {
		fmt.Fprintf(&apps, "- {name: %s, interfaces: [{network: net%d, acl: [{action: allow, protocol: tcp, remote_port: %d}]}]}\n", name, network, port)
	}
	for a := range s.apps {
		if a%perNetwork == 0 {
			fmt.Fprintf(&networks, "- {name: net%d, port: eth0, subnet: 10.%[1]d.0.0/24}\n", a/perNetwork)
		}
		port := servedPort
		if a == s.apps/2 {
			port += s.edits
		}
		app(fmt.Sprint("app", a), a/perNetwork, port)
	}
	if s.newcomer != "" {
		app(s.newcomer, 0, servedPort)
	}
	return onlyPort + "networks:\n" + networks.String() + "apps:\n" + apps.String()
}

// denseBox is a node that has converged on its site.
type denseBox struct {
	*box
	site      denseSite
	newcomers int
}

func densePair(many, few int) func(*stage) (pair[*denseBox], error) {
	return shared(func(s *stage) (pair[*denseBox], error) {
		work, baseline := &denseBox{site: denseSite{apps: many}}, &denseBox{site: denseSite{apps: few}}
		var err, baselineErr error
		work.box, err = s.runningBox(work.site.text())
		baseline.box, baselineErr = s.runningBox(baseline.site.text())
		return pair[*denseBox]{work, baseline}, errors.Join(err, baselineErr)
	})
}

// onBoth makes the same change on both nodes.
func onBoth(nodes func(*stage) (pair[*denseBox], error), change func(*denseBox, meter) (float64, error), measure meter) func(*stage) (sides, error) {
	return func(s *stage) (sides, error) {
		both, err := nodes(s)
		return sides{
			func() (float64, error) { return change(both.work, measure) },
			func() (float64, error) { return change(both.baseline, measure) },
		}, err
	}
}

// idle returns the mean CPU time of a second.
func (b *denseBox) idle() (float64, error) {
	time.Sleep(idleRest)
	used, err := servicesCPU(b.box, func() error {
		time.Sleep(idleWindow - aftermath)
		return nil
	})
	return used / idleWindow.Seconds(), err
}

func (b *denseBox) addApp(measure meter) (float64, error) {
	b.newcomers++
	grown := b.site
	grown.newcomer = fmt.Sprint("new", b.newcomers)
	cost, err := b.measureApply(grown.text(), measure)
	if err == nil {
		_, err = b.apply(b.site.text())
	}
	return cost, err
}

func (b *denseBox) editRule(measure meter) (float64, error) {
	b.site.edits++
	return b.measureApply(b.site.text(), measure)
}

func (b *denseBox) addContainer(measure meter) (float64, error) {
	const settings = `"type": "holdfast", "network": "net0", "acl": [{"action": "allow"}]`
	c, err := b.stage.newContainer()
	if err != nil {
		return 0, err
	}
	awaitQuiet()
	cost, err := measure(b.box, func() error { return b.callPlugin(harness.Program(), settings, "ADD", c) })
	return cost, errors.Join(err, b.callPlugin(harness.Program(), settings, "DEL", c))
}

// foreignChange gives a program the two inputs in turn, and returns the mean cost of one run.
func foreignChange(create, remove, program string, args ...string) func(*denseBox, meter) (float64, error) {
	return func(b *denseBox, measure meter) (float64, error) {
		cost, err := measure(b.box, func() error {
			for i := range foreignChanges {
				if _, err := b.tool([]string{create, remove}[i%2], program, args...); err != nil {
					return err
				}
				time.Sleep(foreignInterval)
			}
			return nil
		})
		return cost / foreignChanges, err
	}
}

package zedrouter

import (
	"fmt"
	"maps"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/datapath"
)

// outageOf returns why no container can be attached to a network, or the zero value if containers can be.
func outageOf(n *site.Network, result datapath.Result) container.NetworkOutage {
	own := bridgeCondition(n, result)
	if n.Exists() && own.State != status.Error && (n.Backend != config.OVS || result.OVSDown == "") {
		return container.NetworkOutage{}
	}
	reason := fmt.Sprintf("network %q is %s", n.Name, own.State.Phrase())
	if own.Reason != "" {
		reason += ": " + own.Reason
	}
	return container.NetworkOutage{Reason: reason, AffectsAttached: !n.Inactive}
}

// answer updates the answers that CNI plugins wait for. ids has the apps whose status has just been updated, and is modified.
func (c *containers) answer(ids map[string]bool, now passState, described *statuses) {
	maps.Copy(ids, c.withoutApp)
	c.withoutApp = map[string]bool{}
	for id := range c.finalAnswers {
		ids[id], c.withoutApp[id] = true, true
	}
	for id, r := range c.requests.Items() {
		if r.Remove {
			ids[id], c.withoutApp[id] = true, true
		}
	}
	if described.outages.Pending() {
		for id := range c.attached {
			ids[id] = true
		}
	}
	for id := range ids {
		answer := c.finalAnswers[id]
		shown, remains := described.apps.Get(id)
		if app := now.site.App(id); app != nil && app.Container != nil {
			outage, _ := described.outages.Get(app.Container.NetworkID)
			answer = answerFor(app, shown.Condition, outage)
			answer.PortsRefused = c.attached[id].PortsRefused
		}
		// While OVS is down, all that remains of a removed app is its OVS port, so the plugin need not wait.
		a, attached := c.attached[id]
		if r := c.requests.Items()[id]; r.Remove && (attached && !r.Removes(a) || !attached && (!remains || now.OVSDown != "")) {
			answer = container.Answer{Nonce: r.Nonce, Outcome: container.Removed}
		}
		c.answers.Set(id, answer, answer.Outcome != "")
	}
}

func answerFor(app *site.App, now status.Condition, outage container.NetworkOutage) container.Answer {
	a := container.Answer{Nonce: app.Container.Nonce, Revision: app.Container.Revision, Outcome: container.Waiting, Reason: now.Reason}
	switch {
	case outage.Reason != "":
		a.Outcome, a.Reason = container.Unavailable, outage.Reason
	case now.State == status.Error:
		a.Outcome = container.Unavailable
	case now.State == status.Online || now.Code == containerEndDown:
		i := app.Members[0]
		a.Outcome, a.Link, a.MAC, a.MTU = container.Attached, i.Allocation.Link(), i.Allocation.MAC, i.Net.LinkMTU
		a.Addresses, a.Gateways, a.DNS, a.Domain = i.Prefixes(), i.Net.Gateways(), i.Net.Resolvers(), i.Net.Domain
		for _, route := range i.AppRoutes() {
			a.Routes = append(a.Routes, container.Route(route))
		}
	}
	return a
}

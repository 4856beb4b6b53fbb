package zedrouter

import (
	"fmt"
	"maps"
	"reflect"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/datapath"
)

// answer adds to a batch the answers that CNI plugins wait for. Call the function that it returns once the batch is stored.
func (c *containers) answer(b *pubsub.Batch, s *site.Site, result datapath.Result, apps map[string]status.App) (committed func()) {
	obstacles, answers := map[string]container.Obstacle{}, maps.Clone(c.finalAnswers)
	for _, n := range s.Networks {
		if own := bridgeCondition(n, result); !n.Exists() || own.State == status.Error || n.Backend == config.OVS && result.OVSDown != "" {
			reason := fmt.Sprintf("network %q is %s", n.Name, own.State.Phrase())
			if own.Reason != "" {
				reason += ": " + own.Reason
			}
			obstacles[n.ID] = container.Obstacle{Reason: reason, Harms: !n.Inactive}
		}
	}
	for _, app := range s.Apps {
		if app.Container != nil {
			answers[app.ID] = answerFor(app, apps[app.ID].Condition, obstacles[app.Container.NetworkID])
		}
	}
	for id, r := range c.requests.Items() {
		a, attached := c.attached[id]
		// While OVS is down, all that remains of a removed app is its OVS port, so the plugin need not wait.
		if _, remains := apps[id]; r.Remove && (attached && !r.Removes(a) || !attached && (!remains || result.OVSDown != "")) {
			answers[id] = container.Answer{Nonce: r.Nonce, Outcome: container.Removed}
		}
	}
	if container.Obstacles.Replace(b, obstacles); c.answered == nil {
		container.Answers.Replace(b, answers)
	} else {
		store.PutChanges(b, container.Answers, c.answered, answers, func(x, y container.Answer) bool { return reflect.DeepEqual(x, y) })
	}
	return func() { c.answered = answers }
}

func answerFor(app *site.App, now status.Condition, obstacle container.Obstacle) container.Answer {
	a := container.Answer{Nonce: app.Container.Nonce, Outcome: container.Waiting, Reason: now.Reason}
	switch {
	case obstacle.Reason != "":
		a.Outcome, a.Reason = container.Unavailable, obstacle.Reason
	case now.State == status.Error:
		a.Outcome = container.Unavailable
	case now.State == status.Online:
		i := app.Members[0]
		a.Outcome, a.Link, a.MAC, a.MTU = container.Attached, i.Allocation.Link(), i.Allocation.MAC, i.Net.LinkMTU
		a.Addresses, a.Gateways, a.DNS, a.Domain = i.Prefixes(), i.Net.Gateways(), i.Net.Resolvers(), i.Net.Domain
		for _, route := range i.AppRoutes() {
			a.Routes = append(a.Routes, container.Route(route))
		}
	}
	return a
}

package controller

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// longestTimer is what a longer one is cut to.
const longestTimer = 24 * time.Hour

// readItems takes the items that are the node's own, and gives the verdict on each item.
func (t *Terms) readItems(items []*eveapi.ConfigItem, document *config.Document) {
	t.Timers, t.Items = map[string]time.Duration{}, map[string]Item{}
	unknown, errs := map[string]bool{}, map[string]string{}
	for _, ignored := range document.Ignored {
		unknown[ignored.Field] = true
	}
	for _, problem := range document.Problems {
		errs[problem.Field] = problem.Cause
	}
	for _, given := range items {
		key, value := given.GetKey(), given.GetValue()
		item := Item{Value: short(value), Unknown: unknown[eveapi.ItemField+key], Error: short(errs[eveapi.ItemField+key])}
		own := eveapi.IsNodeItem(key) || eveapi.IsSwitch(key)
		if own {
			item = t.takeItem(key, value)
		}
		if len(t.Items) < maxItems || own {
			t.Items[short(key)] = item
		}
	}
}

// takeItem is for a timer or a switch. As in EVE, the last of a repeated key counts, and a timer is reported as it is used.
func (t *Terms) takeItem(key, value string) Item {
	item := Item{Value: short(value)}
	if eveapi.Timers[key] == 0 {
		on, err := eveapi.ParseSwitch(value, false)
		if err != nil {
			item.Error = err.Error()
		}
		if key == eveapi.AnyEthernet {
			t.LastResort = on
		}
		return item
	}
	seconds, err := strconv.ParseUint(strings.TrimSpace(value), 10, 32)
	never := key == eveapi.TrialRetry && err == nil && seconds == 0
	if delete(t.Timers, key); key == eveapi.TrialRetry {
		t.NoRetry = never
	}
	switch {
	case never:
	case err != nil || seconds == 0:
		item.Error = "it is not a number of seconds above 0; the default is used"
	default:
		t.Timers[key] = min(time.Duration(seconds)*time.Second, longestTimer)
		item.Value = fmt.Sprintf("%.0f", t.Timers[key].Seconds())
	}
	return item
}

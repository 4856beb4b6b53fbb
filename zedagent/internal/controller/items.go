package controller

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/eveapi"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// longestTimer is what a longer one is cut to.
const longestTimer = 24 * time.Hour

// judgeItems takes the items that are the node's own, and gives the verdict on each item.
func (t *Terms) judgeItems(items []*eveapi.ConfigItem, document *config.Document) {
	t.Timers, t.Items = map[string]time.Duration{}, map[string]Item{}
	unknown, errs, values := map[string]bool{}, map[string]string{}, map[string]string{}
	for _, ignored := range document.Ignored {
		unknown[ignored.Field] = true
	}
	for _, problem := range document.Problems {
		errs[problem.Field] = problem.Cause
	}
	for _, given := range items {
		key := given.GetKey()
		item := Item{Value: short(given.GetValue()), Unknown: unknown[eveapi.ItemField+key], Error: short(errs[eveapi.ItemField+key])}
		earlier, repeated := values[key]
		if eveapi.IsNodeItem(key) {
			values[key] = given.GetValue()
		}
		switch seconds, err := strconv.ParseUint(strings.TrimSpace(given.GetValue()), 10, 32); {
		case !eveapi.IsNodeItem(key):
		case repeated && (earlier != given.GetValue() || t.Items[key].Error != ""):
			item.Error = "it is given twice, with different values; the default is used"
			delete(t.Timers, key)
			t.LastResort, t.NoRetry = t.LastResort && key != eveapi.AnyEthernet, t.NoRetry && key != eveapi.TrialRetry
		case key == eveapi.AnyEthernet:
			t.LastResort, item.Error = parseEnabled(given.GetValue())
		case err == nil && seconds == 0 && key == eveapi.TrialRetry:
			t.NoRetry = true
		case err != nil || seconds == 0:
			item.Error = "it is not a number of seconds above 0; the default is used"
		default:
			// As in EVE, the value that is reported is the one in use.
			t.Timers[key] = min(time.Duration(seconds)*time.Second, longestTimer)
			if t.Timers[key] == longestTimer {
				item.Value = fmt.Sprintf("%.0f", longestTimer.Seconds())
			}
		}
		if len(t.Items) < maxItems || eveapi.IsNodeItem(key) {
			t.Items[short(key)] = item
		}
	}
}

// parseEnabled takes the words that EVE does for an item that is on, off or left to its default.
func parseEnabled(text string) (enabled bool, problem string) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "enabled", "enable", "on":
		return true, ""
	case "disabled", "disable", "off", "none", "":
		return false, ""
	}
	return false, "it is not enabled or disabled; the default is used"
}

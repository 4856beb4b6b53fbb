package controller

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast-edge/holdfast/internal/bounded"
	"github.com/holdfast-edge/holdfast/internal/eveapi"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

const (
	// maxItems and maxText keep what is stored of a config's envelope small.
	maxItems, maxText = 1000, 200
	longestTimer      = 24 * time.Hour
)

// Push is a whole, verified config.
type Push struct {
	Config config.Config
	Hash   string
	Terms
	// Versions has that of each network and app, by [ObjectKey].
	Versions map[string]string

	certificates string
}

// Terms is what a config says beside its objects.
type Terms struct {
	UUID        string    `json:"uuid"`
	Version     string    `json:"version,omitempty"`
	Timestamp   time.Time `json:"timestamp,omitzero"`
	Epoch       int64     `json:"epoch,omitempty"`
	Name        string    `json:"name,omitempty"`
	Maintenance bool      `json:"maintenance,omitempty"`
	// LastResort is true if [eveapi.AnyEthernet] is enabled.
	LastResort bool `json:"last_resort,omitempty"`
	// Timers has those that the config sets.
	Timers map[string]time.Duration `json:"timers,omitempty"`
	Items  map[string]Item          `json:"items,omitempty"`
}

// Item is the verdict on a config item.
type Item struct {
	Value   string `json:"value"`
	Error   string `json:"error,omitempty"`
	Unknown bool   `json:"unknown,omitempty"`
}

// Timer returns one of [eveapi.Timers].
func (t Terms) Timer(name string) time.Duration {
	if set := t.Timers[name]; set != 0 {
		return set
	}
	return eveapi.Timers[name]
}

// ObjectKey names a network or an app.
func ObjectKey(kind config.Kind, id string) string { return string(kind) + "/" + id }

func short(text string) string { return strings.ToValidUTF8(text[:min(len(text), maxText)], "") }

func readPush(response *eveapi.ConfigResponse, uuid string) (*Push, error) {
	defer bounded.LimitHeap()()
	document, err := config.ReadEVE("the controller's config", bytes.NewReader(response.GetConfig()))
	if err != nil {
		return nil, err
	}
	var device eveapi.EdgeDevConfig
	if err := proto.Unmarshal(response.GetConfig(), &device); err != nil {
		return nil, err
	}
	// A signature does not say whom a reply is for.
	if !strings.EqualFold(device.GetId().GetUuid(), uuid) {
		return nil, fmt.Errorf("the controller's config is for device %.80q", device.GetId().GetUuid())
	}
	p := &Push{Config: document.Config, Hash: response.GetConfigHash(), Versions: map[string]string{}, certificates: device.GetControllercertConfighash()}
	p.Terms = Terms{
		UUID: uuid, Version: short(device.GetId().GetVersion()), Epoch: device.GetControllerEpoch(),
		Name: short(device.GetDeviceName()), Maintenance: device.GetMaintenanceMode(),
	}
	if stamp := device.GetConfigTimestamp(); stamp.IsValid() && stamp.GetSeconds() > 0 {
		p.Timestamp = stamp.AsTime()
	}
	note := func(kind config.Kind, id *eveapi.UUIDandVersion) {
		p.Versions[ObjectKey(kind, short(strings.ToLower(strings.TrimSpace(id.GetUuid()))))] = short(id.GetVersion())
	}
	for _, n := range device.GetNetworkInstances() {
		note(config.KindNetwork, n.GetUuidandversion())
	}
	for _, app := range device.GetApps() {
		note(config.KindApp, app.GetUuidandversion())
	}
	p.judgeItems(device.GetConfigItems(), document)
	return p, nil
}

func (t *Terms) judgeItems(items []*eveapi.ConfigItem, document *config.Document) {
	t.Timers, t.Items = map[string]time.Duration{}, map[string]Item{}
	unknown, errs := map[string]bool{}, map[string]string{}
	for _, ignored := range document.Ignored {
		unknown[ignored.Field] = true
	}
	for _, problem := range document.Problems {
		errs[problem.Field] = problem.Cause
	}
	for _, given := range items {
		key := given.GetKey()
		item := Item{Value: short(given.GetValue()), Unknown: unknown[eveapi.ItemField+key], Error: short(errs[eveapi.ItemField+key])}
		earlier, repeated := t.Items[key]
		switch seconds, err := strconv.ParseUint(strings.TrimSpace(given.GetValue()), 10, 32); {
		case !eveapi.IsNodeItem(key):
		case repeated && (earlier.Value != item.Value || earlier.Error != ""):
			item.Error = "it is given twice, with different values; the default is used"
			delete(t.Timers, key)
			t.LastResort = t.LastResort && key != eveapi.AnyEthernet
		case key == eveapi.AnyEthernet:
			t.LastResort, item.Error = parseEnabled(given.GetValue())
		case err != nil || seconds == 0 || time.Duration(seconds)*time.Second > longestTimer:
			item.Error = fmt.Sprintf("it is not a number of seconds from 1 to %.0f; the default is used", longestTimer.Seconds())
		default:
			t.Timers[key] = time.Duration(seconds) * time.Second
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

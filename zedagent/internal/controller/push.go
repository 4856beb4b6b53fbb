package controller

import (
	"bytes"
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedagent/internal/restart"
)

const (
	// maxItems and maxText bound the size of the stored [Settings].
	maxItems, maxText = 1000, 200
	maxUUID           = 64
	// longestTimer is the cap on a timer item.
	longestTimer = 24 * time.Hour
)

// Push is a whole config from the controller, whose signature has been verified.
type Push struct {
	Config config.Config
	Hash   string
	Settings
	// Versions has the version of each network and app, by [ObjectKey].
	Versions map[string]string
	// Counters has each app's restart and purge counters, by the app's ID.
	Counters map[string]restart.Request
	// ACLs has the interfaces of each app with a flow log, by the app's ID.
	ACLs map[string][]InterfaceACL
	// Received is the config's timestamp, or without one the time of its arrival.
	Received time.Time

	certificatesHash string
}

// Refusal is the error for a config from the controller that the node rejects as a whole.
type Refusal struct {
	// Received is as in [Push]. It is zero for a config that does not count as received: an outdated one, or another device's.
	Received time.Time
	Cause    error
}

func (r *Refusal) Error() string { return r.Cause.Error() }

// Settings is the part of a controller's config other than its ports, networks, apps and devices.
type Settings struct {
	UUID        string    `json:"uuid"`
	Version     string    `json:"version,omitempty"`
	Timestamp   time.Time `json:"timestamp,omitzero"`
	Epoch       int64     `json:"epoch,omitempty"`
	Name        string    `json:"name,omitempty"`
	Maintenance bool      `json:"maintenance,omitempty"`
	// LastResort is true if [eveapi.AnyEthernet] is enabled.
	LastResort bool `json:"last_resort,omitempty"`
	// NoRetry is true if [eveapi.TrialRetry] is 0.
	NoRetry bool `json:"no_retry,omitempty"`
	// LogLevel is the value of [eveapi.RemoteLogLevel], and FastLogs is true if [eveapi.FastLogUpload] is enabled.
	LogLevel string `json:"log_level,omitempty"`
	FastLogs bool   `json:"fast_logs,omitempty"`
	// HasACLs is true if [Push.ACLs] was stored with these settings. An older release leaves outdated ACLs behind, but clears this field.
	HasACLs bool `json:"has_acls,omitempty"`
	// Ports is by the port's ID.
	Ports map[string]PortSettings `json:"ports,omitempty"`
	// Since is the node's first generation from a controller. It is zero if an older release published that generation.
	Since uint64 `json:"since,omitempty"`
	// Timers has the timers that the config sets.
	Timers map[string]time.Duration `json:"timers,omitempty"`
	Items  map[string]Item          `json:"items,omitempty"`
}

// PortSettings has the fields of a port that the node does not use, and only reports back.
type PortSettings struct {
	Network string                  `json:"network,omitempty"`
	Usage   eveapi.PhyIoMemberUsage `json:"usage,omitempty"`
}

// Item is the status of a config item, as it is reported.
type Item struct {
	Value   string `json:"value"`
	Error   string `json:"error,omitempty"`
	Unknown bool   `json:"unknown,omitempty"`
}

// Timer returns the value of one of [eveapi.Timers], or its default.
func (t Settings) Timer(name string) time.Duration {
	if set := t.Timers[name]; set != 0 {
		return set
	}
	return eveapi.Timers[name]
}

// logLevels has, for each value of [eveapi.RemoteLogLevel], the most severe level that is not sent.
var logLevels = map[string]logrus.Level{
	"none": logrus.PanicLevel, "panic": logrus.FatalLevel, "fatal": logrus.ErrorLevel, "error": logrus.WarnLevel,
	"warning": logrus.InfoLevel, "warn": logrus.InfoLevel, "info": logrus.DebugLevel, "": logrus.DebugLevel,
	"debug": logrus.TraceLevel, "trace": logrus.TraceLevel + 1, "all": logrus.TraceLevel + 1,
}

// SendsLogs reports whether the controller wants the log lines of a level.
func (t Settings) SendsLogs(level logrus.Level) bool { return level < logLevels[t.LogLevel] }

// ObjectKey names a network or an app.
func ObjectKey(kind config.Kind, id string) string { return string(kind) + "/" + id }

func truncate(text string) string { return strings.ToValidUTF8(text[:min(len(text), maxText)], "") }

func objectID(id *eveapi.UUIDandVersion) string {
	return truncate(strings.ToLower(strings.TrimSpace(id.GetUuid())))
}

// timestampOf finds config_timestamp without decoding the rest, which may be broken or too large. It is zero if there is none.
func timestampOf(data []byte) (found time.Time) {
	const configTimestamp = 40
	for len(data) > 0 {
		number, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			break
		}
		if number == configTimestamp && kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(data)
			value, _ := protowire.ConsumeBytes(data[tag:])
			if timestamp := (&timestamppb.Timestamp{}); proto.Unmarshal(value, timestamp) == nil && timestamp.IsValid() && timestamp.GetSeconds() > 0 {
				found = timestamp.AsTime()
			}
		}
		data = data[size:]
	}
	return found
}

// readPush decodes the controller's config for the device with this UUID. Every error is a [Refusal].
func readPush(response *eveapi.ConfigResponse, uuid string) (*Push, error) {
	defer bounded.LimitHeap()()
	timestamp := timestampOf(response.GetConfig())
	received := cmp.Or(timestamp, time.Now().UTC())
	var device eveapi.EdgeDevConfig
	document, err := config.ReadEVE("the controller's config", bytes.NewReader(response.GetConfig()))
	if err == nil {
		err = proto.Unmarshal(response.GetConfig(), &device)
	}
	if err != nil {
		return nil, &Refusal{received, err}
	}
	// The signature does not cover the recipient, so check that the config names this device.
	if !strings.EqualFold(device.GetId().GetUuid(), uuid) {
		return nil, &Refusal{Cause: fmt.Errorf("the controller's config is for device %.80q", device.GetId().GetUuid())}
	}
	p := &Push{
		Config: document.Config, Hash: response.GetConfigHash(), Versions: map[string]string{}, Counters: countersOf(&device, document.Problems),
		ACLs: aclsOf(document), Received: received, certificatesHash: device.GetControllercertConfighash(),
	}
	p.Settings = Settings{
		UUID: uuid, Version: truncate(device.GetId().GetVersion()), Timestamp: timestamp, Epoch: device.GetControllerEpoch(),
		Name: truncate(device.GetDeviceName()), Maintenance: eveapi.InMaintenance(&device), Ports: portSettingsOf(&device), HasACLs: true,
	}
	for _, n := range device.GetNetworkInstances() {
		p.Versions[ObjectKey(config.KindNetwork, objectID(n.GetUuidandversion()))] = truncate(n.GetUuidandversion().GetVersion())
	}
	for _, app := range device.GetApps() {
		p.Versions[ObjectKey(config.KindApp, objectID(app.GetUuidandversion()))] = truncate(app.GetUuidandversion().GetVersion())
	}
	p.readItems(device.GetConfigItems(), document)
	return p, nil
}

func countersOf(device *eveapi.EdgeDevConfig, problems []config.Problem) map[string]restart.Request {
	invalid, requests := map[string]bool{}, map[string]restart.Request{}
	for _, problem := range problems {
		if problem.Kind == config.KindApp {
			invalid[problem.ID] = true
		}
	}
	for _, app := range device.GetApps() {
		id := objectID(app.GetUuidandversion())
		requests[id] = restart.Request{Counters: restart.Counters{Restart: app.GetRestart().GetCounter(), Purge: app.GetPurge().GetCounter()}, Invalid: invalid[id]}
	}
	return requests
}

func portSettingsOf(device *eveapi.EdgeDevConfig) map[string]PortSettings {
	usages, ports := map[string]eveapi.PhyIoMemberUsage{}, map[string]PortSettings{}
	for _, io := range device.GetDeviceIoList() {
		usages[cmp.Or(io.GetLogicallabel(), io.GetPhylabel())] = io.GetUsage()
	}
	for _, adapter := range device.GetSystemAdapterList() {
		ports[truncate(strings.TrimSpace(adapter.GetName()))] = PortSettings{
			Network: bounded.Text(adapter.GetNetworkUUID(), maxUUID), Usage: usages[cmp.Or(adapter.GetLowerLayerName(), adapter.GetName())],
		}
	}
	return ports
}

// readItems applies the config items that are timers or switches, and records the status of every item.
func (t *Settings) readItems(items []*eveapi.ConfigItem, document *config.Document) {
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
		item := Item{Value: truncate(value), Unknown: unknown[eveapi.ItemField+key], Error: truncate(errs[eveapi.ItemField+key])}
		own := eveapi.IsNodeItem(key) || eveapi.IsSwitch(key)
		if own {
			item = t.takeItem(key, value)
		}
		if len(t.Items) < maxItems || own {
			t.Items[truncate(key)] = item
		}
	}
}

// takeItem applies a config item that is a timer, an on/off switch or the log level, and returns the item's status. As in EVE, the last
// value of a repeated key wins, and the status of a timer has the value that is in effect.
func (t *Settings) takeItem(key, value string) Item {
	item := Item{Value: truncate(value)}
	if key == eveapi.RemoteLogLevel {
		t.LogLevel = strings.ToLower(strings.TrimSpace(value))
		if _, known := logLevels[t.LogLevel]; !known {
			t.LogLevel, item.Error = "", "it is not none, panic, fatal, error, warning, info, debug, trace or all; the default is used"
		}
		return item
	}
	if eveapi.Timers[key] == 0 {
		on, err := eveapi.ParseSwitch(value, false)
		if err != nil {
			item.Error = err.Error()
		}
		switch key {
		case eveapi.AnyEthernet:
			t.LastResort = on
		case eveapi.FastLogUpload:
			t.FastLogs = on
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

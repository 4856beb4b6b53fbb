package controller

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedagent/internal/restart"
)

const (
	// maxItems and maxText keep what is stored of a config's envelope small.
	maxItems, maxText = 1000, 200
	maxUUID           = 64
)

// Push is a whole, verified config.
type Push struct {
	Config config.Config
	Hash   string
	Terms
	// Versions has that of each network and app, by [ObjectKey].
	Versions map[string]string
	// Counters is by the app's ID.
	Counters map[string]restart.Request
	// Received is the config's timestamp, or without one the time of its arrival.
	Received time.Time

	certificates string
}

// Refusal is the error for a config that the controller has sent, and of which the node takes nothing.
type Refusal struct {
	// Received is as in [Push]. It is zero for a config that does not count as received: an outdated one, or another device's.
	Received time.Time
	Cause    error
}

func (r *Refusal) Error() string { return r.Cause.Error() }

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
	// NoRetry is true if [eveapi.TrialRetry] is 0.
	NoRetry bool `json:"no_retry,omitempty"`
	// Ports is by the port's ID.
	Ports map[string]PortTerms `json:"ports,omitempty"`
	// Since is the node's first generation from a controller. It is zero if an older release has taken that.
	Since uint64 `json:"since,omitempty"`
	// Timers has those that the config sets.
	Timers map[string]time.Duration `json:"timers,omitempty"`
	Items  map[string]Item          `json:"items,omitempty"`
}

// PortTerms is what a config says of a port only to have it reported back.
type PortTerms struct {
	Network string                  `json:"network,omitempty"`
	Usage   eveapi.PhyIoMemberUsage `json:"usage,omitempty"`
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

func objectID(id *eveapi.UUIDandVersion) string {
	return short(strings.ToLower(strings.TrimSpace(id.GetUuid())))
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
			if stamp := (&timestamppb.Timestamp{}); proto.Unmarshal(value, stamp) == nil && stamp.IsValid() && stamp.GetSeconds() > 0 {
				found = stamp.AsTime()
			}
		}
		data = data[size:]
	}
	return found
}

// readPush fails only with a [Refusal].
func readPush(response *eveapi.ConfigResponse, uuid string) (*Push, error) {
	defer bounded.LimitHeap()()
	stamp := timestampOf(response.GetConfig())
	received := cmp.Or(stamp, time.Now().UTC())
	var device eveapi.EdgeDevConfig
	document, err := config.ReadEVE("the controller's config", bytes.NewReader(response.GetConfig()))
	if err == nil {
		err = proto.Unmarshal(response.GetConfig(), &device)
	}
	if err != nil {
		return nil, &Refusal{received, err}
	}
	// A signature does not say whom a reply is for.
	if !strings.EqualFold(device.GetId().GetUuid(), uuid) {
		return nil, &Refusal{Cause: fmt.Errorf("the controller's config is for device %.80q", device.GetId().GetUuid())}
	}
	p := &Push{
		Config: document.Config, Hash: response.GetConfigHash(), Versions: map[string]string{}, Counters: countersOf(&device, document.Problems),
		Received: received, certificates: device.GetControllercertConfighash(),
	}
	p.Terms = Terms{
		UUID: uuid, Version: short(device.GetId().GetVersion()), Timestamp: stamp, Epoch: device.GetControllerEpoch(),
		Name: short(device.GetDeviceName()), Maintenance: eveapi.InMaintenance(&device), Ports: portTermsOf(&device),
	}
	for _, n := range device.GetNetworkInstances() {
		p.Versions[ObjectKey(config.KindNetwork, objectID(n.GetUuidandversion()))] = short(n.GetUuidandversion().GetVersion())
	}
	for _, app := range device.GetApps() {
		p.Versions[ObjectKey(config.KindApp, objectID(app.GetUuidandversion()))] = short(app.GetUuidandversion().GetVersion())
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

func portTermsOf(device *eveapi.EdgeDevConfig) map[string]PortTerms {
	usages, ports := map[string]eveapi.PhyIoMemberUsage{}, map[string]PortTerms{}
	for _, io := range device.GetDeviceIoList() {
		usages[cmp.Or(io.GetLogicallabel(), io.GetPhylabel())] = io.GetUsage()
	}
	for _, adapter := range device.GetSystemAdapterList() {
		ports[short(strings.TrimSpace(adapter.GetName()))] = PortTerms{
			Network: bounded.Text(adapter.GetNetworkUUID(), maxUUID), Usage: usages[cmp.Or(adapter.GetLowerLayerName(), adapter.GetName())],
		}
	}
	return ports
}

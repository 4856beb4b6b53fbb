package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
)

// eveTranslation turns an EdgeDevConfig into a Config. A setting that holdfast lacks is ignored and listed,
// unless ignoring it would change who can reach what: then its object is invalid.
type eveTranslation struct {
	eveDecoder
	device *eveapi.EdgeDevConfig
	// items holds, by key, the config items that have not been translated yet.
	items map[string][]*eveapi.ConfigItem
	// lowerLabels has the labels of the bond members and VLAN parents that have no system adapter.
	lowerLabels []string
	// instances has the networks that have been translated, by ID.
	instances map[string]eveInstance
	// mappedPorts counts the published ports that ranges in port maps have added.
	mappedPorts int
	// These are the values of the global config items.
	maintenance, clampMSS, sendVendorClass bool
}

func (d eveDecoder) translate(device *eveapi.EdgeDevConfig) {
	t := &eveTranslation{eveDecoder: d, device: device, items: map[string][]*eveapi.ConfigItem{}, instances: map[string]eveInstance{}}
	for _, item := range device.GetConfigItems() {
		t.items[item.GetKey()] = append(t.items[item.GetKey()], item)
	}
	top := t.scope(Place{}, device)
	t.maintenance = top.boolItem(eveapi.Maintenance, device.GetMaintenanceMode())
	t.clampMSS, t.sendVendorClass = top.boolItem(eveapi.MSSClamping, true), top.boolItem(eveapi.VendorClass, true)
	t.ports()
	for i, io := range device.GetDeviceIoList() {
		// Only a card that is to have VFs, or an accelerator, becomes a device.
		if io.GetVflist().GetVfCount() > 0 || io.GetCbattr()["ext.class"] != "" {
			t.Config.Devices = append(t.Config.Devices, t.physicalDevice(i, io))
		}
	}
	for i, instance := range device.GetNetworkInstances() {
		n := t.network(i, instance)
		t.Config.Networks, t.instances[n.ID] = append(t.Config.Networks, n.Network), n
	}
	for i, app := range device.GetApps() {
		t.Config.Apps = append(t.Config.Apps, t.app(i, app))
	}
	top.ignoreUnknown()
	for _, key := range slices.Sorted(maps.Keys(t.items)) {
		if !eveapi.IsNodeItem(key) {
			top.in(t.items[key][0]).ofItem(key).ignore("config item %.130q", key)
		}
	}
}

// eveScope is the translation of one protobuf message. Its problems are reported at the message's place.
type eveScope struct {
	*eveTranslation
	at      Place
	message proto.Message
	// firstProblem is the number of problems that there were when the scope began.
	firstProblem int
}

func (t *eveTranslation) scope(at Place, message proto.Message) eveScope {
	at.Line = cmp.Or(t.lines[message], at.Line)
	return eveScope{t, at, message, len(t.Problems)}
}

func (s eveScope) in(message proto.Message) eveScope { return s.scope(s.at, message) }

// beginObject starts the translation of an object. An object without a usable ID is invalid, and gets its position as its ID.
func (t *eveTranslation) beginObject(kind Kind, index int, id, name string, message proto.Message) (Object, eveScope) {
	o := Object{ID: strings.TrimSpace(id), Name: strings.TrimSpace(name)}
	err := checkName(o.ID)
	if err != nil {
		o.ID = "#" + strconv.Itoa(index+1)
	}
	given := o.Name
	if checkName(given) != nil {
		o.Name = o.ID
	}
	var node *yaml.Node
	if line, known := t.lines[message]; known {
		node = &yaml.Node{Line: line} // Only the line is kept, as EVE's keys do not match the field paths of problems.
	}
	s := t.scope(placeOf(kind, o), message)
	t.addSource(kind, o, node)
	if err != nil {
		s.fail("id: %v", err)
	} else if given != "" && given != o.Name {
		s.ignore("its name, as %v", checkName(given))
	}
	s.ignoreUnknown()
	return o, s
}

func (s eveScope) fail(format string, args ...any) {
	s.Problems = appendProblem(s.Problems, s.at.problem(format, args...))
}

// firstReason returns the first problem that has been found since the scope began, or "".
func (s eveScope) firstReason() string {
	if !s.failed() {
		return ""
	}
	return s.Problems[s.firstProblem].Reason()
}

func (s eveScope) failed() bool { return len(s.Problems) > s.firstProblem }

func (s eveScope) ignore(format string, args ...any) {
	s.Ignored = appendProblem(s.Ignored, s.at.problem(format, args...))
}

func (s eveScope) ignoreUnknown() {
	for _, field := range s.unknownFields(s.message) {
		s.at.Line = cmp.Or(field.line, s.at.Line)
		s.ignore("%s", field.name)
	}
}

func (s eveScope) failUnknown() {
	for _, field := range s.unknownFields(s.message) {
		s.fail("%s is not known, and may change who can reach what", field.name)
	}
}

// ignoreFields lists as ignored those of the named fields that are set.
func (s eveScope) ignoreFields(names ...protoreflect.Name) {
	m := s.message.ProtoReflect()
	for _, name := range names {
		field := m.Descriptor().Fields().ByName(name)
		isMessage := field.Message() != nil && !field.IsList() && !field.IsMap()
		if m.Has(field) && (!isMessage || proto.Size(m.Get(field).Message().Interface()) > 0) {
			s.ignore("%q", field.JSONName())
		}
	}
}

// ofItem returns a scope whose problems name a config item as their field.
func (s eveScope) ofItem(key string) eveScope {
	s.at.Field = eveapi.ItemField + key
	return s
}

// boolItem consumes a config item that is on or off. As in EVE, a bad value makes no object invalid.
func (s eveScope) boolItem(key string, byDefault bool) bool {
	on, err := s.device.SwitchItem(key, byDefault)
	if err != nil {
		s.in(s.items[key][len(s.items[key])-1]).ofItem(key).ignore("config item %q: %v", key, err)
	}
	delete(s.items, key)
	return on
}

// parseItem is [parseField] for a config item.
func parseItem[T any](s eveScope, prefix, name string, into *T, parse func(string) (T, error)) {
	parseField(s.ofItem(prefix+name), name, s.takeItem(prefix+name), into, parse)
}

// takeItem consumes a config item and returns its value, or "".
func (s eveScope) takeItem(key string) string {
	items := s.items[key]
	delete(s.items, key)
	if len(items) == 0 {
		return ""
	}
	for _, item := range items[1:] {
		if item.GetValue() != items[0].GetValue() {
			s.in(item).ofItem(key).fail("config item %q is given twice, with different values", key)
		}
	}
	return items[0].GetValue()
}

// parseField parses text into *into. An empty text changes nothing, and a bad one makes the object invalid.
func parseField[T any](s eveScope, name, text string, into *T, parse func(string) (T, error)) {
	if text = strings.TrimSpace(text); text == "" {
		return
	}
	if value, err := parse(text); err != nil {
		s.fail("%s: %v", name, err)
	} else {
		*into = value
	}
}

// parseOrIgnore parses a value that EVE skips if it is bad. A bad one is listed as ignored.
func parseOrIgnore[T any](s eveScope, name, text string, parse func(string) (T, error)) (value T, ok bool) {
	if text = strings.TrimSpace(text); text == "" {
		return value, false
	}
	value, err := parse(text)
	if err != nil {
		s.ignore("%s, as %v", name, err)
	}
	return value, err == nil
}

func parseFields[T comparable](s eveScope, name string, texts []string, parse func(string) (T, error)) []T {
	var values []T
	for _, text := range texts {
		var value, none T
		if parseField(s, name, text, &value, parse); value != none {
			values = append(values, value)
		}
	}
	return values
}

// numberField is [parseField] for a numeric field, in which zero means that the field is absent.
func numberField[T any](s eveScope, name string, number uint32, into *T, parse func(string) (T, error)) {
	if number != 0 {
		parseField(s, name, fmt.Sprint(number), into, parse)
	}
}

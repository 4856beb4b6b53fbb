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

// eveTranslation turns an EdgeDevConfig into a Config. A setting that holdfast lacks is ignored
// and listed, unless leaving it out would change who can reach what: then it fails its object.
type eveTranslation struct {
	*reading
	eveSource
	device *eveapi.EdgeDevConfig
	// items holds the config items that no object has taken yet.
	items map[string][]*eveapi.ConfigItem
	// beneath has the labels that bonds and VLANs rest on, and that no system adapter has.
	beneath []string
	// instances has the networks by ID, once they are read.
	instances map[string]eveInstance
	// mappedPorts counts the published ports that ranges in port maps have added.
	mappedPorts int
	// These are what the config items for all objects say.
	maintenance, clampMSS, sendVendorClass bool
}

func (r *reading) translateEVE(device *eveapi.EdgeDevConfig, source eveSource) {
	t := &eveTranslation{reading: r, eveSource: source, device: device, items: map[string][]*eveapi.ConfigItem{}, instances: map[string]eveInstance{}}
	for _, item := range device.GetConfigItems() {
		t.items[item.GetKey()] = append(t.items[item.GetKey()], item)
	}
	top := t.within(Place{}, device)
	t.maintenance = top.switchItem(eveapi.Maintenance, device.GetMaintenanceMode())
	t.clampMSS, t.sendVendorClass = top.switchItem(eveapi.MSSClamping, true), top.switchItem(eveapi.VendorClass, true)
	t.ports()
	t.devices()
	for i, instance := range device.GetNetworkInstances() {
		n := t.network(i, instance)
		r.Config.Networks, t.instances[n.ID] = append(r.Config.Networks, n.Network), n
	}
	for i, app := range device.GetApps() {
		r.Config.Apps = append(r.Config.Apps, t.app(i, app))
	}
	top.ignoreUnknown()
	for _, key := range slices.Sorted(maps.Keys(t.items)) {
		if !eveapi.IsNodeItem(key) {
			top.in(t.items[key][0]).ofItem(key).ignore("config item %.130q", key)
		}
	}
}

// eveScope is one message of one object.
type eveScope struct {
	*eveTranslation
	at      Place
	message proto.Message
}

func (t *eveTranslation) within(at Place, message proto.Message) eveScope {
	at.Line = cmp.Or(t.line(message), at.Line)
	return eveScope{t, at, message}
}

func (s eveScope) in(message proto.Message) eveScope { return s.within(s.at, message) }

// open begins an object. One without a usable ID gets its position for an ID, and is invalid.
func (t *eveTranslation) open(kind Kind, index int, id, name string, message proto.Message) (Object, eveScope) {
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
		node = &yaml.Node{Line: line} // Its keys are not ours, so only its line is of use.
	}
	s := t.within(t.addSource(kind, o, node), message)
	if err != nil {
		s.fail("id: %v", err)
	}
	if given != "" && given != o.Name && err == nil {
		s.ignore("its name, as %v", checkName(given))
	}
	s.ignoreUnknown()
	return o, s
}

func (s eveScope) fail(format string, args ...any) {
	s.Problems = appendProblem(s.Problems, s.at.problem(format, args...))
}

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

// ignoreFields lists those of the named fields that say something.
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

// ofItem lets a problem be traced to its config item.
func (s eveScope) ofItem(key string) eveScope {
	s.at.Field = eveapi.ItemField + key
	return s
}

// switchItem takes a config item that is on or off. As in EVE, a bad value fails no object.
func (s eveScope) switchItem(key string, usual bool) bool {
	on, err := s.device.SwitchItem(key, usual)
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

// takeItem returns the value of a config item, or "".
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

// parseField leaves *into as it is unless text is a good value.
func parseField[T any](s eveScope, name, text string, into *T, parse func(string) (T, error)) {
	if text = strings.TrimSpace(text); text == "" {
		return
	}
	value, err := parse(text)
	if err != nil {
		s.fail("%s: %v", name, err)
		return
	}
	*into = value
}

// parseOrIgnore is for a value that EVE passes over if it is bad.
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

// numberField narrows a number, of which zero means absent.
func numberField[T uint8 | uint16](s eveScope, name string, number uint32, into *T, least T) {
	if number != 0 {
		parseField(s, name, fmt.Sprint(number), into, parseNumber(least))
	}
}

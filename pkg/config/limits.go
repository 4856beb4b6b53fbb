package config

import (
	"encoding/json"
	"net/netip"
	"reflect"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// The limits on app interfaces. Containers' interfaces count towards them.
const (
	MaxInterfaces           = 5000
	MaxInterfacesPerNetwork = 1000
)

const (
	maxDepth    = bounded.MaxDepth
	maxPorts    = 1000
	maxDevices  = 1000
	maxNetworks = 1000
	maxRules    = 100_000
	maxNameSize = 128
	// maxText limits a file's size with its YAML aliases expanded.
	maxText = 64 * bounded.MiB
	// maxProblems is high enough to report every rule of the largest config.
	maxProblems = maxRules
	// maxEVEAdapters limits each of EVE's lists from which ports and devices are made.
	maxEVEAdapters = 10_000
	// maxStoredSize leaves room for the key under which an object is stored.
	maxStoredSize = pubsub.MaxObjectSize - 2048
)

// limitCheck collects a problem for each limit that a config exceeds.
type limitCheck []Problem

func (l *limitCheck) count(at Place, count, limit int, what string) {
	if count > limit {
		*l = appendProblem(*l, at.problem("%d %s is past the limit of %d", count, what, limit))
	}
}

// totals counts everything in a config that has a limit.
type totals struct{ ports, networks, devices, apps, interfaces, rules int }

// exceeded returns a problem for each total that is past its limit.
func (t totals) exceeded() (l limitCheck) {
	l.count(Place{}, t.devices, maxDevices, "devices")
	l.count(Place{}, t.ports, maxPorts, "ports")
	l.count(Place{}, t.networks, maxNetworks, "networks")
	l.count(Place{}, t.apps, MaxInterfaces, "apps")
	l.count(Place{}, t.interfaces, MaxInterfaces, "app interfaces")
	l.count(Place{}, t.rules, maxRules, "ACL rules and published ports")
	return l
}

// CheckLimits returns an [*Error] if a config exceeds a limit, for which [Read] would refuse the whole file.
// It is for a config that has not come from Read. The name is only for messages.
func CheckLimits(name string, c Config) error {
	if problems := exceededLimits(c); len(problems) > 0 {
		return &Error{File: name, Problems: problems}
	}
	return nil
}

func exceededLimits(c Config) []Problem {
	var check limitCheck
	t, members := totals{ports: len(c.Ports), networks: len(c.Networks), devices: len(c.Devices), apps: len(c.Apps)}, map[string]int{}
	for i, app := range c.Apps {
		t.interfaces += len(app.Interfaces)
		for _, iface := range app.Interfaces {
			t.rules += len(iface.ACL) + len(iface.Publish)
			members[iface.Network]++
		}
		checkStoredSize(&check, placeOf(KindApp, app.Object), &c.Apps[i])
	}
	for _, network := range c.Networks {
		at := placeOf(KindNetwork, network.Object)
		check.count(at, members[network.ID], MaxInterfacesPerNetwork, "app interfaces on one network")
		checkStoredSize(&check, at, &network)
	}
	for _, port := range c.Ports {
		checkStoredSize(&check, placeOf(KindPort, port.Object), &port)
	}
	for _, device := range c.Devices {
		checkStoredSize(&check, placeOf(KindDevice, device.Object), &device)
	}
	checkStoredSize(&check, Place{Field: "probe"}, &c.Probe)
	return append(check, t.exceeded()...)
}

func checkStoredSize[T Probe | Port | Network | App | Device](check *limitCheck, at Place, object *T) {
	var size objectSize
	// Only an object that is near the limit is encoded. JSON escaping can make a text six times as long.
	switch size.add(reflect.ValueOf(object)); {
	case size.text > maxStoredSize:
		check.count(at, size.text, maxStoredSize, "bytes of text in one object")
	case 6*(size.text+size.zones)+maxValueSize*size.values > maxStoredSize:
		data, _ := json.Marshal(object)
		check.count(at, len(data), maxStoredSize, "bytes in one object")
	}
}

// maxValueSize is an upper bound on the bytes that one value and its key take as JSON, not counting the text of a string.
const maxValueSize = 256

// objectSize counts what is in an object's exported fields.
type objectSize struct {
	// text is the total length of the strings, zones the total length of the IPv6 addresses' zones, and values the number of values.
	text, zones, values int
}

func (s *objectSize) add(v reflect.Value) {
	switch s.values++; v.Kind() {
	case reflect.String:
		s.text += v.Len()
	case reflect.Pointer:
		s.add(v.Elem())
	case reflect.Slice:
		for i := range v.Len() {
			s.add(v.Index(i))
		}
	case reflect.Map:
		for entry := v.MapRange(); entry.Next(); {
			s.add(entry.Key())
			s.add(entry.Value())
		}
	case reflect.Struct:
		if address, is := reflect.TypeAssert[netip.Addr](v); is {
			s.zones += len(address.Zone())
			return
		}
		for i := range v.NumField() {
			if field := v.Field(i); field.CanInterface() {
				s.add(field)
			}
		}
	default:
	}
}

// exceededTreeLimits counts the objects of holdfast's own format before they are built.
func exceededTreeLimits(root *yaml.Node) []Problem {
	// List items take more memory in holdfast's format than in EVE's, so each counts as an extra value in JSON, as it does in YAML.
	if problem := (&aliasExpander{}).resolve(root, 1); problem != nil {
		return []Problem{*problem}
	}
	var keys []entry
	listUnder := func(node *yaml.Node, key string) []*yaml.Node {
		keys = appendEntries(keys[:0], node)
		return elements(findEntry(keys, key).value)
	}
	apps := listUnder(root, "apps")
	t := totals{ports: len(listUnder(root, "ports")), networks: len(listUnder(root, "networks")), devices: len(listUnder(root, "devices")), apps: len(apps)}
	for _, app := range apps {
		for _, iface := range listUnder(app, "interfaces") {
			t.interfaces++
			t.rules += len(listUnder(iface, "acl")) + len(listUnder(iface, "publish"))
		}
	}
	return t.exceeded()
}

// exceededEVELimits counts the objects of an EVE config before they are translated.
func exceededEVELimits(device *eveapi.EdgeDevConfig) []Problem {
	t := totals{networks: len(device.GetNetworkInstances()), apps: len(device.GetApps())}
	for _, app := range device.GetApps() {
		for _, iface := range app.GetInterfaces() {
			t.interfaces++
			t.rules += len(iface.GetAcls())
		}
	}
	check, m := t.exceeded(), device.ProtoReflect()
	for _, name := range []protoreflect.Name{"networks", "systemAdapterList", "deviceIoList", "vlans", "bonds", "pnacs"} {
		check.count(Place{}, m.Get(m.Descriptor().Fields().ByName(name)).List().Len(), maxEVEAdapters, "entries of "+string(name))
	}
	return check
}

// appendProblem appends problems, up to a length of [maxProblems] + 1. The extra entry shows that the limit was exceeded.
func appendProblem(list []Problem, more ...Problem) []Problem {
	return append(list, more[:min(len(more), max(maxProblems+1-len(list), 0))]...)
}

func problemAt(line int, err error) *Problem {
	return &Problem{Place: Place{Line: line}, Cause: err.Error()}
}

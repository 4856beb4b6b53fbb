package config

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
)

// unknownField is a field that holdfast's subset of EVE's schema lacks.
type unknownField struct {
	name string
	line int
}

func (d eveDecoder) unknownFields(m proto.Message) []unknownField {
	var fields []unknownField
	for _, key := range d.unknown[m] {
		fields = append(fields, unknownField{fmt.Sprintf("%.80q", key.name), key.line})
	}
	for raw := m.ProtoReflect().GetUnknown(); len(raw) > 0 && len(fields) <= maxProblems; {
		number, _, size := protowire.ConsumeField(raw)
		if size < 0 {
			break
		}
		field := unknownField{name: fmt.Sprintf("field %d of %s", number, m.ProtoReflect().Descriptor().Name())}
		if len(fields) == 0 || fields[len(fields)-1] != field {
			fields = append(fields, field)
		}
		raw = raw[size:]
	}
	return fields
}

func (r *fileReader) readEVEBinary(data []byte) {
	var device eveapi.EdgeDevConfig
	if err := bounded.CheckProtobuf(data, device.ProtoReflect().Descriptor()); err != nil {
		r.fatalf(0, "%v", err)
		return
	}
	err := proto.UnmarshalOptions{RecursionLimit: bounded.MaxDepth}.Unmarshal(data, &device)
	if err != nil || len(device.ProtoReflect().GetUnknown()) == len(data) {
		r.fatalf(0, "the file is neither text nor a whole EdgeDevConfig in protobuf; it may be damaged or cut short")
		return
	}
	if r.fatal = exceededEVELimits(&device); len(r.fatal) == 0 {
		r.EVE = data
		eveDecoder{fileReader: r}.translate(&device)
	}
}

// isEVE tells EVE's format from holdfast's by the top-level keys. Both formats have "apps" and "networks".
func isEVE(root *yaml.Node) bool {
	fields := (&eveapi.EdgeDevConfig{}).ProtoReflect().Descriptor().Fields()
	keys := entries(root)
	return findEntry(keys, "version").key == nil && slices.ContainsFunc(keys, func(e entry) bool {
		return e.name != "apps" && e.name != "networks" && findField(fields, e.name) != nil
	})
}

// findField returns the protobuf field that a JSON key names, or nil. It accepts the spellings of protojson and of
// encoding/json. The command line of Adam, a controller for EVE, uses the latter.
func findField(fields protoreflect.FieldDescriptors, key string) protoreflect.FieldDescriptor {
	for i := range fields.Len() {
		if field := fields.Get(i); strings.EqualFold(key, field.JSONName()) || strings.EqualFold(key, string(field.Name())) {
			return field
		}
	}
	return nil
}

// eveDecoder decodes an EdgeDevConfig, and remembers what its messages cannot hold: their lines in the file, and the JSON keys
// that match no field. It keeps no node of the file's tree, so that the tree, which takes most of the memory, can be freed.
type eveDecoder struct {
	*fileReader
	lines   map[proto.Message]int
	unknown map[proto.Message][]unknownField
	// shared is true within a part of the tree that an alias may refer to again, and that therefore must not be freed.
	shared bool
}

func (r *fileReader) readEVETree(root *yaml.Node) {
	d := eveDecoder{fileReader: r, lines: map[proto.Message]int{}, unknown: map[proto.Message][]unknownField{}}
	var device eveapi.EdgeDevConfig
	if d.decodeMessage(root, device.ProtoReflect()); len(r.fatal) > 0 {
		return
	}
	if r.fatal = exceededEVELimits(&device); len(r.fatal) == 0 {
		r.EVE, _ = proto.Marshal(&device)
		d.translate(&device)
	}
}

func (d eveDecoder) decodeMessage(node *yaml.Node, m protoreflect.Message) {
	if stamp, ok := m.Interface().(*timestamppb.Timestamp); ok && node.Kind == yaml.ScalarNode {
		at, err := time.Parse(time.RFC3339Nano, strings.Replace(strings.TrimSpace(node.Value), " ", "T", 1))
		if err != nil {
			d.fatalf(node.Line, "%.80q is not an RFC 3339 time", node.Value)
		}
		proto.Merge(stamp, timestamppb.New(at))
		return
	}
	if node.Kind != yaml.MappingNode {
		d.fatalf(node.Line, "expected the keys of a %s here", m.Descriptor().Name())
		return
	}
	d.lines[m.Interface()] = node.Line
	seen := map[protoreflect.FieldNumber]bool{}
	for _, e := range entries(node) {
		field := findField(m.Descriptor().Fields(), e.name)
		switch {
		case isNull(e.value) || field != nil && seen[field.Number()] && e.merged:
		case field == nil:
			d.unknown[m.Interface()] = append(d.unknown[m.Interface()], unknownField{e.key.Value, e.key.Line})
		case seen[field.Number()]:
			d.fatalf(e.key.Line, "key %.80q is repeated", e.key.Value)
		default:
			seen[field.Number()] = true
			shared := d.shared || node.Anchor != "" || e.merged || e.value.Anchor != ""
			eveDecoder{d.fileReader, d.lines, d.unknown, shared}.decodeField(e.value, m, field)
		}
	}
}

func (d eveDecoder) decodeField(node *yaml.Node, m protoreflect.Message, field protoreflect.FieldDescriptor) {
	switch {
	case field.IsMap() && node.Kind != yaml.MappingNode:
		d.fatalf(node.Line, "%s takes keys with values", field.JSONName())
	case field.IsMap():
		for _, e := range entries(node) {
			m.Mutable(field).Map().Set(protoreflect.ValueOfString(e.key.Value).MapKey(), d.scalar(e.value, field.MapValue()))
		}
	case field.IsList():
		list := m.Mutable(field).List()
		items := elements(node)
		for i, element := range items {
			if !d.shared {
				items[i] = nil // The whole tree and all its messages would not fit in memory together.
			}
			if field.Message() != nil {
				d.decodeMessage(element, list.AppendMutable().Message())
			} else {
				list.Append(d.scalar(element, field))
			}
		}
	case field.Message() != nil:
		d.decodeMessage(node, m.Mutable(field).Message())
	default:
		m.Set(field, d.scalar(node, field))
	}
}

func (d eveDecoder) scalar(node *yaml.Node, field protoreflect.FieldDescriptor) protoreflect.Value {
	value, err := parseScalar(node.Value, field)
	if err != nil || node.Kind != yaml.ScalarNode {
		d.fatalf(node.Line, "%s takes one %s, not %.80q", field.JSONName(), field.Kind(), node.Value)
	}
	return value
}

func parseScalar(text string, field protoreflect.FieldDescriptor) (protoreflect.Value, error) {
	if field.Kind() != protoreflect.StringKind {
		text = trimPointZero(strings.TrimSpace(text))
	}
	switch field.Kind() {
	case protoreflect.BoolKind:
		value, err := parseBool(text)
		return protoreflect.ValueOfBool(value), err
	case protoreflect.Int32Kind:
		value, err := strconv.ParseInt(text, 10, 32)
		return protoreflect.ValueOfInt32(int32(value)), err
	case protoreflect.Int64Kind:
		value, err := strconv.ParseInt(text, 10, 64)
		return protoreflect.ValueOfInt64(value), err
	case protoreflect.Uint32Kind:
		value, err := strconv.ParseUint(text, 10, 32)
		return protoreflect.ValueOfUint32(uint32(value)), err
	case protoreflect.BytesKind:
		value, err := base64.StdEncoding.DecodeString(text)
		return protoreflect.ValueOfBytes(value), err
	case protoreflect.EnumKind:
		return protoreflect.ValueOfEnum(parseEnum(text, field.Enum().Values())), nil
	default:
		return protoreflect.ValueOfString(text), nil
	}
}

// parseEnum parses an enum value's name or number. It returns -1 for an unknown name,
// so that only the object with that value is invalid, and not the whole file.
func parseEnum(text string, values protoreflect.EnumValueDescriptors) protoreflect.EnumNumber {
	for i := range values.Len() {
		if strings.EqualFold(text, string(values.Get(i).Name())) {
			return values.Get(i).Number()
		}
	}
	number, err := strconv.ParseInt(text, 10, 32)
	if err != nil {
		return -1
	}
	return protoreflect.EnumNumber(number)
}

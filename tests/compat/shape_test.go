package compat

import (
	"cmp"
	"encoding/json"
	"fmt"
	"go/types"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// ownEncoding has the types whose JSON does not follow from their structure.
var ownEncoding = map[string]reflect.Type{
	"config.Features": reflect.TypeFor[config.Features](),
	"netip.Addr":      reflect.TypeFor[netip.Addr](), "netip.Prefix": reflect.TypeFor[netip.Prefix](),
	"time.Time": reflect.TypeFor[time.Time](), "time.Duration": reflect.TypeFor[time.Duration](),
	"json.RawMessage": reflect.TypeFor[json.RawMessage](), "config.MAC": reflect.TypeFor[config.MAC](),
	"config.Protocol": reflect.TypeFor[config.Protocol](), "config.PortRange": reflect.TypeFor[config.PortRange](),
	"config.AddressRange": reflect.TypeFor[config.AddressRange](), "config.Rate": reflect.TypeFor[config.Rate](),
	"config.Bitrate": reflect.TypeFor[config.Bitrate](), "netip.AddrPort": reflect.TypeFor[netip.AddrPort](),
}

// lenient has the types that decode as their structure says, and also take other JSON without an error.
var lenient = map[string]bool{"bridge.optionalText": true}

var basics = map[types.BasicKind]reflect.Type{
	types.Bool: reflect.TypeFor[bool](), types.String: reflect.TypeFor[string](), types.Float64: reflect.TypeFor[float64](),
	types.Int: reflect.TypeFor[int](), types.Int32: reflect.TypeFor[int32](), types.Int64: reflect.TypeFor[int64](),
	types.Uint: reflect.TypeFor[uint](), types.Uint8: reflect.TypeFor[uint8](), types.Uint16: reflect.TypeFor[uint16](),
	types.Uint32: reflect.TypeFor[uint32](), types.Uint64: reflect.TypeFor[uint64](),
}

func shortName(t types.Type) string { return types.TypeString(t, (*types.Package).Name) }

// shape is the JSON of a Go type.
type shape struct {
	// twin is a type that encodes and decodes as that one does, which most packages do not export.
	twin reflect.Type
	// facts has each value's path and kind, and each word of an enum.
	facts []string
}

func shapeOf(t *testing.T, label string, goType types.Type) shape {
	t.Helper()
	var s shape
	s.twin = s.walk(t, label+" ", goType)
	return s
}

func (s *shape) walk(t *testing.T, path string, goType types.Type) reflect.Type {
	if twin := ownEncoding[shortName(goType)]; twin != nil {
		s.facts = append(s.facts, strings.TrimSpace(path)+" "+shortName(goType))
		return twin
	}
	for method := range types.NewMethodSet(types.NewPointer(goType)).Methods() {
		if name := method.Obj().Name(); !lenient[shortName(goType)] && (name == "IsZero" || strings.Contains(strings.ToLower(name), "marshal")) {
			t.Fatalf("%s has a method %s; add it to ownEncoding", goType, name)
		}
	}
	switch u := goType.Underlying().(type) {
	case *types.Pointer:
		return reflect.PointerTo(s.walk(t, path, u.Elem()))
	case *types.Slice:
		return reflect.SliceOf(s.walk(t, path+"[]", u.Elem()))
	case *types.Map:
		return reflect.MapOf(new(shape).walk(t, path, u.Key()), s.walk(t, path+".*", u.Elem()))
	case *types.Struct:
		return s.fields(t, path, u)
	case *types.Basic:
		if twin := basics[u.Kind()]; twin != nil {
			s.basic(strings.TrimSpace(path), goType, u)
			return twin
		}
	}
	t.Fatalf("%s: this test knows no JSON of %s", path, goType)
	return nil
}

func (s *shape) fields(t *testing.T, path string, structure *types.Struct) reflect.Type {
	var fields []reflect.StructField
	for i := range structure.NumFields() {
		field, tag := structure.Field(i), reflect.StructTag(structure.Tag(i))
		name, _, _ := strings.Cut(tag.Get("json"), ",")
		switch twin := (reflect.StructField{Name: field.Name(), Tag: tag}); {
		case name == "-":
		case field.Embedded() && name == "":
			twin.Name, twin.Anonymous, twin.Type = fmt.Sprint("Embedded", i), true, s.walk(t, path, field.Type())
			fields = append(fields, twin)
		case field.Exported():
			twin.Type = s.walk(t, path+"."+cmp.Or(name, field.Name()), field.Type())
			fields = append(fields, twin)
		}
	}
	return reflect.StructOf(fields)
}

func (s *shape) basic(path string, goType types.Type, basic *types.Basic) {
	if basic.Info()&types.IsNumeric != 0 {
		s.facts = append(s.facts, path+" number")
	} else {
		s.facts = append(s.facts, path+" "+basic.Name())
	}
	if named, ok := types.Unalias(goType).(*types.Named); ok {
		scope := named.Obj().Pkg().Scope()
		for _, name := range scope.Names() {
			if word, ok := scope.Lookup(name).(*types.Const); ok && types.Identical(word.Type(), named) {
				s.facts = append(s.facts, path+" = "+word.Val().ExactString())
			}
		}
	}
}

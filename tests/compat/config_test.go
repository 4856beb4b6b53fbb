package compat

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/holdfast-edge/holdfast/internal/testkit/promised"
)

// The tests of pkg/config hold the schema to the reader.
func TestConfigKeysStay(t *testing.T) {
	schema, err := jsonschema.NewCompiler().Compile("../../deploy/holdfast.schema.json")
	if err != nil {
		t.Fatal(err)
	}
	inBoth := shapeOf(t, "CNI:", declared(t, "internal/cni/call", "common").Type()).facts
	withNetwork := shapeOf(t, "CNI with network:", declared(t, "internal/cni/network", "settings").Type()).facts
	withBridge := shapeOf(t, "CNI with bridge:", declared(t, "internal/cni/bridge", "settings").Type()).facts
	// A key that each mode reads by itself is one of both as well.
	for _, fact := range withNetwork {
		if key := strings.TrimPrefix(fact, "CNI with network:"); slices.Contains(withBridge, "CNI with bridge:"+key) {
			inBoth = append(inBoth, "CNI:"+key)
		}
	}
	promised.Check(t, "config.txt", slices.Concat(keysOf("config: ", schema), inBoth, withNetwork, withBridge))
}

func keysOf(path string, s *jsonschema.Schema) (facts []string) {
	if s == nil {
		return nil
	}
	if s.Types != nil && s.Properties == nil {
		for _, kind := range s.Types.ToStrings() {
			facts = append(facts, path+" takes "+kind)
		}
	}
	if s.Enum != nil {
		for _, word := range s.Enum.Values {
			facts = append(facts, fmt.Sprint(path, " = ", word))
		}
	}
	for key, value := range s.Properties {
		if facts = append(facts, path+"."+key); !slices.Contains(s.Required, key) {
			facts = append(facts, path+"."+key+" is optional")
		}
		facts = append(facts, keysOf(path+"."+key, value)...)
	}
	// A single value stands for a list of one, so an element has its list's path.
	for _, other := range append([]*jsonschema.Schema{s.Ref}, s.AnyOf...) {
		facts = append(facts, keysOf(path, other)...)
	}
	return facts
}

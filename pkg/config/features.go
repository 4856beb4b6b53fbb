package config

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// Features names the features that a release must have to run an object. It is stored with the object, as a JSON list.
// [Read] fills it in: each field that is set and has the struct tag feature:"NAME" adds NAME.
// In memory it is a string of names separated by spaces, not a slice, so that objects stay comparable.
type Features string

// lostPrefix marks a feature of an object that was stored again by a release that lacks the feature. That release
// dropped the fields that it did not know, so no later release may run the object either.
const lostPrefix = "lost:"

// MarshalJSON writes the names as a list.
func (f Features) MarshalJSON() ([]byte, error) {
	names := strings.Fields(string(f))
	for i, name := range names {
		if !releaseFeatures().known[name] {
			names[i] = lostPrefix + strings.TrimPrefix(name, lostPrefix)
		}
	}
	return json.Marshal(names)
}

// UnmarshalJSON reads a list of names.
func (f *Features) UnmarshalJSON(data []byte) error {
	var names []string
	err := json.Unmarshal(data, &names)
	*f = Features(strings.Join(names, " "))
	return err
}

// check returns an error if this release cannot run an object that needs these features.
func (f Features) check() error {
	for name := range strings.FieldsSeq(string(f)) {
		if lost, isLost := strings.CutPrefix(name, lostPrefix); isLost {
			return fmt.Errorf("a release without feature %.80q has dropped its settings for that; apply the config again", lost)
		} else if !releaseFeatures().known[name] {
			return fmt.Errorf("it needs feature %.80q, which this release lacks; upgrade, or apply a config without it", name)
		}
	}
	return nil
}

// featureIndex says which features a model has, and where.
type featureIndex struct {
	known map[string]bool
	// fields lists, for each struct type, the fields that have the tag feature or contain a field that has.
	fields map[reflect.Type][]reflect.StructField
}

var releaseFeatures = sync.OnceValue(indexFeatures[Config])

func indexFeatures[Model any]() featureIndex {
	index := featureIndex{map[string]bool{}, map[reflect.Type][]reflect.StructField{}}
	index.add(reflect.TypeFor[Model]())
	return index
}

// featureOf returns a field's feature. The tag feature:"-" is for a field that an earlier release may safely ignore.
func featureOf(field reflect.StructField) string {
	if name := field.Tag.Get("feature"); name != "-" {
		return name
	}
	return ""
}

// add indexes a type, and reports whether it has any feature.
func (x featureIndex) add(t reflect.Type) bool {
	if kind := t.Kind(); kind == reflect.Pointer || kind == reflect.Slice {
		return x.add(t.Elem())
	} else if _, seen := x.fields[t]; kind == reflect.Struct && !seen {
		x.fields[t] = nil
		for field := range t.Fields() {
			if name := featureOf(field); field.IsExported() && x.add(field.Type) || name != "" {
				x.fields[t], x.known[name] = append(x.fields[t], field), name != ""
			}
		}
	}
	return len(x.fields[t]) > 0
}

// neededBy returns the features of the fields that are set in an object.
func (x featureIndex) neededBy(object reflect.Value) Features {
	needed := map[string]bool{}
	x.collect(object, needed)
	return Features(strings.Join(slices.Sorted(maps.Keys(needed)), " "))
}

func (x featureIndex) collect(value reflect.Value, needed map[string]bool) {
	if value = reflect.Indirect(value); value.Kind() == reflect.Slice {
		for i := range value.Len() {
			x.collect(value.Index(i), needed)
		}
	} else if value.IsValid() {
		for _, field := range x.fields[value.Type()] {
			inner := value.FieldByIndex(field.Index)
			if name := featureOf(field); name != "" && !inner.IsZero() {
				needed[name] = true
			}
			x.collect(inner, needed)
		}
	}
}

// UsedFeatures returns the features of the fields that are set in the app. [Read] stores them in the app's Needs.
func (a App) UsedFeatures() Features { return releaseFeatures().neededBy(reflect.ValueOf(&a)) }

// listFeatures sets Needs in each object.
func listFeatures[T any, P objectPointer[T]](objects []T) []T {
	if index := releaseFeatures(); len(index.fields[reflect.TypeFor[T]()]) > 0 {
		for i := range objects {
			P(&objects[i]).object().Needs = index.neededBy(reflect.ValueOf(&objects[i]))
		}
	}
	return objects
}

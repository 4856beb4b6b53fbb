package ovsdb

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// UUID is ["uuid", TEXT].
type UUID [2]string

// Named refers to a row that the same transaction inserts.
func Named(name string) UUID { return UUID{"named-uuid", name} }

// Set is ["set", [VALUE...]], or a lone value.
type Set[T any] []T

// MarshalJSON implements [json.Marshaler].
func (s Set[T]) MarshalJSON() ([]byte, error) {
	list, err := json.Marshal(append([]T{}, s...))
	return fmt.Appendf(nil, `["set",%s]`, list), err
}

// UnmarshalJSON implements [json.Unmarshaler].
func (s *Set[T]) UnmarshalJSON(data []byte) error {
	if list, isSet := bytes.CutPrefix(data, []byte(`["set",`)); isSet {
		return json.Unmarshal(list[:len(list)-1], (*[]T)(s))
	}
	*s = make([]T, 1)
	return json.Unmarshal(data, &(*s)[0])
}

// Only is zero for an empty set.
func (s Set[T]) Only() (value T) {
	if len(s) > 0 {
		value = s[0]
	}
	return value
}

// Map is ["map", [[KEY, VALUE]...]].
type Map map[string]string

// MarshalJSON implements [json.Marshaler].
func (m Map) MarshalJSON() ([]byte, error) {
	pairs := [][2]string{}
	for key, value := range m {
		pairs = append(pairs, [2]string{key, value})
	}
	list, err := json.Marshal(pairs)
	return fmt.Appendf(nil, `["map",%s]`, list), err
}

// UnmarshalJSON implements [json.Unmarshaler].
func (m *Map) UnmarshalJSON(data []byte) error {
	var pairs [][2]string
	err := json.Unmarshal(bytes.TrimSuffix(bytes.TrimPrefix(data, []byte(`["map",`)), []byte("]")), &pairs)
	*m = Map{}
	for _, pair := range pairs {
		(*m)[pair[0]] = pair[1]
	}
	return err
}

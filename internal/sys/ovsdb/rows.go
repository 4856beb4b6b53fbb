package ovsdb

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
)

// The rows have the columns that holdfast uses; ovs-vswitchd.conf.db(5) describes them.

// Bridge is a row of the table of that name.
type Bridge struct {
	UUID      UUID        `json:"_uuid,omitzero"`
	Name      string      `json:"name"`
	Ports     Set[UUID]   `json:"ports"`
	FailMode  Set[string] `json:"fail_mode"`
	Datapath  string      `json:"datapath_type"`
	Protocols Set[string] `json:"protocols"`
	IDs       Map         `json:"external_ids"`
}

// Port is a row of the table of that name.
type Port struct {
	UUID       UUID      `json:"_uuid,omitzero"`
	Name       string    `json:"name"`
	Interfaces Set[UUID] `json:"interfaces"`
	IDs        Map       `json:"external_ids,omitempty"`
	VLANs
}

// VLANs is the part of a [Port] that says which VLANs it carries.
type VLANs struct {
	Mode   Set[string] `json:"vlan_mode,omitempty"`
	Tag    Set[uint16] `json:"tag,omitempty"`
	Trunks Set[uint16] `json:"trunks,omitempty"`
}

// Equal reports whether mode, tag and trunks are the same. The same trunks in another order are not equal.
func (v VLANs) Equal(o VLANs) bool {
	return slices.Equal(v.Mode, o.Mode) && slices.Equal(v.Tag, o.Tag) && slices.Equal(v.Trunks, o.Trunks)
}

// Interface is a row of the table of that name.
type Interface struct {
	UUID      UUID        `json:"_uuid,omitzero"`
	Name      string      `json:"name"`
	Type      string      `json:"type"`
	Requested Set[uint16] `json:"ofport_request,omitempty"`
	Options   Map         `json:"options,omitempty"`
	IDs       Map         `json:"external_ids"`
	Number    Set[int]    `json:"ofport,omitempty"`
	Error     Set[string] `json:"error,omitempty"`
}

// NameIs is the condition that a row has this name.
func NameIs(name string) Clause { return NewClause("name", "==", name) }

// InsertPort adds a port with one interface. The port gets the interface's name. The same transaction
// must add the port to a bridge, and refers to the port by [Named] with id.
func InsertPort(id string, port Port, link Interface) []Operation {
	port.Name, port.Interfaces = link.Name, Set[UUID]{Named("of_" + id)}
	return []Operation{Insert("Interface", "of_"+id, link), Insert("Port", id, port)}
}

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

// Only returns the first value, or zero for an empty set.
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

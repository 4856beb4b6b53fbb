package bounded

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// The limits of a document's shape, in any format. Two bytes of a file can become hundreds once
// they are decoded, so its size alone does not bound the memory that it takes.
const (
	// MaxDepth bounds the nesting of lists and maps.
	MaxDepth = 64
	// MaxValues counts keys, values, lists and maps. An item of a list counts twice, as it becomes an object too.
	MaxValues = 4_000_000
	// spareJSONItems is how many items count only once in JSON. EVE's JSON takes five items for an ACL rule with three matches.
	spareJSONItems = 250_000
	// MaxItems counts the items of all lists together.
	MaxItems = 1_000_000
	// MaxLength bounds the items of one list, and the keys of one map.
	MaxLength = 100_000
)

// ErrTooDeep is for nesting past [MaxDepth].
var ErrTooDeep = fmt.Errorf("nesting is past the limit of %d levels", MaxDepth)

// ErrTooManyValues is for a document past [MaxValues].
var ErrTooManyValues = fmt.Errorf("the file is past the limit of %d values", MaxValues)

// Shape counts the parts of one document as a reader comes to them.
type Shape struct{ values, items, spareItems int }

// Value counts a key, a value, a list or a map.
func (s *Shape) Value() error {
	if s.values++; s.values > MaxValues {
		return ErrTooManyValues
	}
	return nil
}

// Item counts an item of a list that now has this length.
func (s *Shape) Item(length int) error {
	switch s.items++; {
	case length > MaxLength:
		return fmt.Errorf("a list is past the limit of %d items", MaxLength)
	case s.items > MaxItems:
		return fmt.Errorf("the file is past the limit of %d items in all its lists", MaxItems)
	case s.items > s.spareItems:
		return s.Value()
	}
	return nil
}

// Key checks a map that now has this many keys.
func (*Shape) Key(length int) error {
	if length > MaxLength {
		return fmt.Errorf("a set of keys is past the limit of %d", MaxLength)
	}
	return nil
}

// CheckJSON checks the shape of JSON before it is decoded, and allocates nothing. With an error it
// returns the line. Whether the text is valid is left to the decoder.
func CheckJSON(text []byte) (line int, err error) {
	type collection struct {
		isList bool
		// children counts keys and values alike.
		children int
	}
	shape := Shape{spareItems: spareJSONItems}
	open := make([]collection, 0, MaxDepth)
	begin := func() error {
		if err := shape.Value(); err != nil || len(open) == 0 {
			return err
		}
		parent := &open[len(open)-1]
		if parent.children++; parent.isList {
			return shape.Item(parent.children)
		}
		return shape.Key((parent.children + 1) / 2)
	}
	line, inWord := 1, false
	for i := 0; i < len(text) && err == nil; i++ {
		wasInWord := inWord
		switch inWord = false; text[i] {
		case '\n':
			line++
		case ' ', '\t', '\r', ',', ':':
		case '[', '{':
			if len(open) == MaxDepth {
				return line, ErrTooDeep
			}
			err = begin()
			open = append(open, collection{isList: text[i] == '['})
		case ']', '}':
			open = open[:max(len(open)-1, 0)]
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
			err = begin()
		default:
			if inWord = true; !wasInWord {
				err = begin()
			}
		}
	}
	return line, err
}

// CheckProtobuf checks the shape of an encoded message before it is decoded. Malformed data is left for the decoder to report.
func CheckProtobuf(data []byte, message protoreflect.MessageDescriptor) error {
	return new(Shape).message(data, message, 1)
}

func (s *Shape) message(data []byte, message protoreflect.MessageDescriptor, depth int) error {
	if depth > MaxDepth {
		return ErrTooDeep
	}
	lengths := map[protowire.Number]int{}
	for len(data) > 0 {
		number, kind, tagSize := protowire.ConsumeTag(data)
		if tagSize < 0 {
			return nil
		}
		size := protowire.ConsumeFieldValue(number, kind, data[tagSize:])
		if size < 0 {
			return nil
		}
		field, err := message.Fields().ByNumber(number), s.Value()
		if err == nil && field != nil && field.Cardinality() == protoreflect.Repeated {
			lengths[number]++
			err = s.Item(lengths[number])
		}
		if err == nil && field != nil && field.Message() != nil && kind == protowire.BytesType {
			inner, _ := protowire.ConsumeBytes(data[tagSize:])
			err = s.message(inner, field.Message(), depth+1)
		}
		if err != nil {
			return err
		}
		data = data[tagSize+size:]
	}
	return nil
}

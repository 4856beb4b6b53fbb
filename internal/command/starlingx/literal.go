package starlingx

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/lazyregexp"
	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
)

// value is a Python literal, or the same in JSON.
type value struct {
	line int
	// text is the content of a string, number or word. It is nil for None, a dict and a list.
	text   *string
	fields map[string]value
	items  []value
}

type parser struct {
	rest  string
	line  int
	shape bounded.Shape
}

var (
	blank  = lazyregexp.New(`^(?:\s|#[^\n]*)*`)
	quoted = lazyregexp.New(`^[uUbB]?(?:'((?s:[^'\\]|\\.)*)'|"((?s:[^"\\]|\\.)*)")`)
	word   = lazyregexp.New(`^[\w.+-]+`)
	// call matches a constructor call, which is how Python prints the time stamps in a record.
	call    = lazyregexp.New(`^[\w.]+\((?:[^()]|\([^()]*\))*\)`)
	escapes = lazyregexp.New(`(?s)\\(?:x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|.)`)
)

func (p *parser) take(pattern *regexp.Regexp) []string {
	parts := pattern.FindStringSubmatch(p.rest)
	if parts != nil {
		p.rest, p.line = p.rest[len(parts[0]):], p.line+strings.Count(parts[0], "\n")
	}
	return parts
}

func (p *parser) skip(mark string) (found bool) {
	p.take(blank())
	p.rest, found = strings.CutPrefix(p.rest, mark)
	return found
}

// all reads the values up to the end, with or without commas between.
func (p *parser) all() (values []value, err error) {
	for p.take(blank()); p.rest != "" && err == nil; p.take(blank()) {
		if err = p.shape.Item(len(values) + 1); err != nil {
			break
		}
		var v value
		v, err = p.value(1)
		values = append(values, v)
		p.skip(",")
	}
	return values, err
}

func (p *parser) value(depth int) (value, error) {
	p.take(blank())
	v := value{line: p.line}
	if err := p.shape.Value(); err != nil {
		return v, err
	}
	switch {
	case depth > bounded.MaxDepth:
		return v, bounded.ErrTooDeep
	case p.skip("{"):
		v.fields = map[string]value{}
		return v, p.until("}", func() error { return p.field(v.fields, depth) })
	case p.skip("("):
		v, err := p.value(depth + 1)
		if err == nil && !p.skip(")") {
			err = errors.New("a ) is missing")
		}
		return v, err
	case p.skip("["):
		err := p.until("]", func() error {
			item, err := p.value(depth + 1)
			v.items = append(v.items, item)
			return cmp.Or(err, p.shape.Item(len(v.items)))
		})
		return v, err
	}
	if parts := p.take(quoted()); parts != nil {
		// As in Python, adjacent string literals are joined.
		var text strings.Builder
		for ; parts != nil; parts = p.take(quoted()) {
			text.WriteString(escapes().ReplaceAllStringFunc(parts[1]+parts[2], unescape))
			p.take(blank())
		}
		v.text = new(text.String())
	} else if p.take(call()) != nil {
		return v, nil
	} else if parts := p.take(word()); parts == nil {
		return v, errors.New("a value is missing or cut short")
	} else if parts[0] != "None" && parts[0] != "null" {
		v.text = new(strings.TrimSuffix(parts[0], "L"))
	}
	return v, nil
}

func (p *parser) until(end string, element func() error) error {
	for !p.skip(end) {
		if err := element(); err != nil {
			return err
		}
		if !p.skip(",") && !strings.HasPrefix(p.rest, end) {
			return fmt.Errorf("a comma or %s is missing", end)
		}
	}
	return nil
}

func (p *parser) field(fields map[string]value, depth int) error {
	key, err := p.value(depth + 1)
	if err != nil {
		return err
	}
	if key.text == nil || !p.skip(":") {
		return errors.New("a key and a colon are missing")
	}
	if _, repeated := fields[*key.text]; repeated {
		return fmt.Errorf("key %.80q is repeated", *key.text)
	}
	fields[*key.text], err = p.value(depth + 1)
	return cmp.Or(err, p.shape.Key(len(fields)))
}

func unescape(escape string) string {
	if text, err := strconv.Unquote(`"` + escape + `"`); err == nil {
		return text
	}
	return escape[1:]
}

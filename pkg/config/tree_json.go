package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
)

// parseJSON reads UTF-8 text into the nodes that YAML is read into. Every scalar but null becomes a string.
func parseJSON(text []byte) (*yaml.Node, *Problem) {
	if line, err := bounded.CheckJSON(text); err != nil {
		return nil, problemAt(line, err)
	}
	if !json.Valid(text) || !bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) {
		line, err := findJSONError(text)
		return nil, problemAt(line, fmt.Errorf("not valid JSON: %w", err))
	}
	return (&jsonParser{text: text, line: 1}).value(), nil
}

// findJSONError says where and why a text is not one JSON object.
func findJSONError(text []byte) (line int, err error) {
	tokens := json.NewDecoder(bytes.NewReader(text))
	tokens.UseNumber()
	var token json.Token
	for depth := 0; err == nil; {
		switch token, err = tokens.Token(); token {
		case json.Delim('{'), json.Delim('['):
			depth++
		case json.Delim('}'), json.Delim(']'):
			depth--
		}
		if depth == 0 {
			break
		}
	}
	switch {
	case errors.Is(err, io.EOF):
		err = io.ErrUnexpectedEOF
	case err != nil:
	case token != json.Delim('}'):
		err = errors.New("a config begins with an opening brace")
	default:
		_, _ = tokens.Token() // This finds the line.
		err = errors.New("text follows the closing brace")
	}
	return 1 + bytes.Count(text[:tokens.InputOffset()], []byte("\n")), err
}

// jsonParser builds the nodes of a text that is known to be valid JSON. Using [json.Decoder.Token] would take ten times as long.
type jsonParser struct {
	// text is what is left to read, and line is where that begins.
	text []byte
	line int
	// children has the nodes read so far of each list and object that is open.
	children []*yaml.Node
}

// peek skips white space and separators, and returns the byte that follows.
func (p *jsonParser) peek() byte {
	for ; ; p.text = p.text[1:] {
		switch c := p.text[0]; c {
		case '\n':
			p.line++
		case ' ', '\t', '\r', ',', ':':
		default:
			return c
		}
	}
}

func (p *jsonParser) value() *yaml.Node {
	first := p.peek()
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Line: p.line}
	switch first {
	case '{':
		node.Kind, node.Content = yaml.MappingNode, p.valuesUntil('}')
	case '[':
		node.Kind, node.Content = yaml.SequenceNode, p.valuesUntil(']')
	case '"':
		node.Value = p.quoted()
	case 'n':
		node.Tag, p.text = "!!null", p.text[len("null"):]
	default:
		end := bytes.IndexAny(p.text, ",]} \t\r\n")
		node.Value, p.text = string(p.text[:end]), p.text[end:]
	}
	return node
}

func (p *jsonParser) valuesUntil(closing byte) []*yaml.Node {
	start := len(p.children)
	for p.text = p.text[1:]; p.peek() != closing; {
		child := p.value()
		p.children = append(p.children, child)
	}
	values := slices.Clone(p.children[start:])
	p.text, p.children = p.text[1:], p.children[:start]
	return values
}

func (p *jsonParser) quoted() string {
	end, hasEscape := 1, false
	for ; p.text[end] != '"'; end++ {
		if p.text[end] == '\\' {
			end, hasEscape = end+1, true
		}
	}
	literal := p.text[:end+1]
	if p.text = p.text[end+1:]; !hasEscape {
		return string(literal[1:end])
	}
	var text string
	_ = json.Unmarshal(literal, &text) // It is valid.
	return text
}

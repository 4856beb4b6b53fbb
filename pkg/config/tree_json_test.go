package config

import (
	"fmt"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

func describeNode(node *yaml.Node) string {
	var children []string
	for _, child := range node.Content {
		children = append(children, describeNode(child))
	}
	switch {
	case isNull(node):
		return fmt.Sprintf("%d:null", node.Line)
	case node.Kind == yaml.ScalarNode:
		return fmt.Sprintf("%d:%q", node.Line, node.Value)
	case node.Kind == yaml.SequenceNode:
		return fmt.Sprintf("%d:[%s]", node.Line, strings.Join(children, " "))
	}
	return fmt.Sprintf("%d:{%s}", node.Line, strings.Join(children, " "))
}

func TestJSONKeepsItsValuesAndLines(t *testing.T) {
	for text, want := range map[string]string{
		"\n{\"a\" :\n[1.50,true\n,null,{},[]],\n\"\\\"\\u00e9\\\\\":-1}": `2:{2:"a" 3:[3:"1.50" 3:"true" 4:null 4:{} 4:[]] 5:"\"é\\" 5:"-1"}`,
		"{\"a\":[1,\n2,\n]}": `3: not valid JSON: invalid character ']' looking for beginning of value`,
		"{\"a\":\n[1":        `2: not valid JSON: unexpected EOF`,
		"[\n{}\n]":           `3: not valid JSON: a config begins with an opening brace`,
		"{}\n\n{}":           `3: not valid JSON: text follows the closing brace`,
	} {
		var got string
		if root, problem := parseJSON([]byte(text)); problem != nil {
			got = fmt.Sprintf("%d: %s", problem.Line, problem.Cause)
		} else {
			got = describeNode(root)
		}
		if got != want {
			t.Errorf("%q gives %s, not %s", text, got, want)
		}
	}
}

package plaintext

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/lazyregexp"
)

var yamlError = lazyregexp.New(`^yaml: (?:line (\d+): )?(.*)`)

// YAMLError returns the line and the cause of an error that the YAML library has returned for a text.
func YAMLError(text []byte, err error) (line int, cause string) {
	line, cause = 1, err.Error()
	if parts := yamlError().FindStringSubmatch(cause); parts != nil {
		reported, _ := strconv.Atoi(parts[1])
		line, cause = max(reported, 1), parts[2]
	}
	_, anchor, isAlias := strings.Cut(strings.TrimSuffix(cause, "' referenced"), "unknown anchor '")
	number := 0
	for content := range strings.Lines(string(text)) {
		number++
		indent := content[:len(content)-len(strings.TrimLeft(content, " \t"))]
		switch {
		case isAlias && strings.Contains(content, "*"+anchor):
			line, isAlias = number, false
		case number >= line && number <= line+1 && strings.Contains(indent, "\t"):
			return number, "the line is indented with a tab; YAML needs spaces"
		}
	}
	return line, fmt.Sprintf("not valid YAML: %.200s", cause)
}

package config

import (
	"bytes"
	"fmt"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
)

// The YAML library builds its whole tree, at about 170 bytes a value, before anything can be counted.
// So the number of values is first estimated from the punctuation. The estimate ignores quoting,
// and must never be too low.

// checkYAMLCost returns a problem if parsing a text might make more than [bounded.MaxValues] values.
func checkYAMLCost(text []byte) *Problem {
	var cost yamlCost
	for line := range bytes.Lines(text) {
		if cost.add(line); cost.values > bounded.MaxValues {
			return problemAt(cost.lines, bounded.ErrTooManyValues)
		}
	}
	// Each value that uses a %TAG directive gets its own copy of the directive's prefix.
	if cost.tagPrefixes > 0 && cost.tagPrefixes*bytes.Count(text, []byte("!")) > int(maxText) {
		return problemAt(1, fmt.Errorf("with its %%TAG directives written out the file is past the limit of %s", maxText))
	}
	return nil
}

// commentCost is the cost of a comment, in values: the library keeps each one in about as much memory as three values.
const commentCost = 3

// yamlCost is the estimate for the lines so far.
type yamlCost struct {
	lines, values int
	// tagPrefixes is the length of all %TAG directives.
	tagPrefixes int
	// commentColumn is the column, from 1, at which the previous line's comment began. It is 0 unless the line had only a comment.
	commentColumn int
}

func (c *yamlCost) add(line []byte) {
	c.lines++
	code, column := bytes.TrimLeft(line, " \t"), 0
	if bytes.HasPrefix(code, []byte("#")) {
		// Consecutive comment lines that begin in the same column are one comment.
		if column = len(line) - len(code) + 1; column != c.commentColumn {
			c.values += commentCost
		}
		// The "#" may be inside a quoted text, and YAML has line ends beyond ASCII, so code may follow a quote or such a line end.
		end := bytes.IndexAny(code, "\"'\u0085\u2028\u2029")
		if end < 0 {
			end = len(code)
		}
		code = code[end:]
	}
	c.commentColumn = column
	c.values += valuesIn(code) + commentCost*bytes.Count(code, []byte("#"))
	if start := bytes.Index(code, []byte("%TAG")); start >= 0 {
		c.tagPrefixes += len(code) - start
	}
}

// valuesIn returns the most values that the punctuation of a line can stand for.
func valuesIn(line []byte) (values int) {
	// inPlain is true within an unquoted word, where a colon such as those of a MAC is just a character.
	inPlain, inAnchor := false, false
	// counted is how many of the next colon's two values were already counted at the "{" or "," before it.
	counted := 0
	for i, c := range line {
		endsWord := i+1 == len(line) || line[i+1] <= ' ' || line[i+1] > '~'
		switch {
		// A key and its value count as two values, even if one is left out. If the pair is a list item, its mapping is a third value.
		case c == '{':
			values, counted = values+2, 2
		case c == '?':
			values, counted = values+2, 0
		case c == ',':
			values, counted = values+2, 1
		case c == ':' && (endsWord || !inPlain):
			values, counted = values+2-counted, 0
		case c == '[', c == '-' && endsWord:
			values, counted = values+1, 0
		case c == '&' || c == '!':
			values++ // An anchor or a tag takes memory too.
		}
		inAnchor = c == '&' || c == '*' || inAnchor && isWordPart(c)
		inPlain = isWordPart(c) && !inAnchor || c == ':' && inPlain
	}
	return values
}

func isWordPart(c byte) bool {
	return c >= '0' && c <= '9' || c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c == '-' || c == '_'
}

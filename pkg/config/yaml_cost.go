package config

import (
	"bytes"
	"fmt"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
)

// The YAML library builds its whole tree, at about 170 bytes a value, before anything can be
// counted. So the values are first estimated from the punctuation. The estimate takes no notice of
// quotes, and must never be too low.

// checkYAMLCost returns a problem if parsing a text might make more than [bounded.MaxValues] values.
func checkYAMLCost(text []byte) *Problem {
	var cost yamlCost
	for line := range bytes.Lines(text) {
		if cost.add(line); cost.values > bounded.MaxValues {
			return problemAt(cost.lines, bounded.ErrTooManyValues)
		}
	}
	// Each value that uses such a directive gets its own copy of the prefix.
	if cost.tagPrefixes > 0 && cost.tagPrefixes*bytes.Count(text, []byte("!")) > int(maxText) {
		return problemAt(1, fmt.Errorf("with its %%TAG directives written out the file is past the limit of %s", maxText))
	}
	return nil
}

// commentCost is in values. The library keeps each comment, in about as much memory as three of those.
const commentCost = 3

// yamlCost is the estimate for the lines so far.
type yamlCost struct {
	lines, values int
	// tagPrefixes is the length of all %TAG directives.
	tagPrefixes int
	// commentColumn is where the last line's comment began, counted from 1, if it had nothing else.
	commentColumn int
}

func (c *yamlCost) add(line []byte) {
	c.lines++
	code, column := bytes.TrimLeft(line, " \t"), 0
	if bytes.HasPrefix(code, []byte("#")) {
		// Lines that begin in one column make one comment.
		if column = len(line) - len(code) + 1; column != c.commentColumn {
			c.values += commentCost
		}
		// It may be no comment but part of a quoted text, and YAML has line ends beyond ASCII.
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
	// counted is how many of the next colon's two values have been counted with the mark that began its entry.
	counted := 0
	for i, c := range line {
		endsWord := i+1 == len(line) || line[i+1] <= ' ' || line[i+1] > '~'
		switch {
		// A key and its value are two, even if one is left out. As an item of a list, the pair is a third.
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
			values++ // What is kept of an anchor or a tag.
		}
		inAnchor = c == '&' || c == '*' || inAnchor && isWordPart(c)
		inPlain = isWordPart(c) && !inAnchor || c == ':' && inPlain
	}
	return values
}

func isWordPart(c byte) bool {
	return c >= '0' && c <= '9' || c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c == '-' || c == '_'
}

package config

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
)

// maxCause limits the bytes of a problem's Cause. A cause may quote the file, and many problems may quote the same long text.
const maxCause = 600

// Place is where in a config something is.
type Place struct {
	// Kind, ID and Name are empty for what is outside any object.
	Kind Kind   `json:"kind,omitempty"`
	ID   string `json:"id,omitempty"`
	Name string `json:"name,omitempty"`
	// Field is the path of a setting within the object, such as "interfaces.0.acl.2.remote".
	Field string `json:"field,omitempty"`
	// Line is zero if the source has no lines, as with protobuf, or is not available.
	Line int `json:"line,omitempty"`
}

// Problem is something wrong with a config, or a setting in it that has no effect.
type Problem struct {
	Place
	Cause string `json:"cause"`
	// Other is the place with which this one conflicts, if any.
	Other Place `json:"other,omitzero"`
}

func placeOf(kind Kind, o Object) Place { return Place{Kind: kind, ID: o.ID, Name: o.Name} }

func (p Place) at(field string) Place {
	p.Field = strings.Trim(p.Field+"."+field, ".")
	return p
}

func (p Place) item(field string, index int) Place {
	p.Field = strings.Trim(p.Field+"."+field+"."+strconv.Itoa(index), ".")
	return p
}

func (p Place) problem(format string, args ...any) Problem {
	return Problem{Place: p, Cause: bounded.Text(fmt.Sprintf(format, args...), maxCause)}
}

func (p Place) object() string { return fmt.Sprintf("%s %.130q", p.Kind, p.Name) }

// Interface returns the index of the app interface that the place is in.
func (p Place) Interface() (index int, ok bool) { return p.indexIn("interfaces") }

func (p Place) indexIn(list string) (int, bool) {
	_, rest, found := strings.Cut(p.Field, list+".")
	number, _, _ := strings.Cut(rest, ".")
	index, err := strconv.Atoi(number)
	return index, found && err == nil
}

// Reason describes the problem without naming its object or interface.
func (p Problem) Reason() string {
	reason := p.Cause
	if index, ok := p.indexIn("acl"); ok {
		reason = fmt.Sprintf("rule %d: %s", index+1, reason)
	}
	if p.Other.Line == 0 {
		return reason
	}
	if open, ok := strings.CutSuffix(reason, ")"); ok {
		return fmt.Sprintf("%s, line %d)", open, p.Other.Line)
	}
	return fmt.Sprintf("%s (line %d)", reason, p.Other.Line)
}

func (p Problem) String() string {
	if p.Kind == "" {
		return p.Reason()
	}
	if index, ok := p.Interface(); ok {
		return fmt.Sprintf("%s: interface eth%d: %s", p.object(), index, p.Reason())
	}
	return p.object() + ": " + p.Reason()
}

// In returns the problem as one line that begins with the name of its file and its line.
func (p Problem) In(file string) string {
	if p.Line > 0 {
		file += ":" + strconv.Itoa(p.Line)
	}
	return file + ": " + p.String()
}

// Error is why a file could not be read at all.
type Error struct {
	File     string
	Problems []Problem
}

func (e *Error) Error() string {
	lines := make([]string, len(e.Problems))
	for i, problem := range e.Problems {
		lines[i] = problem.In(e.File)
	}
	return strings.Join(lines, "\n")
}

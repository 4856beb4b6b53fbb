// Package lazyregexp compiles a regular expression when it is first used. A pattern that is compiled
// in a package's initialisation costs every run of the program, such as each CNI call.
package lazyregexp

import (
	"regexp"
	"sync"
)

// New returns a function that gives the compiled pattern. That function panics if the pattern is invalid.
func New(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

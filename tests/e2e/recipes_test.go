package e2e

import (
	"os"
	"path/filepath"
	"regexp"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/testkit/manual"
)

func init() {
	commandSets = append(commandSets, func(add func(string, int, command)) { add("recipe", 3, (*script).recipe) })
}

// recipe PAGE PATTERN FILE writes to a file the one code block of a page under docs that matches the pattern.
func (s *script) recipe(_ bool, args []string) {
	page := s.ts.ReadFile(filepath.Join(s.ts.Getenv("EXAMPLES"), "../docs", args[0]))
	blocks := lists.Filter(manual.BlockTexts(page), regexp.MustCompile("(?m)"+args[1]).MatchString)
	if len(blocks) != 1 {
		s.ts.Fatalf("%d blocks of %s match", len(blocks), args[0])
	}
	s.ts.Check(os.WriteFile(s.ts.MkAbs(args[2]), []byte(blocks[0]), 0o600))
}

// Package manual reads the README and the pages under docs, for the tests that check them against the product.
package manual

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// Root is the top of the tree, as seen from a package two levels down.
const Root = "../.."

// Block is a fenced code block of a page.
type Block struct {
	// Place is its page and line.
	Place string
	Text  string
}

var fenced = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")

// Pages returns the paths of the pages, from the top of the tree.
func Pages() []string {
	pages := []string{"README.md", "CONTRIBUTING.md"}
	docs, _ := filepath.Glob(Root + "/docs/*.md")
	for _, page := range docs {
		pages = append(pages, "docs/"+filepath.Base(page))
	}
	return pages
}

// ReadRepoFile returns the text of a file, whose path is relative to the repository's root, or fails the test.
func ReadRepoFile(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(Root, path))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// Prose returns a page without its code blocks.
func Prose(t testing.TB, page string) string {
	t.Helper()
	return fenced.ReplaceAllString(ReadRepoFile(t, page), "")
}

// Blocks returns all of the manual's code blocks in a language. It fails the test if there is none.
func Blocks(t testing.TB, language string) (blocks []Block) {
	t.Helper()
	for _, page := range Pages() {
		text := ReadRepoFile(t, page)
		for _, at := range fenced.FindAllStringSubmatchIndex(text, -1) {
			if text[at[2]:at[3]] == language {
				blocks = append(blocks, Block{fmt.Sprintf("%s:%d", page, 1+strings.Count(text[:at[0]], "\n")), text[at[4]:at[5]]})
			}
		}
	}
	if len(blocks) == 0 {
		t.Fatalf("the manual has no block of %s", language)
	}
	return blocks
}

// BlockTexts returns the contents of the code blocks in a page's text.
func BlockTexts(text string) (texts []string) {
	for _, block := range fenced.FindAllStringSubmatch(text, -1) {
		texts = append(texts, block[2])
	}
	return texts
}

// Rows returns the cells of a page's tables whose first column has this title. It fails the test if there is no such table.
func Rows(t testing.TB, page, title string) (rows [][]string) {
	t.Helper()
	tables := regexp.MustCompile(`(?m)^\| ` + regexp.QuoteMeta(title) + ` \|.*\n\|-.*\n((?:\|.*\n)+)`)
	for _, table := range tables.FindAllStringSubmatch(ReadRepoFile(t, page), -1) {
		for row := range strings.Lines(table[1]) {
			rows = append(rows, strings.Split(row, "|")[1:])
		}
	}
	if len(rows) == 0 {
		t.Fatalf("%s has no table of %s", page, title)
	}
	return rows
}

// Quoted returns what a text has between backticks.
func Quoted(text string) (spans []string) {
	for i, span := range strings.Split(text, "`") {
		if i%2 == 1 {
			spans = append(spans, span)
		}
	}
	return spans
}

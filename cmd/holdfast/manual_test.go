package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/holdfast-edge/holdfast/internal/testkit/manual"
)

// tests/e2e has the tests of the manual that need a node.

func TestManualConfigsPassCheck(t *testing.T) {
	for _, block := range manual.Blocks(t, "yaml") {
		file := filepath.Join(t.TempDir(), "config")
		if err := os.WriteFile(file, []byte(block.Text), 0o600); err != nil {
			t.Fatal(err)
		}
		root := new(cli).root()
		root.SetArgs([]string{"check", file})
		if err := root.Execute(); err != nil {
			t.Errorf("%s: %v", block.Place, err)
		}
	}
	if readme := manual.Blocks(t, "yaml")[0]; !strings.HasSuffix(strings.ReplaceAll(manual.ReadRepoFile(t, "examples/minimal.yaml"), "\n\n", "\n"), readme.Text) {
		t.Errorf("%s is not examples/minimal.yaml", readme.Place)
	}
}

func TestManualNamesEveryConfigKey(t *testing.T) {
	var quoted []string
	for _, page := range []string{"config", "ports", "networks", "devices"} {
		quoted = append(quoted, manual.Quoted(manual.Prose(t, "docs/"+page+".md"))...)
	}
	words := regexp.MustCompile(`\w+`).FindAllString(strings.Join(quoted, " "), -1)
	for _, key := range regexp.MustCompile(`"(\w+)": \{\s*"description"`).FindAllStringSubmatch(manual.ReadRepoFile(t, "deploy/holdfast.schema.json"), -1) {
		// These name parts of the schema.
		if !slices.Contains(words, key[1]) && !slices.Contains([]string{"additionalProperties", "accessPort", "leasePart", "portRoute", "route", "routeProbe", "app", "claim", "rule"}, key[1]) {
			t.Errorf("no page names the key %s", key[1])
		}
	}
}

// parse does all that precedes the running of a command. One in prose may lack its arguments.
func parse(line string, whole bool) error {
	root := new(cli).root()
	root.InitDefaultCompletionCmd()
	command, args, err := root.Find(strings.Fields(line))
	if err == nil {
		err = command.ParseFlags(args)
	}
	switch {
	case err != nil:
		return err
	case command.HasSubCommands():
		return fmt.Errorf("%s has no such command", command.Name())
	case !whole && command.Flags().NArg() == 0:
		return nil
	}
	return command.ValidateArgs(command.Flags().Args())
}

func TestManualCommandLinesParse(t *testing.T) {
	commandLine := regexp.MustCompile(`(?m)^(?:\$ )?(?:sudo )?holdfast ([^#&|<>\n]*)`)
	check := func(place, text string, whole bool) {
		for _, line := range commandLine.FindAllStringSubmatch(text, -1) {
			if err := parse(strings.ReplaceAll(line[1], " D ", " 1m "), whole); err != nil {
				t.Errorf("%s: %s: %v", place, line[0], err)
			}
		}
	}
	for _, block := range slices.Concat(manual.Blocks(t, "sh"), manual.Blocks(t, "console")) {
		check(block.Place, strings.ReplaceAll(block.Text, "\\\n", ""), true)
	}
	for _, page := range manual.Pages() {
		if page != "CONTRIBUTING.md" { // There, holdfast is a command of scenarios.
			check(page, strings.Join(manual.Quoted(manual.Prose(t, page)), "\n"), false)
		}
	}
}

// offered lists each command's usage, and each pair of a command and a flag.
func offered(command *cobra.Command) (list []string) {
	name := strings.TrimPrefix(command.CommandPath(), "holdfast ")
	switch {
	case !command.HasParent():
		name = "all"
	case !command.HasSubCommands():
		list = append(list, name+strings.TrimPrefix(command.Use, command.Name()))
	}
	if name == "service" {
		name = "run" // The page says that they have the same flags.
	}
	command.LocalFlags().VisitAll(func(flag *pflag.Flag) { list = append(list, name+" --"+flag.Name) })
	for _, child := range command.Commands() {
		list = append(list, offered(child)...)
	}
	return list
}

func TestManualListsEveryCommandAndFlag(t *testing.T) {
	var listed []string
	for _, row := range manual.Rows(t, "docs/commands.md", "Command") {
		listed = append(listed, manual.Quoted(row[0])...)
	}
	for _, row := range manual.Rows(t, "docs/commands.md", "Flag") {
		for _, flag := range manual.Quoted(row[0]) {
			for command := range strings.SplitSeq(row[1], ",") {
				listed = append(listed, strings.Trim(command, " `")+" "+strings.Fields(flag)[0])
			}
		}
	}
	actual := append(offered(new(cli).root()), "completion SHELL")
	for _, entry := range slices.Concat(listed, actual) {
		if inPage, inProgram := slices.Contains(listed, entry), slices.Contains(actual, entry); inPage != inProgram {
			t.Errorf("%s: in docs/commands.md: %t; in the program: %t", entry, inPage, inProgram)
		}
	}
}

// source returns the text of the tree's tests, or of the rest of its Go files.
func source(t *testing.T, tests bool) string {
	var all strings.Builder
	err := fs.WalkDir(os.DirFS(manual.Root), ".", func(path string, entry fs.DirEntry, err error) error {
		if (path == "bin" || path == ".git") && entry.IsDir() {
			return fs.SkipDir
		}
		if strings.HasSuffix(path, ".go") && strings.HasSuffix(path, "_test.go") == tests {
			all.WriteString(manual.ReadRepoFile(t, path))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return all.String()
}

func TestManualGuaranteesNameTestsThatExist(t *testing.T) {
	tests := source(t, true)
	for _, row := range manual.Rows(t, "docs/guarantees.md", "Guarantee") {
		if len(manual.Quoted(row[1])) == 0 {
			t.Errorf("no test is named for:%s", row[0])
		}
		onHost, inVM, _ := strings.Cut(row[1], "VM ")
		for dir, names := range map[string]string{"e2e/testdata": onHost, "vm/testdata/*": inVM} {
			for _, name := range manual.Quoted(names) {
				scenarios, _ := filepath.Glob(filepath.Join(manual.Root, "tests", dir, name+".txtar"))
				if len(scenarios) == 0 && !strings.Contains(tests, "\nfunc "+name+"(t *testing.T)") {
					t.Errorf("%s is neither a test nor a scenario in tests/%s", name, dir)
				}
			}
		}
	}
}

func TestManualQuotesMessagesThatTheProgramHas(t *testing.T) {
	code := regexp.MustCompile(`(?m)^\s*//.*`).ReplaceAllString(source(t, false), "")
	code = regexp.MustCompile(`%[.\d]*[sqdvw]`).ReplaceAllString(code, "…")
	for _, row := range manual.Rows(t, "docs/troubleshooting.md", "Message") {
		for _, message := range manual.Quoted(row[0]) {
			if !strings.Contains(code, message) {
				t.Errorf("no message has %q", message)
			}
		}
	}
}

func anchors(page string) (list []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(page, -1) {
		words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		list = append(list, strings.ReplaceAll(words, " ", "-"))
	}
	return list
}

func TestManualLinksResolve(t *testing.T) {
	for _, page := range manual.Pages() {
		if page != "README.md" && !strings.Contains(manual.ReadRepoFile(t, "README.md"), "]("+page+")") {
			t.Errorf("the README does not lead to %s", page)
		}
		for _, link := range regexp.MustCompile(`\]\(([^:)#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(manual.Prose(t, page), -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if _, err := os.Stat(filepath.Join(manual.Root, target)); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if link[2] != "" && !slices.Contains(anchors(manual.Prose(t, target)), link[2]) {
				t.Errorf("%s: %s has no heading #%s", page, target, link[2])
			}
		}
	}
}

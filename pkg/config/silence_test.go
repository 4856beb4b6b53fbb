package config

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/testkit/manual"
)

func TestEveryWarningOfTheManualCanBeSilenced(t *testing.T) {
	_, section, _ := strings.Cut(manual.ReadRepoFile(t, "docs/codes.md"), "\n## Warnings\n")
	var listed []string
	for row := range strings.Lines(section) {
		if cells := strings.Split(row, "|"); len(cells) > 2 {
			listed = append(listed, manual.Quoted(cells[1])...)
		}
	}
	if slices.Sort(listed); !slices.Equal(listed, slices.Sorted(slices.Values(warningCodes))) {
		t.Errorf("docs/codes.md lists the warnings\n%q\nbut warningCodes has\n%q", listed, warningCodes)
	}
}

func TestSilenceIsSortedAndSurvivesConversion(t *testing.T) {
	c, err := ReadValid("site.yaml", strings.NewReader("version: 1\nsilence: [mtu-too-large, Backup-Port, backup-port]\n"))
	var written bytes.Buffer
	if err == nil {
		err = Write(&written, c)
	}
	if want := "version: 1\nsilence: [backup-port, mtu-too-large]\n"; err != nil || written.String() != want {
		t.Errorf("got %q, %v", &written, err)
	}
}

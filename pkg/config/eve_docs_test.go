package config_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
)

func TestManualNamesEveryFieldOfAnEVEConfig(t *testing.T) {
	manual, err := os.ReadFile("../../docs/eve.md")
	if err != nil {
		t.Fatal(err)
	}
	messages := eveapi.File_config_proto.Messages()
	for m := range messages.Len() {
		message := messages.Get(m)
		row := string(regexp.MustCompile("(?m)^\\| `" + string(message.Name()) + "`.*").Find(manual))
		for f := range message.Fields().Len() {
			if name := string(message.Fields().Get(f).Name()); !strings.Contains(row, "`"+name+"`") {
				t.Errorf("the row of %s lacks %s", message.Name(), name)
			}
		}
	}
}

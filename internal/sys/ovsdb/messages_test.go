package ovsdb

import (
	"strings"
	"testing"
)

func TestTheDatabasesMessagesAreCountedAndNotKept(t *testing.T) {
	mebibyte := `"` + strings.Repeat("a", 1<<20) + `",`
	for _, c := range []struct {
		name, stream string
		want         int
	}{
		{"nested objects, and braces in strings", `{"id":1,"result":{"a":[{"b":"}"}]}} {"method":"update"}`, 2},
		{"a message that is cut off", `{}{"params":[{}`, 1},
		{"a message longer than the limit of a string", `{"a":[` + strings.Repeat(mebibyte, 17) + `0]}{}`, 2},
		{"a string past the limit", `{}{"a":"` + strings.Repeat("a", 17<<20) + `"}{}`, 1},
	} {
		got := 0
		if skipMessages(strings.NewReader(c.stream), func() { got++ }); got != c.want {
			t.Errorf("%s: %d messages, not %d", c.name, got, c.want)
		}
	}
}

package bounded_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
)

// says checks that an error has a text, or that there is none if the text is empty.
func says(t *testing.T, what string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("%s: the error is %v, and should say %q", what, err, want)
	}
}

func TestTheLimitItselfIsReadAndOneByteMoreIsNot(t *testing.T) {
	text := strings.Repeat("a", 1024)
	if data, err := bounded.ReadAll(iotest.OneByteReader(strings.NewReader(text)), bounded.KiB); string(data) != text || err != nil {
		t.Errorf("%d bytes are read: %v", len(data), err)
	}
	_, err := bounded.ReadAll(iotest.DataErrReader(strings.NewReader(text+"a")), bounded.KiB)
	says(t, "one byte more", err, "past the limit of 1 KiB")
}

func TestOnlySmallRegularFilesAreRead(t *testing.T) {
	dir := t.TempDir()
	path := func(name string) string { return filepath.Join(dir, name) }
	if err := errors.Join(os.WriteFile(path("small"), []byte("text"), 0o600), os.WriteFile(path("large"), make([]byte, 1025), 0o600),
		syscall.Mkfifo(path("fifo"), 0o600)); err != nil {
		t.Fatal(err)
	}
	if data, err := bounded.ReadFile(path("small"), bounded.KiB); string(data) != "text" || err != nil {
		t.Errorf("%q is read: %v", data, err)
	}
	for name, want := range map[string]string{"large": "large: it is past the limit of 1 KiB", "fifo": "fifo: it is not a regular file"} {
		_, err := bounded.ReadFile(path(name), bounded.KiB)
		says(t, name, err, want)
	}
	if _, err := bounded.ReadFile(path("missing"), bounded.KiB); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file: %v", err)
	}
}

func TestTheShapeOfJSON(t *testing.T) {
	list := func(item string, length int) string { return "[" + strings.Repeat(item+",", length-1) + item + "]" }
	keys := func(length int) string { return "{" + strings.Repeat(`"k":1,`, length-1) + `"k":1}` }
	for _, c := range []struct{ name, text, want string }{
		{"the deepest", strings.Repeat("[", bounded.MaxDepth), ""},
		{"deeper", strings.Repeat("[", bounded.MaxDepth+1), "64 levels"},
		{"brackets in a string", `["\"` + strings.Repeat("[", 100) + `"]`, ""},
		{"the longest list", list("true", bounded.MaxLength), ""},
		{"a longer one", list("{}", bounded.MaxLength+1), "100000 items"},
		{"the most keys", keys(bounded.MaxLength), ""},
		{"more keys", keys(bounded.MaxLength + 1), "set of keys"},
		{"many lists", list(list("0", 1000), 1000), "1000000 items"},
		{"the most values, many of them items", list(list(`{"a":1,"b":2,"c":[]}`, 520), 1000), ""},
		{"many values", list(keys(1000), 2000), "4000000 values"},
	} {
		_, err := bounded.CheckJSON([]byte(c.text))
		says(t, c.name, err, c.want)
	}
	if line, _ := bounded.CheckJSON([]byte(strings.Repeat("[\n", 100))); line != bounded.MaxDepth+1 {
		t.Errorf("the limit is passed in line %d", line)
	}
}

func TestTheShapeOfProtobuf(t *testing.T) {
	field := func(number protowire.Number, content string) string {
		return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), content))
	}
	// A ListValue has its items in field 1, and each of those may have a list in field 6.
	list := func(item string, length int) string { return strings.Repeat(field(1, item), length) }
	deep := ""
	for range bounded.MaxDepth {
		deep = list(field(6, deep), 1)
	}
	for _, c := range []struct{ name, data, want string }{
		{"the longest list", list("", bounded.MaxLength), ""},
		{"a longer one", list("", bounded.MaxLength+1), "100000 items"},
		{"many lists", list(field(6, list("", 1000)), 1000), "1000000 items"},
		{"deep lists", deep, "64 levels"},
	} {
		says(t, c.name, bounded.CheckProtobuf([]byte(c.data), (&structpb.ListValue{}).ProtoReflect().Descriptor()), c.want)
	}
}

func TestAProgramThatPrintsTooMuchIsEnded(t *testing.T) {
	stdout, _, err := bounded.Output(exec.Command("sh", "-c", `trap "" PIPE; while :; do echo more; done`), bounded.KiB)
	if says(t, "endless output", err, "the output of sh: it is past the limit of 1 KiB"); len(stdout) != 1024 {
		t.Errorf("%d bytes are kept", len(stdout))
	}
}

func TestTheEndOfTheErrorOutputIsKept(t *testing.T) {
	stdout, stderr, err := bounded.Output(exec.Command("sh", "-c", "echo result; seq 100000 >&2; exit 3"), bounded.KiB)
	says(t, "a failure", err, "exit status 3")
	if string(stdout) != "result\n" || len(stderr) != 4096 || !strings.HasSuffix(string(stderr), "\n99999\n100000\n") {
		t.Errorf("the output is %q, with %d bytes of errors", stdout, len(stderr))
	}
}

func TestATextIsCutBetweenCharacters(t *testing.T) {
	for text, want := range map[string]string{"abcd": "abcd", "abcde": "abcd…", "abcé": "abc…"} {
		if got := bounded.Text(text, 4); got != want {
			t.Errorf("%q becomes %q", text, got)
		}
	}
}

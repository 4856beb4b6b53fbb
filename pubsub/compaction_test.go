package pubsub_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/pubsub"
)

func TestALogStaysShortIfEachCommitHasItsOwnPublisher(t *testing.T) {
	store := pubsub.Store{Dir: t.TempDir()}
	for i := range 100 {
		p, err := pubsub.OpenPublisher(t.Context(), store)
		if err != nil {
			t.Fatal(err)
		}
		var b pubsub.Batch
		pubsub.Topic[string]("topic").Put(&b, "key", fmt.Sprint(i, strings.Repeat("x", 1000)))
		if err := errors.Join(p.Commit(&b), p.Close()); err != nil {
			t.Fatal(err)
		}
	}
	info, err := os.Stat(filepath.Join(store.Dir, "log.jsonl"))
	if err != nil {
		t.Fatal(err)
	}
	if info.Size() > 20<<10 {
		t.Errorf("the log of one small key has %d bytes", info.Size())
	}
}

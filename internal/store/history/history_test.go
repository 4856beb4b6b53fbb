package history_test

import (
	"fmt"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/history"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

func configOf(generation uint64) (c config.Config) {
	for i := range generation % 4 {
		c.Apps = append(c.Apps, config.App{Object: config.Object{ID: fmt.Sprint((generation + i) % 5)}, Inactive: generation%3 == 0})
	}
	return c
}

func TestEveryListedGenerationComesBack(t *testing.T) {
	for _, test := range []struct {
		keepFrom *uint64
		listed   int
	}{{nil, 20}, {new(uint64(3)), 28}} {
		p, err := pubsub.OpenPublisher(t.Context(), pubsub.Store{Dir: t.TempDir()})
		if err != nil {
			t.Fatal(err)
		}
		var h history.History
		for generation := uint64(1); generation <= 30; generation++ {
			var b pubsub.Batch
			h, _ = history.Published(p)
			was, is := store.WithoutCommon(configOf(generation-1), configOf(generation))
			h = h.Add(&b, history.Entry{Generation: generation}, was, is, test.keepFrom)
			if err := p.Commit(&b); err != nil {
				t.Fatal(err)
			}
		}
		if len(h.Entries()) != test.listed {
			t.Errorf("%d generations are listed, want %d", len(h.Entries()), test.listed)
		}
		undos, _ := pubsub.Topic[history.Entry]("undo").Published(p)
		for key, undo := range undos {
			if undo.Generation <= h.Entries()[0].Generation {
				t.Errorf("%s is still stored, but leads to no listed generation", key)
			}
		}
		for _, entry := range h.Entries() {
			if got := h.At(entry.Generation, configOf(30)); !store.SameConfig(got, configOf(entry.Generation)) {
				t.Errorf("generation %d comes back as %v", entry.Generation, got)
			}
		}
	}
}

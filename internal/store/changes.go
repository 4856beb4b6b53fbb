package store

import (
	"maps"
	"reflect"
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Sorted returns a topic's values in the order of their keys.
func Sorted[T any](items map[string]T) []T {
	values := slices.Grow([]T(nil), len(items))
	for _, key := range slices.Sorted(maps.Keys(items)) {
		values = append(values, items[key])
	}
	return values
}

// Single returns the content for a topic that holds only this value. For the zero value, the topic is empty.
func Single[T comparable](value T) map[string]T {
	if value == *new(T) {
		return nil
	}
	return map[string]T{Only: value}
}

func sameOrder[T identified](a, b []T) bool {
	return slices.EqualFunc(a, b, func(x, y T) bool { return x.Identity().ID == y.Identity().ID })
}

// Differing returns, by ID, the old and new versions of the objects that were added, changed or removed.
func Differing[T identified](before, after []T, equal func(a, b T) bool) (was, is map[string]T) {
	was, is = map[string]T{}, map[string]T{}
	if len(before) == len(after) && (len(after) == 0 || &before[0] == &after[0]) {
		return was, is
	}
	// Most changes leave the start and the end of a list in place. Compare those parts by position, which needs no map by ID.
	compare := func(x, y T) bool {
		id := x.Identity().ID
		if id != y.Identity().ID {
			return false
		}
		if !equal(x, y) {
			was[id], is[id] = x, y
		}
		return true
	}
	for len(before) > 0 && len(after) > 0 && compare(before[0], after[0]) {
		before, after = before[1:], after[1:]
	}
	for len(before) > 0 && len(after) > 0 && compare(before[len(before)-1], after[len(after)-1]) {
		before, after = before[:len(before)-1], after[:len(after)-1]
	}
	old := config.ByID(before)
	for _, object := range after {
		id := object.Identity().ID
		if earlier, existed := old[id]; existed {
			compare(earlier, object)
			delete(old, id)
		} else {
			is[id] = object
		}
	}
	maps.Copy(was, old)
	return was, is
}

// PutChanges adds the writes to a batch that change a topic's content from before to after.
func PutChanges[T any](b *pubsub.Batch, topic pubsub.Topic[T], before, after map[string]T, equal func(a, b T) bool) {
	for key, value := range after {
		if old, exists := before[key]; !exists || !equal(old, value) {
			topic.Put(b, key, value)
		}
	}
	for key := range before {
		if _, stays := after[key]; !stays {
			topic.Delete(b, key)
		}
	}
}

func deepEqual[T any](a, b T) bool { return reflect.DeepEqual(a, b) }

type identified interface{ Identity() config.Object }

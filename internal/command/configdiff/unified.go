// Package configdiff compares two configs in the form in which users write them: as a unified diff of their YAML, or as
// the old and new value of each key.
package configdiff

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// placedObject is where an object begins in the YAML of its config.
type placedObject struct {
	objectKey
	name         string
	line, offset int
}

type objectKey struct {
	kind config.Kind
	id   string
}

// objectsOf lists a config's objects in the order in which [config.Write] writes them.
func objectsOf(c config.Config) []placedObject {
	return slices.Concat(ofKind(config.KindPort, c.Ports), ofKind(config.KindNetwork, c.Networks),
		ofKind(config.KindApp, c.Apps), ofKind(config.KindDevice, c.Devices))
}

func ofKind[T interface{ Identity() config.Object }](kind config.Kind, objects []T) []placedObject {
	return lists.Map(objects, func(o T) placedObject {
		return placedObject{objectKey: objectKey{kind, o.Identity().ID}, name: o.Identity().Name}
	})
}

// written returns a config's YAML, and the place of each object in it.
func written(c config.Config) (string, []placedObject, error) {
	var text strings.Builder
	err := config.Write(&text, c)
	objects, next, number, offset := objectsOf(c), 0, 0, 0
	for line := range strings.Lines(text.String()) {
		if number++; strings.HasPrefix(line, "  - name: ") {
			objects[next].line, objects[next].offset = number, offset
			next++
		}
		offset += len(line)
	}
	return text.String(), objects, err
}

// Unified returns a unified diff of two configs' YAML, or "" if they are the same. The header of each hunk names the object in
// which the hunk begins.
func Unified(beforeLabel, afterLabel string, before, after config.Config) (string, error) {
	beforeText, beforeObjects, beforeErr := written(before)
	afterText, afterObjects, afterErr := written(after)
	if err := cmp.Or(beforeErr, afterErr); err != nil {
		return "", err
	}
	// The texts are compared one object at a time. Objects have many lines in common, so a comparison of the whole texts would
	// pair lines of different objects, and the library gives up on a text with more than about a hundred differences.
	var edits []udiff.Edit
	beforeDone, afterDone := 0, 0
	compareUpTo := func(beforeEnd, afterEnd int) {
		for _, edit := range udiff.Lines(beforeText[beforeDone:beforeEnd], afterText[afterDone:afterEnd]) {
			edits = append(edits, udiff.Edit{Start: beforeDone + edit.Start, End: beforeDone + edit.End, New: edit.New})
		}
		beforeDone, afterDone = beforeEnd, afterEnd
	}
	afterIndex := map[objectKey]int{}
	for i, object := range afterObjects {
		afterIndex[object.objectKey] = i
	}
	for i, object := range beforeObjects {
		if j, stays := afterIndex[object.objectKey]; stays && afterObjects[j].offset >= afterDone {
			compareUpTo(object.offset, afterObjects[j].offset)
			compareUpTo(endOf(beforeText, beforeObjects[i]), endOf(afterText, afterObjects[j]))
		}
	}
	compareUpTo(len(beforeText), len(afterText))
	diff, err := udiff.ToUnified(beforeLabel, afterLabel, beforeText, edits, udiff.DefaultContextLines)
	return nameHunks(diff, beforeObjects), err
}

// endOf returns the offset after an object's last line.
func endOf(text string, object placedObject) int {
	end := object.offset
	for line := range strings.Lines(text[end:]) {
		if end > object.offset && line != "\n" && !strings.HasPrefix(line, "    ") {
			break
		}
		end += len(line)
	}
	return end
}

func nameHunks(diff string, objects []placedObject) string {
	var named strings.Builder
	for line := range strings.Lines(diff) {
		var first int
		if _, err := fmt.Sscanf(line, "@@ -%d", &first); err == nil {
			if next, _ := slices.BinarySearchFunc(objects, first+1, func(o placedObject, line int) int { return o.line - line }); next > 0 {
				line = fmt.Sprintf("%s %s %q\n", strings.TrimSuffix(line, "\n"), objects[next-1].kind, objects[next-1].name)
			}
		}
		named.WriteString(line)
	}
	return named.String()
}

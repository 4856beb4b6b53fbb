package transition

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/store/journal"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Generation returns the object of the events about one config.
func Generation(generation uint64) string {
	return journal.Object("config", strconv.FormatUint(generation, 10))
}

// Changes says in a few words how two configs differ. The configs must have no object in common: see store.WithoutCommon.
func Changes(was, is config.Config) string {
	parts := slices.Concat(
		changes(config.KindPort, was.Ports, is.Ports), changes(config.KindNetwork, was.Networks, is.Networks),
		changes(config.KindApp, was.Apps, is.Apps), changes(config.KindDevice, was.Devices, is.Devices))
	if was.Probe != is.Probe {
		parts = append(parts, "changes the probe")
	}
	if !slices.Equal(was.Silence, is.Silence) {
		parts = append(parts, "changes the silenced warnings")
	}
	return cmp.Or(strings.Join(parts, "; "), "changes nothing")
}

func changes[T interface{ Identity() config.Object }](kind config.Kind, was, is []T) (parts []string) {
	gone := map[string]string{}
	for _, object := range was {
		gone[object.Identity().ID] = object.Identity().Name
	}
	names := map[string][]string{}
	for _, object := range is {
		id, verb := object.Identity(), "adds"
		if _, existed := gone[id.ID]; existed {
			verb = "changes"
		}
		names[verb] = append(names[verb], id.Name)
		delete(gone, id.ID)
	}
	for _, name := range gone {
		names["removes"] = append(names["removes"], name)
	}
	for _, verb := range []string{"adds", "changes", "removes"} {
		if slices.Sort(names[verb]); len(names[verb]) == 1 {
			parts = append(parts, fmt.Sprintf("%s %s %s", verb, kind, names[verb][0]))
		} else if len(names[verb]) > 1 {
			parts = append(parts, fmt.Sprintf("%s %ss %s", verb, kind, Abridged(names[verb])))
		}
	}
	return parts
}

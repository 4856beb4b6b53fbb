package journal

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/store"
)

// numberBoot finds the number of this boot, which is one above the last number in the journal. The first service to get
// here stores the number in the runtime directory for the other services, and records the boot.
func (w *Writer) numberBoot() {
	if text, err := os.Readlink(w.dirs.BootNumber()); err == nil {
		if w.boot, _ = strconv.ParseUint(text, 10, 64); w.boot != 0 {
			return
		}
	}
	reader := NewReader(w.dirs)
	events, _ := reader.Read() // All services record their start in each boot, so this service's own store is enough.
	if slices.ContainsFunc(reader.sources, func(s source) bool { return s.service == w.service && s.subscriber.State().Err() != nil }) {
		return
	}
	running := slices.IndexFunc(events, func(e Event) bool { return e.BootID == w.dirs.Boot() })
	if running < 0 {
		running = len(events)
	}
	if w.boot = 1; running > 0 {
		w.boot = events[running-1].Boot + 1
	}
	// The boot is stamped before its number is stored, so that it comes before the events of the services that read the number.
	boot := w.stamp(bootEntry(events[:running]))
	switch err := os.Symlink(strconv.FormatUint(w.boot, 10), w.dirs.BootNumber()); {
	case errors.Is(err, fs.ErrExist):
	// If the runtime directory is full, the services cannot agree on which of them is first.
	case err == nil, w.service == store.Zedagent && !slices.ContainsFunc(events[running:], func(e Event) bool { return e.Object == Node }):
		w.add(boot)
	}
}

// bootEntry describes a boot, given the events of all earlier boots.
func bootEntry(earlier []Event) Entry {
	if len(earlier) == 0 {
		return Entry{Node, Boot, "the node has booted; the journal has no earlier boot"}
	}
	running := map[string]bool{}
	for _, e := range earlier {
		if e.BootID != earlier[len(earlier)-1].BootID {
			continue
		}
		if running[e.Service] = true; e.Code == ServiceStopped {
			delete(running, e.Service)
		}
	}
	if len(running) == 0 {
		return Entry{Node, Boot, "the node has booted after a clean shutdown"}
	}
	return Entryf(Node, BootUnclean, "the node has booted after a power cut, a reset or a crash: %s had not stopped",
		strings.Join(slices.Sorted(maps.Keys(running)), ", "))
}

package bounded

import "runtime/debug"

// readingMemory is the heap from which on the collector works harder, so that any file is read within 1 GiB.
const readingMemory = 600 << 20

// LimitHeap is for the time in which a document is read. By itself the collector lets the heap grow
// to twice what is in use, which the largest documents cannot afford.
func LimitHeap() (restore func()) {
	before := debug.SetMemoryLimit(-1)
	debug.SetMemoryLimit(min(before, readingMemory))
	return func() { debug.SetMemoryLimit(before) }
}

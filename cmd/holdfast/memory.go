package main

import (
	"runtime/debug"
	"runtime/metrics"
)

// trimmer hands memory back once a service has come to rest. The runtime would take minutes to.
type trimmer struct{ lastLook, lastTrim uint64 }

// look is to be called about once a second.
func (t *trimmer) look() {
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
	metrics.Read(samples)
	allocated, worthwhile := samples[0].Value.Uint64(), max(samples[1].Value.Uint64()/2, 1<<20)
	if allocated-t.lastLook < worthwhile/2 && allocated-t.lastTrim > worthwhile {
		debug.FreeOSMemory()
		t.lastTrim = allocated
	}
	t.lastLook = allocated
}

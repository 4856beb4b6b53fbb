package main

import (
	"context"
	"runtime/debug"
	"runtime/metrics"

	"github.com/sirupsen/logrus"

	"github.com/holdfast-edge/holdfast/devicemgr"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/nim"
	"github.com/holdfast-edge/holdfast/zedagent"
	"github.com/holdfast-edge/holdfast/zedrouter"
)

// entryPoint runs a service, or removes what it has made.
type entryPoint struct{ run, teardown func(context.Context) error }

func withOptions[O any](run, teardown func(context.Context, O) error, options O) entryPoint {
	return entryPoint{
		run:      func(ctx context.Context) error { return run(ctx, options) },
		teardown: func(ctx context.Context) error { return teardown(ctx, options) },
	}
}

// entryPoints returns the entry point of each of [store.Services], by name.
func (c *cli) entryPoints(f runFlags, log *logrus.Logger) map[string]entryPoint {
	persist, runtime := c.dirs.Persist, c.dirs.Runtime
	return map[string]entryPoint{
		store.Zedagent: {teardown: func(context.Context) error { return nil }, run: func(ctx context.Context) error {
			// A node must accept configs even if it cannot serve metrics, so this error is only logged.
			if err := c.serveMetrics(ctx, f.metrics); err != nil {
				log.Error(err)
			}
			return zedagent.Run(ctx, zedagent.Options{Persist: persist, Runtime: runtime, Config: f.config, Controller: f.controller, Version: versionText(), Log: log})
		}},
		store.Nim:       withOptions(nim.Run, nim.Teardown, nim.Options{Persist: persist, Runtime: runtime, Log: log}),
		store.Zedrouter: withOptions(zedrouter.Run, zedrouter.Teardown, zedrouter.Options{Persist: persist, Runtime: runtime, DropFlowsOnStart: f.dropFlows, DockerPlugins: f.dockerPlugins, Log: log}),
		store.Devicemgr: withOptions(devicemgr.Run, devicemgr.Teardown, devicemgr.Options{
			Persist: persist, Runtime: runtime, Sysfs: f.devices.sysfs, CDIDir: f.devices.cdiDir, KubeletPlugins: f.devices.kubeletPlugins, Log: log,
		}),
	}
}

// memoryTrimmer returns free memory to the system once a service is idle. The Go runtime would take minutes to do so.
type memoryTrimmer struct{ lastTick, lastTrim uint64 }

// tick frees memory if the service has allocated much since the last trim and little since the last tick. Call it about once a second.
func (t *memoryTrimmer) tick() {
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
	metrics.Read(samples)
	allocated, worthwhile := samples[0].Value.Uint64(), max(samples[1].Value.Uint64()/2, 1<<20)
	if allocated-t.lastTick < worthwhile/2 && allocated-t.lastTrim > worthwhile {
		debug.FreeOSMemory()
		t.lastTrim = allocated
	}
	t.lastTick = allocated
}

package supervise

import (
	"context"
	"sync/atomic"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/holdfast-edge/holdfast/internal/wakeup"
)

// Notifier returns a function that tells systemd or [Run], whichever has started the process, that it
// is alive and whether it is ready. The function never blocks: a supervisor that reads nothing holds
// up only a goroutine, and gets one message for all calls since when it reads again.
func Notifier(ctx context.Context) func(ready bool) {
	var isReady atomic.Bool
	due := wakeup.New()
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-due:
			}
			message := daemon.SdNotifyWatchdog
			if isReady.Load() {
				message += "\n" + daemon.SdNotifyReady
			}
			_, _ = daemon.SdNotify(false, message) // A supervisor that cannot be told acts on the silence.
		}
	}()
	return func(ready bool) {
		isReady.Store(ready)
		due.Notify()
	}
}

// Package contain keeps a bug in the handling of one packet from ending a service.
package contain

import (
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
)

// Panic recovers from a panic, and must be deferred. It logs at most one panic a minute for each
// protocol, because whoever sent the packet can send it again.
func Panic(protocol string) {
	cause := recover()
	if cause == nil {
		return
	}
	mutex.Lock()
	defer mutex.Unlock()
	if time.Since(logged[protocol]) >= time.Minute {
		logged[protocol] = time.Now()
		logrus.Errorf("dropped a %s packet whose handling failed: %q\n%s", protocol, fmt.Sprint(cause), debug.Stack())
	}
}

var (
	mutex  sync.Mutex
	logged = map[string]time.Time{}
)

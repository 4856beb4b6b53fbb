// Package timeserver looks up the time servers that are given by name, because DHCP can tell apps
// only addresses. A lookup never delays a pass, and one that fails leaves the last addresses in place.
package timeserver

import (
	"context"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/proto/reach"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

const (
	timeout = 10 * time.Second
	// A name is looked up again after refresh. After a failure the wait begins at firstRetry, and doubles up to refresh.
	firstRetry, refresh = time.Second, time.Hour
	// perName is how many addresses an NTP pool gives, and perNetwork how many fit in one DHCP option.
	perName, perNetwork = 4, 63
)

// Lookups keeps the addresses of the names that networks use up to date.
type Lookups struct {
	wake    func()
	changed atomic.Bool
	running map[key]*lookup
}

// key identifies a lookup. It includes the port's ID, as a name may be known only on that port's LAN.
type key struct{ name, port string }

type lookup struct {
	port      status.Port
	stop      context.CancelFunc
	addresses *atomic.Pointer[[]netip.Addr]
}

// NewLookups returns lookups that call wake when a name's addresses change.
func NewLookups(wake func()) *Lookups { return &Lookups{wake: wake} }

// Changed reports whether a name's addresses have changed since the last call.
func (l *Lookups) Changed() bool { return l.changed.Swap(false) }

// Complete adds the known addresses of named time servers to each network. It starts the lookups that
// the site needs, which run until ctx ends, and stops the others.
func (l *Lookups) Complete(ctx context.Context, s *site.Site) {
	needed := map[key]*lookup{}
	for _, n := range s.Networks {
		if len(n.TimeServerNames) == 0 || !n.Exists() || !n.Gateway.IsValid() {
			continue
		}
		for _, name := range n.TimeServerNames {
			n.TimeServers = append(n.TimeServers, n.Hosts[name]...)
			if uplink := n.Uplink(); uplink != nil && n.Hosts[name] == nil {
				k := key{name, uplink.ID}
				if needed[k] == nil {
					needed[k] = l.keepRunning(ctx, k, *uplink.Status)
				}
				n.TimeServers = append(n.TimeServers, *needed[k].addresses.Load()...)
			}
		}
		n.TimeServers = slices.DeleteFunc(n.TimeServers, netip.Addr.Is6)
		n.TimeServers = n.TimeServers[:min(len(n.TimeServers), perNetwork)]
	}
	for k, old := range l.running {
		if needed[k] != old {
			old.stop()
		}
	}
	l.running = needed
}

// keepRunning returns the lookup for a key, and restarts it if the port's link, resolvers or addresses have changed.
func (l *Lookups) keepRunning(ctx context.Context, k key, port status.Port) *lookup {
	next := &lookup{port: port}
	switch last := l.running[k]; {
	case last == nil:
		next.addresses = &atomic.Pointer[[]netip.Addr]{}
		next.addresses.Store(new([]netip.Addr))
	case last.port.Link() == port.Link() && last.port.Carrier == port.Carrier && last.port.Gateway == port.Gateway &&
		slices.Equal(last.port.DNS, port.DNS) && slices.Equal(last.port.Addresses, port.Addresses):
		return last
	default:
		next.addresses = last.addresses
	}
	ctx, next.stop = context.WithCancel(ctx)
	go l.run(ctx, k.name, next)
	return next
}

func (l *Lookups) run(ctx context.Context, name string, own *lookup) {
	for wait := firstRetry; ; wait = min(2*wait, refresh) {
		attempt, cancel := context.WithTimeout(ctx, timeout)
		found, err := reach.Sender{Port: own.port}.LookUp4(attempt, name)
		if cancel(); err == nil {
			wait, found = refresh, slices.SortedFunc(slices.Values(found), netip.Addr.Compare)[:min(len(found), perName)]
			if !slices.Equal(*own.addresses.Swap(&found), found) {
				l.changed.Store(true)
				l.wake()
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
	}
}

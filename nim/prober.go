package nim

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/internal/reach"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// probePatience is longer than the kernel takes to give up on a gateway.
const probePatience = 4 * time.Second

var stages = []status.Stage{status.StageLink, status.StageAddress, status.StageGateway, status.StageDNS, status.StageServer, status.StageTLS}

// uplink is a port through which to probe.
type uplink struct {
	reach.Way
	proxy *config.Proxy
	cost  uint8
	// unready is why it is of no use to try.
	unready *reach.Failure
}

// published returns the uplinks as zedagent needs them, with nothing that changes while they work the same.
func published(uplinks []uplink) []reach.Uplink {
	list := []reach.Uplink{}
	for _, u := range slices.SortedStableFunc(slices.Values(uplinks), func(a, b uplink) int { return int(a.cost) - int(b.cost) }) {
		next := reach.Uplink{Proxy: u.proxy, Port: status.Port{
			Object: status.Object{Name: u.Name}, Interface: u.Link(), Addresses: u.Addresses, Gateway: u.Gateway, Gateway6: u.Gateway6, DNS: u.DNS,
		}}
		if u.unready != nil {
			next.Unready = u.unready.Error()
		}
		list = append(list, next)
	}
	return list
}

// prober makes one attempt at a time to reach a probe, in the background.
type prober struct {
	wake func()
	// result is nil while no attempt is under way.
	result chan *reach.Failure
	cancel context.CancelFunc
	ended  time.Time
	// needed collects the addresses that the attempt under way sends to.
	needed *addressSet
}

type addressSet struct {
	mutex     sync.Mutex
	addresses []netip.Addr
}

func (s *addressSet) add(address netip.Addr) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.addresses = append(s.addresses, address)
}

func (s *addressSet) sorted() []netip.Addr {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return slices.Compact(slices.SortedFunc(slices.Values(s.addresses), netip.Addr.Compare))
}

// reset forgets an attempt, which says nothing of the config that is in force now.
func (p *prober) reset() {
	if p.result != nil {
		p.cancel()
	}
	p.result, p.ended = nil, time.Time{}
}

// poll returns the end of an attempt, and else starts one if the pause since the last is over.
func (p *prober) poll(ctx context.Context, uplinks []uplink, probes []config.Probe, pause time.Duration) (failure *reach.Failure, done bool) {
	select {
	case failure = <-p.result:
		p.reset()
		p.ended = time.Now()
		return failure, true
	default:
	}
	if p.result != nil || time.Since(p.ended) < pause {
		return nil, false
	}
	if !slices.ContainsFunc(uplinks, func(u uplink) bool { return u.unready == nil }) {
		return attempt(ctx, uplinks, probes), true
	}
	p.needed = &addressSet{}
	for i := range uplinks {
		uplinks[i].Ordinary = p.needed.add
	}
	result := make(chan *reach.Failure, 1)
	ctx, p.cancel = context.WithCancel(ctx)
	p.result = result
	go func() {
		result <- attempt(ctx, uplinks, probes)
		p.wake()
	}()
	return nil, false
}

// attempt returns nil once any probe is reached through any port. A failure has the stage of the
// port that came furthest, and the reasons of all.
func attempt(ctx context.Context, uplinks []uplink, probes []config.Probe) *reach.Failure {
	if len(uplinks) == 0 {
		return &reach.Failure{Stage: status.StageLink, Err: errors.New("no port is for management")}
	}
	errs, ended := make([]error, len(uplinks)*len(probes)), make(chan int, len(uplinks)*len(probes))
	for i := range errs {
		go func() {
			if u, probe := uplinks[i%len(uplinks)], probes[i/len(uplinks)]; u.unready != nil {
				errs[i] = u.unready
			} else {
				errs[i] = u.Get(ctx, probe, u.proxy, probePatience)
			}
			ended <- i
		}()
	}
	for range errs {
		if errs[<-ended] == nil {
			return nil
		}
	}
	furthest, reasons := 0, make([]string, len(uplinks))
	for i, u := range uplinks {
		stage := status.StageServer
		if failure, known := errors.AsType[*reach.Failure](errs[i]); known {
			stage = failure.Stage
		}
		furthest, reasons[i] = max(furthest, slices.Index(stages, stage)), fmt.Sprintf("port %q: %v", u.Name, errs[i])
	}
	return &reach.Failure{Stage: stages[furthest], Err: errors.New(strings.Join(reasons, "; "))}
}

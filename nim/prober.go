package nim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/internal/proto/reach"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// probeTimeout is longer than the kernel takes to give up on ARP for a gateway.
const probeTimeout = 4 * time.Second

var stages = []status.Stage{status.StageLink, status.StageAddress, status.StageGateway, status.StageDNS, status.StageServer, status.StageTLS}

// uplink is a port through which to probe.
type uplink struct {
	reach.Sender
	port *port
	// unready is set if the port has no link or no address, so that probing through it is pointless.
	unready *reach.Failure
}

// uplinksForZedagent returns the uplinks that zedagent uses for the controller, the healthiest first. It leaves out the fields
// that zedagent does not need, so that their changes cause no write.
func uplinksForZedagent(uplinks []uplink) []reach.Uplink {
	list := []reach.Uplink{}
	for _, u := range slices.SortedStableFunc(slices.Values(uplinks), func(a, b uplink) int {
		return cmp.Compare(a.Health.Penalty(netip.Addr{}), b.Health.Penalty(netip.Addr{}))
	}) {
		next := reach.Uplink{Proxy: u.port.Proxy, Port: status.Port{
			Object: status.Object{Name: u.Name}, Interface: u.Link(), Addresses: u.Addresses, Gateway: u.Gateway, Gateway6: u.Gateway6, DNS: u.DNS,
			Routes: u.Routes,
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
	result chan *probeFailure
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

// reset cancels and forgets the current attempt, whose result would be about another config or state.
func (p *prober) reset() {
	if p.result != nil {
		p.cancel()
	}
	p.result, p.ended = nil, time.Time{}
}

// poll returns the result of an attempt that has ended. Otherwise it starts one, if the pause since the last is over.
func (p *prober) poll(ctx context.Context, uplinks []uplink, probes []config.Probe, pause time.Duration) (failure *probeFailure, done bool) {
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
		return probeOnce(ctx, uplinks, probes), true
	}
	p.needed = &addressSet{}
	for i := range uplinks {
		uplinks[i].OnDestination = p.needed.add
	}
	result := make(chan *probeFailure, 1)
	ctx, p.cancel = context.WithCancel(ctx)
	p.result = result
	go func() {
		result <- probeOnce(ctx, uplinks, probes)
		p.wake()
	}()
	return nil, false
}

// probeOnce returns nil once any probe is reached through any port.
func probeOnce(ctx context.Context, uplinks []uplink, probes []config.Probe) *probeFailure {
	if len(uplinks) == 0 {
		return &probeFailure{stage: status.StageLink, reasons: "no port is for management"}
	}
	// A metered port is tried only after the cheaper ones have had their time to come up, and have failed.
	errs := make([]error, len(uplinks))
	waits := func(i int) bool { return i > 0 && uplinks[i].port.Metered }
	if reachAny(ctx, uplinks, probes, errs, func(i int) bool { return !waits(i) }) {
		return nil
	}
	if reachAny(ctx, uplinks, probes, errs, func(i int) bool {
		return waits(i) && !slices.ContainsFunc(uplinks[:i], func(u uplink) bool { return u.port.starting })
	}) {
		return nil
	}
	furthest, reasons, serverAtFault := 0, make([]string, len(uplinks)), false
	for i, u := range uplinks {
		stage := status.StageServer
		if errs[i] == nil {
			stage, errs[i] = status.StageLink, errors.New("it is metered, and waits for a cheaper port")
		}
		serverAtFault = serverAtFault || reach.ServerIsAtFault(errs[i], u.port.Proxy)
		if failure, known := errors.AsType[*reach.Failure](errs[i]); known {
			stage = failure.Stage
		}
		furthest, reasons[i] = max(furthest, slices.Index(stages, stage)), fmt.Sprintf("port %q: %v", u.Name, errs[i])
	}
	return &probeFailure{stages[furthest], strings.Join(reasons, "; "), serverAtFault}
}

// probeFailure is why no port has reached a probe.
type probeFailure struct {
	// stage is the stage at which the port that got furthest failed, and reasons has the errors of all ports.
	stage   status.Stage
	reasons string
	// serverAtFault is true if packets got to the server and back, so that no other config would help.
	serverAtFault bool
}

// reachAny tries the chosen uplinks in parallel. If none reaches a probe, errs gets each one's error for the first probe.
func reachAny(ctx context.Context, uplinks []uplink, probes []config.Probe, errs []error, chosen func(index int) bool) bool {
	reached, begun := make(chan bool, len(uplinks)*len(probes)), 0
	for i, u := range uplinks {
		for j := 0; j < len(probes) && chosen(i); j++ {
			begun++
			go func() {
				var err error = u.unready
				if u.unready == nil {
					err = u.Get(ctx, probes[j], u.port.Proxy, probeTimeout)
				}
				if j == 0 {
					errs[i] = err
				}
				reached <- err == nil
			}()
		}
	}
	for range begun {
		if <-reached {
			return true
		}
	}
	return false
}

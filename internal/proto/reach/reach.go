// Package reach connects the node itself to the outside through one chosen port, whatever the
// node's routes prefer, and says at which stage that fails.
package reach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Failure is an error with the stage at which it happened.
type Failure struct {
	Stage status.Stage
	Err   error
}

func (f *Failure) Error() string { return f.Err.Error() }
func (f *Failure) Unwrap() error { return f.Err }

func fail(stage status.Stage, format string, args ...any) error {
	return &Failure{stage, fmt.Errorf(format, args...)}
}

// Sender sends through one port. It has that port's status as nim last saw it.
type Sender struct {
	status.Port
	// OnDestination, if set, is called with each address before anything is sent to it. Setting it also requires the
	// kernel's routes to lead through this port, as they must for any other program. Without this check, a socket
	// that is bound to a link would bypass those routes.
	OnDestination func(netip.Addr)
}

// source returns the port's address to use for a destination.
func (s Sender) source(to netip.Addr) (source netip.Addr) {
	for _, address := range s.Addresses {
		if address.Contains(to) {
			return address.Addr()
		}
		if !source.IsValid() && address.Addr().Is4() == to.Is4() {
			source = address.Addr()
		}
	}
	return source
}

// nextHop returns the neighbour that takes packets for a destination, or nothing if there is no route.
func (s Sender) nextHop(to netip.Addr) netip.Addr {
	if to.IsLinkLocalUnicast() {
		return to
	}
	if !s.source(to).IsValid() {
		return netip.Addr{}
	}
	hop, longest := s.GatewayFor(to), -1
	for _, subnet := range s.Addresses {
		if subnet.Contains(to) && subnet.Bits() > longest {
			hop, longest = to, subnet.Bits()
		}
	}
	for _, route := range s.Routes {
		if route.To.Contains(to) && route.To.Bits() > longest {
			hop, longest = cmp.Or(route.Via, to), route.To.Bits()
		}
	}
	return hop
}

func (s Sender) dialer(to netip.Addr) *net.Dialer {
	if to.IsLoopback() {
		return &net.Dialer{}
	}
	dialer := &net.Dialer{Control: kernel.OnDevice(s.Link())}
	if to.Is4() || !to.IsLinkLocalUnicast() {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(s.source(to), 0))
	}
	return dialer
}

// checkRoute fails if the port has no route to an address. Call it before sending: without a route, a socket that is bound to
// a link treats the host as on-link, and might get through where no other program's packet does.
func (s Sender) checkRoute(to netip.Addr) error {
	if s.OnDestination != nil && to.IsGlobalUnicast() {
		s.OnDestination(to)
		if link := kernel.LinkTo(s.source(to), to); link != "" && link != s.Link() && s.nextHop(to).IsValid() {
			return fail(status.StageGateway, "a route leads packets for %s to %s instead", to, link)
		}
	}
	switch {
	case to.IsLoopback() || s.nextHop(to).IsValid():
	case !s.source(to).IsValid():
		return fail(status.StageAddress, "it has no address from which to reach %s", to)
	case kernel.LinkTo(s.source(to), to) != s.Link():
		return fail(status.StageGateway, "it has no gateway to %s", to)
	}
	return nil
}

// diagnose returns the failure to reach a host. If the gateway does not answer ARP either, the failure names the gateway.
func (s Sender) diagnose(to netip.Addr, stage status.Stage, err error) error {
	if hop := s.nextHop(to); hop.IsValid() && hop != to && !hop.IsUnspecified() && !to.IsLoopback() && !kernel.NeighbourAnswers(s.Link(), hop) {
		return fail(status.StageGateway, "gateway %s does not answer", hop)
	}
	return &Failure{stage, err}
}

// cause strips the addresses that package net adds to an error. The local port differs each time, and would change the status.
func cause(err error) error {
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		return errors.New("no answer in time")
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}

// firstSuccess runs attempts in parallel, and returns the first success, or else the error of the first input. Successes that
// come later go to discard.
func firstSuccess[In, Out any](ctx context.Context, inputs []In, attempt func(context.Context, In) (Out, error), discard func(Out)) (none Out, err error) {
	type result struct {
		index int
		out   Out
		err   error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan result, len(inputs))
	for index, input := range inputs {
		go func() {
			out, err := attempt(ctx, input)
			results <- result{index, out, err}
		}()
	}
	for left := len(inputs); left > 0; left-- {
		r := <-results
		if r.err == nil {
			go func() {
				for range left - 1 {
					if late := <-results; late.err == nil {
						discard(late.out)
					}
				}
			}()
			return r.out, nil
		}
		if r.index == 0 {
			err = r.err
		}
	}
	return none, err
}

// maxAttempts bounds the connections made for a name with many addresses.
const maxAttempts = 4

// Dial opens a TCP connection to a host and port. Give ctx a deadline.
func (s Sender) Dial(ctx context.Context, endpoint string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(endpoint)
	if err != nil {
		return nil, err
	}
	connect := func(ctx context.Context, to netip.Addr) (net.Conn, error) {
		if err := s.checkRoute(to); err != nil {
			return nil, err
		}
		target := net.JoinHostPort(to.String(), port)
		conn, err := s.dialer(to).DialContext(ctx, "tcp", target)
		if err != nil {
			return nil, s.diagnose(to, status.StageServer, fmt.Errorf("connect to %s: %w", target, cause(err)))
		}
		return conn, nil
	}
	discard := func(late net.Conn) { _ = late.Close() }
	return withAddresses(ctx, s, host, func(ctx context.Context, addresses []netip.Addr) (net.Conn, error) {
		return firstSuccess(ctx, addresses[:min(len(addresses), maxAttempts)], connect, discard)
	}, discard)
}

// Uplinks has one value, in nim's status: the management ports of the config in force, the healthy and cheap first.
const Uplinks pubsub.Topic[[]Uplink] = "uplinks"

// FailedContacts is in zedagent's health store. It has the time since boot at which a request to the controller
// last got no answer, by the name of the port. nim then tests that port at once.
const FailedContacts pubsub.Topic[time.Duration] = "failed-contacts"

// Uplink is a management port.
type Uplink struct {
	Port  status.Port   `json:"port"`
	Proxy *config.Proxy `json:"proxy,omitempty"`
	// Unready is set, to the reason, if the port has no link or no address.
	Unready string `json:"unready,omitempty"`
}

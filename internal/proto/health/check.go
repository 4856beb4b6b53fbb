package health

import (
	"context"
	"errors"
	"net/netip"

	"github.com/holdfast-edge/holdfast/internal/proto/reach"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// Check is one thing to try through one port, again and again.
type Check struct {
	// Link is the interface that has the port's addresses.
	Link string
	Target
	Timing
}

// Target says what a check tries. One of its fields is set.
type Target struct {
	// Neighbour is asked for its MAC, by ARP or neighbour discovery.
	Neighbour netip.Addr
	// Ping is a host, and Connect a host and a TCP port.
	Ping, Connect string
	// Fetch has a URL to request, as the trial of a config does.
	Fetch config.Probe
	// Resolvers asks the port's resolvers, of which one must answer.
	Resolvers bool
}

// Path is the port, and the proxy if any, that a check's packets use.
type Path struct {
	reach.Sender
	// Proxy is for [Target.Fetch] alone.
	Proxy *config.Proxy
}

// Down returns why nothing can be sent through the port, or nil.
func (p Path) Down() *reach.Failure {
	switch {
	case !p.Carrier:
		return &reach.Failure{Stage: status.StageLink, Err: errors.New("it has no carrier")}
	case len(p.Addresses) == 0:
		return &reach.Failure{Stage: status.StageAddress, Err: errors.New("it has no address")}
	}
	return nil
}

// attempter makes the attempts at one check. Several may run at once.
type attempter func(context.Context, Path) error

func (c Check) attempter() attempter {
	var neighbour reach.Neighbour
	return func(ctx context.Context, path Path) error {
		if c.Fetch.URL != "" {
			return path.Get(ctx, c.Fetch, path.Proxy, c.Timeout)
		}
		ctx, cancel := context.WithTimeout(ctx, c.Timeout)
		defer cancel()
		switch {
		case c.Neighbour.IsValid():
			return neighbour.Ask(ctx, path.Sender, c.Neighbour)
		case c.Resolvers:
			return path.Resolves(ctx)
		case c.Ping != "":
			return path.Ping(ctx, c.Ping)
		}
		conn, err := path.Dial(ctx, c.Connect)
		if err == nil {
			_ = conn.Close()
		}
		return err
	}
}

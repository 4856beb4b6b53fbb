package node

import (
	"cmp"
	"context"
	"net/netip"
	"time"

	"github.com/holdfast-edge/holdfast/internal/command/explain"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/proto/dnswire"
	"github.com/holdfast-edge/holdfast/internal/proto/reach"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

const lookUpTimeout = 5 * time.Second

// ReadForTrace gathers the state that a trace needs, on a node with this status.
func ReadForTrace(dirs store.Dirs, now status.Node) (explain.Node, error) {
	stored, err := Read(dirs)
	health := pubsub.NewSubscriber(dirs.Health(store.Zedrouter))
	learnt := store.Learnt.Table(health)
	err = cmp.Or(err, health.Update().Err())
	return explain.Node{
		Running: stored.Running, Allocations: stored.Allocations, Status: now, Learnt: learnt.Items(),
		LinkTo: func(to netip.Addr) string { return kernel.LinkTo(netip.Addr{}, to) },
	}, err
}

// Resolver asks a port's resolvers directly. Asking a network's gateway would add the answer to the firewall's sets.
func Resolver(ctx context.Context) explain.Resolver {
	return func(port status.Port, host string, ipv6 bool) (explain.Answer, error) {
		ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
		defer cancel()
		reply, err := reach.Sender{Port: port}.Query(ctx, host, ipv6)
		if err != nil {
			return explain.Answer{}, err
		}
		addresses, _ := reply.Addresses()
		return explain.Answer{Addresses: addresses, Aliases: lists.Map(reply.Aliases(host), func(a dnswire.Alias) string { return a.Target })}, nil
	}
}

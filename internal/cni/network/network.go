// Package network attaches containers to holdfast's own networks, by asking zedrouter.
package network

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"net/netip"
	"slices"

	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"

	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/internal/sys/disk"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Mode answers a call whose config names a network.
type Mode struct{ *call.Call }

// Add stores a request for zedrouter and waits for its answer. If the attachment is not granted, Add withdraws the request.
func (m Mode) Add(ctx context.Context) (*types100.Result, error) {
	// Read zedrouter's status in parallel with the checks below, as both take about the same time.
	prefetched := make(chan *router, 1)
	go func(dirs store.Dirs) { prefetched <- watchRouter(dirs) }(m.Dirs)
	request, err := m.readRequest()
	if err != nil {
		return nil, err
	}
	origin, err := m.Begin()
	if err != nil {
		return nil, err
	}
	router := <-prefetched
	if router.store != m.Dirs.Status(store.Zedrouter) {
		router = watchRouter(m.Dirs) // The prefetch ran before this boot had an ID.
	}
	_ = router.wait(ctx, func() bool { return !errors.Is(router.unavailable(), errStarting) })
	if err := router.unavailable(); err != nil {
		return nil, call.TryLaterf("%v", err)
	}
	request.Origin, request.Expires, request.Name = origin, store.SinceBoot()+answerTimeout, m.name()
	var taken error
	err = container.Ask(ctx, m.Dirs, func(b *pubsub.Batch, earlier store.Encoded[container.Request]) {
		if other := earlier.Get(request.AppID()); other.Outlives(m.Netns) {
			taken = call.Errorf(types.ErrInvalidEnvironmentVariables, "CNI_IFNAME: container %s already has an interface %s in %s; a DEL comes first", m.ContainerID, m.IfName, other.Netns)
		} else {
			container.Requests.Put(b, request.AppID(), request)
		}
	})
	if err = errors.Join(taken, err); err != nil {
		return nil, err
	}
	answer, err := router.await(ctx, request)
	switch {
	case err != nil:
		err = call.TryLaterf("%v", err)
	case answer.Outcome == container.Attached:
		return m.result(answer), nil
	case answer.Outcome == container.Invalid:
		err = call.Invalidf("%s", answer.Reason)
	default:
		err = call.TryLaterf("%s", answer.Reason)
	}
	return nil, errors.Join(err, m.Del(ctx))
}

func (m Mode) result(a container.Answer) *types100.Result {
	result := m.Result(a.Link, types100.Interface{Mac: a.MAC.String(), Mtu: a.MTU})
	for _, address := range a.Addresses {
		ip := &types100.IPConfig{Address: kernel.IPNet(address)}
		if i := slices.IndexFunc(a.Gateways, func(g netip.Prefix) bool { return g.Overlaps(address) }); i >= 0 {
			ip.Gateway = a.Gateways[i].Addr().AsSlice()
		}
		result.IPs = append(result.IPs, ip)
	}
	for _, route := range a.Routes {
		result.Routes = append(result.Routes, &types.Route{Dst: kernel.IPNet(route.To), GW: route.Via.AsSlice()})
	}
	for _, resolver := range a.DNS {
		result.DNS.Nameservers = append(result.DNS.Nameservers, resolver.String())
	}
	if result.DNS.Domain = a.Domain; a.Domain != "" {
		result.DNS.Search = []string{a.Domain}
	}
	return result
}

// Del stores a removal request. If zedrouter is running, Del waits for it to carry out the request.
func (m Mode) Del(ctx context.Context) error {
	return m.remove(ctx, func(requests store.Encoded[container.Request]) ([]container.Key, error) {
		current := requests.Get(m.Key().AppID())
		if current.Nonce == "" || current.Remove {
			attached, err := m.attachments()
			if err != nil {
				return nil, err
			}
			current = attached.Get(m.Key().AppID()).Request
		}
		// Remove nothing if this DEL is for an earlier container, or follows an ADD that failed because
		// another CNI config has the interface.
		if current.Nonce != "" && current.Network != m.Name || current.Outlives(m.Netns) {
			return nil, nil
		}
		return []container.Key{m.Key()}, nil
	})
}

func (m Mode) attachments() (store.Encoded[container.Attachment], error) {
	state := pubsub.NewSubscriber(m.Dirs.State(store.Zedrouter))
	attached := store.FollowEncoded(container.Attachments, state)
	if err := state.Update().Err(); err != nil {
		return nil, call.TryLaterf("cannot read zedrouter's containers: %v", err)
	}
	return attached, nil
}

// GC removes the attachments that are not in the runtime's list. zedrouter itself releases the attachments of dead containers.
func (m Mode) GC(ctx context.Context) error {
	valid, err := m.ValidAttachments()
	if valid == nil {
		return err
	}
	return m.remove(ctx, func(requests store.Encoded[container.Request]) (stale []container.Key, err error) {
		var known []container.Request
		for _, id := range slices.Sorted(maps.Keys(requests)) {
			known = append(known, requests.Get(id))
		}
		attached, err := m.attachments()
		for id := range attached {
			known = append(known, attached.Get(id).Request)
		}
		for _, r := range known {
			if r.Network == m.Name && !r.Remove && !valid[r.Key] && !slices.Contains(stale, r.Key) {
				stale = append(stale, r.Key)
			}
		}
		return stale, err
	})
}

// remove stores a removal request for each key that choose returns, and waits for zedrouter if that is running.
func (m Mode) remove(ctx context.Context, choose func(requests store.Encoded[container.Request]) ([]container.Key, error)) error {
	if err := m.PinBoot(); err != nil {
		return err
	}
	var removals []container.Request
	var readErr error
	err := container.Ask(ctx, m.Dirs, func(b *pubsub.Batch, earlier store.Encoded[container.Request]) {
		var keys []container.Key
		keys, readErr = choose(earlier)
		for _, key := range keys {
			origin := container.Origin{Key: key, Network: m.Name, Nonce: rand.Text(), Boot: m.Dirs.Boot()}
			removals = append(removals, container.Request{Origin: origin, Remove: true, Expires: store.SinceBoot() + answerTimeout})
			container.Requests.Put(b, key.AppID(), removals[len(removals)-1])
		}
	})
	if router := watchRouter(m.Dirs); err == nil && router.running() {
		router.awaitRemovals(ctx, m.Dirs, removals)
	}
	return errors.Join(err, readErr)
}

// Check compares the container with its stored attachment and with prevResult. It works with the services down, as traffic does.
func (m Mode) Check(context.Context) error {
	if _, err := m.readRequest(); err != nil {
		return err
	}
	attached, err := m.attachments()
	if err != nil {
		return err
	}
	a := attached.Get(m.Key().AppID())
	if a.Nonce == "" || a.Network != m.Name || a.Namespace.GoneFrom(m.Netns) {
		return call.Errorf(types.ErrUnknownContainer, "container %s has no interface %s from %q in %s", m.ContainerID, m.IfName, m.Name, m.Netns)
	}
	router := watchRouter(m.Dirs)
	if answer := router.answers.Get(a.AppID()); router.running() && answer.Nonce == a.Nonce && answer.Outcome == container.Unavailable {
		return call.CheckFailedf("%s", answer.Reason)
	}
	return m.CheckContainer()
}

// Status reports whether an ADD could succeed. It validates a made-up container as zedrouter would, without storing a request.
func (m Mode) Status(context.Context) error {
	sample, err := m.readRequest()
	if err != nil {
		return err
	}
	router := watchRouter(m.Dirs)
	if err := router.unavailable(); err != nil {
		return call.Errorf(types.ErrPluginNotAvailable, "%v", err)
	}
	stored, err := node.Read(m.Dirs)
	if disk.Transient(err) {
		return call.Errorf(types.ErrPluginNotAvailable, "%v", err)
	}
	id, _ := container.FindNetwork(stored.Running.Networks, sample.Wanted.Network)
	switch problem, exists := router.blockedNetworks.Items()[id]; {
	case problem.AffectsAttached:
		return call.Errorf(types.ErrLimitedConnectivity, "%s", problem.Reason)
	case exists:
		return call.Errorf(types.ErrPluginNotAvailable, "%s", problem.Reason)
	}
	sample.Name = "trial"
	accepted := container.Accept(container.Without(stored.Running, stored.Containers), stored.Running, stored.Allocations, stored.Containers, []container.Request{sample})
	if refusal, refused := accepted.Refused[sample.AppID()]; refused {
		return call.Errorf(types.ErrPluginNotAvailable, "%s", refusal.Reason)
	}
	return nil
}

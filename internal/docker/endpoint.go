package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/internal/attach"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

const (
	// interfacePrefix and a number of Docker's choice make the interface's name in the container.
	interfacePrefix = "eth"
	// bootPatience is how long a new endpoint waits for its network. At a boot, Docker tries only once to start each container.
	bootPatience = 30 * time.Second
)

// endpointCall has the fields of all calls about an endpoint.
type endpointCall struct {
	NetworkID, EndpointID string
	// Interface has what Docker has chosen already.
	Interface  endpointInterface
	SandboxKey string
	Options    struct {
		Ports []portBinding `json:"com.docker.network.portmap"`
	}
}

type endpointInterface struct {
	Address, AddressIPv6 netip.Prefix `json:",omitzero"`
	MacAddress           string       `json:",omitempty"`
}

// endpoint is a call with its network.
type endpoint struct {
	endpointCall
	network network
	client  *attach.Client
}

func (e endpoint) key() container.Key {
	return container.Key{Container: e.EndpointID, Interface: interfacePrefix}
}

// onEndpoint validates a call's IDs and reads its network, before it serves the call.
func onEndpoint[Reply any](s *Server, serve func(context.Context, endpoint) (Reply, error)) func(context.Context, endpointCall) (Reply, error) {
	return func(ctx context.Context, call endpointCall) (none Reply, err error) {
		e := endpoint{endpointCall: call}
		if err = cmp.Or(checkID("NetworkID", call.NetworkID), checkID("EndpointID", call.EndpointID)); err != nil {
			return none, err
		}
		if e.network, e.client, err = s.network(call.NetworkID); err != nil {
			return none, err
		}
		return serve(ctx, e)
	}
}

type createReply struct{ Interface endpointInterface }

// createEndpoint attaches the container, which need not have a namespace yet.
func (s *Server) createEndpoint(ctx context.Context, e endpoint) (reply createReply, err error) {
	if e.network.Options == nil {
		return reply, fmt.Errorf("holdfast has no record of Docker's network %.12s; remove that network, and create it again", e.NetworkID)
	}
	options, err := attach.ReadOptions(e.network.Options, s.dirs)
	if err != nil {
		return reply, err
	}
	e.client.AwaitNetwork(ctx, options.Wanted.Network, bootPatience)
	target, err := e.client.Network(options.Wanted)
	if err != nil {
		return reply, err
	}
	request, err := e.request(options.Wanted, target)
	if err != nil {
		return reply, err
	}
	if request.Origin, err = e.client.IdentifyHandover(e.key(), e.NetworkID); err != nil {
		return reply, err
	}
	answer, err := e.client.Attach(ctx, request)
	return createReply{e.Interface.completion(answer)}, err
}

// request returns the request for an interface with the addresses and the MAC that Docker has chosen.
func (e endpoint) request(wanted config.Interface, target config.Network) (r container.Request, err error) {
	r.Name, r.Wanted = shortID(e.EndpointID), wanted
	r.Wanted.Name = interfacePrefix
	if r.Wanted.MAC, err = attach.ParseMAC(e.Interface.MacAddress); err != nil {
		return r, fmt.Errorf("MacAddress: %w", err)
	}
	chosen := lists.Filter([]netip.Prefix{e.Interface.Address, e.Interface.AddressIPv6}, netip.Prefix.IsValid)
	if target.Type != config.Local {
		r.Delegated.Addresses = chosen
		return r, nil
	}
	for _, address := range chosen {
		if err := checkSubnet(subnet{Pool: address.Masked()}, target, e.network.Options); err != nil {
			return r, err
		}
	}
	r.Wanted.IP, r.Wanted.IP6 = e.Interface.Address.Addr(), e.Interface.AddressIPv6.Addr()
	return r, nil
}

// completion returns what holdfast has chosen. Docker refuses a reply that has a value which Docker chose, even the same value.
func (chosen endpointInterface) completion(answer container.Answer) (rest endpointInterface) {
	for _, address := range answer.Addresses {
		if address.Addr().Is4() && !chosen.Address.IsValid() {
			rest.Address = address
		} else if address.Addr().Is6() && !chosen.AddressIPv6.IsValid() {
			rest.AddressIPv6 = address
		}
	}
	if chosen.MacAddress == "" {
		rest.MacAddress = answer.MAC.String()
	}
	return rest
}

type joinReply struct {
	InterfaceName        struct{ SrcName, DstPrefix string }
	Gateway, GatewayIPv6 netip.Addr    `json:",omitzero"`
	StaticRoutes         []staticRoute `json:",omitempty"`
	// DisableGatewayService keeps Docker from giving a container without a default route a second interface, which no ACL would cover.
	DisableGatewayService bool
}

// staticRoute is a route through a next hop, which is RouteType 0.
type staticRoute struct {
	Destination netip.Prefix
	RouteType   int
	NextHop     netip.Addr
}

// join records the container's namespace, and tells Docker which link to move there and which routes to add.
func (s *Server) join(ctx context.Context, e endpoint) (joinReply, error) {
	if !filepath.IsAbs(e.SandboxKey) {
		return joinReply{}, fmt.Errorf("SandboxKey %.200q is not the absolute path of a namespace", e.SandboxKey)
	}
	var addresses []netip.Prefix
	answer, err := s.revise(ctx, e, func(r *container.Request) { r.Netns, addresses = e.SandboxKey, r.Delegated.Addresses })
	if err != nil {
		return joinReply{}, err
	}
	go s.name(e)
	for _, gateway := range e.network.Gateways {
		if slices.ContainsFunc(addresses, gateway.Overlaps) {
			answer.Routes = append(answer.Routes, container.Route{To: netip.PrefixFrom(gateway.Addr(), 0).Masked(), Via: gateway.Addr()})
		}
	}
	return replyToJoin(answer), nil
}

func replyToJoin(answer container.Answer) joinReply {
	reply := joinReply{DisableGatewayService: true}
	reply.InterfaceName.SrcName, reply.InterfaceName.DstPrefix = attach.HandoverLink(answer), interfacePrefix
	for _, route := range answer.Routes {
		switch {
		case route.To.Bits() > 0:
			reply.StaticRoutes = append(reply.StaticRoutes, staticRoute{Destination: route.To, NextHop: route.Via})
		case route.Via.Is4():
			reply.Gateway = route.Via
		default:
			reply.GatewayIPv6 = route.Via
		}
	}
	return reply
}

// leave comes before Docker moves the link back to the node's namespace. The endpoint may then be joined again.
func (s *Server) leave(ctx context.Context, e endpoint) (empty, error) {
	return s.withdraw(ctx, e, func(r *container.Request) { r.Netns, r.Wanted.Publish = "", nil })
}

func (s *Server) deleteEndpoint(ctx context.Context, e endpoint) (empty, error) {
	s.revising.Lock()
	defer s.revising.Unlock()
	return empty{}, e.client.Detach(ctx, e.key(), e.NetworkID, "")
}

func (s *Server) revise(ctx context.Context, e endpoint, change func(*container.Request)) (container.Answer, error) {
	s.revising.Lock()
	defer s.revising.Unlock()
	return e.client.Revise(ctx, e.key(), change)
}

// withdraw is revise for a change that an attachment which has gone does not need.
func (s *Server) withdraw(ctx context.Context, e endpoint, change func(*container.Request)) (empty, error) {
	if _, err := s.revise(ctx, e, change); !errors.Is(err, attach.ErrNotAttached) {
		return empty{}, err
	}
	return empty{}, nil
}

package docker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/internal/attach"
	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// The IPAM driver exists because Docker takes --ip only on a network that was created with --subnet. The driver stores nothing: a pool's
// ID is a local network's subnet, and an address becomes the container's when zedrouter grants CreateEndpoint.

// offerLifetime covers the time from RequestAddress to the end of CreateEndpoint.
const offerLifetime = 2 * time.Minute

// offers has the addresses that Docker was given lately, each with the time, so that containers which start together get different ones.
type offers struct {
	sync.Mutex
	made map[netip.Addr]time.Time
}

type poolCall struct{ Pool, SubPool netip.Prefix }

type poolReply struct {
	PoolID, Pool netip.Prefix
	Data         struct {
		Gateway netip.Prefix `json:"com.docker.network.gateway"`
	}
}

func (s *Server) requestPool(_ context.Context, call poolCall) (reply poolReply, err error) {
	switch {
	case !call.Pool.IsValid():
		// Docker would reject the network's subnet because the node has a route to it, and would ask again without end.
		return reply, errors.New("--ipam-driver holdfast needs the network's subnet as --subnet; with --ipam-driver null no subnet is needed")
	case call.SubPool.IsValid():
		return reply, errors.New("--ipam-driver holdfast takes no --ip-range; addresses come from the network's pool")
	}
	_, _, reply.Data.Gateway, err = s.networkWith(call.Pool)
	reply.PoolID, reply.Pool = call.Pool, call.Pool
	return reply, err
}

// networkWith returns the node's stored state, the local network that has a subnet, and its gateway in that subnet.
func (s *Server) networkWith(subnet netip.Prefix) (node.Stored, config.Network, netip.Prefix, error) {
	stored, err := node.Read(s.dirs)
	if err != nil {
		return stored, config.Network{}, netip.Prefix{}, err
	}
	var subnets []netip.Prefix
	for _, n := range stored.Verdict().Running.Networks {
		for _, gateway := range n.Gateways() {
			if gateway.Masked() == subnet {
				return stored, n, gateway, nil
			}
			subnets = append(subnets, gateway.Masked())
		}
	}
	return stored, config.Network{}, netip.Prefix{}, fmt.Errorf("no local network of the node has the subnet %s; they have %v", subnet, subnets[:min(len(subnets), 10)])
}

type addressCall struct {
	PoolID netip.Prefix
	// Address is set if the user has chosen it.
	Address netip.Addr
	Options struct {
		MAC string `json:"com.docker.network.endpoint.macaddress"`
	}
}

type addressReply struct{ Address netip.Prefix }

func (s *Server) requestAddress(_ context.Context, call addressCall) (reply addressReply, err error) {
	s.offers.Lock()
	defer s.offers.Unlock()
	stored, n, _, err := s.networkWith(call.PoolID)
	if err != nil {
		return reply, err
	}
	maps.DeleteFunc(s.offers.made, func(_ netip.Addr, made time.Time) bool { return time.Since(made) > offerLifetime })
	address := call.Address
	switch {
	case address.IsValid():
	case call.PoolID.Addr().Is6():
		mac, err := attach.ParseMAC(call.Options.MAC)
		if err != nil {
			return reply, err
		}
		address = ipam.AutoAddress(call.PoolID, mac)
	default:
		if address = highestFree(n, stored.Allocations, s.offers.made); !address.IsValid() {
			return reply, fmt.Errorf("network %q has no address left", n.Name)
		}
	}
	if s.offers.made == nil {
		s.offers.made = map[netip.Addr]time.Time{}
	}
	s.offers.made[address] = time.Now()
	return addressReply{netip.PrefixFrom(address, call.PoolID.Bits())}, nil
}

// highestFree returns the highest address of a network's pool that is neither allocated nor offered, or zero. zedrouter allocates from
// the lowest address, so the two choose the same address only when the pool is all but used up. zedrouter then refuses the endpoint.
func highestFree(n config.Network, given ipam.Allocations, offered map[netip.Addr]time.Time) netip.Addr {
	taken := map[netip.Addr]bool{n.Gateway: true}
	for _, app := range given.Apps {
		for _, i := range app.Interfaces {
			taken[i.IP] = true
		}
	}
	pool := n.Allocatable()
	for address := pool.Last; pool.Contains(address); address = address.Prev() {
		if !taken[address] && offered[address].IsZero() {
			return address
		}
	}
	return netip.Addr{}
}

func (s *Server) releaseAddress(_ context.Context, call addressCall) (empty, error) {
	s.offers.Lock()
	defer s.offers.Unlock()
	delete(s.offers.made, call.Address)
	return empty{}, nil
}

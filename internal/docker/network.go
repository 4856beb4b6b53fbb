package docker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/attach"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// networks has Docker's networks by their IDs, in the store of the requests for attachments. Docker describes a network to its driver
// only once, when the network is created.
const networks pubsub.Topic[network] = "docker-networks"

type network struct {
	// Options has what "docker network create" was given with -o.
	Options map[string]string `json:"options"`
	// Gateways has the gateways that Docker's IPAM has for a switch network or an overlay, with their subnets' lengths.
	Gateways []netip.Prefix `json:"gateways,omitempty"`
}

type networkCall struct {
	NetworkID string
	Options   struct {
		Given    map[string]string `json:"com.docker.network.generic"`
		Internal bool              `json:"com.docker.network.internal"`
	}
	IPv4Data, IPv6Data []subnet
}

// subnet is a subnet that Docker's IPAM has for a network. The IPAM driver null gives 0.0.0.0/0, without a gateway.
type subnet struct{ Pool, Gateway netip.Prefix }

func (s *Server) createNetwork(ctx context.Context, call networkCall) (empty, error) {
	if err := checkID("NetworkID", call.NetworkID); err != nil {
		return empty{}, err
	}
	if call.Options.Internal {
		return empty{}, errors.New("--internal is not supported; the option acl says what the containers may reach")
	}
	options, err := attach.ReadOptions(call.Options.Given, s.dirs)
	if err != nil {
		return empty{}, err
	}
	target, err := (&attach.Client{Dirs: options.Dirs}).Network(options.Wanted)
	if err != nil {
		return empty{}, err
	}
	record := network{Options: call.Options.Given}
	for _, chosen := range slices.Concat(call.IPv4Data, call.IPv6Data) {
		switch {
		case chosen.Pool.Bits() <= 0:
		case target.Type == config.Local:
			if err := checkSubnet(chosen, target, record.Options); err != nil {
				return empty{}, err
			}
		case chosen.Gateway.IsValid():
			record.Gateways = append(record.Gateways, chosen.Gateway)
		}
	}
	return empty{}, s.editNetworks(ctx, func(b *pubsub.Batch) { networks.Put(b, call.NetworkID, record) })
}

// checkSubnet refuses a subnet or a gateway that is not the local network's. Docker gives containers addresses from its subnet, and a
// network driver cannot change them.
func checkSubnet(chosen subnet, target config.Network, options map[string]string) error {
	gateway := lists.First(target.Gateways(), func(g netip.Prefix) bool { return g.Masked() == chosen.Pool })
	switch {
	case !gateway.IsValid():
		return fmt.Errorf("the subnet %s from Docker's IPAM is not a subnet of network %q. Let holdfast give the addresses: %s",
			chosen.Pool, target.Name, createCommand(options))
	case chosen.Gateway.IsValid() && chosen.Gateway != gateway:
		return fmt.Errorf("the gateway of network %q is not %s; give --gateway %s", target.Name, chosen.Gateway.Addr(), gateway.Addr())
	}
	return nil
}

// createCommand returns the command line that creates a network with these options, and leaves the addresses to holdfast.
func createCommand(options map[string]string) string {
	command := "docker network create -d holdfast --ipam-driver null"
	for _, key := range slices.Sorted(maps.Keys(options)) {
		option := key + "=" + options[key]
		if strings.Trim(strings.ToLower(option), "abcdefghijklmnopqrstuvwxyz0123456789=/._-") != "" {
			option = "'" + strings.ReplaceAll(option, "'", `'\''`) + "'"
		}
		command += " -o " + option
	}
	return command + " NAME"
}

func (s *Server) deleteNetwork(ctx context.Context, call networkCall) (empty, error) {
	if err := checkID("NetworkID", call.NetworkID); err != nil {
		return empty{}, err
	}
	s.revising.Lock()
	defer s.revising.Unlock()
	_, client, err := s.network(call.NetworkID)
	if err == nil {
		err = client.DetachAllBut(ctx, call.NetworkID, nil)
	}
	if err != nil {
		return empty{}, err
	}
	return empty{}, s.editNetworks(ctx, func(b *pubsub.Batch) { networks.Delete(b, call.NetworkID) })
}

// network returns a stored network, and a client for the node that its options name. An unknown network has no options.
func (s *Server) network(id string) (network, *attach.Client, error) {
	stored, err := s.readNetworks()
	if err != nil {
		return network{}, nil, err
	}
	record := stored.Get(id)
	dirs, err := attach.ReadDirs(record.Options, s.dirs)
	return record, &attach.Client{Dirs: dirs}, err
}

func (s *Server) readNetworks() (store.Encoded[network], error) {
	subscriber := pubsub.NewSubscriber(s.dirs.Containers())
	stored := store.FollowEncoded(networks, subscriber)
	if err := subscriber.Update().Err(); err != nil {
		return nil, fmt.Errorf("cannot read the options of Docker's networks: %w", err)
	}
	return stored, nil
}

func (s *Server) editNetworks(ctx context.Context, fill func(*pubsub.Batch)) error {
	editor := store.Editor{Store: s.dirs.Containers(), Failure: "cannot store the network's options"}
	return editor.Edit(ctx, func(_ *pubsub.Publisher, b *pubsub.Batch) error {
		fill(b)
		return nil
	})
}

package netavark

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/utils"

	"github.com/holdfast-edge/holdfast/internal/attach"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// attachment is the request of setup and of teardown.
type attachment struct {
	ContainerID   string        `json:"container_id"`
	ContainerName string        `json:"container_name"`
	PortMappings  []portMapping `json:"port_mappings"`
	Network       network       `json:"network"`
	Interface     struct {
		Name      string            `json:"interface_name"`
		Aliases   []string          `json:"aliases"`
		StaticIPs []string          `json:"static_ips"`
		StaticMAC string            `json:"static_mac"`
		Options   map[string]string `json:"options"`
	} `json:"network_options"`
}

// statusBlock is the answer to setup. podman writes the container's resolv.conf and hosts from it.
type statusBlock struct {
	DNSServers    []netip.Addr               `json:"dns_server_ips,omitempty"`
	SearchDomains []string                   `json:"dns_search_domains,omitempty"`
	Interfaces    map[string]interfaceStatus `json:"interfaces"`
}

type interfaceStatus struct {
	MAC       config.MAC      `json:"mac_address"`
	Addresses []addressStatus `json:"subnets,omitempty"`
}

type addressStatus struct {
	Address netip.Prefix `json:"ipnet"`
	Gateway netip.Addr   `json:"gateway,omitzero"`
}

func (p Plugin) setup(ctx context.Context, netns string) error {
	if err := checkRoot(); err != nil {
		return err
	}
	a, err := readAttachment(p.In)
	if err != nil {
		return err
	}
	options, err := a.Network.readOptions(p.Dirs)
	if err != nil {
		return err
	}
	client := &attach.Client{Dirs: options.Dirs}
	client.Prefetch()
	request, err := a.request(options.Wanted)
	if err != nil {
		return err
	}
	if request.Wanted.Publish, err = p.published(client, a.PortMappings, options.Wanted); err != nil {
		return fmt.Errorf("--publish: %w", err)
	}
	try := func() (container.Answer, error) {
		if request.Origin, err = client.Identify(a.key(), a.Network.Name, netns); err != nil {
			return container.Answer{}, err
		}
		return client.Attach(ctx, request)
	}
	answer, err := try()
	// podman calls no teardown after a setup that was killed, and never sets up an interface that it knows to exist. So
	// an earlier attachment of this container to this network is left over.
	if refusal, refused := errors.AsType[*attach.Error](err); refused && refusal.Cause == attach.BadInterface {
		if err = client.Detach(ctx, a.key(), a.Network.Name, ""); err == nil {
			answer, err = try()
		}
	}
	if err != nil {
		return err
	}
	return json.NewEncoder(p.Out).Encode(a.status(answer))
}

// teardown checks no setting but the directories, so that a container can always be detached.
func (p Plugin) teardown(ctx context.Context, netns string) error {
	a, err := readAttachment(p.In)
	if err != nil {
		return err
	}
	dirs, err := attach.ReadDirs(a.Network.Options, p.Dirs)
	if err != nil {
		return err
	}
	client := attach.Client{Dirs: dirs}
	return client.Detach(ctx, a.key(), a.Network.Name, netns)
}

func readAttachment(in io.Reader) (attachment, error) {
	a, err := readRequest[attachment](in)
	if err != nil {
		return a, err
	}
	if utils.ValidateContainerID(a.ContainerID) != nil {
		return a, fmt.Errorf("container_id: %.80q is not a container's ID", a.ContainerID)
	}
	if problem := utils.ValidateInterfaceName(a.Interface.Name); problem != nil {
		return a, fmt.Errorf("interface_name %.80q: %s", a.Interface.Name, problem.Msg)
	}
	return a, nil
}

func (a attachment) key() container.Key {
	return container.Key{Container: a.ContainerID, Interface: a.Interface.Name}
}

// request adds the container's names, addresses and MAC to the interface that the network's options describe.
func (a attachment) request(wanted config.Interface) (r container.Request, err error) {
	if keys := slices.Sorted(maps.Keys(a.Interface.Options)); len(keys) > 0 {
		return r, fmt.Errorf("unknown option %.80q of --network; holdfast's options belong to podman network create", keys[0])
	}
	wanted.Name = a.Interface.Name
	if wanted.MAC, err = attach.ParseMAC(a.Interface.StaticMAC); err != nil {
		return r, fmt.Errorf("--mac-address: %w", err)
	}
	if wanted.IP, wanted.IP6, err = attach.FixedAddresses(a.Interface.StaticIPs); err != nil {
		return r, fmt.Errorf("--ip: %w", err)
	}
	r = container.Request{Name: attach.Name(a.key(), a.ContainerName), Aliases: a.Interface.Aliases, Wanted: wanted}
	// The name of an interface other than eth0 has a suffix, but the container's own name must resolve on each of its networks.
	if r.Name != a.ContainerName {
		r.Aliases = append(r.Aliases, a.ContainerName)
	}
	return r, nil
}

func (a attachment) status(answer container.Answer) statusBlock {
	addresses := lists.Map(answer.Addresses, func(address netip.Prefix) addressStatus {
		return addressStatus{address, lists.First(answer.Gateways, address.Overlaps).Addr()}
	})
	s := statusBlock{Interfaces: map[string]interfaceStatus{a.Interface.Name: {answer.MAC, addresses}}}
	if a.Network.IPAMOptions[ipamDNSKey] != disabledDNS {
		s.DNSServers, s.SearchDomains = answer.DNS, strings.Fields(answer.Domain)
	}
	return s
}

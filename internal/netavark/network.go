package netavark

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/attach"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// network is podman's definition of a network.
type network struct {
	Name        string            `json:"name"`
	ID          string            `json:"id"`
	Driver      string            `json:"driver"`
	Interface   string            `json:"network_interface,omitempty"`
	Subnets     []subnet          `json:"subnets,omitempty"`
	Routes      []json.RawMessage `json:"routes,omitempty"`
	IPv6Enabled bool              `json:"ipv6_enabled"`
	Internal    bool              `json:"internal"`
	DNSEnabled  bool              `json:"dns_enabled"`
	DNSServers  []string          `json:"network_dns_servers,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	Options     map[string]string `json:"options,omitempty"`
	IPAMOptions map[string]string `json:"ipam_options,omitempty"`
}

type subnet struct {
	Subnet     netip.Prefix `json:"subnet"`
	Gateway    netip.Addr   `json:"gateway,omitzero"`
	LeaseRange *struct{}    `json:"lease_range,omitempty"`
}

// With the IPAM driver "none", podman allocates no addresses and does not ask for aardvark-dns. podman then also clears dns_enabled, so
// the plugin notes --disable-dns among the IPAM options.
const (
	ipamDriverKey, noIPAM   = "driver", "none"
	ipamDNSKey, disabledDNS = "dns", "disabled"
)

func (p Plugin) create() error {
	if err := checkRoot(); err != nil {
		return err
	}
	n, err := readRequest[network](p.In)
	if err != nil {
		return err
	}
	options, err := n.readOptions(p.Dirs)
	if err != nil {
		return err
	}
	client := attach.Client{Dirs: options.Dirs}
	target, err := client.Network(options.Wanted)
	if err != nil {
		return err
	}
	if n, err = n.completed(target, options.Dirs); err != nil {
		return err
	}
	return json.NewEncoder(p.Out).Encode(n)
}

// readOptions parses the network's options, and refuses the settings of podman that holdfast would not carry out.
func (n network) readOptions(dirs store.Dirs) (o attach.Options, err error) {
	switch driver := n.IPAMOptions[ipamDriverKey]; {
	case n.Internal:
		return o, errors.New("--internal is not supported; use a network without a port, or an ACL that allows only neighbours")
	case len(n.Routes) > 0:
		return o, errors.New("--route is not supported; set routes on the network in the node's config")
	case len(n.DNSServers) > 0:
		return o, errors.New("--dns is not supported on a network; set dns on the network in the node's config")
	case n.Interface != "":
		return o, errors.New("--interface-name is not supported, as holdfast names its bridges")
	case driver != "" && driver != noIPAM:
		return o, fmt.Errorf("--ipam-driver %.80s is not supported, as holdfast allocates the addresses", driver)
	case slices.ContainsFunc(n.Subnets, func(s subnet) bool { return s.LeaseRange != nil }):
		return o, errors.New("--ip-range is not supported; set pool on the network in the node's config")
	}
	for _, key := range slices.Sorted(maps.Keys(n.IPAMOptions)) {
		if key != ipamDriverKey && key != ipamDNSKey {
			return o, fmt.Errorf("unknown IPAM option %.80q", key)
		}
	}
	return attach.ReadOptions(n.Options, dirs)
}

// completed returns the network as podman is to store it, given the node's network that it stands for.
func (n network) completed(target config.Network, dirs store.Dirs) (network, error) {
	subnets := lists.Map(target.Gateways(), func(g netip.Prefix) subnet { return subnet{Subnet: g.Masked(), Gateway: g.Addr()} })
	for _, asked := range n.Subnets {
		i := slices.IndexFunc(subnets, func(s subnet) bool { return s.Subnet == asked.Subnet.Masked() })
		if i < 0 {
			return n, fmt.Errorf("--subnet %s is not a subnet in which network %q allocates addresses; leave it out", asked.Subnet, target.Name)
		}
		if asked.Gateway.IsValid() && asked.Gateway != subnets[i].Gateway {
			return n, fmt.Errorf("--gateway %s is not the gateway of network %q, which is %s", asked.Gateway, target.Name, subnets[i].Gateway)
		}
	}
	hasIPv6 := slices.ContainsFunc(subnets, func(s subnet) bool { return s.Gateway.Is6() })
	if n.IPv6Enabled && !hasIPv6 {
		return n, fmt.Errorf("--ipv6 needs a local network with a subnet6, which %q is not", target.Name)
	}
	n.Subnets, n.IPv6Enabled, n.IPAMOptions = subnets, hasIPv6, map[string]string{ipamDriverKey: noIPAM}
	if !n.DNSEnabled {
		n.IPAMOptions[ipamDNSKey] = disabledDNS
	}
	// The process that cleans up after a container calls the plugin without HOLDFAST_PERSIST and HOLDFAST_RUNTIME.
	n.Options = maps.Clone(n.Options)
	n.Options["persist"], n.Options["runtime"] = dirs.Persist, dirs.Runtime
	return n, nil
}

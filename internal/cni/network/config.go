package network

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/holdfast-edge/holdfast/internal/attach"
	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/lazyregexp"
	"github.com/holdfast-edge/holdfast/internal/store/container"
)

type settings struct {
	Network       string `json:"network"`
	RuntimeConfig struct {
		PortMappings []attach.PortMapping `json:"portMappings"`
		IPs          []string             `json:"ips"`
	} `json:"runtimeConfig"`
	Args struct {
		CNI struct {
			IPs []string `json:"ips"`
			MAC string   `json:"mac"`
		} `json:"cni"`
	} `json:"args"`
}

// readRequest returns a request with the interface that the call asks for.
func (m Mode) readRequest() (r container.Request, err error) {
	var s settings
	if call.Decode(m.Call, &s); m.Invalid != nil {
		return r, m.Invalid
	}
	for _, key := range call.BridgeKeys {
		if key != "ipam" && m.Keys.Has(key) {
			return r, call.Errorf(types.ErrUnsupportedField, "%s: %s is for a config with bridge, not network", key, m.Keys[key])
		}
	}
	keys := map[string]json.RawMessage{}
	for _, key := range []string{"acl", "vlan"} {
		if m.Keys.Has(key) {
			keys[key] = m.Keys[key]
		}
	}
	if r.Wanted, err = attach.ReadInterface(keys); err != nil {
		return r, err
	}
	r.Name = attach.Name(m.Key(), m.Arg("K8S_POD_NAME"))
	r.PodNamespace = m.podNamespace()
	i := &r.Wanted
	i.Name, i.Network = m.IfName, s.Network
	// By the conventions of CNI, a value in the config overrides CNI_ARGS.
	if i.MAC, err = m.MAC(cmp.Or(m.CapabilityMAC(), s.Args.CNI.MAC, m.Arg("MAC"))); err != nil {
		return r, err
	}
	// With ipam, fixed addresses are a matter for the IPAM plugin.
	if !m.Keys.Has("ipam") {
		if err := m.readAddresses(&r, slices.Concat(s.Args.CNI.IPs, s.RuntimeConfig.IPs)); err != nil {
			return r, fmt.Errorf("ips: %w", err)
		}
	}
	if i.Publish, err = m.Published(s.RuntimeConfig.PortMappings); err != nil {
		return r, fmt.Errorf("portMappings: %w", err)
	}
	return r, nil
}

// readAddresses adds the fixed addresses of the config, and those of CNI_ARGS for an IP version that the config has none of.
func (m Mode) readAddresses(r *container.Request, inConfig []string) error {
	for _, texts := range [][]string{inConfig, strings.FieldsFunc(m.Arg("IP"), func(r rune) bool { return r == ',' })} {
		four, six, err := attach.FixedAddresses(texts)
		if err != nil {
			return err
		}
		r.Wanted.IP, r.Wanted.IP6 = cmp.Or(r.Wanted.IP, four), cmp.Or(r.Wanted.IP6, six)
		for _, text := range texts {
			if !strings.Contains(text, "/") {
				continue
			}
			prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
			if err != nil || prefix.Bits() == 0 {
				return call.Invalidf("%.80q has no valid prefix length", text)
			}
			r.Prefixes = append(r.Prefixes, prefix)
		}
	}
	return nil
}

// calledByPodman recognizes podman 4, which repeats a container's name as its Kubernetes namespace and gives no UID.
func (m Mode) calledByPodman() bool {
	name := m.Arg("K8S_POD_NAME")
	return name != "" && name == m.Arg("K8S_POD_NAMESPACE") && m.Arg("K8S_POD_UID") == ""
}

// namespaceName matches the names that Kubernetes allows for a namespace.
var namespaceName = lazyregexp.New(`^[a-z0-9-]{1,63}$`)

// podNamespace returns the pod's Kubernetes namespace, or "" if the container is not a pod of Kubernetes.
func (m Mode) podNamespace() string {
	namespace := m.Arg("K8S_POD_NAMESPACE")
	if m.Arg("K8S_POD_NAME") == "" || namespace == "" || m.calledByPodman() || !namespaceName().MatchString(namespace) {
		return ""
	}
	return namespace
}

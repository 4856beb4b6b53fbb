package network

import (
	"cmp"
	"encoding/json"
	"fmt"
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
		if m.Keys.Has(key) {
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
	four, six, err := attach.FixedAddresses(slices.Concat(s.Args.CNI.IPs, s.RuntimeConfig.IPs))
	argsFour, argsSix, argsErr := attach.FixedAddresses(strings.FieldsFunc(m.Arg("IP"), func(r rune) bool { return r == ',' }))
	if err = cmp.Or(err, argsErr); err != nil {
		return r, fmt.Errorf("ips: %w", err)
	}
	i.IP, i.IP6 = cmp.Or(four, argsFour), cmp.Or(six, argsSix)
	if i.Publish, err = m.Published(s.RuntimeConfig.PortMappings); err != nil {
		return r, fmt.Errorf("portMappings: %w", err)
	}
	return r, nil
}

// namespaceName matches the names that Kubernetes allows for a namespace.
var namespaceName = lazyregexp.New(`^[a-z0-9-]{1,63}$`)

// podNamespace returns the pod's Kubernetes namespace, or "" if the container is not a pod of Kubernetes.
func (m Mode) podNamespace() string {
	pod, namespace := m.Arg("K8S_POD_NAME"), m.Arg("K8S_POD_NAMESPACE")
	// podman repeats a container's name as its namespace, and gives no UID.
	if pod == "" || namespace == "" || namespace == pod && m.Arg("K8S_POD_UID") == "" || !namespaceName().MatchString(namespace) {
		return ""
	}
	return namespace
}

package network

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"unicode"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

type settings struct {
	Network       string `json:"network"`
	RuntimeConfig struct {
		PortMappings []portMapping `json:"portMappings"`
		IPs          []string      `json:"ips"`
	} `json:"runtimeConfig"`
	Args struct {
		CNI struct {
			IPs []string `json:"ips"`
			MAC string   `json:"mac"`
		} `json:"cni"`
	} `json:"args"`
}

type portMapping struct {
	HostPort      uint16 `json:"hostPort"`
	ContainerPort uint16 `json:"containerPort"`
	Protocol      string `json:"protocol"`
	HostIP        string `json:"hostIP"`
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
	app, err := m.readAsApp()
	if err != nil {
		return r, err
	}
	r.Wanted, r.Needs = app.Interfaces[0], app.Needs
	i := &r.Wanted
	i.Name, i.Network = m.IfName, s.Network
	// By the conventions of CNI, a value in the config overrides CNI_ARGS.
	if i.MAC, err = m.MAC(cmp.Or(m.CapabilityMAC(), s.Args.CNI.MAC, m.Arg("MAC"))); err != nil {
		return r, err
	}
	four, six, err := fixedAddresses(slices.Concat(s.Args.CNI.IPs, s.RuntimeConfig.IPs))
	argsFour, argsSix, argsErr := fixedAddresses(strings.FieldsFunc(m.Arg("IP"), func(r rune) bool { return r == ',' }))
	if err = cmp.Or(err, argsErr); err != nil {
		return r, err
	}
	i.IP, i.IP6 = cmp.Or(four, argsFour), cmp.Or(six, argsSix)
	i.Publish, err = m.published(s.RuntimeConfig.PortMappings)
	return r, err
}

// fixedAddresses reads a list that has at most one address of each IP version.
func fixedAddresses(texts []string) (four, six netip.Addr, err error) {
	for _, text := range texts {
		bare, _, _ := strings.Cut(strings.TrimSpace(text), "/")
		address, err := netip.ParseAddr(bare)
		if err != nil {
			return four, six, call.Invalidf("ips: %.80q is not an IP address", text)
		}
		slot := &six
		if address = address.Unmap(); address.Is4() {
			slot = &four
		}
		if cmp.Or(*slot, address) != address {
			return four, six, call.Invalidf("ips: %s is a second address of its IP version; an interface has one", address)
		}
		*slot = address
	}
	return four, six, nil
}

// readAsApp parses acl and vlan with the reader of config files, so that they mean the same as on an app's interface.
func (m Mode) readAsApp() (config.App, error) {
	keys := map[string]json.RawMessage{}
	for _, key := range []string{"acl", "vlan"} {
		if m.Keys.Has(key) {
			keys[key] = m.Keys[key]
		}
	}
	text, _ := json.Marshal(keys)
	document, err := config.Read("config", bytes.NewReader(fmt.Appendf(nil, `{"version":1,"apps":[{"name":"container","interfaces":[%s]}]}`, text)))
	if err != nil {
		return config.App{}, call.Invalidf("%v", err)
	}
	app := document.Config.Apps[0]
	if cause := app.Interfaces[0].Invalid; cause != "" {
		return app, call.Invalidf("config: %s", cause)
	}
	return app, nil
}

func (m Mode) published(mappings []portMapping) (list []config.Publish, err error) {
	for _, mapping := range mappings {
		p := config.Publish{Port: mapping.HostPort, To: mapping.ContainerPort}
		if err := p.Protocol.UnmarshalText([]byte(cmp.Or(strings.ToLower(mapping.Protocol), "tcp"))); err != nil {
			return nil, call.Invalidf("portMappings: %v", err)
		}
		if p.Via, err = m.portWith(mapping.HostIP); err != nil {
			return nil, err
		}
		// Skip duplicates, as a runtime may list the same mapping once for each IP version.
		if p.Port != 0 && !slices.Contains(list, p) {
			list = append(list, p)
		}
	}
	return list, nil
}

// portWith returns the name of the node's port that has hostIP, or "" if hostIP stands for all ports.
func (m Mode) portWith(hostIP string) (string, error) {
	address, _ := netip.ParseAddr(hostIP)
	if hostIP == "" || address.IsUnspecified() {
		return "", nil
	}
	for _, port := range status.NewBriefReader(m.Dirs.Persist, m.Dirs.Runtime).Read().Ports {
		if slices.ContainsFunc(port.Addresses, func(p netip.Prefix) bool { return p.Addr() == address }) {
			return port.Name, nil
		}
	}
	return "", call.Invalidf("portMappings: hostIP %.80q is not the address of one of the node's ports", hostIP)
}

// name returns the container's name in status and DNS.
func (m Mode) name() string {
	const longest, shortID = 100, 12
	name := m.Arg("K8S_POD_NAME")
	if name == "" || len(name) > longest || strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxASCII || !unicode.IsGraphic(r) }) {
		if name = m.ContainerID; len(name) > 32 {
			name = name[:shortID]
		}
	}
	if m.IfName != "eth0" {
		name += "-" + m.IfName
	}
	return name
}

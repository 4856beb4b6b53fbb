package attach

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"sync"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// ReadInterface parses keys such as acl and vlan with the reader of config files, so that they mean the same as on an app's interface.
func ReadInterface(keys map[string]json.RawMessage) (config.Interface, error) {
	text, _ := json.Marshal(keys)
	document, err := config.Read("config", bytes.NewReader(fmt.Appendf(nil, `{"version":1,"apps":[{"name":"container","interfaces":[%s]}]}`, text)))
	if err != nil {
		return config.Interface{}, errorf(Invalid, "%v", err)
	}
	wanted := document.Config.Apps[0].Interfaces[0]
	if wanted.Invalid != "" {
		return wanted, errorf(Invalid, "config: %s", wanted.Invalid)
	}
	return wanted, nil
}

// FixedAddresses reads a list that has at most one address of each IP version. An address may have a prefix length.
func FixedAddresses(texts []string) (four, six netip.Addr, err error) {
	for _, text := range texts {
		bare, _, _ := strings.Cut(strings.TrimSpace(text), "/")
		address, err := netip.ParseAddr(bare)
		if err != nil {
			return four, six, errorf(Invalid, "%.80q is not an IP address", text)
		}
		slot := &six
		if address = address.Unmap(); address.Is4() {
			slot = &four
		}
		if cmp.Or(*slot, address) != address {
			return four, six, errorf(Invalid, "%s is a second address of its IP version; an interface has one", address)
		}
		*slot = address
	}
	return four, six, nil
}

// ParseMAC parses a requested MAC. It returns zero for an empty text.
func ParseMAC(text string) (mac config.MAC, err error) {
	if text == "" {
		return mac, nil
	}
	if err = mac.UnmarshalText([]byte(text)); err == nil && (mac[0]&1 != 0 || mac == config.MAC{}) {
		err = fmt.Errorf("%s is no interface's address", mac)
	}
	return mac, err
}

// PortMapping is one port that a runtime asks to publish. The JSON names are those of CNI.
type PortMapping struct {
	HostPort      uint16 `json:"hostPort"`
	ContainerPort uint16 `json:"containerPort"`
	// Protocol is TCP if it is empty.
	Protocol string `json:"protocol"`
	// HostIP is empty or an unspecified address for the addresses of all the network's ports. 127.0.0.1 means localhost alone.
	HostIP string `json:"hostIP"`
}

// CheckPortCount refuses a container with so many published ports that its request might not fit in a store.
func CheckPortCount(count int) error {
	const maxPublished = 10_000
	if count > maxPublished {
		return errorf(Invalid, "the container is past the limit of %d published ports", maxPublished)
	}
	return nil
}

// Published converts a runtime's port mappings to published ports. It skips a mapping whose host port is 0.
func (c *Client) Published(mappings []PortMapping) (list []config.Publish, err error) {
	listed := map[config.Publish]bool{}
	ports := sync.OnceValue(func() []status.Port { return status.NewBriefReader(c.Dirs.Persist, c.Dirs.Runtime).Read().Ports })
	for _, mapping := range mappings {
		p := config.Publish{Port: mapping.HostPort, To: mapping.ContainerPort}
		if err := p.Protocol.UnmarshalText([]byte(cmp.Or(strings.ToLower(mapping.Protocol), "tcp"))); err != nil {
			return nil, errorf(Invalid, "%v", err)
		}
		if address, _ := netip.ParseAddr(mapping.HostIP); address.Unmap() == acl.Localhost {
			p.Localhost, p.Remote = true, acl.Loopback
		} else if address.IsLoopback() {
			return nil, errorf(Invalid, "hostIP %s: of the loopback addresses, only 127.0.0.1 can have a published port", address)
		} else if p.Via, err = portWith(mapping.HostIP, ports); err != nil {
			return nil, err
		}
		// Skip duplicates, as a runtime may list the same mapping once for each IP version.
		if p.Port != 0 && !listed[p] {
			list, listed[p] = append(list, p), true
		}
	}
	return list, nil
}

// portWith returns the name of the node's port that has hostIP, or "" if hostIP stands for all ports.
func portWith(hostIP string, ports func() []status.Port) (string, error) {
	address, _ := netip.ParseAddr(hostIP)
	if hostIP == "" || address.IsUnspecified() {
		return "", nil
	}
	for _, port := range ports() {
		for _, prefix := range port.Addresses {
			if prefix.Addr() == address {
				return port.Name, nil
			}
		}
	}
	return "", errorf(Invalid, "hostIP %.80q is not the address of one of the node's ports", hostIP)
}

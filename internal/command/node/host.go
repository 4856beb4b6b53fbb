package node

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/command/explain"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// ReadHost reads the links' MTUs and the listening sockets, for a plan. With an error it returns what it could read.
func ReadHost() (explain.Host, error) {
	host := explain.Host{MTUs: map[string]int{}, Listeners: map[config.Protocol][]netip.AddrPort{}}
	for file, protocol := range map[string]config.Protocol{"tcp": config.TCP, "tcp6": config.TCP, "udp": config.UDP, "udp6": config.UDP} {
		// The netlink interface for this needs kernel modules that small images lack.
		table, err := os.ReadFile("/proc/self/net/" + file)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return host, fmt.Errorf("cannot list the node's listening sockets: %w", err)
		}
		host.Listeners[protocol] = append(host.Listeners[protocol], listeners(string(table))...)
	}
	// The file exists only once a program has opened an SCTP socket.
	endpoints, _ := os.ReadFile("/proc/self/net/sctp/eps")
	host.Listeners[config.SCTP] = sctpListeners(string(endpoints))
	links, err := kernel.CurrentLinks()
	for name, link := range links.ByName {
		if host.MTUs[name] = link.MTU; link.Kind == "" {
			host.MTUs[config.Port{PCI: kernel.BusAddress(name)}.Selector()] = link.MTU
		}
		if link.IsEthernet() {
			host.MTUs[config.Port{MAC: link.PermanentMAC}.Selector()] = link.MTU
		}
	}
	return host, err
}

// sctpListeners returns the local addresses of the listening sockets in the kernel's table of SCTP endpoints.
func sctpListeners(table string) (list []netip.AddrPort) {
	const state, port, firstAddress, listening = 3, 5, 8, "10"
	for line := range strings.Lines(table) {
		columns := strings.Fields(line)
		for i := firstAddress; i < len(columns) && columns[state] == listening; i++ {
			if address, err := netip.ParseAddrPort(net.JoinHostPort(columns[i], columns[port])); err == nil {
				list = append(list, address)
			}
		}
	}
	return list
}

// listeners returns the local addresses of the sockets that have no remote port, from a table in /proc/net.
func listeners(table string) (list []netip.AddrPort) {
	for line := range strings.Lines(table) {
		var slot, local, remote []byte
		var port, remotePort uint16
		if _, err := fmt.Sscanf(line, "%s %x:%x %x:%x", &slot, &local, &port, &remote, &remotePort); err != nil || remotePort != 0 {
			continue
		}
		// The kernel prints an address as 32-bit words in the machine's byte order.
		for i := 0; i+4 <= len(local); i += 4 {
			binary.NativeEndian.PutUint32(local[i:], binary.BigEndian.Uint32(local[i:]))
		}
		address, _ := netip.AddrFromSlice(local)
		list = append(list, netip.AddrPortFrom(address.Unmap(), port))
	}
	return list
}

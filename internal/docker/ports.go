package docker

import (
	"context"
	"fmt"
	"math"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/attach"
	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// firstEphemeralPort begins IANA's range of dynamic ports.
const firstEphemeralPort = 49152

// portBinding is one port of a container to publish. HostPort is 0 for any free port. If HostPortEnd is higher than HostPort, the two
// are a range from which to choose one port.
type portBinding struct {
	Proto                       uint8
	Port, HostPort, HostPortEnd uint16
	HostIP                      string `json:",omitempty"`
}

type hostPort struct {
	protocol uint8
	number   uint16
}

// publish is called for the one endpoint of a container that has the default route. Docker sends the ports with CreateEndpoint too,
// but for each of the container's networks.
func (s *Server) publish(ctx context.Context, e endpoint) (empty, error) {
	if len(e.Options.Ports) == 0 {
		return empty{}, nil
	}
	s.revising.Lock()
	defer s.revising.Unlock()
	stored, err := node.Read(e.client.Dirs)
	if err != nil {
		return empty{}, err
	}
	published := publishedPorts(stored.Running, e.key().AppID())
	if i := slices.IndexFunc(e.Options.Ports, isFixedAndInUse); i >= 0 {
		return empty{}, fmt.Errorf("port %d is in use by another program on the node", e.Options.Ports[i].HostPort)
	}
	mappings, err := choosePorts(e.Options.Ports, func(p hostPort) bool { return !published[p] && !inUseOnNode(p, netip.IPv4Unspecified()) })
	if err != nil {
		return empty{}, err
	}
	asked, err := e.client.Published(mappings)
	if err != nil {
		return empty{}, err
	}
	attachment, attached := stored.Containers[e.key().AppID()]
	if !attached {
		return empty{}, attach.ErrNotAttached
	}
	target := config.ByID(stored.Running.Networks)[attachment.Wanted.Network]
	ports := attach.PublishableOn(target, asked)
	if len(ports) < len(asked) {
		return empty{}, fmt.Errorf("network %q cannot publish these ports; that takes a local network with a port, or with IPv4 for 127.0.0.1", target.Name)
	}
	_, err = e.client.Revise(ctx, e.key(), func(r *container.Request) { r.Wanted.Publish = ports })
	return empty{}, err
}

func (s *Server) unpublish(ctx context.Context, e endpoint) (empty, error) {
	return s.withdraw(ctx, e, func(r *container.Request) { r.Wanted.Publish = nil })
}

// publishedPorts returns the ports that all apps but one publish.
func publishedPorts(running config.Config, except string) map[hostPort]bool {
	published := map[hostPort]bool{}
	for _, app := range running.Apps {
		for _, i := range app.Interfaces {
			for _, p := range i.Publish {
				if app.ID != except {
					published[hostPort{uint8(p.Protocol), p.Port}] = true
				}
			}
		}
	}
	return published
}

// choosePorts gives each binding that leaves a choice the lowest port that is free. zedrouter validates the fixed ports.
func choosePorts(bindings []portBinding, free func(hostPort) bool) (mappings []attach.PortMapping, err error) {
	if err := attach.CheckPortCount(len(bindings)); err != nil {
		return nil, err
	}
	tried := map[hostPort]bool{}
	for _, b := range bindings {
		if b.HostPortEnd <= b.HostPort {
			tried[hostPort{b.Proto, b.HostPort}] = true
		}
	}
	for _, b := range bindings {
		protocol := map[uint8]string{unix.IPPROTO_TCP: "tcp", unix.IPPROTO_UDP: "udp", unix.IPPROTO_SCTP: "sctp"}[b.Proto]
		if protocol == "" {
			return nil, fmt.Errorf("port %d has IP protocol %d, which is not TCP, UDP or SCTP", b.Port, b.Proto)
		}
		if b.HostPort == 0 {
			b.HostPort, b.HostPortEnd = firstEphemeralPort, math.MaxUint16
		}
		chosen := hostPort{b.Proto, b.HostPort}
		for b.HostPortEnd > b.HostPort && (tried[chosen] || !free(chosen)) {
			if tried[chosen] = true; chosen.number == b.HostPortEnd {
				return nil, fmt.Errorf("no %s port from %d to %d is free for the container's port %d", protocol, b.HostPort, b.HostPortEnd, b.Port)
			}
			chosen.number++
		}
		tried[chosen] = true
		mappings = append(mappings, attach.PortMapping{HostPort: chosen.number, ContainerPort: b.Port, Protocol: protocol, HostIP: b.HostIP})
	}
	return mappings, nil
}

// isFixedAndInUse reports whether a binding names a single port that a program of the node has. Docker's own driver refuses such a port too.
func isFixedAndInUse(b portBinding) bool {
	address, _ := netip.ParseAddr(b.HostIP)
	if !address.Is4() {
		address = netip.IPv4Unspecified()
	}
	return b.HostPort != 0 && b.HostPortEnd <= b.HostPort && inUseOnNode(hostPort{b.Proto, b.HostPort}, address)
}

// inUseOnNode reports whether a program of the node has bound a TCP or UDP port on an IPv4 address, as Docker does for the ports that it
// publishes itself.
func inUseOnNode(p hostPort, address netip.Addr) bool {
	kind, known := map[uint8]int{unix.IPPROTO_TCP: unix.SOCK_STREAM, unix.IPPROTO_UDP: unix.SOCK_DGRAM}[p.protocol]
	if !known {
		return false
	}
	socket, err := unix.Socket(unix.AF_INET, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(socket)
	if kind == unix.SOCK_STREAM {
		// With this option a connection in TIME_WAIT does not count, but a listener does.
		_ = unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	}
	return unix.Bind(socket, &unix.SockaddrInet4{Addr: address.As4(), Port: int(p.number)}) == unix.EADDRINUSE
}

type describeReply struct {
	Value struct {
		Ports []portBinding `json:"com.docker.network.portmap,omitempty"`
	}
}

// describe reports the published ports. Docker 20.10 to 28 ask for them, but show only those of a built-in driver.
func (s *Server) describe(_ context.Context, e endpoint) (reply describeReply, err error) {
	attached, err := e.client.Attachments()
	for _, p := range attached.Get(e.key().AppID()).Wanted.Publish {
		reply.Value.Ports = append(reply.Value.Ports, portBinding{Proto: uint8(p.Protocol), Port: p.To, HostPort: p.Port, HostPortEnd: p.Port})
	}
	return reply, err
}

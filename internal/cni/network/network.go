// Package network attaches containers to holdfast's own networks, by asking zedrouter.
package network

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"

	"github.com/holdfast-edge/holdfast/internal/attach"
	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Mode answers a call whose config names a network.
type Mode struct{ *call.Call }

// Add attaches the container.
func (m Mode) Add(ctx context.Context) (*types100.Result, error) {
	m.Prefetch()
	request, err := m.readRequest()
	if err != nil {
		return nil, err
	}
	m.leaveOutUnpublishable(&request.Wanted)
	if request.Origin, err = m.Begin(); err != nil {
		return nil, err
	}
	answer, err := m.Attach(ctx, request)
	if err != nil {
		return nil, err
	}
	return m.result(answer), nil
}

// leaveOutUnpublishable drops the port mappings that are meant for another of the container's networks. A runtime may give the same
// mappings to each network, although an isolated network or a switch network cannot publish them.
func (m Mode) leaveOutUnpublishable(wanted *config.Interface) {
	if len(wanted.Publish) == 0 || m.IfName == "eth0" && !m.calledByPodman() {
		return
	}
	// If the network cannot be read, zedrouter's answer says why.
	if n, err := m.Network(config.Interface{Network: wanted.Network}); err == nil {
		wanted.Publish = slices.DeleteFunc(wanted.Publish, func(p config.Publish) bool { return n.Type != config.Local || n.Port == "" && !p.LocalhostOnly() })
	}
}

func (m Mode) result(a container.Answer) *types100.Result {
	result := m.Result(a.Link, types100.Interface{Mac: a.MAC.String(), Mtu: a.MTU})
	for _, address := range a.Addresses {
		ip := &types100.IPConfig{Address: kernel.IPNet(address)}
		if i := slices.IndexFunc(a.Gateways, func(g netip.Prefix) bool { return g.Overlaps(address) }); i >= 0 {
			ip.Gateway = a.Gateways[i].Addr().AsSlice()
		}
		result.IPs = append(result.IPs, ip)
	}
	for _, route := range a.Routes {
		result.Routes = append(result.Routes, &types.Route{Dst: kernel.IPNet(route.To), GW: route.Via.AsSlice()})
	}
	for _, resolver := range a.DNS {
		result.DNS.Nameservers = append(result.DNS.Nameservers, resolver.String())
	}
	if result.DNS.Domain = a.Domain; a.Domain != "" {
		result.DNS.Search = []string{a.Domain}
	}
	return result
}

// Del detaches the container.
func (m Mode) Del(ctx context.Context) error { return m.Detach(ctx, m.Key(), m.Name, m.Netns) }

// GC removes the attachments that are not in the runtime's list. zedrouter itself releases the attachments of dead containers.
func (m Mode) GC(ctx context.Context) error {
	valid, err := m.ValidAttachments()
	if valid == nil {
		return err
	}
	return m.DetachAllBut(ctx, m.Name, valid)
}

// Check compares the container with its stored attachment and with prevResult. It works with the services down, as traffic does.
func (m Mode) Check(context.Context) error {
	if _, err := m.readRequest(); err != nil {
		return err
	}
	attached, err := m.Attachments()
	if err != nil {
		return err
	}
	a := attached.Get(m.Key().AppID())
	if a.Nonce == "" || a.Network != m.Name || a.Namespace.GoneFrom(m.Netns) {
		return call.Errorf(types.ErrUnknownContainer, "container %s has no interface %s from %q in %s", m.ContainerID, m.IfName, m.Name, m.Netns)
	}
	if answer, reported := m.Answer(a); reported && answer.Outcome == container.Unavailable {
		return call.CheckFailedf("%s", answer.Reason)
	}
	return m.CheckContainer()
}

// Status reports whether an ADD could succeed.
func (m Mode) Status(context.Context) error {
	sample, err := m.readRequest()
	if err != nil {
		return err
	}
	refusal, refused := errors.AsType[*attach.Error](m.Try(sample.Wanted))
	switch {
	case !refused:
		return nil
	case refusal.Cause == attach.Outage:
		return call.Errorf(types.ErrLimitedConnectivity, "%v", refusal)
	}
	return call.Errorf(types.ErrPluginNotAvailable, "%v", refusal)
}

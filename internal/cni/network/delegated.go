package network

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"

	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/cni/ipamplugin"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

const (
	// lockTimeout bounds the wait for another call about the same attachment.
	lockTimeout = 3 * time.Minute
	// These limit the result of an IPAM plugin.
	maxDelegatedAddresses, maxDelegatedRoutes = 16, 1024
)

// Delegated answers a call whose config names a switch network or an overlay, and has an IPAM plugin for the addresses.
type Delegated struct {
	Mode
	ipam ipamplugin.Plugin
}

// NewDelegated returns the mode for a call whose config has the key ipam.
func NewDelegated(c *call.Call) Delegated {
	return Delegated{Mode{c}, ipamplugin.Plugin{Config: c.Keys, Args: c.Args, Path: c.Path}}
}

func (m Delegated) leases() *leases { return &leases{client: &m.Client, pluginPath: m.Path} }

// checkConfig returns the request of a call, or an error if the network or the IPAM config does not allow delegation.
func (m Delegated) checkConfig() (container.Request, error) {
	request, err := m.readRequest()
	if err != nil {
		return request, err
	}
	if !m.ipam.Exists() {
		return request, call.Invalidf("ipam: it needs a type, which names the IPAM plugin")
	}
	m.leaveOutUnpublishable(&request.Wanted)
	network, err := m.Network(request.Wanted)
	if err == nil && network.Type == config.Local {
		err = call.Errorf(types.ErrUnsupportedField, "ipam: network %q is local, so holdfast allocates its addresses; ipam is for a switch network or an overlay", network.Name)
	}
	if err == nil {
		_, err = m.ipam.Find()
	}
	return request, err
}

// Add attaches the container without addresses, because a plugin such as dhcp needs a working interface. It then calls the IPAM plugin, and
// adds the result to the attachment, so that zedrouter can restore the addresses if it has to make the interface again.
func (m Delegated) Add(ctx context.Context) (result *types100.Result, err error) {
	request, err := m.checkConfig()
	if err != nil {
		return nil, err
	}
	if request.Origin, err = m.Begin(); err != nil {
		return nil, err
	}
	err = call.Locked(ctx, m.Dirs, request.AppID(), lockTimeout, func() error {
		if _, err := m.Attach(ctx, request); err != nil {
			return err
		}
		// Any lease with this key is from an earlier attachment, and the IPAM plugin would refuse a second address for the key.
		call.Warn(m.leases().release(ctx, func(l lease) bool { return l.Key == m.Key() }))
		call.Warn(m.leases().releaseEnded(ctx, m.Key()))
		if result, err = m.addAddresses(ctx, request); err != nil {
			call.Warn(m.del(ctx))
		}
		return err
	})
	return result, err
}

func (m Delegated) addAddresses(ctx context.Context, request container.Request) (*types100.Result, error) {
	held := lease{Origin: request.Origin, IPAM: m.ipam.Storable()}
	if err := m.leases().store(ctx, held); err != nil {
		return nil, err
	}
	given, err := m.ipam.Reserve(ctx, request.Origin)
	if err != nil {
		// An IPAM plugin that refuses a config in ADD also refuses it in DEL, so the record could never be released.
		call.Warn(errors.Join(m.ipam.Release(ctx, request.Origin), m.leases().forget(ctx, held)))
		return nil, err
	}
	if request.Delegated, err = addressingOf(given); err != nil {
		return nil, err
	}
	request.Revision++
	answer, err := m.Attach(ctx, request)
	if err != nil {
		return nil, err
	}
	result := m.result(answer)
	if result.IPs, result.Routes, result.DNS = given.IPs, given.Routes, given.DNS; given.DNS.IsEmpty() {
		var own struct{ DNS types.DNS }
		call.Decode(m.Call, &own)
		result.DNS = own.DNS
	}
	return result, nil
}

// addressingOf converts an IPAM plugin's result. A route without a gateway uses the gateway of the address of its IP version, if any.
func addressingOf(given *types100.Result) (a container.Addressing, err error) {
	if len(given.IPs) > maxDelegatedAddresses || len(given.Routes) > maxDelegatedRoutes {
		return a, call.Invalidf("ipam: its result is past the limit of %d addresses and %d routes", maxDelegatedAddresses, maxDelegatedRoutes)
	}
	a.Addresses = lists.Map(given.IPs, func(ip *types100.IPConfig) netip.Prefix { return call.Prefix(ip.Address) })
	gateways := lists.Map(given.IPs, func(ip *types100.IPConfig) netip.Addr { return kernel.AddrOf(ip.Gateway) })
	for _, route := range given.Routes {
		to, via := call.Prefix(route.Dst).Masked(), kernel.AddrOf(route.GW)
		if route.MTU != 0 || route.AdvMSS != 0 || route.Priority != 0 || route.Table != nil {
			return a, call.Errorf(types.ErrUnsupportedField, "ipam: the route to %s has mtu, advmss, priority or table, which need a config with bridge", to)
		}
		if route.Scope == nil || *route.Scope == 0 {
			via = cmp.Or(via, lists.First(gateways, func(gateway netip.Addr) bool { return gateway.IsValid() && gateway.Is4() == to.Addr().Is4() }))
		}
		a.Routes = append(a.Routes, container.Route{To: to, Via: via})
	}
	return a, nil
}

func (m Delegated) isOwn(l lease) bool { return l.Key == m.Key() && l.Network == m.Name }

// Del detaches the container, and then releases its addresses.
func (m Delegated) Del(ctx context.Context) error {
	if err := m.PinBoot(); err != nil {
		return err
	}
	return call.Locked(ctx, m.Dirs, m.Key().AppID(), lockTimeout, func() error { return m.del(ctx) })
}

func (m Delegated) del(ctx context.Context) error {
	own, err := m.leases().matching(m.isOwn)
	if err != nil {
		return err
	}
	for _, l := range own {
		if l.Outlives(m.Netns) {
			return nil // This DEL is for an earlier container with the same ID.
		}
		if l.IPAM.ReleasesOverLink() {
			// A failure is reported below, when the address is released again.
			_ = m.leases().plugin(l).Release(ctx, l.Origin)
		}
	}
	if err := m.Mode.Del(ctx); err != nil {
		return err
	}
	if _, missing := m.ipam.Find(); len(own) == 0 && missing == nil {
		// The ADD failed before it called the IPAM plugin, or the record is lost.
		call.Warn(m.ipam.Release(ctx, container.Origin{Key: m.Key(), Netns: m.Netns}))
	}
	return m.leases().release(ctx, m.isOwn)
}

// Check also asks the IPAM plugin.
func (m Delegated) Check(ctx context.Context) error {
	if err := m.Mode.Check(ctx); err != nil {
		return err
	}
	_, err := m.ipam.Run(ctx, "CHECK", container.Origin{Key: m.Key(), Netns: m.Netns})
	return err
}

// GC also releases the addresses of the containers that have ended or that the runtime does not list, and passes the call on to IPAM.
func (m Delegated) GC(ctx context.Context) error {
	valid, err := m.ValidAttachments()
	if err = cmp.Or(err, m.PinBoot()); err != nil {
		return err
	}
	if valid == nil {
		return m.leases().releaseEnded(ctx, container.Key{})
	}
	// An address must not be given out again while its interface may still exist.
	if err := m.Mode.GC(ctx); err != nil {
		return err
	}
	err = errors.Join(m.leases().releaseEnded(ctx, container.Key{}),
		m.leases().lockAndRelease(ctx, func(l lease) bool { return l.Network == m.Name && !valid[l.Key] }))
	_, ipamErr := m.ipam.Run(ctx, "GC", container.Origin{})
	return errors.Join(err, ipamErr)
}

// Status also asks the IPAM plugin.
func (m Delegated) Status(ctx context.Context) error {
	if err := m.Mode.Status(ctx); err != nil {
		return err
	}
	_, err := m.checkConfig()
	if err == nil {
		_, err = m.ipam.Run(ctx, "STATUS", container.Origin{})
	}
	if cause, coded := errors.AsType[*types.Error](err); err == nil || coded && cause.Code == types.ErrLimitedConnectivity {
		return err
	}
	return call.Errorf(types.ErrPluginNotAvailable, "%v", err)
}

package call

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/types"
	types020 "github.com/containernetworking/cni/pkg/types/020"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/version"
	"github.com/vishvananda/netlink"

	"github.com/holdfast-edge/holdfast/internal/attach"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

// Result returns the CNI result for a link of the node whose other end is in the container.
func (c *Call) Result(link string, inner types100.Interface) *types100.Result {
	outer := types100.Interface{Name: link}
	// Read the MAC of the node's link this late, as udev or OVS may have changed it.
	if found, err := netlink.LinkByName(link); err == nil {
		outer.Mac = found.Attrs().HardwareAddr.String()
	}
	inner.Name, inner.Sandbox = c.IfName, c.Netns
	return &types100.Result{CNIVersion: types100.ImplementedSpecVersion, Interfaces: []*types100.Interface{&outer, &inner}}
}

// Prefix converts a [net.IPNet] to a [netip.Prefix].
func Prefix(n net.IPNet) netip.Prefix {
	prefix, _ := netip.ParsePrefix(n.String())
	return prefix
}

// previous returns prevResult, which is empty at the start of a chain.
func (c *Call) previous() (result *types100.Result, err error) {
	conf := types.PluginConf{CNIVersion: c.CNIVersion}
	if !c.Keys.Has("prevResult") {
		return &types100.Result{CNIVersion: types100.ImplementedSpecVersion}, nil
	}
	Decode(c, &conf)
	if err = version.ParsePrevResult(&conf); err == nil && conf.PrevResult != nil {
		result, err = types100.NewResultFromResult(conf.PrevResult)
	}
	if result == nil || slices.Contains(result.Interfaces, nil) || slices.Contains(result.IPs, nil) || slices.Contains(result.Routes, nil) {
		return nil, Errorf(types.ErrDecodingFailure, "prevResult is not a result of version %s: %v", c.CNIVersion, err)
	}
	return result, nil
}

// Print writes the result of an ADD, appended to the result of earlier plugins. This plugin's
// addresses are all on the container's interface.
func (c *Call) Print(added *types100.Result) error {
	result, err := c.previous()
	if err != nil {
		return err
	}
	result.Interfaces = append(result.Interfaces, added.Interfaces...)
	for _, ip := range added.IPs {
		ip.Interface = new(len(result.Interfaces) - 1)
	}
	result.IPs, result.Routes = append(result.IPs, added.IPs...), append(result.Routes, added.Routes...)
	if result.DNS.IsEmpty() {
		result.DNS = added.DNS
	}
	if hasMTU, _ := version.GreaterThanOrEqualTo(c.CNIVersion, "1.1.0"); !hasMTU {
		for _, i := range added.Interfaces {
			i.Mtu, i.PciID = 0, ""
		}
	}
	// The library cannot convert a result without addresses to a version that has no interfaces.
	if hasInterfaces, _ := version.GreaterThanOrEqualTo(c.CNIVersion, "0.3.0"); !hasInterfaces && len(result.IPs) == 0 {
		return (&types020.Result{CNIVersion: c.CNIVersion, DNS: result.DNS}).Print()
	}
	return types.PrintResult(result, c.CNIVersion)
}

// CheckFailedf returns the error of a CHECK that finds an attachment changed.
func CheckFailedf(format string, args ...any) error {
	return Errorf(types.ErrInternal, format, args...)
}

// CheckContainer compares the container with prevResult. Extra addresses and routes are allowed.
func (c *Call) CheckContainer() error {
	expected, err := c.previous()
	if err != nil {
		return err
	}
	if _, err := kernel.IdentifyNamespace(c.Netns); err != nil {
		return Errorf(types.ErrUnknownContainer, "CNI_NETNS: %v", err)
	}
	return attach.InNamespace(c.Netns, func(conn *kernel.Conn, links kernel.Links) error {
		link := links.ByName[c.IfName]
		if link == nil || !link.Up {
			return CheckFailedf("the container's interface %s is missing or down", c.IfName)
		}
		index := slices.IndexFunc(expected.Interfaces, func(i *types100.Interface) bool { return i.Name == c.IfName && i.Sandbox != "" })
		if index >= 0 && expected.Interfaces[index].Mac != "" && !strings.EqualFold(expected.Interfaces[index].Mac, link.MAC.String()) {
			return CheckFailedf("%s has MAC %s, not %s", c.IfName, link.MAC, expected.Interfaces[index].Mac)
		}
		addresses, err := conn.FindAddresses(links, link.Index, func(a kernel.Address) bool {
			return slices.ContainsFunc(expected.IPs, func(ip *types100.IPConfig) bool { return a.Prefix == Prefix(ip.Address) })
		}, 0)
		if err != nil {
			return fmt.Errorf("read the container's addresses: %w", err)
		}
		for _, ip := range expected.IPs {
			has := slices.ContainsFunc(addresses, func(a kernel.Address) bool { return a.Link == c.IfName && a.Prefix == Prefix(ip.Address) })
			if ip.Interface != nil && *ip.Interface == index && !has {
				return CheckFailedf("%s lacks address %s", c.IfName, &ip.Address)
			}
		}
		routes, err := conn.FindRoutes(links, kernel.RouteFilter{To: func(to netip.Prefix) bool {
			return slices.ContainsFunc(expected.Routes, func(route *types.Route) bool { return to == Prefix(route.Dst).Masked() })
		}})
		for _, route := range expected.Routes {
			if err == nil && !slices.ContainsFunc(routes, func(r kernel.Route) bool { return r.To == Prefix(route.Dst).Masked() }) {
				return CheckFailedf("the container lacks a route to %s", &route.Dst)
			}
		}
		return err
	})
}

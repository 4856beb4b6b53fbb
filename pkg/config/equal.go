package config

import (
	"maps"
	"slices"
)

// sameList is quick for an object that has not changed, as that shares its lists with the last config.
func sameList[T comparable](a, b []T) bool {
	return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0] || slices.Equal(a, b))
}

// Equal reports whether two networks are the same in every setting.
func (n Network) Equal(o Network) bool {
	return n.Object == o.Object && n.Type == o.Type && n.Backend == o.Backend && n.Inactive == o.Inactive && n.Port == o.Port &&
		n.Subnet == o.Subnet && n.Subnet6 == o.Subnet6 && n.MTU == o.MTU && n.VLAN == o.VLAN && sameList(n.AccessPorts, o.AccessPorts) &&
		sameList(n.BPDUGuard, o.BPDUGuard) && n.ForwardLLDP == o.ForwardLLDP && n.VNI == o.VNI && sameList(n.Peers, o.Peers) &&
		n.FitMTU == o.FitMTU && n.sameLocalSettings(o)
}

func (n Network) sameLocalSettings(o Network) bool {
	return n.Gateway == o.Gateway && n.Pool == o.Pool && n.Domain == o.Domain && sameList(n.DNS, o.DNS) && sameList(n.NTP, o.NTP) &&
		maps.EqualFunc(n.Hosts, o.Hosts, sameList) && sameList(n.Routes, o.Routes) && n.PropagateRoutes == o.PropagateRoutes &&
		n.NoLANRoutes == o.NoLANRoutes && n.NoMSSClamp == o.NoMSSClamp && n.Probe == o.Probe && sameList(n.NTPNames, o.NTPNames) &&
		n.PropagateServers == o.PropagateServers
}

// Equal reports whether two apps are the same in every setting.
func (a App) Equal(o App) bool {
	return a.Object == o.Object && a.Attach == o.Attach && a.Netns == o.Netns && a.Inactive == o.Inactive &&
		sameList(a.Devices, o.Devices) && slices.EqualFunc(a.Interfaces, o.Interfaces, Interface.Equal)
}

// Equal reports whether two interfaces are the same in every setting.
func (i Interface) Equal(o Interface) bool {
	return i.Name == o.Name && i.Network == o.Network && i.IP == o.IP && i.IP6 == o.IP6 && i.MAC == o.MAC && i.VLAN == o.VLAN &&
		i.Invalid == o.Invalid && sameList(i.Publish, o.Publish) && sameList(i.ACL, o.ACL)
}

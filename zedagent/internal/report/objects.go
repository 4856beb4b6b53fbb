package report

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/zedagent/internal/controller"
	"github.com/holdfast-edge/holdfast/zedagent/internal/restart"
)

// objects returns an info message for each network and app, by object key. It leaves out the objects that the controller did not configure.
func (b builder) objects(reported map[string]string) map[string]*eveapi.ZInfoMsg {
	messages, infos := map[string]*eveapi.ZInfoMsg{}, map[string]*eveapi.ZInfoNetworkInstance{}
	version := func(key string) (string, bool) {
		asked, isAsked := b.Versions[key]
		earlier, wasReported := reported[key]
		return cmp.Or(asked, earlier), isAsked || wasReported
	}
	networks, appIDs := map[string]status.Network{}, map[string]string{}
	for _, app := range b.Status.Apps {
		appIDs[app.Name] = app.ID
	}
	for _, n := range b.Status.Networks {
		key := controller.ObjectKey(config.KindNetwork, n.ID)
		if v, known := version(key); known {
			infos[n.ID], networks[n.ID] = b.network(n, v, appIDs), n
			messages[key] = &eveapi.ZInfoMsg{Ztype: eveapi.ZInfoTypes_ZiNetworkInstance, Niinfo: infos[n.ID]}
		}
	}
	for _, app := range b.Status.Apps {
		for _, i := range app.Interfaces {
			if info := infos[i.NetworkID]; info != nil && i.HostInterface != "" {
				info.Vifs = append(info.Vifs, &eveapi.ZmetVifInfo{VifName: i.HostInterface, MacAddress: text(i.MAC), AppID: app.ID})
				info.IpAssignments = append(info.IpAssignments, &eveapi.ZmetIPAssignmentEntry{MacAddress: text(i.MAC), IpAddress: addressesOf(i)})
			}
		}
		key := controller.ObjectKey(config.KindApp, app.ID)
		if v, known := version(key); known {
			messages[key] = &eveapi.ZInfoMsg{Ztype: eveapi.ZInfoTypes_ZiApp, Ainfo: b.app(app, v, networks)}
		}
	}
	return messages
}

// deletion returns the message that reports a deleted object, which has only the object's identity.
func deletion(key, version string) *eveapi.ZInfoMsg {
	if id, isApp := strings.CutPrefix(key, controller.ObjectKey(config.KindApp, "")); isApp {
		return &eveapi.ZInfoMsg{Ztype: eveapi.ZInfoTypes_ZiApp, Ainfo: &eveapi.ZInfoApp{AppID: id}}
	}
	id := strings.TrimPrefix(key, controller.ObjectKey(config.KindNetwork, ""))
	return &eveapi.ZInfoMsg{Ztype: eveapi.ZInfoTypes_ZiNetworkInstance, Niinfo: &eveapi.ZInfoNetworkInstance{NetworkID: id, NetworkVersion: version}}
}

func (b builder) instanceType(id string) uint32 {
	switch b.networks[id].Type {
	case config.Local:
		return uint32(eveapi.ZNetworkInstType_ZnetInstLocal)
	case config.Switch, config.Overlay:
		return uint32(eveapi.ZNetworkInstType_ZnetInstSwitch)
	}
	return 0
}

func (b builder) network(n status.Network, version string, appIDs map[string]string) *eveapi.ZInfoNetworkInstance {
	info := &eveapi.ZInfoNetworkInstance{
		NetworkID: n.ID, NetworkVersion: version, InstType: b.instanceType(n.ID), Displayname: n.Name,
		Activated: n.Bridge != "" && n.State != status.Deleting, BridgeName: n.Bridge, BridgeNum: uint32(n.Number), BridgeIPAddr: text(cmp.Or(n.Gateway, n.Gateway6)),
		Mtu: uint32(n.MTU), NetworkErr: b.errorInfos(n.Condition), State: eveapi.ZNetworkInstanceState_ZNETINST_STATE_INIT,
	}
	switch n.State {
	case status.Online:
		info.State = eveapi.ZNetworkInstanceState_ZNETINST_STATE_ONLINE
	case status.Error:
		info.State = eveapi.ZNetworkInstanceState_ZNETINST_STATE_ERROR
	case status.Inactive:
		info.State = eveapi.ZNetworkInstanceState_ZNETINST_STATE_UNSPECIFIED
	default:
	}
	// As in EVE, a network whose MTU was lowered to fit its ports is reported in error, although it works.
	if asked := b.networks[n.ID]; asked.FitMTU && n.MTU != 0 && n.MTU < int(asked.MTU) {
		reason := fmt.Sprintf("its MTU of %d is cut to %d, which is that of its ports", asked.MTU, n.MTU)
		info.NetworkErr = append(info.NetworkErr, b.errorInfo(status.Condition{State: status.Error, Reason: reason}))
		info.State = eveapi.ZNetworkInstanceState_ZNETINST_STATE_ERROR
	}
	if gateways := texts(n.Gateway, n.Gateway6); info.Activated && gateways != nil {
		info.IpAssignments = []*eveapi.ZmetIPAssignmentEntry{{MacAddress: text(n.GatewayMAC), IpAddress: gateways}}
	}
	for _, port := range b.Config.SelectPorts(b.networks[n.ID].Port) {
		info.Ports, info.CurrentUplinkIntf = append(info.Ports, port.Name), cmp.Or(info.CurrentUplinkIntf, port.Name)
		if s, exists := b.ports[port.ID]; exists && port.Bond == nil && port.VLAN == nil {
			info.AssignedAdapters = append(info.AssignedAdapters, portBundle(s))
		}
	}
	for _, r := range n.Routes {
		if r.Port+r.App != "" {
			info.IpRoutes = append(info.IpRoutes, &eveapi.RouteInfo{DestinationNetwork: text(r.To), Gateway: text(r.Via), Port: r.Port, GatewayApp: appIDs[r.App]})
		}
	}
	return info
}

// app reports an app as running once its interfaces and devices are ready. holdfast cannot know whether its program runs.
func (b builder) app(app status.App, version string, networks map[string]status.Network) *eveapi.ZInfoApp {
	info := &eveapi.ZInfoApp{AppID: app.ID, AppVersion: version, AppName: app.Name, AppErr: b.errorInfos(app.Condition), State: map[status.State]eveapi.ZSwState{
		status.Online: eveapi.ZSwState_RUNNING, status.Pending: eveapi.ZSwState_BOOTING, status.Error: eveapi.ZSwState_ERROR,
		status.Deleting: eveapi.ZSwState_HALTING, status.Inactive: eveapi.ZSwState_HALTED,
	}[app.State]}
	if app.State == status.Pending && slices.ContainsFunc(app.Interfaces, func(i status.Interface) bool { return !networks[i.NetworkID].Done() }) {
		info.State = eveapi.ZSwState_AWAITNETWORKINSTANCE
	}
	if state, restarting := b.restartState(app.ID); restarting {
		info.State = state
	} else if started := b.RestartRecords[app.ID].Started; !started.IsZero() && app.State != status.Inactive {
		info.BootTime = timestamp(slices.MaxFunc([]time.Time{started, b.Boot}, time.Time.Compare))
	}
	for index, i := range app.Interfaces {
		on := networks[i.NetworkID]
		// As in EVE, there is an entry even if the router is not known.
		routers := texts(on.Gateway, on.Gateway6)
		if routers == nil {
			routers = []string{""}
		}
		info.Network = append(info.Network, &eveapi.ZInfoNetwork{
			DevName: interfaceName(i, index), LocalName: i.HostInterface, MacAddr: text(i.MAC), IPAddrs: addressesOf(i),
			Ipv4Up: i.IP.IsValid() && i.State == status.Online, DefaultRouters: routers, NtpServers: b.timeServers(i.NetworkID),
			Dns: &eveapi.ZInfoDNS{DNSservers: texts(on.DNS...), DNSdomain: on.Domain}, NetworkErr: b.errorInfo(i.Condition),
		})
	}
	for _, claim := range app.Devices {
		bundle := vfBundle(claim.Device, status.VF{Index: claim.VF, MAC: claim.MAC, VLAN: claim.VLAN})
		bundle.UsedByAppUUID, bundle.Err = app.ID, b.errorInfo(claim.Condition)
		info.AssignedAdapters = append(info.AssignedAdapters, bundle)
	}
	return info
}

// restartState reports an app as restarting until it is active again and the controller has been told of the restart.
func (b builder) restartState(id string) (state eveapi.ZSwState, restarting bool) {
	last, exists := b.Restarts[id]
	if state = eveapi.ZSwState_RESTARTING; last.Command == restart.Purge {
		state = eveapi.ZSwState_PURGING
	}
	return state, exists && b.Origin == Controller && (b.RestartRecords[id].Stopping != "" || b.announced[id] != last.Generation)
}

// addressesOf lists an interface's addresses, IPv4 before IPv6. In each IP version the address in use comes first, as eden,
// EVE's test harness, shows only the first address.
func addressesOf(i status.Interface) []string {
	all := lists.AppendNew([]netip.Addr{i.IP, i.IP6}, i.Learnt...)
	slices.SortStableFunc(all, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	return texts(all...)
}

// timeServers lists the NTP servers of a local network and of its ports.
func (b builder) timeServers(networkID string) []string {
	network := b.networks[networkID]
	if network.Type != config.Local {
		return nil
	}
	servers := append(texts(network.NTP...), network.NTPNames...)
	for _, port := range b.Config.SelectPorts(network.Port) {
		servers = lists.AppendNew(servers, b.ports[port.ID].NTP...)
	}
	return servers
}

func interfaceName(i status.Interface, index int) string {
	return cmp.Or(i.Name, fmt.Sprint("eth", index))
}

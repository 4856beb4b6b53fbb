package config

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
)

func (t *eveTranslation) app(index int, instance *eveapi.AppInstanceConfig) App {
	id := instance.GetUuidandversion().GetUuid()
	o, s := t.beginObject(KindApp, index, strings.ToLower(id), instance.GetDisplayname(), instance)
	profile, profiles := t.device.GetGlobalProfile(), instance.GetProfileList()
	runs := instance.GetActivate() && !t.maintenance && (profile == "" || len(profiles) == 0 || slices.Contains(profiles, profile))
	a := App{Object: o, Attach: AttachNetns, Inactive: !runs}
	parseItem(s, "ext.app."+id+".", "attach", &a.Attach, parseWord(AttachNetns, AttachTap))
	s.in(instance.GetFixedresources()).ignoreUnknown()
	for _, adapter := range instance.GetAdapters() {
		if claim, isVF := s.in(adapter).claim(adapter); isVF {
			a.Devices = append(a.Devices, claim)
			continue
		}
		switch adapter.GetType() {
		case eveapi.PhyIoType_PhyIoNetEth, eveapi.PhyIoType_PhyIoNetEthPF, eveapi.PhyIoType_PhyIoNetEthVF,
			eveapi.PhyIoType_PhyIoNetWLAN, eveapi.PhyIoType_PhyIoNetWWAN:
			s.in(adapter).fail("handing the whole network adapter %.130q to an app is not supported", adapter.GetName())
		default:
			s.in(adapter).ignore("adapter %.130q", adapter.GetName())
		}
	}
	a.Invalid = s.firstReason()

	var appIDs []EntryIDs
	for i, adapter := range orderedInterfaces(instance) {
		translated, ids := t.scope(s.at.item("interfaces", i), adapter).appInterface(adapter)
		a.Interfaces, appIDs = append(a.Interfaces, translated), append(appIDs, ids)
	}
	if t.EntryIDs == nil {
		t.EntryIDs = map[string][]EntryIDs{}
	}
	if _, duplicate := t.EntryIDs[a.ID]; !duplicate {
		t.EntryIDs[a.ID] = appIDs
	}
	return a
}

// orderedInterfaces returns an app's interfaces in the order eth0, eth1 and so on. Unless the config enforces an order,
// EVE sorts them by the first entry ID in each ACL. If any interface has no such ID, they stay in the order of the list.
func orderedInterfaces(instance *eveapi.AppInstanceConfig) []*eveapi.NetworkAdapter {
	adapters := slices.Clone(instance.GetInterfaces())
	position := map[*eveapi.NetworkAdapter]uint32{}
	for _, adapter := range adapters {
		if instance.GetFixedresources().GetEnforceNetworkInterfaceOrder() {
			position[adapter] = adapter.GetInterfaceOrder()
		} else if i := slices.IndexFunc(adapter.GetAcls(), func(ace *eveapi.ACE) bool { return ace.GetId() > 0 }); i >= 0 {
			position[adapter] = uint32(adapter.GetAcls()[i].GetId())
		} else {
			return adapters
		}
	}
	slices.SortStableFunc(adapters, func(a, b *eveapi.NetworkAdapter) int { return cmp.Compare(position[a], position[b]) })
	return adapters
}

func (s eveScope) appInterface(adapter *eveapi.NetworkAdapter) (i Interface, ids EntryIDs) {
	i = Interface{Name: strings.TrimSpace(adapter.GetName()), Network: strings.ToLower(strings.TrimSpace(adapter.GetNetworkId()))}
	s.ignoreUnknown()
	s.ignoreFields("hostname", "allow_to_discover")
	network := s.instances[i.Network]
	if network.bridged() {
		s.ignoreFields("addr")
		if id := adapter.GetAccessVlanId(); id >= firstAccessVLAN {
			parseField(s, "accessVlanId", fmt.Sprint(id), &i.VLAN, parseVLAN(firstAccessVLAN))
		}
	} else {
		s.ignoreFields("access_vlan_id")
		if parseField(s, "addr", adapter.GetAddr(), &i.IP, parseAddress); i.IP.Is6() {
			i.IP, i.IP6 = netip.Addr{}, i.IP
		}
	}
	parseField(s, "macAddress", adapter.GetMacAddress(), &i.MAC, parseMAC)
	i.ACL, i.Publish, ids = s.acl(adapter.GetAcls(), network)
	i.Invalid = s.firstReason()
	return i, ids
}

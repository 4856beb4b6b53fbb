package report

import (
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// apiCapability is the highest EVE API level up to which holdfast has every networking feature. The next level is for cellular modems.
// Some lower levels concern the base OS, volumes, VMs and Edge-View, which holdfast does not handle at all.
const apiCapability = eveapi.APICapability_API_CAPABILITY_SINGLE_STACK_IP_NETWORK

func (b builder) device() *eveapi.ZInfoMsg {
	host, _ := os.Hostname()
	architecture, memory := machine()
	info := &eveapi.ZInfoDevice{
		MachineArch: architecture, CpuArch: architecture, Platform: architecture, Ncpu: uint32(runtime.NumCPU()), Memory: memory, Storage: diskSize(b.Persist),
		HostName: validUTF8(host), Minfo: &eveapi.ZInfoManufacturer{SerialNumber: validUTF8(b.Serial)}, DeviceName: b.Settings.Name,
		BootTime: timestamp(b.Boot), LastRebootTime: timestamp(b.Boot), Capabilities: &eveapi.Capabilities{}, ApiCapability: apiCapability,
		State: eveapi.ZDeviceState_ZDEVICE_STATE_ONLINE, SystemAdapter: b.portConfigs(), AssignableAdapters: b.adapters(), ConfigItemStatus: b.items(),
		SwList: []*eveapi.ZInfoDevSW{{
			Activated: true, Status: eveapi.ZSwState_INSTALLED, UserStatus: eveapi.BaseOsStatus_UPDATED,
			ShortVersion: validUTF8(b.Software), LongVersion: strings.TrimSpace(validUTF8("holdfast " + b.Software)),
		}},
	}
	if b.Settings.Maintenance {
		const reason = eveapi.MaintenanceModeReason_MAINTENANCE_MODE_REASON_USER_REQUESTED
		info.State, info.MaintenanceMode = eveapi.ZDeviceState_ZDEVICE_STATE_MAINTENANCE_MODE, true
		info.MaintenanceModeReason, info.MaintenanceModeReasons = reason, []eveapi.MaintenanceModeReason{reason}
	}
	ports := config.ByID(b.Config.Ports)
	for _, p := range b.Status.Ports {
		info.Network = append(info.Network, &eveapi.ZInfoNetwork{
			DevName: p.Name, LocalName: validUTF8(p.Link()), MacAddr: text(p.MAC), IPAddrs: bareAddresses(p.Addresses), DefaultRouters: texts(p.Gateway, p.Gateway6),
			Dns: resolvers(p.DNS, p.Search), NtpServers: p.NTP, Ipv4Up: p.Carrier, Uplink: ports[p.ID].Management, NetworkErr: b.errorInfo(p.Condition),
		})
	}
	for _, app := range b.Config.Apps {
		info.AppInstances = append(info.AppInstances, &eveapi.ZInfoAppInstance{Uuid: app.ID, Name: app.Name})
	}
	return &eveapi.ZInfoMsg{Ztype: eveapi.ZInfoTypes_ZiDevice, Dinfo: info}
}

func (b builder) items() *eveapi.ZInfoConfigItemStatus {
	s := &eveapi.ZInfoConfigItemStatus{ConfigItems: map[string]*eveapi.ZInfoConfigItem{}, UnknownConfigItems: map[string]*eveapi.ZInfoConfigItem{}}
	for key, item := range b.Settings.Items {
		into := map[bool]map[string]*eveapi.ZInfoConfigItem{false: s.ConfigItems, true: s.UnknownConfigItems}[item.Unknown]
		into[key] = &eveapi.ZInfoConfigItem{Value: item.Value, Error: item.Error}
	}
	return s
}

// portBundle describes a physical port.
func portBundle(p status.Port) *eveapi.ZioBundle {
	return &eveapi.ZioBundle{
		Type: eveapi.PhyIoType_PhyIoNetEth, Name: p.Name, Members: []string{p.Name}, UsedByBaseOS: true, IoAddressList: []*eveapi.IoAddresses{{MacAddress: text(p.MAC)}},
	}
}

func vfBundle(device string, vf status.VF) *eveapi.ZioBundle {
	name := fmt.Sprint(device, "vf", vf.Index)
	return &eveapi.ZioBundle{
		Type: eveapi.PhyIoType_PhyIoNetEthVF, Name: name, Members: []string{name},
		IoAddressList: []*eveapi.IoAddresses{{MacAddress: text(vf.MAC), VfInfo: &eveapi.VfPublishedInfo{Index: uint32(vf.Index), VlanId: uint32(vf.VLAN)}}},
	}
}

// adapters lists the physical ports, the cards, and the cards' VFs.
func (b builder) adapters() (bundles []*eveapi.ZioBundle) {
	appByPCI, cards := map[string]string{}, map[string]bool{}
	for _, app := range b.Status.Apps {
		for _, claim := range app.Devices {
			appByPCI[claim.PCI] = app.ID
		}
	}
	for _, d := range b.Status.Devices {
		isNIC := strings.HasPrefix(d.Class, "02")
		card := &eveapi.ZioBundle{Type: eveapi.PhyIoType_PhyIoOther, Name: d.Name, Members: []string{d.Name}, UsedByBaseOS: true, Err: b.errorInfo(d.Condition)}
		if bundles, cards[d.Name] = append(bundles, card), true; isNIC {
			card.Type = eveapi.PhyIoType_PhyIoNetEthPF
		}
		for _, vf := range d.VFs {
			bundle := vfBundle(d.Name, vf)
			if bundles, bundle.UsedByAppUUID = append(bundles, bundle), appByPCI[vf.PCI]; !isNIC {
				bundle.Type = card.Type
			}
		}
	}
	ports := config.ByID(b.Config.Ports)
	for _, p := range b.Status.Ports {
		if c := ports[p.ID]; c.Bond == nil && c.VLAN == nil && !cards[p.Name] {
			bundles = append(bundles, portBundle(p))
		}
	}
	return bundles
}

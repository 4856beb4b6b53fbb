package report

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/holdfast-edge/holdfast/internal/eveapi"
	"github.com/holdfast-edge/holdfast/internal/layout"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

var machine = sync.OnceValues(func() (architecture string, megabytes uint64) {
	var name unix.Utsname
	var system unix.Sysinfo_t
	_, _ = unix.Uname(&name), unix.Sysinfo(&system)
	return unix.ByteSliceToString(name.Machine[:]), system.Totalram * uint64(system.Unit) >> 20
})

func (b builder) device() *eveapi.ZInfoMsg {
	host, _ := os.Hostname()
	info := &eveapi.ZInfoDevice{
		Ncpu: uint32(runtime.NumCPU()), HostName: valid(host), Minfo: &eveapi.ZInfoManufacturer{SerialNumber: valid(b.Serial)}, DeviceName: b.Terms.Name,
		State: eveapi.ZDeviceState_ZDEVICE_STATE_ONLINE, SystemAdapter: b.portConfigs(), AssignableAdapters: b.adapters(), ConfigItemStatus: b.items(),
	}
	if info.MachineArch, info.Memory = machine(); b.Terms.Maintenance {
		info.State = eveapi.ZDeviceState_ZDEVICE_STATE_MAINTENANCE_MODE
	}
	ports := layout.ByID(b.Config.Ports)
	for _, p := range b.Status.Ports {
		info.Network = append(info.Network, &eveapi.ZInfoNetwork{
			DevName: p.Name, LocalName: valid(p.Link()), MacAddr: text(p.MAC), IPAddrs: texts(p.Addresses...), DefaultRouters: texts(p.Gateway, p.Gateway6),
			Dns: &eveapi.ZInfoDNS{DNSservers: texts(p.DNS...)}, Ipv4Up: p.Carrier, Uplink: ports[p.ID].Management, NetworkErr: b.trouble(p.Condition),
		})
	}
	for _, app := range b.Config.Apps {
		info.AppInstances = append(info.AppInstances, &eveapi.ZInfoAppInstance{Uuid: app.ID, Name: app.Name})
	}
	return &eveapi.ZInfoMsg{Ztype: eveapi.ZInfoTypes_ZiDevice, Dinfo: info}
}

// bootTime is added last, as it moves with the clock.
func bootTime() *timestamppb.Timestamp {
	return timestamppb.New(time.Now().Add(-layout.SinceBoot()).Round(time.Second))
}

func (b builder) items() *eveapi.ZInfoConfigItemStatus {
	s := &eveapi.ZInfoConfigItemStatus{ConfigItems: map[string]*eveapi.ZInfoConfigItem{}, UnknownConfigItems: map[string]*eveapi.ZInfoConfigItem{}}
	for key, item := range b.Terms.Items {
		into := map[bool]map[string]*eveapi.ZInfoConfigItem{false: s.ConfigItems, true: s.UnknownConfigItems}[item.Unknown]
		into[key] = &eveapi.ZInfoConfigItem{Value: item.Value, Error: item.Error}
	}
	return s
}

// portConfigs lists the new config of the ports, and then any that nim would fall back on.
func (b builder) portConfigs() *eveapi.SystemAdapterInfo {
	latest := &eveapi.DevicePortStatus{Version: 1, Key: valid(b.Revision.Source), TimePriority: timestamppb.New(b.Revision.Time)}
	list := &eveapi.SystemAdapterInfo{Status: []*eveapi.DevicePortStatus{latest}}
	probe := cmp.Or(b.Status.Probe, &status.Probe{State: status.ProbePassed})
	onFallback := probe.State == status.ProbeFallback || probe.State == status.ProbeChecking
	if i := slices.IndexFunc(b.Status.Pending, func(why string) bool { return strings.HasPrefix(why, layout.Nim+" "+layout.RefusesPorts) }); i >= 0 {
		latest.LastError, latest.LastFailed = valid(b.Status.Pending[i]), b.now
	} else if probe.Stage != "" {
		latest.LastError, latest.LastFailed = valid(fmt.Sprintf("it fails at %s: %s", probe.Stage, probe.Reason)), b.now
	} else if probe.State == status.ProbePassed {
		latest.LastSucceeded = b.now
	}
	for _, port := range b.Config.Ports {
		latest.Ports = append(latest.Ports, b.port(port, !onFallback))
	}
	if probe.LastResort {
		list.CurrentIndex = 1
		list.Status = append(list.Status, &eveapi.DevicePortStatus{Version: 1, Key: "lastresort", LastSucceeded: b.now})
		for _, s := range b.Status.Ports {
			if len(s.Addresses) > 0 {
				list.Status[1].Ports = append(list.Status[1].Ports, b.port(config.Port{
					Object: config.Object{ID: s.ID, Name: s.Name}, Interface: s.Interface, DHCP: true, Management: true,
				}, true))
			}
		}
	}
	if probe.Fallback == 0 || probe.LastResort {
		return list
	}
	earlier := &eveapi.DevicePortStatus{Version: 1, Key: fmt.Sprint("generation ", probe.Fallback)}
	for _, port := range b.Fallback {
		earlier.Ports = append(earlier.Ports, b.port(port, onFallback))
	}
	if list.Status = append(list.Status, earlier); onFallback {
		list.CurrentIndex, earlier.LastSucceeded = 1, b.now
	}
	return list
}

// port has what the port is like now only if its config is in force.
func (b builder) port(c config.Port, inForce bool) *eveapi.DevicePort {
	p := &eveapi.DevicePort{
		Name: c.Name, Ifname: valid(c.Interface), IsMgmt: c.Management, Free: c.Cost == 0, Cost: uint32(c.Cost),
		DhcpType: uint32(eveapi.DHCPType_DHCPNone), Gateway: text(cmp.Or(c.Gateway, c.Gateway6)),
	}
	if len(c.Addresses) > 0 {
		p.DhcpType, p.Subnet = uint32(eveapi.DHCPType_Static), text(c.Addresses[0].Masked())
	}
	if c.DHCP || c.SLAAC {
		p.DhcpType = uint32(eveapi.DHCPType_Client)
	}
	i := slices.IndexFunc(b.Status.Ports, func(s status.Port) bool { return s.ID == c.ID })
	if i < 0 || !inForce {
		return p
	}
	s := b.Status.Ports[i]
	p.Ifname, p.MacAddr, p.Up, p.Mtu = valid(s.Interface), text(s.MAC), s.Carrier, uint32(s.MTU)
	p.IPAddrs, p.DefaultRouters, p.Dns = texts(s.Addresses...), texts(s.Gateway, s.Gateway6), &eveapi.ZInfoDNS{DNSservers: texts(s.DNS...)}
	if !strings.HasPrefix(s.Reason, layout.PortsRunOn) {
		p.Err = b.trouble(s.Condition)
	}
	if len(s.NTP) > 0 {
		p.NtpServer, p.MoreNtpServers = s.NTP[0], s.NTP[1:]
	}
	if s.Bond != nil {
		p.BondStatus = &eveapi.BondStatus{ActiveMember: s.Bond.Active}
		for _, member := range slices.Concat(s.Bond.Working, s.Bond.Failed) {
			p.BondStatus.Members = append(p.BondStatus.Members, &eveapi.BondMemberStatus{Logicallabel: member, MiiUp: slices.Contains(s.Bond.Working, member)})
		}
	}
	return p
}

func functionBundle(device string, vf status.VF) *eveapi.ZioBundle {
	name := fmt.Sprint(device, "vf", vf.Index)
	return &eveapi.ZioBundle{
		Type: eveapi.PhyIoType_PhyIoNetEthVF, Name: name, Members: []string{name},
		IoAddressList: []*eveapi.IoAddresses{{MacAddress: text(vf.MAC), VfInfo: &eveapi.VfPublishedInfo{Index: uint32(vf.Index), VlanId: uint32(vf.VLAN)}}},
	}
}

// adapters lists the physical ports, the cards, and the cards' VFs.
func (b builder) adapters() (bundles []*eveapi.ZioBundle) {
	holders, cards := map[string]string{}, map[string]bool{}
	for _, app := range b.Status.Apps {
		for _, claim := range app.Devices {
			holders[claim.PCI] = app.ID
		}
	}
	for _, d := range b.Status.Devices {
		isNIC := strings.HasPrefix(d.Class, "02")
		card := &eveapi.ZioBundle{Type: eveapi.PhyIoType_PhyIoOther, Name: d.Name, Members: []string{d.Name}, UsedByBaseOS: true, Err: b.trouble(d.Condition)}
		if bundles, cards[d.Name] = append(bundles, card), true; isNIC {
			card.Type = eveapi.PhyIoType_PhyIoNetEthPF
		}
		for _, vf := range d.VFs {
			bundle := functionBundle(d.Name, vf)
			if bundles, bundle.UsedByAppUUID = append(bundles, bundle), holders[vf.PCI]; !isNIC {
				bundle.Type = card.Type
			}
		}
	}
	ports := layout.ByID(b.Config.Ports)
	for _, p := range b.Status.Ports {
		if c := ports[p.ID]; c.Bond == nil && c.VLAN == nil && !cards[p.Name] {
			bundles = append(bundles, &eveapi.ZioBundle{
				Type: eveapi.PhyIoType_PhyIoNetEth, Name: p.Name, Members: []string{p.Name}, UsedByBaseOS: true, IoAddressList: []*eveapi.IoAddresses{{MacAddress: text(p.MAC)}},
			})
		}
	}
	return bundles
}

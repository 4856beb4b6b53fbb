package config

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
)

func ioLabel(io *eveapi.PhysicalIO) string { return cmp.Or(io.GetLogicallabel(), io.GetPhylabel()) }

func lowerLabel(adapter *eveapi.SystemAdapter) string {
	return cmp.Or(adapter.GetLowerLayerName(), adapter.GetName())
}

func (t *eveTranslation) ports() {
	adapters := t.device.GetSystemAdapterList()
	// Older controllers mark no adapter as an uplink, or set freeUplink instead of a cost.
	marksUplinks := slices.ContainsFunc(adapters, (*eveapi.SystemAdapter).GetUplink)
	free := map[string]bool{}
	for _, io := range t.device.GetDeviceIoList() {
		if io.GetUsagePolicy().GetFreeUplink() {
			free[ioLabel(io)] = true
		}
	}
	for i, adapter := range adapters {
		p := t.port(i, adapter)
		if !marksUplinks {
			p.Management, p.Cost = p.Addressed(), 0
		} else if p.Cost == 0 && len(free) > 0 && !free[lowerLabel(adapter)] && !adapter.GetFreeUplink() {
			p.Cost = 1
		}
		t.Config.Ports = append(t.Config.Ports, p)
	}
	// The list grows during the loop: a VLAN may add its parent bond, which adds its members.
	for i := 0; i < len(t.lowerLabels); i++ {
		name := t.lowerName(t.lowerLabels[i])
		o, s := t.beginObject(KindPort, len(t.Config.Ports), name, name, &eveapi.SystemAdapter{})
		p := Port{Object: o}
		s.lowerLayer(&p, t.lowerLabels[i])
		p.Invalid = s.firstReason()
		t.Config.Ports = append(t.Config.Ports, p)
	}
}

// lowerName returns the name of the port that is a bond's member or a VLAN's parent. If no system
// adapter has the label, a port without addresses is added for it.
func (t *eveTranslation) lowerName(label string) string {
	adapters := t.device.GetSystemAdapterList()
	if i := slices.IndexFunc(adapters, func(a *eveapi.SystemAdapter) bool { return lowerLabel(a) == label }); i >= 0 {
		return strings.TrimSpace(adapters[i].GetName())
	}
	if !slices.Contains(t.lowerLabels, label) && len(t.lowerLabels) <= maxPorts {
		t.lowerLabels = append(t.lowerLabels, label)
	}
	if slices.ContainsFunc(adapters, func(a *eveapi.SystemAdapter) bool { return a.GetName() == label }) {
		label += " (lower layer)"
	}
	return strings.TrimSpace(label)
}

func (t *eveTranslation) port(index int, adapter *eveapi.SystemAdapter) Port {
	o, s := t.beginObject(KindPort, index, adapter.GetName(), adapter.GetName(), adapter)
	p := Port{Object: o, Management: adapter.GetUplink(), Cost: uint8(min(adapter.GetCost(), math.MaxUint8))}
	p.Labels = parseFields(s, "sharedLabels", adapter.GetSharedLabels(), parseText)
	s.ignoreFields("alias", "allow_local_modifications")
	s.lowerLayer(&p, lowerLabel(adapter))
	if id := adapter.GetNetworkUUID(); strings.Trim(id, "0-") != "" {
		i := slices.IndexFunc(t.device.GetNetworks(), func(n *eveapi.NetworkConfig) bool { return strings.EqualFold(n.GetId(), id) })
		if i < 0 {
			s.fail("networkUUID %.130q is not among the networks", id)
		} else {
			s.addressing(&p, adapter, t.device.GetNetworks()[i])
		}
	}
	p.Invalid = s.firstReason()
	return p
}

func (s eveScope) lowerLayer(p *Port, label string) {
	for _, vlan := range s.device.GetVlans() {
		if vlan.GetLogicallabel() == label {
			s := s.in(vlan)
			s.ignoreUnknown()
			p.Interface, p.VLAN = cmp.Or(vlan.GetInterfaceName(), label), &VLAN{Parent: s.lowerName(vlan.GetLowerLayerName())}
			parseField(s, "vlanId", fmt.Sprint(vlan.GetVlanId()), &p.VLAN.ID, parseVLAN(1))
			return
		}
	}
	for _, bond := range s.device.GetBonds() {
		if bond.GetLogicallabel() == label {
			p.Interface, p.Bond = cmp.Or(bond.GetInterfaceName(), label), s.in(bond).bond(bond)
			return
		}
	}
	for _, io := range s.device.GetDeviceIoList() {
		if ioLabel(io) == label {
			s.in(io).physical(p, io)
			return
		}
	}
	s.fail("nothing in deviceIoList, bonds or vlans has the label %.130q", label)
}

// ioAddresses returns the phyaddrs of a physical adapter, with keys in lower case.
func ioAddresses(io *eveapi.PhysicalIO) map[string]string {
	addresses := map[string]string{}
	for key, value := range io.GetPhyaddrs() {
		addresses[strings.ToLower(key)] = max(value, addresses[strings.ToLower(key)])
	}
	return addresses
}

func (s eveScope) physical(p *Port, io *eveapi.PhysicalIO) {
	if addresses := ioAddresses(io); addresses["ifname"] == "" && addresses["pcilong"] != "" {
		parseField(s, "PciLong", addresses["pcilong"], &p.PCI, parsePCI)
	} else {
		p.Interface = cmp.Or(addresses["ifname"], io.GetPhylabel())
	}
	if slices.ContainsFunc(s.device.GetPnacs(), func(c *eveapi.PNAC) bool { return c.GetLogicallabel() == ioLabel(io) }) {
		s.fail("pnacs asks for 802.1X on it, which is not supported")
	}
	// Wireless interfaces are left to another program.
	p.Unmanaged = io.GetPtype() == eveapi.PhyIoType_PhyIoNetWLAN || io.GetPtype() == eveapi.PhyIoType_PhyIoNetWWAN
}

func (s eveScope) bond(adapter *eveapi.BondAdapter) *Bond {
	s.ignoreUnknown()
	b := &Bond{}
	if mode := int(adapter.GetBondMode()); mode < 0 || mode > len(bondModes) {
		s.fail("bondMode %d is not known", mode)
	} else {
		b.Mode = bondModes[max(mode-1, 0)]
	}
	b.FastLACP = b.Mode == LACP && adapter.GetLacpRate() == eveapi.LacpRate_LACP_RATE_FAST
	b.Members = lists.Map(adapter.GetLowerLayerNames(), s.lowerName)
	milliseconds := func(n uint32) time.Duration { return min(time.Duration(n)*time.Millisecond, maxDuration) }
	if arp := adapter.GetArp(); arp.GetInterval() > 0 {
		b.ARP = ARPMonitor{milliseconds(arp.GetInterval()), parseFields(s.in(arp), "ipTargets", arp.GetIpTargets(), parseAddress)}
		return b
	}
	// The kernel rounds the delays down in the same way.
	mii := adapter.GetMii()
	interval := cmp.Or(milliseconds(mii.GetInterval()), defaultMIIInterval)
	b.MII = MIIMonitor{interval, milliseconds(mii.GetUpdelay()).Truncate(interval), milliseconds(mii.GetDowndelay()).Truncate(interval)}
	return b
}

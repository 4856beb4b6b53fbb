package config

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/eveapi"
)

func (t *eveTranslation) app(index int, instance *eveapi.AppInstanceConfig) App {
	before := len(t.Problems)
	id := instance.GetUuidandversion().GetUuid()
	o, s := t.open(KindApp, index, strings.ToLower(id), instance.GetDisplayname(), instance)
	a := App{Object: o, Attach: AttachNetns, Inactive: !instance.GetActivate() || t.device.GetMaintenanceMode()}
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
	a.Invalid = t.invalidSince(before)

	adapters := slices.Clone(instance.GetInterfaces())
	if instance.GetFixedresources().GetEnforceNetworkInterfaceOrder() {
		slices.SortStableFunc(adapters, func(a, b *eveapi.NetworkAdapter) int {
			return cmp.Compare(a.GetInterfaceOrder(), b.GetInterfaceOrder())
		})
	}
	for i, adapter := range adapters {
		a.Interfaces = append(a.Interfaces, t.within(s.at.item("interfaces", i), adapter).appInterface(adapter))
	}
	return a
}

func (s eveScope) appInterface(adapter *eveapi.NetworkAdapter) Interface {
	before := len(s.Problems)
	i := Interface{Name: strings.TrimSpace(adapter.GetName()), Network: strings.ToLower(strings.TrimSpace(adapter.GetNetworkId()))}
	s.ignoreUnknown()
	s.ignoreFields("hostname", "allow_to_discover")
	if slices.ContainsFunc(s.Config.Networks, func(n Network) bool { return n.ID == i.Network && n.Type != Local }) {
		s.ignoreFields("addr")
		if id := adapter.GetAccessVlanId(); id != 0 {
			parseField(s, "accessVlanId", fmt.Sprint(id), &i.VLAN, parseVLAN(firstAccessVLAN))
		}
	} else {
		s.ignoreFields("access_vlan_id")
		if parseField(s, "addr", adapter.GetAddr(), &i.IP, parseAddress); i.IP.Is6() {
			i.IP, i.IP6 = netip.Addr{}, i.IP
		}
	}
	parseField(s, "macAddress", adapter.GetMacAddress(), &i.MAC, parseMAC)

	// EVE's port maps are entries of the ACL, where the first hit wins. So a later rule must not
	// catch their traffic: pending holds the rules that see to that, once one could.
	var pending []Rule
	for index, ace := range adapter.GetAcls() {
		inACE := s.within(s.at.item("acl", index), ace)
		rule, via := inACE.conditions(ace)
		if publish, isPortMap := inACE.action(ace, &rule, via); isPortMap {
			i.Publish = append(i.Publish, publish)
			pending = append(pending, Rule{
				Action: Allow, Direction: In, Protocol: publish.Protocol, Remote: publish.Remote, Published: publish.Port,
			})
			continue
		}
		if rule.Covers(In) && (rule.Action == Drop || rule.Limit != Rate{}) {
			i.ACL, pending = append(i.ACL, pending...), nil
		}
		i.ACL = append(i.ACL, rule)
	}
	i.Invalid = s.invalidSince(before)
	return i
}

func (s eveScope) conditions(ace *eveapi.ACE) (rule Rule, via string) {
	s.failUnknown()
	rule.Action = Allow
	rule.Direction = map[eveapi.ACEDirection]Direction{
		eveapi.ACEDirection_BOTH: Both, eveapi.ACEDirection_INGRESS: In, eveapi.ACEDirection_EGRESS: Out,
	}[ace.GetDir()]
	if rule.Direction == "" {
		s.fail("dir %s is not known", ace.GetDir())
	}
	seen := map[string]bool{}
	for _, match := range ace.GetMatches() {
		s := s.in(match)
		s.failUnknown()
		kind, value := strings.ToLower(strings.TrimSpace(match.GetType())), match.GetValue()
		if seen[kind] {
			s.fail("it has two matches of type %.80q", kind)
		} else if strings.TrimSpace(value) == "" && kind != "eidset" {
			s.fail("match %.80q has no value", kind)
		}
		seen[kind] = true
		switch kind {
		case "ip":
			parseField(s, kind, value, &rule.Remote, parseRemote)
			rule.Remote = rule.Remote.Masked()
		case "host":
			parseField(s, kind, value, &rule.Host, parseDomain)
		case "eidset":
			rule.Neighbours = true
		case "protocol":
			parseField(s, kind, value, &rule.Protocol, parseAs[Protocol])
		case "lport":
			parseField(s, kind, value, &rule.LocalPort, parseAs[PortRange])
		case "fport":
			parseField(s, kind, value, &rule.RemotePort, parseAs[PortRange])
		case "adapter":
			via = strings.TrimSpace(value)
		default:
			s.fail("match type %.80q is not known", kind)
		}
	}
	if rule.Neighbours && rule.Remote.Bits() == 0 {
		rule.Remote = netip.Prefix{}
	}
	return rule, via
}

// action completes the rule, or returns the published port that the entry stands for instead.
func (s eveScope) action(ace *eveapi.ACE, rule *Rule, via string) (Publish, bool) {
	var action *eveapi.ACEAction
	if actions := ace.GetActions(); len(actions) > 1 {
		s.fail("it has more than one action")
	} else if len(actions) == 1 {
		action = actions[0]
		s.in(action).failUnknown()
	}
	switch drop, limit, portMap := action.GetDrop(), action.GetLimit(), action.GetPortmap(); {
	case drop && limit || drop && portMap || limit && portMap:
		s.fail("drop, limit and portmap exclude one another")
	case portMap:
		if rule.Neighbours || rule.Host != "" || rule.RemotePort != (PortRange{}) || rule.LocalPort.First != rule.LocalPort.Last {
			s.fail("a port map matches only protocol, one lport, ip and adapter")
		}
		p := Publish{Protocol: rule.Protocol, Port: rule.LocalPort.First, Via: via, Remote: rule.Remote}
		numberField(s, "appPort", action.GetAppPort(), &p.To, 1)
		return p, true
	case via != "":
		s.fail("only a port map can match an adapter")
	case drop:
		rule.Action = Drop
	case limit:
		rate := fmt.Sprintf("%d/%s", action.GetLimitrate(), cmp.Or(action.GetLimitunit(), "s"))
		parseField(s, "limitrate", rate, &rule.Limit, parseAs[Rate])
		rule.Burst = action.GetLimitburst()
	}
	return Publish{}, false
}

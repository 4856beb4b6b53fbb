package explain

import (
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// end is a connection as one app's ACL sees it.
type end struct {
	direction             config.Direction
	remote                netip.Addr
	remotePort, localPort uint16
	published             uint16
}

func (t *tracer) judge(m member, e end) bool {
	for index, rule := range m.ACL {
		if !t.matches(rule, m, e) {
			continue
		}
		if m.app.ID == t.AppID && (e.direction == config.In) == t.In {
			t.Rule = index + 1
		}
		t.pass("rule %d of app %q matches: %s", index+1, m.app.Name, rule)
		return rule.Action == config.Allow
	}
	if e.published != 0 {
		return t.pass("no rule of app %q drops it", m.app.Name)
	}
	return t.refuse("no rule of app %q matches", m.app.Name)
}

func (t *tracer) matches(r config.Rule, m member, e end) bool {
	// The word icmp stands for that of the connection's IP version.
	protocols := []config.Protocol{0, t.Protocol}
	if e.remote.Is6() && (t.Protocol == config.ICMP || t.Protocol == config.ICMPv6) {
		protocols = append(protocols, config.ICMP, config.ICMPv6)
	}
	return r.Covers(e.direction) && slices.Contains(protocols, r.Protocol) &&
		(!r.Remote.IsValid() || r.Remote.Contains(e.remote)) && (r.Published == 0 || r.Published == e.published) &&
		r.RemotePort.Contains(e.remotePort) && r.LocalPort.Contains(e.localPort) &&
		(!r.Neighbours || t.isNeighbour(m.network, e.remote)) &&
		(r.Host == "" || slices.Contains(t.Learnt[store.LearntKey(m.Network, r.Host)], e.remote))
}

func (t *tracer) isNeighbour(n config.Network, address netip.Addr) bool {
	if _, held := t.holder(n, address); held || n.Type == config.Overlay {
		return true
	}
	for _, addresses := range n.Hosts {
		if slices.Contains(addresses, address) {
			return true
		}
	}
	return false
}

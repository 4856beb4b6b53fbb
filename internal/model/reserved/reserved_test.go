package reserved_test

import (
	"crypto/rand"
	"fmt"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

const (
	// While one config replaces another, the networks and interfaces of both have numbers.
	lastNetwork    = 2 * 1000
	lastInterface  = 2 * config.MaxInterfaces
	firstPortRoute = reserved.FirstPortTable & reserved.ReceiverBits
	// Costs run to 255, once for management ports and once for the others.
	portMetrics = 2 * 256 * reserved.MetricsPerCost
)

type span struct {
	name         string
	first, count uint64
}

func TestRangesDoNotOverlap(t *testing.T) {
	for space, spans := range map[string][]span{
		"link groups": {
			{"the default", 0, 1}, {"apps", reserved.AppGroup, 1}, {"leaving", reserved.LeavingGroup, 1},
			{"ports", reserved.PortGroup, 1}, {"containers", reserved.ContainerGroup, 1}, {"handover", reserved.HandoverGroup, 1},
		},
		"protocols": {
			{"the kernel's and routing daemons'", 0, 100}, {"more routing daemons'", unix.RTPROT_BGP, 70},
			{"zedrouter", reserved.RouterProtocol, 1}, {"nim", reserved.PortProtocol, 1},
		},
		"tables": {
			{"the kernel's", 0, 256}, {"apps", reserved.AppsTable, 1}, {"networks", reserved.AppsTable + 1, lastNetwork},
			{"ports", reserved.FirstPortTable, reserved.PortTables}, {"replies", reserved.FirstReturnTable, reserved.ReceiverBits + 1},
		},
		"rule priorities": {
			{"local", 0, 1}, {"main and default", 32766, 2}, {"router app", reserved.RouterAppPriority, 1}, {"apps", reserved.AppsPriority, 1},
			{"return", reserved.ReturnPriority, 1}, {"network", reserved.NetworkPriority, 1},
			{"behind a router", reserved.BehindRouterPriority, 1}, {"ports", reserved.PortPriority, 3},
			{"own traffic", reserved.OwnTrafficPriority, 1}, {"root", reserved.TreeRootPriority, 1}, {"routers", reserved.RouterNetworkPriority, 1},
			{"miss", reserved.TreeMissPriority, 1}, {"branches", reserved.FirstBranchPriority, reserved.LastBranchPriority - reserved.FirstBranchPriority + 1},
			{"all networks", reserved.AllNetworksPriority, 1}, {"end", reserved.TreeEndPriority, 1},
		},
		"rule priorities in an app": {
			{"local", 0, 1}, {"main and default", 32766, 2}, {"first", reserved.InAppBase, config.MaxInterfaces},
			{"second", reserved.InAppBase + reserved.InAppRuleStride, config.MaxInterfaces},
			{"third", reserved.InAppBase + 2*reserved.InAppRuleStride, config.MaxInterfaces},
		},
		"metrics in a network's table": {
			{"configured", reserved.ConfiguredMetric, 1}, {"connected", reserved.ConnectedMetric, 1000}, {"unreachable", reserved.UnreachableMetric, 1},
		},
		"metrics in the main table": {
			{"failover", reserved.FailoverMetric, 1}, {"ports", reserved.FirstPortMetric, portMetrics},
			{"no carrier", reserved.FirstPortMetric + reserved.NoCarrierMetric, portMetrics},
		},
		"conntrack zones": {{"the default", 0, 1}, {"Linux", reserved.FirstLinuxZone, reserved.Zones}, {"OVS", reserved.FirstOVSZone, reserved.Zones}},
		"route numbers": {
			{"networks", reserved.FirstNetworkRoute, lastNetwork + 1}, {"ports", firstPortRoute, reserved.PortTables},
			{"ports that wrap around", 0, (firstPortRoute + reserved.PortTables) & reserved.ReceiverBits},
		},
		"packet marks": {
			{"links", 0, uint64(reserved.SenderMark(lastInterface)) | 0x0fffffff + 1}, {"route", reserved.RouteMark, 1<<32 - reserved.RouteMark},
			{"flood", reserved.FloodMark, 1 << 16}, {"provisional", reserved.ProvisionalMark, 1},
		},
	} {
		for i, a := range spans {
			for _, b := range spans[:i] {
				if a.first < b.first+b.count && b.first < a.first+a.count {
					t.Errorf("%s: %v overlaps %v", space, a, b)
				}
			}
		}
	}
}

func TestNumbersFitTheirFields(t *testing.T) {
	for what, fits := range map[string]bool{
		"a network in its range of zones":   lastNetwork < reserved.Zones,
		"an interface in the packet mark":   lastInterface <= reserved.ReceiverBits,
		"a port's table in the packet mark": reserved.PortTables <= reserved.ReceiverBits,
		"the tree's priorities in one byte": reserved.NetworkPriority>>8 == reserved.TreeEndPriority>>8,
		"both links below the kind":         (reserved.SenderBits|reserved.ReceiverBits)&reserved.KindBits == 0,
		"a sender in its bits":              reserved.SenderMark(reserved.ReceiverBits) == reserved.SenderBits,
		"kube-proxy's bits":                 (reserved.SenderBits|reserved.ReceiverBits|reserved.KindBits|reserved.FloodMark|reserved.ProvisionalMark)&reserved.KubeProxyBits == 0,
		"an interface in a rule's tag":      reserved.NewRuleTag(reserved.ReceiverBits, 1<<acl.IDBits-1, true).Number() == reserved.ReceiverBits,
		"a rule in its tag":                 reserved.NewRuleTag(0, 1<<acl.IDBits-1, false) == reserved.TagRuleBits,
		"an interface in the drop mark":     reserved.DropMark(reserved.ReceiverBits, 0)&(0xffff0000|reserved.DropKinds) == 0,
	} {
		if !fits {
			t.Errorf("there is no room for %s", what)
		}
	}
}

func TestEveryLinkNameIsReservedAndDistinct(t *testing.T) {
	near, far := reserved.Uplink(lastNetwork)
	seen := map[string]bool{}
	for _, name := range []string{
		reserved.Bridge(lastNetwork), reserved.AppLink(lastNetwork), reserved.AppLink(lastInterface), near, far, reserved.VXLAN(lastNetwork),
		reserved.PortBridge(1), reserved.PortVLAN(1), reserved.PortVLAN(1<<40 - 1), reserved.ContainerLink(rand.Text()),
		reserved.HandoverLink(lastInterface), reserved.OVSBridge, reserved.OVSTunnel, fmt.Sprintf(reserved.NewTap, 0),
	} {
		if !reserved.IsLinkName(name) || seen[name] || len(name) >= unix.IFNAMSIZ {
			t.Errorf("%s is not reserved, is made twice or is too long", name)
		}
		seen[name] = true
	}
	for _, name := range []string{"eth0", "hf", "hfi1_0", "hfs1", "hfx", "hfcable", "hfovs2", "shf1"} {
		if reserved.IsLinkName(name) {
			t.Errorf("%s is reserved", name)
		}
	}
	if bridge, link := reserved.LinkNumber(reserved.Bridge(7)), reserved.LinkNumber(reserved.AppLink(12)); bridge != 7 || link != 12 {
		t.Errorf("the numbers read back as %d and %d", bridge, link)
	}
}

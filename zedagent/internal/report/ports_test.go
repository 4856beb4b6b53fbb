package report

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/zedagent/internal/controller"
)

func checkMessage(t *testing.T, got proto.Message, text string) {
	t.Helper()
	want := got.ProtoReflect().New().Interface()
	if err := prototext.Unmarshal([]byte(text), want); err != nil || !proto.Equal(got, want) {
		t.Errorf("the message is\n%v\nand should be\n%v\n%v", got, want, err)
	}
}

func TestConfigsOfThePortsAreListedAsEVEDoes(t *testing.T) {
	for want, change := range map[string]func(*Node){
		"*zedagent":            func(*Node) {},
		"*zedagent lastresort": func(n *Node) { n.Config.Probe.LastResort = true },
		"zedagent *zedagent":   func(n *Node) { n.Status.Probe = &status.Probe{State: status.ProbeFallback, Fallback: 2} },
		"zedagent *bootstrap":  func(n *Node) { n.Status.Probe = &status.Probe{State: status.ProbeFallback, Fallback: 1} },
		"*zedagent zedagent":   func(n *Node) { n.Replaced = Fallback{Generation: 2, For: 3} },
		"zedagent *override":   func(n *Node) { n.Origin, n.Delivery.Refusal = Override, "too large" },
		"zedagent zedagent *lastresort": func(n *Node) {
			n.Status.Probe = &status.Probe{State: status.ProbeFallback, Fallback: 2, LastResort: true}
		},
	} {
		n := Node{Origin: Controller, Settings: controller.Settings{UUID: "uuid", Since: 2}, Status: status.Node{Probe: &status.Probe{State: status.ProbePassed, Generation: 3}}}
		change(&n)
		list := newBuilder(n).portConfigs()
		var keys []string
		for _, c := range list.GetStatus() {
			keys = append(keys, c.GetKey())
		}
		if keys[list.GetCurrentIndex()] = "*" + keys[list.GetCurrentIndex()]; strings.Join(keys, " ") != want {
			t.Errorf("the configs are %q, and should be %q", keys, want)
		}
	}
}

func TestAPortIsReportedAsItIsAndWithoutCredentials(t *testing.T) {
	b := newBuilder(Node{Status: status.Node{Ports: []status.Port{{
		Object: status.Object{ID: "wan"}, Interface: "eth0", Search: []string{"site.example", "example"},
		Addresses: []netip.Prefix{netip.MustParsePrefix("2001:db8::5/64"), netip.MustParsePrefix("192.0.2.5/24")},
		Health:    status.Health{State: status.Unhealthy, Reason: "the gateway is silent"},
	}}}})
	port := config.Port{Object: config.Object{ID: "wan", Name: "wan"}, DHCP: true, Management: true, Cost: 1, Proxy: &config.Proxy{HTTPS: "http://user:secret@proxy.example:3128"}}
	checkMessage(t, b.port(port, true), `ifname: "eth0" name: "wan" isMgmt: true cost: 1 dhcpType: 4 subnet: "192.0.2.0/24" IPAddrs: ["2001:db8::5", "192.0.2.5"]
		domainname: "site.example" dns: {DNSdomain: "site.example"} proxy: {proxies: {type: 1 server: "proxy.example" port: 3128}}
		err: {description: "the gateway is silent" timestamp: {} severity: SEVERITY_ERROR}`)
}

func TestABondHasItsModeAndMonitorsAndItsMembersLabels(t *testing.T) {
	port := status.Port{Object: status.Object{ID: "b", Name: "b"}, Bond: &status.Bond{Active: "eth0", Working: []string{"eth0", "eth1"}}}
	b := newBuilder(Node{
		Status: status.Node{Ports: []status.Port{port, {Object: status.Object{Name: "left"}, Interface: "eth0"}, {Object: status.Object{Name: "right"}, Interface: "eth1"}}},
		Bonds: map[string]Bond{"b": {
			kernel.BondSettings{Bond: config.Bond{Mode: config.ActiveBackup, ARP: config.ARPMonitor{Interval: time.Second, Targets: []netip.Addr{netip.MustParseAddr("192.0.2.1")}}}},
			map[string]netlink.BondSlave{"eth1": {MiiStatus: netlink.BondLinkDown, LinkFailureCount: 2}},
		}},
	})
	checkMessage(t, b.bondStatus(port), `mode: BOND_MODE_ACTIVE_BACKUP active_member: "left" mii_monitor: {}
		arp_monitor: {enabled: true polling_interval: 1000 ip_targets: "192.0.2.1"} members: [{logicallabel: "left" mii_up: true}, {logicallabel: "right"}]`)
	checkMessage(t, b.bondMetrics()[0], `logicallabel: "b" members: [{logicallabel: "left"}, {logicallabel: "right" link_failure_count: 2}]`)
}

func TestAnInterfaceHasEachAddressOnceAndIPv4First(t *testing.T) {
	v4, older, v6 := netip.MustParseAddr("10.0.0.9"), netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("fd00::1")
	if got := addressesOf(status.Interface{IP: v4, IP6: v6, Learnt: []netip.Addr{v6, older, v4}}); !slices.Equal(got, strings.Fields(fmt.Sprint(v4, " ", older, " ", v6))) {
		t.Errorf("the addresses are %q", got)
	}
}

// Each level claims those below it, and 16 is the attach config of cellular modems.
func TestTheAPICapabilityEndsBeforeCellular(t *testing.T) {
	if got := newBuilder(Node{}).device().GetDinfo().GetApiCapability(); got != 15 {
		t.Errorf("the device claims capability %d", got)
	}
}

package graph

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// picture has the texts of each box and line that Graphviz has drawn, by the box's ID or by "FROM->TO".
type picture map[string][]string

func render(t *testing.T, dot string) picture {
	t.Helper()
	var warnings bytes.Buffer
	command := exec.Command("dot", "-Tsvg")
	command.Stdin, command.Stderr = strings.NewReader(dot), &warnings
	svg, err := command.Output()
	if err != nil || warnings.Len() > 0 {
		t.Fatalf("dot, which make packages installs: %v: %s", err, &warnings)
	}
	var drawn struct {
		Groups []struct {
			Title string   `xml:"title"`
			Texts []string `xml:"text"`
		} `xml:"g>g"`
	}
	if err := xml.Unmarshal(svg, &drawn); err != nil {
		t.Fatal(err)
	}
	p := picture{}
	for _, group := range drawn.Groups {
		p[strings.NewReplacer(":e->", "->", ":w", "").Replace(group.Title)] = lists.Map(group.Texts, func(text string) string { return strings.TrimRight(text, " \u00a0") })
	}
	return p
}

var online = status.Condition{State: status.Online}

func object(name string) status.Object { return status.Object{ID: name, Name: name, Condition: online} }

func app(name, network, address string) status.App {
	ip, _ := netip.ParseAddr(address)
	return status.App{Object: object(name), Interfaces: []status.Interface{{Condition: online, NetworkID: network, IP: ip}}}
}

// shop is a node on its backup port, with something of each kind.
func shop(t *testing.T) (status.Node, config.Config) {
	document, err := config.Read("shop", strings.NewReader(`
version: 1
ports:
  - {name: pair, bond: {mode: active-backup, members: [eth0, eth1]}}
  - {name: wan, vlan: {parent: pair, id: 30}, dhcp: true, labels: [out]}
  - {name: lte, interface: wwan0, dhcp: true, cost: 10, labels: [out]}
  - {name: floor, interface: eth2}
networks:
  - {name: tills, port: out, subnet: 10.42.1.0/24}
  - {name: services, port: out, subnet: 10.42.2.0/24}
  - {name: cameras, type: switch, backend: ovs, port: floor, vlan: 40}
`))
	if err != nil {
		t.Fatal(err)
	}
	prefixes := func(text string) []netip.Prefix { return []netip.Prefix{netip.MustParsePrefix(text)} }
	heard := func(system, port, address string, vlan uint16) status.Neighbour {
		return status.Neighbour{System: system, Chassis: system, Port: port, VLAN: vlan, Management: []netip.Addr{netip.MustParseAddr(address)}}
	}
	core1, core2, access := heard("core-1", "Gi1/0/7", "192.0.2.251", 0), heard("core-2", "Gi1/0/7", "192.0.2.252", 0), heard("floor-switch", "port 12", "192.0.2.253", 20)
	now := status.Node{
		Generation: 42,
		Ports: []status.Port{
			{Object: object("floor"), Interface: "eth2", Neighbour: &access, Switches: []status.SwitchPort{{State: "forwarding"}}},
			{Object: object("lte"), Interface: "wwan0", Addresses: prefixes("203.0.113.5/24"), Gateway: netip.MustParseAddr("203.0.113.1")},
			{Object: object("pair"), Interface: "pair", Neighbour: &core1, Bond: &status.Bond{
				Active: "eth0", Working: []string{"eth0", "eth1"}, Neighbours: map[string]status.Neighbour{"eth0": core1, "eth1": core2},
			}},
			{
				Object: object("wan"), Interface: "wan", Neighbour: &core1, Addresses: prefixes("192.0.2.10/24"),
				Health: status.Health{State: status.Unhealthy, Reason: "gateway 192.0.2.1 does not answer"},
			},
		},
		Networks: []status.Network{
			{Object: object("cameras"), Backend: config.OVS, Port: "floor"},
			{Object: object("services"), Subnet: prefixes("10.42.2.0/24")[0], Port: "lte"},
			{Object: object("tills"), Subnet: prefixes("10.42.1.0/24")[0], Port: "lte"},
		},
		Devices: []status.Device{{Object: object("fec0"), Inventory: status.Inventory{Function: status.Function{PCI: "0000:51:00.0"}, Model: "ACC100", NumVFs: 2, TotalVFs: 16}}},
		Apps:    []status.App{app("broker", "services", "10.42.2.2"), app("db", "services", "10.42.2.3"), app("radio", "services", "10.42.2.4"), app("recorder", "cameras", "")},
	}
	now.Apps[0].Interfaces = append(now.Apps[0].Interfaces, app("", "tills", "10.42.1.2").Interfaces...)
	now.Apps[2].Devices = []status.Claim{{Condition: online, Device: "fec0", VF: 1}}
	now.Apps[3].Condition = status.Condition{State: status.Error, Reason: "its namespace /run/netns/recorder does not exist"}
	now.Apps[3].Interfaces[0].Condition = now.Apps[3].Condition
	for i := range 12 {
		now.Apps = append(now.Apps, app(fmt.Sprintf("till-%02d", i+1), "tills", ""))
	}
	return now, document.Config
}

func TestGraphvizDrawsEachObjectAndWhatJoinsThem(t *testing.T) {
	dot := DOT(shop(t))
	p := render(t, dot)
	for id, text := range map[string]string{
		"neighbour/core-2": "192.0.2.252", "neighbour/core-2->interface/eth1": "Gi1/0/7", "neighbour/floor-switch->port/floor": "VLAN 20",
		"interface/eth1->port/pair": "backup", "port/pair->port/wan": "", "port/wan": "VLAN 30 · online, unhealthy", "port/wan->network/tills": "",
		"network/cameras": "switch network on OVS · online", "network/tills->app/broker": "", "network/services->app/broker": "",
		"device/fec0->app/radio": "VF 1", "app/recorder": "app · error", "app/till-01": "till-12",
	} {
		if texts, drawn := p[id]; !drawn || text != "" && !slices.Contains(texts, text) {
			t.Errorf("%s lacks %q: %q", id, text, texts)
		}
	}
	if !strings.Contains(dot, `"port/wan" -> "network/tills" [style=dashed]`) || !strings.Contains(dot, `"port/lte" -> "network/tills" []`) {
		t.Errorf("the port in use does not stand out:\n%s", dot)
	}
	for range 10 {
		if DOT(shop(t)) != dot {
			t.Fatal("the same status gives another text")
		}
	}
	render(t, DOT(status.Node{}, config.Config{}))
}

func TestTextStaysTextInThePicture(t *testing.T) {
	for text, want := range map[string]string{
		`"]; x -> y [label="`: "", `<b>x</b>><img src="x"/>`: "", `\N \G \l \\ \`: "", `&amp; &#27; &x;`: "", "a\x1b\n\xff\x00\uffff": `a\x1b\n` + "\ufffd" + `\x00\uffff`,
	} {
		if want == "" {
			want = text
		}
		o := status.Object{ID: text, Name: text, Condition: status.Condition{State: status.Error, Reason: text}}
		p := render(t, DOT(status.Node{Ports: []status.Port{{Object: o, Neighbour: &status.Neighbour{System: text, Chassis: text, Port: text}}}}, config.Config{}))
		for id, texts := range p {
			if len(p) != 3 || !slices.Contains(texts, want) {
				t.Errorf("%q: %s has %q, among %d boxes and lines", text, id, texts, len(p))
			}
		}
	}
}

func TestManyAppsShareABoxAndAFailedAppStandsOut(t *testing.T) {
	now := status.Node{Networks: []status.Network{{Object: object("lan")}}}
	for i := range 2000 {
		now.Apps = append(now.Apps, app(fmt.Sprintf("app-%04d", i), "lan", ""))
	}
	now.Apps[7].State = status.Error
	p := render(t, DOT(now, config.Config{}))
	if group := p["app/app-0000"]; len(p) != 5 || len(p["app/app-0007"]) == 0 || !slices.Contains(group, "1999 apps") || !slices.Contains(group, "app-1999") {
		t.Errorf("%d boxes and lines; the group has %d texts", len(p), len(group))
	}
}

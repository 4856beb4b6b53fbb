package netavark

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

func decoded[T network | attachment](t *testing.T, fields string) T {
	t.Helper()
	request, err := readRequest[T](strings.NewReader("{" + fields + "}"))
	if err != nil {
		t.Fatal(err)
	}
	return request
}

func expectError(t *testing.T, input string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got %v, want %q", input, err, want)
	}
}

func TestABadCallGetsAnErrorInNetavarksFormat(t *testing.T) {
	for _, c := range []struct{ args, request, want string }{
		{"update", "", "expected info, create"},
		{"teardown", "", "expected info, create"},
		{"teardown /none", "", "read the request"},
		{"teardown /none", `{"container_id":`, "read the request"},
		{"teardown /none", `{"port_mappings":[{"host_port":65536}]}`, "host_port"},
		{"teardown /none", strings.Repeat("[", 100) + strings.Repeat("]", 100), "nesting is past the limit"},
		{"teardown /none", strings.Repeat(" ", int(maxRequestSize)) + "{}", "past the limit of 4 MiB"},
		{"teardown /none", `{"container_id":"../a"}`, `container_id: "../a"`},
		{"teardown /none", `{"container_id":"a","network_options":{"interface_name":"eth0:1"}}`, `interface_name "eth0:1"`},
	} {
		var out strings.Builder
		var answer map[string]string
		plugin := Plugin{Dirs: store.Dirs{Persist: t.TempDir(), Runtime: t.TempDir()}, In: strings.NewReader(c.request), Out: &out}
		succeeded := plugin.Run(t.Context(), strings.Fields(c.args))
		if err := json.Unmarshal([]byte(out.String()), &answer); succeeded || err != nil || len(answer) != 1 || !strings.Contains(answer["error"], c.want) {
			t.Errorf("%s with %.60q answers %s, want %q", c.args, c.request, out.String(), c.want)
		}
	}
}

func TestANetworksSettingsAreCarriedOutOrRefused(t *testing.T) {
	lan := config.Network{Type: config.Local, Subnet: netip.MustParsePrefix("10.1.0.0/24"), Gateway: netip.MustParseAddr("10.1.0.1")}
	for fields, want := range map[string]string{
		`"ipam_options":{"driver":"none"}`:                              "",
		`"subnets":[{"subnet":"10.1.0.0/24","gateway":"10.1.0.1"}]`:     "",
		`"subnets":[{"subnet":"10.1.0.0/25"}]`:                          "--subnet 10.1.0.0/25",
		`"subnets":[{"subnet":"10.1.0.0/24","gateway":"10.1.0.9"}]`:     "--gateway 10.1.0.9",
		`"subnets":[{"lease_range":{"start_ip":"10.1.0.17"}}]`:          "--ip-range",
		`"ipv6_enabled":true`:                                           "--ipv6",
		`"internal":true`:                                               "--internal",
		`"routes":[{"destination":"10.9.0.0/16","gateway":"10.1.0.9"}]`: "--route",
		`"network_dns_servers":["192.0.2.53"]`:                          "--dns",
		`"network_interface":"br0"`:                                     "--interface-name",
		`"ipam_options":{"driver":"host-local"}`:                        "--ipam-driver host-local",
		`"ipam_options":{"pool":"a"}`:                                   `unknown IPAM option "pool"`,
	} {
		n := decoded[network](t, `"options":{"network":"lan"},`+fields)
		_, err := n.readOptions(store.Dirs{})
		if err == nil {
			_, err = n.completed(lan, store.Dirs{})
		}
		expectError(t, fields, err, want)
	}
}

func TestAContainersBadSettingsAreRefused(t *testing.T) {
	for fields, want := range map[string]string{
		`"network_options":{"static_ips":["10.1.0.7","fd00::7","10.1.0.7"]}`:                     "", // A reload repeats the fixed addresses.
		`"network_options":{"static_ips":["10.1.0.7","10.1.0.8"]}`:                               "--ip: 10.1.0.8 is a second address",
		`"network_options":{"static_mac":"01:00:00:00:00:01"}`:                                   "--mac-address",
		`"network_options":{"options":{"mtu":"1400"}}`:                                           `unknown option "mtu"`,
		`"port_mappings":[{"host_port":65534,"container_port":80,"range":2}]`:                    "",
		`"port_mappings":[{"host_port":80,"container_port":65534,"range":3}]`:                    "ends past port 65535",
		`"port_mappings":[{"host_port":1,"container_port":1,"range":5000,"protocol":"tcp,udp"}]`: "",
		`"port_mappings":[{"host_port":1,"container_port":1,"range":5001,"protocol":"tcp,udp"}]`: "limit of 10000 published ports",
	} {
		a := decoded[attachment](t, fields)
		_, err := a.request(config.Interface{})
		if err == nil {
			_, err = singlePorts(a.PortMappings)
		}
		expectError(t, fields, err, want)
	}
}

func TestRangesAndListsOfProtocolsBecomeSinglePorts(t *testing.T) {
	ports, err := singlePorts([]portMapping{{"192.0.2.10", 8080, 80, 2, "tcp,udp"}, {"", 9, 7, 0, "sctp"}})
	const want = "[{8080 80 tcp 192.0.2.10} {8081 81 tcp 192.0.2.10} {8080 80 udp 192.0.2.10} {8081 81 udp 192.0.2.10} {9 7 sctp }]"
	if got := fmt.Sprint(ports); err != nil || got != want {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestAContainerKeepsItsNameOnASecondInterface(t *testing.T) {
	a := decoded[attachment](t, `"container_name":"db","network_options":{"interface_name":"eth1","aliases":["store"]}`)
	r, err := a.request(config.Interface{})
	if err != nil || r.Name != "db-eth1" || !slices.Equal(r.Aliases, []string{"store", "db"}) {
		t.Errorf("got %q with the aliases %q, %v", r.Name, r.Aliases, err)
	}
}

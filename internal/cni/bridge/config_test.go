package bridge

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/skel"

	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/store"
)

// readCall makes a call of a config's keys, those of its file of defaults, and CNI_ARGS.
func readCall(t *testing.T, keys, defaults, args string) *call.Call {
	t.Helper()
	path := filepath.Join(t.TempDir(), "ovs.conf")
	if err := os.WriteFile(path, []byte("{"+defaults+"}"), 0o600); err != nil {
		t.Fatal(err)
	}
	text := fmt.Appendf(nil, `{"configuration_path": %q, %s}`, path, keys)
	return call.Read(&skel.CmdArgs{StdinData: text, Args: args}, store.Dirs{Persist: "/p", Runtime: "/r"})
}

func TestConfigsMeanWhatTheyDoToOVSCNI(t *testing.T) {
	for _, c := range []struct{ keys, defaults, args, want string }{
		{keys: `"trunk": [{"minID": 2, "maxID": 3, "id": 7}, {"id": 0}, {"id": 3}]`, want: "{[trunk] [] [0 2 3 7]}"},
		{keys: `"trunk": [{}, {"id": 4}]`, want: "{[trunk] [] [4]}"},
		{keys: `"trunk": [{"minID": 0, "maxID": 3}, {"minID": 5}, {"maxID": 6}, {"id": 9}]`, want: "{[trunk] [] [9]}"},
		{keys: `"trunk": [{"minID": 4094, "maxID": 4095}], "vlan": 99999`, want: "{[trunk] [] [4094 4095]}"},
		{keys: `"trunk": [], "vlan": 0`, want: "{[access] [0] []}"},
		{keys: `"trunk": [{}]`, want: "refused: trunk: no entry"},
		{keys: `"trunk": [{"minID": 0, "maxID": 3}]`, want: "refused: trunk: no entry"},
		{keys: `"trunk": [{"id": 1}, {"minID": 3, "maxID": 0}]`, want: "refused: trunk: entry 2 has a maxID below"},
		{keys: `"trunk": [{"minID": 4096}, {"id": 1}]`, want: "refused: trunk: entry 1 is past"},
		{keys: `"vlan": 4096`, want: "refused: vlan 4096"},
		{keys: `"mtu": -1`, want: "mtu 0 "},
		{keys: `"mtu": 65536`, want: "refused: mtu 65536"},
		{keys: `"link_state_check_retries": -1, "link_state_check_interval": -1`, want: "timeout 3s "},
		{keys: `"link_state_check_retries": 100000, "link_state_check_interval": 99999999999`, want: "timeout 596h"},
		{keys: `"args": {"cni": {"mac": 5, "ovnPort": [1]}}`, want: `OVN "" `},
		{keys: `"args": {"cni": {"OVNPORT": "p"}}`, want: `OVN "p" `},
		{keys: `"args": {"cni": {"ovnPort": "p"}}`, args: "OvnPort=q;OvnPort=r", want: `OVN "r" `},
		{keys: `"MTU": 1400`, defaults: `"mtu": 1300`, want: "mtu 1400 "},
		{keys: `"vlan": 0`, defaults: `"vlan": 7`, want: "{[access] [7] []}"},
		{keys: `"args": {"cni": {"x": 1}}`, defaults: `"args": {"cni": {"ovnPort": "p"}}`, want: `OVN "p" `},
		{keys: `"ipam": {"subnet": "a"}`, defaults: `"ipam": {"type": "t", "ranges": "b"}`, want: `ipam {"subnet":"a","type":"t"}`},
		{keys: `"bridge": "b", "network": "lan", "acl": [{"action": "drop"}]`, want: "refused: acl: "},
	} {
		read := readCall(t, c.keys, c.defaults, c.args)
		s := readSettings(read)
		got := fmt.Sprintf("%v mtu %d timeout %v OVN %q ipam %s", s.vlans(), s.MTU, s.portTimeout, s.ovnPort, read.Keys["ipam"])
		if read.Invalid != nil {
			got = "refused: " + read.Invalid.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s with defaults {%s} gives %s, not %s", c.keys, c.defaults, got, c.want)
		}
	}
}

func TestAnExtraNetworkKeyLeavesAConfigToOVSCNI(t *testing.T) {
	for keys, want := range map[string]bool{
		`"type": "ovs"`:                                           true,
		`"network": "lan", "bridge": "br0"`:                       true,
		`"network": {"a": 1}, "Bridge": "br0"`:                    true,
		`"network": "lan", "type": "ovs", "deviceID": "0000:1:2"`: true,
		`"network": "lan", "type": "ovs"`:                         false,
		`"network": "lan", "type": "holdfast", "mtu": 1400`:       false,
		`"network": "lan", "bridge": ""`:                          false,
	} {
		if got := Handles(readCall(t, keys, "", "")); got != want {
			t.Errorf("%s is ovs-cni's: %v", keys, got)
		}
	}
}

func TestTheMACFollowsFromTheAddress(t *testing.T) {
	for address, want := range map[string]string{"10.9.0.2": "0a:58:0a:09:00:02", "fd00::5": "0a:58:67:cc:13:6b"} {
		if got := macFor(net.ParseIP(address)).String(); got != want {
			t.Errorf("%s gives %s, not %s", address, got, want)
		}
	}
}

func TestOnlyPortsThatCanBeNobodyElsesAreStale(t *testing.T) {
	for _, c := range []struct {
		ports, stale, certain, possible int
		want                            matchOutcome
	}{
		{0, 1, 0, 0, portsGone}, {2, 1, 2, 0, portsGone}, {1, 1, 1, 1, portsGone},
		{1, 1, 0, 0, portsStale}, {2, 3, 0, 0, portsStale},
		{2, 1, 1, 0, undecided}, {2, 1, 0, 0, undecided}, {1, 1, 0, 1, undecided},
	} {
		if got := eliminate(c.ports, c.stale, c.certain, c.possible); got != c.want {
			t.Errorf("%+v gives %d", c, got)
		}
	}
}

func TestSocketFileNamesADatabase(t *testing.T) {
	for socket, want := range map[string]string{
		"/run/db.sock":       "unix:/run/db.sock",
		"unix:/run/db.sock":  "unix:/run/db.sock",
		"/run/a:b/db.sock":   "unix:/run/a:b/db.sock",
		"tcp:127.0.0.1":      "tcp:127.0.0.1:6640",
		"tcp:127.0.0.1:6641": "tcp:127.0.0.1:6641",
		"ssl:127.0.0.1:6640": "ssl is not supported",
		"udp:127.0.0.1":      "is not a path",
	} {
		if got, err := databaseAt(socket); string(got) != want && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s gives %q and %v, not %s", socket, got, err, want)
		}
	}
}

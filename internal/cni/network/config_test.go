package network

import (
	"fmt"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/skel"

	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/store"
)

func TestTheConfigOverridesCNIArgs(t *testing.T) {
	const args = "MAC=02:00:00:00:00:01;IP=10.1.0.1,fd00::1"
	for keys, want := range map[string]string{
		`"args": {}`: "02:00:00:00:00:01 10.1.0.1 fd00::1",
		`"args": {"cni": {"mac": "02:00:00:00:00:02", "ips": ["10.1.0.2/24"]}}`:                                            "02:00:00:00:00:02 10.1.0.2 fd00::1",
		`"args": {"cni": {"mac": "02:00:00:00:00:02"}}, "runtimeConfig": {"mac": "02:00:00:00:00:03", "ips": ["fd00::3"]}`: "02:00:00:00:00:03 10.1.0.1 fd00::3",
	} {
		c := call.Read(&skel.CmdArgs{StdinData: []byte(`{"network": "lan", ` + keys + "}"), Args: args}, store.Dirs{Persist: "/p", Runtime: "/r"})
		request, err := Mode{c}.readRequest()
		i := request.Wanted
		if got := fmt.Sprint(i.MAC, i.IP, i.IP6); got != want || err != nil {
			t.Errorf("%s gives %s, not %s: %v", keys, got, want, err)
		}
	}
}

func TestConfigBecomesAnInterfaceOrIsRefused(t *testing.T) {
	mappings := func(list string) string { return `"runtimeConfig": {"portMappings": [` + list + `]}` }
	for keys, want := range map[string]string{
		`"vlan": 7`:                   "vlan 7, 0 rules",
		`"acl": [{"action": "drop"}]`: "vlan 0, 1 rules",
		mappings(`{"hostPort": 80, "containerPort": 8080, "hostIP": "0.0.0.0"}, {"hostPort": 80, "containerPort": 8080, "hostIP": "::"}`): "published [tcp 80>8080]",
		mappings(`{"hostPort": 53, "containerPort": 53, "protocol": "UDP"}, {"hostPort": 0, "containerPort": 1}`):                         "published [udp 53>53]",
		mappings(`{"hostPort": 1, "containerPort": 1, "protocol": "gopher"}`):                                                             "refused: portMappings: ",
		`"acl": [{"action": "shout"}]`:              "refused: config",
		`"runtimeConfig": {"ips": ["10.1.0.2/33"]}`: `refused: ips: "10.1.0.2/33" has no valid prefix length`,
		`"mtu": 1400`:                                        "refused: mtu: 1400 is for a config with bridge",
		`"runtimeConfig": {"ips": ["ten"]}`:                  `refused: ips: "ten" is not an IP address`,
		`"runtimeConfig": {"ips": ["10.1.0.2", "10.1.0.3"]}`: "refused: ips: 10.1.0.3 is a second address",
	} {
		c := call.Read(&skel.CmdArgs{StdinData: []byte(`{"network": "lan", ` + keys + "}")}, store.Dirs{Persist: "/p", Runtime: "/r"})
		request, err := Mode{c}.readRequest()
		i := request.Wanted
		var published []string
		for _, p := range i.Publish {
			published = append(published, fmt.Sprintf("%v %d>%d", p.Protocol, p.Port, p.To))
		}
		got := fmt.Sprintf("vlan %d, %d rules, published %v", i.VLAN, len(i.ACL), published)
		if err != nil {
			got = "refused: " + err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s gives %s, not %s", keys, got, want)
		}
	}
}

func TestOnlyAPodOfKubernetesIsNamedWithItsNamespace(t *testing.T) {
	long := strings.Repeat("p", 100)
	for args, want := range map[string]string{
		"K8S_POD_NAME=web;K8S_POD_NAMESPACE=shop":                  "web.shop",
		"K8S_POD_NAME=web;K8S_POD_NAMESPACE=web;K8S_POD_UID=7":     "web.web",
		"K8S_POD_NAME=web;K8S_POD_NAMESPACE=web":                   "web",
		"K8S_POD_NAME=web;K8S_POD_NAMESPACE=\x1b[2J":               "web",
		"K8S_POD_NAMESPACE=shop":                                   "c1",
		"K8S_POD_NAME=" + long + ";K8S_POD_NAMESPACE=" + long[:63]: long[:64] + "." + long[:63],
	} {
		c := call.Read(&skel.CmdArgs{StdinData: []byte(`{"network": "lan"}`), ContainerID: "c1", IfName: "eth0", Args: args}, store.Dirs{Persist: "/p", Runtime: "/r"})
		if request, err := (Mode{c}).readRequest(); request.AppName() != want || err != nil {
			t.Errorf("%q gives %q, not %q: %v", args, request.AppName(), want, err)
		}
	}
}

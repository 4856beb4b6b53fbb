package config_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// summary lists the running networks and interfaces, and then the objects with a problem.
func summary(v config.Verdict) string {
	var words []string
	for _, n := range v.Running.Networks {
		words = append(words, n.Name+"="+n.Subnet.String())
	}
	for _, a := range v.Running.Apps {
		for _, i := range a.Interfaces {
			words = append(words, fmt.Sprintf("%s@%s/%d", a.Name, i.Network, len(i.ACL)))
		}
	}
	for _, p := range v.Problems {
		words = append(words, "!"+p.Name)
	}
	return strings.Join(words, " ")
}

func TestNetworkOutlivesTroubleWithItsPort(t *testing.T) {
	const rest = ", apps: {name: x, interfaces: {network: a, publish: {port: 80}}}}"
	running := config.Accept(valid(t, "{version: 1, ports: {name: wan, dhcp: yes}, networks: {name: a, port: wan, subnet: 10.0.1.0/24}"+rest), config.Config{}).Running
	for text, want := range map[string]string{
		"ports: {id: wan, name: wan2, interface: wan, dhcp: yes}, networks: {name: a, port: wan2, subnet: 10.0.1.0/24, mtu: 5}": "a=10.0.1.0/24 x@a/0 !a !x",
		"ports: {id: wan, name: wan2, interface: wan, mtu: 5}, networks: {name: a, port: wan2, subnet: 10.0.1.0/24}":            "a=10.0.1.0/24 x@a/0 !wan2",
	} {
		next, _ := complaints("{version: 1, " + text + rest)
		if got := summary(config.Accept(next, running)); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestAcceptKeepsWhatItCan(t *testing.T) {
	const (
		a    = "{name: a, subnet: 10.0.1.0/24}"
		z    = "{name: z, subnet: 10.0.2.0/24}"
		both = "networks: [" + a + "," + z + "]"
		app  = ", apps: {name: x, interfaces: [{network: a, acl: {action: drop}}, {network: z}]}"
	)
	running := config.Accept(valid(t, "{version: 1,"+both+app+"}"), config.Config{}).Running
	for name, test := range map[string]struct{ next, want string }{
		"subnets swap": {
			"networks: [{name: a, subnet: 10.0.2.0/24}, {name: z, subnet: 10.0.1.0/24}]",
			"a=10.0.2.0/24 z=10.0.1.0/24",
		},
		"the unchanged one wins, and the loser runs as before": {
			"networks: [{name: a, subnet: 10.0.2.0/24}, " + z + "]",
			"a=10.0.1.0/24 z=10.0.2.0/24 !a",
		},
		"a changed one wins over a new one": {
			"networks: [{name: b, subnet: 10.0.2.0/24}, {name: z, subnet: 10.0.2.0/24, mtu: 1400}]",
			"z=10.0.2.0/24 !b",
		},
		"an unchanged network wins over a new port": {
			both + ", ports: {name: p, addresses: 10.0.1.9/24}",
			"a=10.0.1.0/24 z=10.0.2.0/24 !p",
		},
		"an unreadable one runs as before, with its apps": {
			"networks: [{name: a, subnet: nonsense}, " + z + "]" + app,
			"a=10.0.1.0/24 z=10.0.2.0/24 x@a/1 x@z/0 !a",
		},
		"unless a valid one needs its subnet": {
			"networks: [{name: a, subnet: nonsense}, {name: b, subnet: 10.0.1.0/24}]",
			"b=10.0.1.0/24 !a",
		},
		"a missing network holds up only its interface": {
			"networks: " + z + app,
			"z=10.0.2.0/24 x@/0 x@z/0 !x",
		},
		"a bad rule leaves the old rules in force": {
			both + ", apps: {name: x, interfaces: [{network: a, acl: [{action: allow}, {action: maybe}]}, {network: a}]}",
			"a=10.0.1.0/24 z=10.0.2.0/24 x@a/1 x@a/0 !x",
		},
	} {
		next, _ := complaints("{version: 1," + test.next + "}")
		verdict := config.Accept(next, running)
		if got := summary(verdict); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
		if again := config.Accept(next, verdict.Running); !reflect.DeepEqual(again.Running, verdict.Running) {
			t.Errorf("%s: a restart would change it to %s", name, summary(again))
		}
	}
}

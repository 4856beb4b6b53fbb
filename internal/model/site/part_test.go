package site

import (
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/status"
)

func TestAnAppIsTheSameUnlessAPortChangesWhatItIsGiven(t *testing.T) {
	appWith := func(wan status.Port) *App {
		return resolve(t, Input{Ports: map[string]status.Port{"wan": wan}}, "{name: lan, port: wan, subnet: 10.1.0.0/24}",
			"{name: web, interfaces: [{network: lan, mac: '02:00:00:00:00:01'}]}").App("web")
	}
	before := appWith(reported("eth0", 1500, "192.0.2.10/24", "192.0.2.1"))
	for change, test := range map[string]struct {
		wan  status.Port
		same bool
	}{
		"another address":                     {reported("eth0", 1500, "192.0.2.11/24", "192.0.2.1"), true},
		"no gateway, and so no default route": {reported("eth0", 1500, "192.0.2.10/24", ""), false},
	} {
		if same := appWith(test.wan).SameAs(before); same != test.same {
			t.Errorf("with %s, SameAs is %v", change, same)
		}
	}
}

package network

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	types100 "github.com/containernetworking/cni/pkg/types/100"
)

func TestAnIPAMResultBecomesRoutesOrIsRefused(t *testing.T) {
	for route, want := range map[string]string{
		`{"dst": "0.0.0.0/0"}`:                                       "[{0.0.0.0/0 10.1.0.1}]",
		`{"dst": "10.2.0.9/16", "gw": "10.1.0.7"}`:                   "[{10.2.0.0/16 10.1.0.7}]",
		`{"dst": "10.2.0.0/16", "scope": 253}`:                       "[{10.2.0.0/16 invalid IP}]",
		`{"dst": "fd02::/64"}`:                                       "[{fd02::/64 invalid IP}]",
		`{"dst": "10.2.0.0/16", "table": 7}`:                         "the route to 10.2.0.0/16 has mtu, advmss, priority or table",
		strings.Repeat(`{"dst": "::/0"},`, 1024) + `{"dst": "::/0"}`: "past the limit",
	} {
		var given types100.Result
		text := `{"ips": [{"address": "fd01::2/64"}, {"address": "10.1.0.2/24", "gateway": "10.1.0.1"}], "routes": [` + route + `]}`
		if err := json.Unmarshal([]byte(text), &given); err != nil {
			t.Fatal(err)
		}
		addressing, err := addressingOf(&given)
		if got := fmt.Sprint(addressing.Routes, err); !strings.Contains(got, want) {
			t.Errorf("%.60s gives %.200s, not %s", route, got, want)
		}
	}
}

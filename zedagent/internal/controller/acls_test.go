package controller

import (
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

func TestEachRuleAndPortMapKeepsTheIDOfItsEntry(t *testing.T) {
	document, err := config.Read("eve.json", strings.NewReader(`{
	"deviceIoList": [{"ptype": 1, "phylabel": "eth0"}], "networks": [{"id": "dhcp", "ip": {"dhcp": "Client"}}],
	"systemAdapterList": [{"name": "eth0", "uplink": true, "networkUUID": "dhcp"}],
	"networkInstances": [
		{"uuidandversion": {"uuid": "local"}, "activate": true, "instType": "ZnetInstLocal", "port": {"name": "eth0"}, "ipType": "IPV4", "ip": {"subnet": "10.1.0.0/24"}},
		{"uuidandversion": {"uuid": "switch"}, "activate": true, "instType": "ZnetInstSwitch", "disableFlowlog": true}],
	"apps": [
		{"uuidandversion": {"uuid": "unlogged"}, "activate": true, "interfaces": [{"networkId": "switch"}]},
		{"uuidandversion": {"uuid": "web"}, "activate": true, "interfaces": [
			{"name": "bad", "networkId": "local", "acls": [{"id": 30, "matches": [{"type": "colour", "value": "red"}]}]},
			{"name": "lan", "networkId": "switch", "acls": [{"id": 20}]},
			{"networkId": "local", "acls": [
				{"id": 11, "matches": [{"type": "host", "value": ""}]},
				{"id": 12, "matches": [{"type": "protocol", "value": "tcp"}, {"type": "lport", "value": "8000:8001"}], "actions": [{"portmap": true, "appPort": 80}]},
				{"id": 13, "dir": "EGRESS"},
				{"id": 14, "actions": [{"drop": true}]}]}]}]}`))
	if err != nil {
		t.Fatal(err)
	}
	const want = "map[web:[{eth0 [13 12 12 14] 0 [{12 tcp 8000 8001 80 invalid Prefix}] false} {lan [0 0 0 20] 3 [] false} {bad [] 0 [] true}]]"
	if got := fmt.Sprint(aclsOf(document)); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

package config_test

import "testing"

func TestAnEVEListThatAnAliasRepeatsIsReadEachTime(t *testing.T) {
	c := valid(t, `
networkInstances:
- {uuidandversion: {uuid: n}, displayname: n, activate: true, instType: 2, ipType: 1, ip: {subnet: 10.1.0.0/24}}
apps:
- &first
  uuidandversion: {uuid: a}
  displayname: a
  interfaces: &links [&link {name: eth0, networkId: n, acls: &rules [{id: 1, matches: [{type: ip, value: 10.0.0.0/8}]}]}]
- {<<: *first, uuidandversion: {uuid: b}, displayname: b}
- {uuidandversion: {uuid: c}, displayname: c, interfaces: *links}
- {uuidandversion: {uuid: d}, displayname: d, interfaces: [*link]}
- {uuidandversion: {uuid: e}, displayname: e, interfaces: [{name: eth0, networkId: n, acls: *rules}]}
`)
	if len(c.Apps) != 5 {
		t.Fatalf("%d apps", len(c.Apps))
	}
	for _, app := range c.Apps {
		if len(app.Interfaces) != 1 || len(app.Interfaces[0].ACL) != 1 || app.Interfaces[0].ACL[0] != c.Apps[0].Interfaces[0].ACL[0] {
			t.Errorf("app %s has %+v", app.Name, app.Interfaces)
		}
	}
}

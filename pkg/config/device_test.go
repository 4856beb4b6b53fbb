package config_test

import (
	"reflect"
	"strings"
	"testing"
)

const cards = `version: 1
devices:
- {name: fec, pci: "4c:00.0", driver: vfio-pci, vfs: 2, vf_driver: vfio-pci, pf_bb_config: /etc/acc100.cfg}
- {name: nic, pci: "3b:00.0", vfs: 4, mode: switchdev, vf: [{index: 1, mac: "02:00:00:00:01:00", vlan: 0, trust: false, spoofchk: true}]}
`

func TestErrorsOfDevicesNameTheCure(t *testing.T) {
	const third, app = cards + "- {name: x, pci: '5e:00.0', ", cards + "apps:\n- {name: a, "
	for _, test := range [][2]string{
		{cards + "- {name: x, pci: '0000:4C:00.0'}", `f:5: device "x": 0000:4c:00.0 is also device "fec" (line 3)`},
		{cards + "- {name: x}", `it needs pci`},
		{cards + "- {name: x, pci: '4c:00.0/../..'}", `f:5: device "x": pci`},
		{third + "driver: ../../module}", `is not the name of a driver`},
		{third + "vfs: 1, vf_driver: '--all'}", `is not the name of a driver`},
		{third + "vf_driver: vfio-pci}", `vf_driver needs vfs: 1 or more`},
		{third + "driver: none, vfs: 1}", `only a driver makes VFs`},
		{third + "driver: vfio-pci, vfs: 1, vf_driver: igb_uio}", `cannot be on igb_uio; use vf_driver: vfio-pci`},
		{third + "driver: igb_uio, pf_bb_config: acc100.cfg}", `is not the absolute path`},
		{third + "pf_bb_config: /acc100.cfg}", `pf_bb_config needs driver`},
		{third + "vfs: 2, vf: [{index: 2}]}", `VF 2 needs vfs: 3 or more`},
		{third + "vfs: 2, vf: [{index: 1}, {index: 1}]}", `has the index or the mac of an earlier one`},
		{third + "driver: igb_uio, mode: legacy}", `is set through a NIC's own driver`},
		{cards + "ports: [{name: wan, pci: '4c:00.0'}]", `with driver vfio-pci, port "wan" would lose its interface (line 5)`},
		{app + "devices: [{device: fec, vf: 2}]}", `VF 2 needs vfs: 3 or more on device "fec"`},
		{app + "devices: [{device: fec}]}", `key "vf" is missing`},
		{app + "devices: [{device: fek, vf: 0}]}", `"fek" is missing from the config; did you mean "fec"?`},
		{app + "devices: [{device: fec, vf: 0, vlan: 5}]}", `mac and vlan are set through a NIC's own driver`},
		{app + "devices: [{device: nic, vf: 0, mac: '02:00:00:00:01:00'}]}", `another VF of device "nic" has mac`},
		{app + "devices: [{device: nic, vf: 0, mac: '02:00:00:00:00:07'}]}\n- {name: b, devices: [{device: nic, vf: 2, mac: '02:00:00:00:00:07'}]}", `is also given to app "a"`},
		{app + "devices: [{device: nic, vf: 0}]}\n- {name: b, devices: [{device: nic, vf: 0}]}", `f:7: app "b": VF 0 of device "nic" is also claimed by app "a" (line 6)`},
	} {
		if _, got := complaints(test[0]); !strings.Contains(got, test[1]) || strings.Contains(got, "\n") {
			t.Errorf("%s\n got %s\nwant %s", test[0], got, test[1])
		}
	}
}

func TestEveryKeyOfDevicesIsWrittenBack(t *testing.T) {
	want := valid(t, cards+`- {name: bare, pci: "5e:00.0", driver: none, vfs: 0}
apps: [{name: a, devices: [{device: nic, vf: 0, mac: "02:00:00:00:01:01", vlan: 7}, {device: fec, vf: 1}]}]`)
	if got := valid(t, written(t, want)); !reflect.DeepEqual(got, want) {
		t.Errorf("read back\n%+v\nwant\n%+v", got, want)
	}
}

func TestEVEFunctionsBecomeDevices(t *testing.T) {
	want := valid(t, `version: 1
ports: [{name: eth0, management: true, dhcp: true}]
apps:
- {name: du, id: 33333333-0000-4000-8000-000000000001, devices: [{device: eth1, vf: 0}, {device: fec0, vf: 0}]}
- {name: upf, id: 33333333-0000-4000-8000-000000000002, devices: [{device: eth1, vf: 2, mac: "02:00:00:00:01:02", vlan: 300}]}
devices:
- {name: eth1, pci: "3b:00.0", vfs: 4, vf: [{index: 0, mac: "02:00:00:00:01:00", vlan: 100}, {index: 1, mac: "02:00:00:00:01:01", vlan: 200}]}
- {name: fec0, pci: "8a:00.0", driver: vfio-pci, vfs: 2, vf_driver: vfio-pci}`)
	for _, name := range []string{"sriov.pb", "sriov.json"} {
		if got := valid(t, fileText(t, samples+"devices/"+name)); !reflect.DeepEqual(got, want) {
			t.Errorf("%s gives\n%+v\nwant\n%+v", name, got, want)
		}
	}
}

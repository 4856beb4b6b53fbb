package config_test

import (
	"fmt"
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
		{third + "driver: igb_uio, vfs: 1, vf: [{index: 0, qos: 1}]}", `is set through a NIC's own driver`},
		{third + "driver: igb_uio, pf_bb_config: /a, pf_bb_config_text: '[MODE]'}", `remove one of them`},
		{third + "pf_bb_config_text: '[MODE]'}", `pf_bb_config_text needs driver`},
		{third + `driver: igb_uio, pf_bb_config_text: "a\e[2J"}`, `has a control character`},
		{third + "driver: igb_uio, pf_bb_config: /a, pf_bb_fft_table: t.bin}", `pf_bb_fft_table "t.bin" is not the absolute path`},
		{third + "driver: igb_uio, pf_bb_fft_table: /t.bin}", `needs pf_bb_config or pf_bb_config_text`},
		{third + "driver: igb_uio, pf_bb_config: /a, token_file: /t}", `token_file needs driver: vfio-pci`},
		{third + "driver: vfio-pci, vfs: 1, vf: [{index: 0, driver: igb_uio}]}", `VF 0: the VFs of a PF on vfio-pci cannot be on igb_uio`},
		{third + "vfs: 1, vf: [{index: 0, driver: pci-pf-stub}]}", `is for a PF`},
		{third + "resource: example.com/fec}", `resource needs vfs: 1 or more`},
		{third + "vfs: 1, resource: fec}", `"fec" is not the name of a Kubernetes resource`},
		{third + "vfs: 1, resource: Example.com/fec}", `is not the name of a Kubernetes resource`},
		{third + "vfs: 1, resource: example.com/" + strings.Repeat("f", 64) + "}", `is not the name of a Kubernetes resource`},
		{third + "vfs: 1, resource: node.kubernetes.io/fec}", `is reserved for Kubernetes`},
		{third + "vfs: 1, resource: requests.example.com/fec}", `is reserved for Kubernetes`},
		{third + "vfs: 1, vf: [{index: 0, qos: 8}]}", `is not a priority from 0 to 7`},
		{third + "vfs: 1, vf: [{index: 0, link_state: up}]}", `is not auto or enable or disable`},
		{third + "vfs: 1, vf: [{index: 0, max_tx_rate: 1500kbit}]}", `in whole Mbit`},
		{third + "vfs: 1, vf: [{index: 0, min_tx_rate: 2Gbit, max_tx_rate: 1Gbit}]}", `min_tx_rate 2Gbit is above max_tx_rate 1Gbit`},
		{third + "vfs: 1, vf: [{index: 0, driver: none}]}\napps: [{name: a, devices: [{device: x, vf: 0}]}]", `VF 0 of device "x" has no driver`},
		{third + "vfs: 2, vf: [{index: 0, driver: vfio-pci}]}\napps: [{name: a, attach: tap, devices: [{device: x, vf: 1}]}]", `or that driver for VF 1`},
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
- name: vrb
  pci: "f7:00.0"
  driver: vfio-pci
  vfs: 1
  vf: [{index: 0, driver: vfio-pci}]
  pf_bb_config_text: "[MODE]\r\n  pf_mode_en = 0 \n\n; a: b\n"
  pf_bb_fft_table: /opt/a b.bin
  token_file: /persist/keys/vf-token
  resource: intel.com/intel_fec_vrb2
- name: shaped
  pci: "3c:00.0"
  vfs: 2
  vf: [{index: 0, qos: 0, min_tx_rate: 10Mbit, max_tx_rate: 2.5Gbit, link_state: auto, mtu: 9000}, {index: 1, driver: mlx5_vfio_pci}]
apps: [{name: vm, attach: tap, devices: [{device: shaped, vf: 1}]}, {name: a, devices: [{device: nic, vf: 0, mac: "02:00:00:00:01:01", vlan: 7}, {device: fec, vf: 1}]}]`)
	if got := valid(t, writeMapping(t, want)); !reflect.DeepEqual(got, want) {
		t.Errorf("read back\n%+v\nwant\n%+v", got, want)
	}
}

func TestATokenInPlaceOfItsFileIsNeitherKeptNorQuoted(t *testing.T) {
	const token = "00112233-4455-6677-8899-aabbccddeeff"
	c, got := complaints("version: 1\ndevices: [{name: x, pci: '5e:00.0', driver: vfio-pci, pf_bb_config: /a, token_file: " + token + "}]")
	if !strings.Contains(got, "never the token itself") || strings.Contains(got+fmt.Sprintf("%+v", c), token) {
		t.Errorf("%+v: %s", c, got)
	}
}

func TestEVECarriesTheKeysOfAnAccelerator(t *testing.T) {
	want := valid(t, `version: 1
devices: [{name: fec0, pci: "f7:00.0", driver: vfio-pci, pf_bb_config_text: "[MODE]\npf_mode_en = 0", pf_bb_fft_table: /t.bin, token_file: /token,
  vfs: 1, resource: example.com/fec}]`)
	got := valid(t, `{"id": {"uuid": "33333333-0000-4000-8000-000000000001"}, "deviceIoList": [{"phylabel": "fec0", "phyaddrs": {"PciLong": "0000:f7:00.0"},
"cbattr": {"ext.class": "fec", "ext.pf-driver": "vfio-pci", "ext.pf-bb-config-text": "[MODE]\npf_mode_en = 0\n", "ext.pf-bb-fft-table": "/t.bin", "ext.token-file": "/token",
"ext.vf-count": "1", "ext.resource": "example.com/fec"}}]}`)
	if !reflect.DeepEqual(got.Devices, want.Devices) {
		t.Errorf("got\n%+v\nwant\n%+v", got.Devices, want.Devices)
	}
}

func TestEVEFunctionsBecomeDevices(t *testing.T) {
	want := valid(t, `version: 1
ports: [{name: eth0, management: true, dhcp: true, dhcp6: true, slaac: true, wait_for: any, dhcp_options: {vendor_class: LFEDGE-EVE}}]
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

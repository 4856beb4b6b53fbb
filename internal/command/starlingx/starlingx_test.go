package starlingx_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/command/starlingx"
)

const card = `{'name': u'fec', 'pciaddr': u'0000:4c:00.0', 'sriov_totalvfs': u'16\n', `

func convert(text string) string {
	c, err := starlingx.Convert("f", []byte(text))
	if err != nil {
		return err.Error()
	}
	var devices []string
	for _, d := range c.Devices {
		count, _ := json.Marshal(d.VFs)
		devices = append(devices, fmt.Sprintf("%s %q %s %q", d.Name, d.Driver, count, d.VFDriver))
	}
	return strings.Join(devices, "; ")
}

func TestWhatWasExpectedGoesBeforeWhatWasObserved(t *testing.T) {
	for _, test := range [][2]string{
		{card + `'driver': u'igb_uio', 'sriov_numvfs': u'0\n', 'sriov_vf_driver': u'vfio', 'extra_info': u"{'expected_numvfs': 1}"}`, `fec "igb_uio" 1 "vfio-pci"`},
		{
			card + `'driver': None, 'sriov_numvfs': 0, 'sriov_vf_driver': None,
			'extra_info': "{'expected_numvfs': 2, 'expected_driver': u'igb_uio', 'expected_vf_driver': u'igb_uio'}"}`, `fec "igb_uio" 2 "igb_uio"`,
		},
		{card + `'driver': u'igb_uio', 'sriov_numvfs': 2L, 'sriov_vf_driver': u'igb_uio', 'extra_info': None}`, `fec "igb_uio" 2 "igb_uio"`},
		{card + `'driver': u'igb_uio', 'sriov_vf_driver': u'vfio', 'extra_info': "{'expected_numvfs': 1, 'expected_vf_driver': None}"}`, `fec "igb_uio" 1 "none"`},
		{card + `'driver': u'igb_uio', 'extra_info': "{'expected_numvfs': 0, 'expected_driver': None, 'expected_vf_driver': None}"}`, `fec "none" 0 ""`},
		{card + `'created_at': datetime.datetime(2021, 1, 2, tzinfo=<iso8601.Utc>), 'driver': 'igb_uio',}`, `fec "igb_uio" null ""`},
		{card + `'driver': 'igb_uio', 'extra_info': ("{'expected_numvfs': 1, "
  "'expected_vf_driver': 'vfio'}")}`, `fec "igb_uio" 1 "vfio-pci"`},
		{`{"pci_devices": [{"pciaddr": "0000:00:02.0", "sriov_totalvfs": null, "driver": "vga"}, ` + card + `}]}`, `fec "" null ""`},
		{`[{"pciaddr": "0000:4c:00.0", "extra_info": null}, {"pciaddr": "0000:5e:00.0"}]`, `pci_0000_4c_00_0 "" null ""; pci_0000_5e_00_0 "" null ""`},
	} {
		if got := convert(test[0]); got != test[1] || !starlingx.IsRecords([]byte(test[0])) {
			t.Errorf("%s\n got %s\nwant %s", test[0], got, test[1])
		}
	}
}

func TestARecordThatSaysTooLittleIsRefused(t *testing.T) {
	for _, test := range [][2]string{
		{card + `'driver': u'igb_uio', 'sriov_vf_driver': None, 'extra_info': u"{'expected_numvfs': 1}"}`, `f:1: device "fec": VFs are expected, but the VF driver is missing`},
		{card + `'driver': None, 'sriov_vf_driver': 'vfio', 'sriov_numvfs': 1}`, `the PF driver is missing`},
		{card + `'driver': 'igb_uio', 'sriov_vf_driver': 'vfio', 'sriov_numvfs': 17}`, `17 VFs are expected, and sriov_totalvfs is 16`},
		{card + `'driver': '../x'}`, `is not the name of a driver`},
		{card + `'extra_info': "{'expected_numvfs': 1"}`, `extra_info is not a whole dict`},
		{card + "\n'driver': u'igb", `f:2: not a whole record`},
		{card + "}\n" + card + "}", `f:`},
		{card + `'driver': 'igb_uio', 'sriov_vf_driver': 'None', 'sriov_numvfs': 1}`, `the VF driver is missing`},
		{"+---+---+\n| sriov_numvfs | 1 |", `it is a table`},
		{`{'sriov_numvfs': 0}`, `the record has no pciaddr`},
		{strings.Repeat("[", 1000), `nesting is past the limit`},
	} {
		if got := convert(test[0]); !strings.Contains(got, test[1]) {
			t.Errorf("%.200s\n got %s\nwant %s", test[0], got, test[1])
		}
	}
}

package devicemgr

import (
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

func TestSettingsFollowTheConfigAndReturnToThoseOfANewVF(t *testing.T) {
	fresh := status.VF{SpoofCheck: true}
	shaped := status.VF{VLAN: 100, QoS: 5, Trust: true, MinTxRate: config.Mbit, MaxTxRate: 9 * config.Mbit, LinkState: config.LinkDisable}
	for _, test := range []struct {
		name       string
		have, next status.VF
		want       config.VF
		done       vfRecord
		changing   settings
	}{
		{
			name: "all are named", have: fresh, next: shaped, changing: allSettings &^ macSetting,
			want: config.VF{VLAN: new(uint16(100)), QoS: new(uint8(5)), Trust: new(true), SpoofCheck: new(false), MinTxRate: config.Mbit, MaxTxRate: 9 * config.Mbit, LinkState: config.LinkDisable},
		},
		{name: "all are removed", have: shaped, next: fresh, done: vfRecord{Set: allSettings}, changing: allSettings &^ macSetting},
		{name: "another program's are left", have: shaped, next: shaped},
		{name: "a priority keeps another program's VLAN", have: status.VF{VLAN: 7}, want: config.VF{QoS: new(uint8(3))}, next: status.VF{VLAN: 7, QoS: 3}, changing: qosSetting},
		{name: "auto undoes another program's link state", have: status.VF{LinkState: config.LinkEnable}, want: config.VF{LinkState: config.LinkAuto}, changing: linkStateSetting},
		{name: "auto asks nothing of a driver without link states", want: config.VF{LinkState: config.LinkAuto}},
		{name: "one that the driver refused is not undone", have: fresh, next: fresh, done: vfRecord{Set: linkStateSetting}},
		{name: "spoofchk returns to the driver's own default", have: fresh, done: vfRecord{Set: spoofCheckSetting, SpoofCheckWasOff: true}, changing: spoofCheckSetting},
	} {
		if got := planSettings(test.have, test.want, test.done); got.next != test.next || got.changing != test.changing {
			t.Errorf("%s: it changes %q, to %+v", test.name, got.changing, got.next)
		}
	}
}

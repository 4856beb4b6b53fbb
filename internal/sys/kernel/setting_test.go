package kernel

import (
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

func TestASettingThatHasGoneWithItsLinkIsNoDrift(t *testing.T) {
	var witness reconcile.Witness[Setting] = &SettingDriver{}
	want := &Setting{Link: "eth0", Key: "forwarding", Value: "1"}
	if !witness.SideEffect(reconcile.Change[Setting]{Want: want}) {
		t.Error("a missing setting counts as changed by another program")
	}
	if witness.SideEffect(reconcile.Change[Setting]{Have: &Setting{Link: "eth0", Key: "forwarding", Value: "0"}, Want: want}) {
		t.Error("a setting with another value does not count as changed by another program")
	}
}

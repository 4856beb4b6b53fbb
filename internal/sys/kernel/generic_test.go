package kernel_test

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

func TestGenericFamilyIsFoundByItsName(t *testing.T) {
	if id, err := kernel.GenericFamily("nlctrl"); err != nil || id != unix.GENL_ID_CTRL {
		t.Errorf("nlctrl is %d, %v", id, err)
	}
	if id, err := kernel.GenericFamily("no-such-family"); !errors.Is(err, unix.ENOENT) {
		t.Errorf("a family that does not exist is %d, %v", id, err)
	}
}

func TestAbsentCardHasNoSwitchMode(t *testing.T) {
	const absent = "ffff:ff:1f.7"
	_, want := kernel.GenericFamily(unix.DEVLINK_GENL_NAME)
	if want == nil {
		want = unix.ENODEV
	}
	if _, err := kernel.Switchdev(absent); !errors.Is(err, want) {
		t.Errorf("reading gives %v, want %v", err, want)
	}
	if err := kernel.SetSwitchdev(absent, true); !errors.Is(err, want) {
		t.Errorf("setting gives %v, want %v", err, want)
	}
}

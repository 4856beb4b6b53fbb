package kernel

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/oplog"
)

func askDevlink(command uint8, pci string, attrs ...Attr) ([]byte, error) {
	family, err := GenericFamily(unix.DEVLINK_GENL_NAME)
	if err != nil {
		return nil, err
	}
	device := []Attr{Text(unix.DEVLINK_ATTR_BUS_NAME, "pci"), Text(unix.DEVLINK_ATTR_DEV_NAME, pci)}
	return askGeneric(family, genericHeader{command, unix.DEVLINK_GENL_VERSION}, append(device, attrs...)...)
}

// Switchdev reports whether a card's embedded switch is in switchdev mode. It fails for a card that devlink does not know.
func Switchdev(pci string) (bool, error) {
	if _, err := askDevlink(unix.DEVLINK_CMD_GET, pci); err != nil {
		return false, err
	}
	// Some drivers say nothing of their switch until they have VFs.
	answer, _ := askDevlink(unix.DEVLINK_CMD_ESWITCH_GET, pci)
	return numberOf(Attribute(answer, unix.DEVLINK_ATTR_ESWITCH_MODE)) != unix.DEVLINK_ESWITCH_MODE_LEGACY, nil
}

// SetSwitchdev puts a card's embedded switch in switchdev mode, or in legacy mode if on is false.
func SetSwitchdev(pci string, on bool) error {
	mode := uint16(unix.DEVLINK_ESWITCH_MODE_LEGACY)
	if on {
		mode = unix.DEVLINK_ESWITCH_MODE_SWITCHDEV
	}
	_, err := askDevlink(unix.DEVLINK_CMD_ESWITCH_SET, pci, Uint16(unix.DEVLINK_ATTR_ESWITCH_MODE, mode))
	oplog.Record(err, func() string { return fmt.Sprintf("set switchdev mode of %s to %t", pci, on) })
	return err
}

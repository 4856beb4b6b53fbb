package config

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// driverName cannot leave a directory of sysfs, or be taken for an option.
var driverName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_-]*$`)

func isDriverName(text string) bool { return len(text) <= 64 && driverName.MatchString(text) }

// parseDriver takes a module's name for its driver's, where those differ.
func parseDriver(text string) (string, error) {
	if !isDriverName(text) {
		return "", fmt.Errorf("%.80q is not the name of a driver, like vfio-pci", text)
	}
	known := map[string]string{"none": NoDriver, "vfio": VFIO, "vfio_pci": VFIO, "igb_uio": UIO, "pci_pf_stub": PFStub}
	return cmp.Or(known[strings.ReplaceAll(strings.ToLower(text), "-", "_")], text), nil
}

// parseQueueConfig drops carriage returns, which pf_bb_config would take for part of a line.
func parseQueueConfig(text string) (string, error) {
	return strings.ReplaceAll(text, "\r\n", "\n"), nil
}

// parseTokenFile neither keeps nor quotes what is no path, as that may be the token itself.
func parseTokenFile(text string) (string, error) {
	if !isNodePath(text) {
		return "", errTokenFile
	}
	return text, nil
}

func parseQoS(text string) (uint8, error) {
	priority, err := parseNumber[uint8](0)(text)
	if err != nil || priority > maxQoS {
		return 0, fmt.Errorf("%.80q is not a priority from 0 to %d", text, maxQoS)
	}
	return priority, nil
}

// optional turns a parser into one for a value that may be absent, and whose zero means something.
func optional[T any](parse func(string) (T, error)) func(string) (*T, error) {
	return func(text string) (*T, error) {
		value, err := parse(text)
		return &value, err
	}
}

func sortVFs(vfs []VF) {
	slices.SortStableFunc(vfs, func(a, b VF) int { return cmp.Compare(a.Index, b.Index) })
}

package config

import (
	"net/netip"
	"strings"
	"testing"
)

func TestAnObjectWithLittleTextCanBeTooLargeToStore(t *testing.T) {
	for name, i := range map[string]Interface{
		"many numbers": {Publish: make([]Publish, 40_000)},
		"escapes":      {Name: strings.Repeat("<", 200_000)},
		"a long zone":  {IP6: netip.MustParseAddr("fe80::1").WithZone(strings.Repeat("z", 1<<20))},
	} {
		err := CheckLimits("backup", Config{Apps: []App{{Interfaces: []Interface{i}}}})
		if err == nil || !strings.Contains(err.Error(), "bytes in one object") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

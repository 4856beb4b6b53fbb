package config

import (
	"strings"
	"testing"
)

func TestBitratesAreReadAndWrittenAsTCDoes(t *testing.T) {
	for _, test := range []struct {
		text    string
		bits    Bitrate
		written string
	}{
		{"1Gbit", 1e9, "1Gbit"}, {"2.5gbit", 25e8, "2500Mbit"}, {"20 Mbit", 2e7, "20Mbit"}, {"010Kbit", 1e4, "10kbit"},
		{"1001bit", 1001, "1001bit"}, {"0.001kbit", 1, "1bit"}, {"2000Tbit", 2e15, "2000Tbit"},
	} {
		got, err := parseBitrate(test.text)
		if again, _ := parseBitrate(got.String()); err != nil || got != test.bits || got.String() != test.written || again != got {
			t.Errorf("%s is %d, written %s: %v", test.text, got, got, err)
		}
	}
	for text, want := range map[string]string{
		"100": "like 500kbit", "10Mbps": "like 500kbit", "-1Mbit": "like 500kbit", "1e9bit": "like 500kbit", "Gbit": "like 500kbit",
		"0": "leave the key out", "0Mbit": "leave the key out", "1.5bit": "not a whole number", "99999999999Tbit": "too large",
	} {
		if _, err := parseBitrate(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", text, err, want)
		}
	}
}

package config

import (
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strings"
)

// Bitrate is a rate in bits a second. It is written as tc writes it, like 500kbit or 2.5Gbit.
type Bitrate uint64

// Mbit is the unit in which a NIC takes the rates of its VFs.
const Mbit Bitrate = 1_000_000

// bitrateUnits rise by a factor of 1,000.
var bitrateUnits = []string{"bit", "kbit", "Mbit", "Gbit", "Tbit"}

var bitrateText = regexp.MustCompile(`^(\d{1,20}(?:\.\d{1,12})?) ?([a-zA-Z]+)$`)

// String uses the largest unit that leaves a whole number.
func (b Bitrate) String() string {
	unit := 0
	for ; b != 0 && b%1000 == 0 && unit < len(bitrateUnits)-1; unit++ {
		b /= 1000
	}
	return fmt.Sprintf("%d%s", uint64(b), bitrateUnits[unit])
}

// MarshalText implements [encoding.TextMarshaler].
func (b Bitrate) MarshalText() ([]byte, error) { return []byte(b.String()), nil }

// UnmarshalText needs a unit. It refuses "Mbps", which means bytes to tc and bits to most people.
func (b *Bitrate) UnmarshalText(text []byte) error {
	parts, unit := bitrateText.FindStringSubmatch(string(text)), -1
	if parts != nil {
		unit = slices.IndexFunc(bitrateUnits, func(name string) bool { return strings.EqualFold(name, parts[2]) })
	}
	if unit < 0 {
		return fmt.Errorf("%.80q is not a rate in bits a second, like 500kbit, 20Mbit or 2.5Gbit", text)
	}
	bits, _ := new(big.Rat).SetString(fmt.Sprintf("%se%d", parts[1], 3*unit))
	switch {
	case !bits.IsInt():
		return fmt.Errorf("%q is not a whole number of bits a second", text)
	case !bits.Num().IsUint64():
		return fmt.Errorf("%q is too large for a rate", text)
	}
	*b = Bitrate(bits.Num().Uint64())
	return nil
}

// parseBitrate refuses zero, which could mean either no traffic or no limit.
func parseBitrate(text string) (Bitrate, error) {
	rate, err := parseAs[Bitrate](text)
	if text == "0" || err == nil && rate == 0 {
		err = fmt.Errorf("%s is no rate; leave the key out for no limit", text)
	}
	return rate, err
}

package e2e

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/mdlayher/packet"
	"golang.org/x/sys/unix"
)

func init() {
	commandSets = append(commandSets, func(add func(string, int, command)) { add("lldp", 3, (*script).lldp) })
}

// lldp PLACE INTERFACE SYSTEM [count=N] [ttl=N] [pvid=N] [vlan=N] [malformed=yes] sends LLDP frames from port "ge-1" of a switch.
// SYSTEM may have Go's escapes, and %d in it stands for the frame's number. vlan tags the frames.
func (s *script) lldp(_ bool, args []string) {
	number := func(name, otherwise string) int {
		value, err := strconv.Atoi(cmp.Or(option(args, name), otherwise))
		s.ts.Check(err)
		return value
	}
	tlv := func(kind int, value ...[]byte) []byte {
		return append(short(kind<<9|len(slices.Concat(value...))), slices.Concat(value...)...)
	}
	system, err := strconv.Unquote(`"` + args[2] + `"`)
	s.ts.Check(err)
	header := slices.Concat(s.mac("01:80:c2:00:00:0e"), make([]byte, 6))
	if vlan := number("vlan", "0"); vlan != 0 {
		header = slices.Concat(header, short(unix.ETH_P_8021Q), short(vlan))
	}
	frames := make([][]byte, number("count", "1"))
	for n := range frames {
		name := []byte(strings.ReplaceAll(system, "%d", strconv.Itoa(n+1)))
		frames[n] = slices.Concat(header, short(unix.ETH_P_LLDP), tlv(1, []byte{7}, name), tlv(2, []byte("\x05ge-1")), tlv(3, short(number("ttl", "120"))),
			tlv(5, name), tlv(127, []byte{0, 0x80, 0xc2, 1}, short(number("pvid", "0"))), tlv(0))
		if option(args, "malformed") != "" {
			frames[n] = frames[n][:len(frames[n])-4]
		}
	}
	s.ts.Check(s.place(args[0]).Do(func() error {
		link, err := net.InterfaceByName(args[1])
		if err != nil {
			return err
		}
		conn, err := packet.Listen(link, packet.Raw, 0, nil)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		for _, frame := range frames {
			copy(frame[6:], link.HardwareAddr)
			_, sendErr := conn.WriteTo(frame, &packet.Addr{HardwareAddr: frame[:6]})
			err = cmp.Or(err, sendErr)
		}
		return err
	}))
}

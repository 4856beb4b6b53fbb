package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

func init() { commandSets = append(commandSets, addCrowdCommands) }

func addCrowdCommands(add func(string, int, command)) {
	add("peak", 1, (*script).peak)
	add("claim-addresses", 3, (*script).claimAddresses)
}

var peakMemory = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// peak NAME [MIB] notes the most memory that each service has had, or checks that it has since risen by no more than this.
func (s *script) peak(_ bool, args []string) {
	for _, service := range s.Status().Services {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", service.PID))
		s.ts.Check(err)
		variable, kibibytes := "peak_"+args[0]+"_"+service.Name, string(peakMemory.FindSubmatch(text)[1])
		if len(args) == 1 {
			s.ts.Setenv(variable, kibibytes)
			continue
		}
		risen := (s.number(kibibytes) - s.number(s.ts.Getenv(variable))) >> 10
		if s.ts.Logf("the peak of %s has risen by %d MiB", service.Name, risen); risen > s.number(args[1]) {
			s.ts.Fatalf("that is too much")
		}
	}
}

func (s *script) number(text string) int {
	number, err := strconv.Atoi(text)
	s.ts.Check(err)
	return number
}

// claim-addresses APP FIRST COUNT has an app announce this many IPv4 addresses by ARP.
func (s *script) claimAddresses(_ bool, args []string) {
	app, err := s.App(args[0])
	s.ts.Check(err)
	mac, address := app.Interfaces[0].MAC[:], netip.MustParseAddr(args[1])
	frames := make([][]byte, s.number(args[2]))
	for i := range frames {
		frames[i] = slices.Concat(s.mac("ff:ff:ff:ff:ff:ff"), mac, short(unix.ETH_P_ARP), []byte{0, 1, 8, 0, 6, 4, 0, 1},
			mac, address.AsSlice(), make([]byte, len(mac)), address.AsSlice())
		address = address.Next()
	}
	s.ts.Check(s.place(args[0]).Do(func() error { return writeFrames(frames...) }))
}

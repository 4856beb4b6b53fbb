package e2e

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lab"
)

func init() { commandSets = append(commandSets, addUplinkCommands) }

func addUplinkCommands(add func(string, int, command)) {
	add("leaves", 3, (*script).leaves)
}

// leaves ADDRESS as SOURCE PLACE... waits until the outside's server at an address sees each place come from the source.
func (s *script) leaves(_ bool, args []string) {
	want := lab.Answer{Server: "outside", Client: netip.MustParseAddr(args[2])}
	for _, name := range args[3:] {
		patient := s.patient()
		s.ts.Check(lab.Eventually(patient, func() error {
			ctx, cancel := context.WithTimeout(patient, 300*time.Millisecond)
			defer cancel()
			got, err := s.place(name).Ask(ctx, "tcp", netip.AddrPort{}, endpoint(args[0]))
			if err == nil && got != want {
				err = fmt.Errorf("for %s the answer is %q", name, got)
			}
			return err
		}))
	}
}

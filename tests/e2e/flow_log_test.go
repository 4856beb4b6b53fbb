package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/store/flowlog"
)

func init() { commandSets = append(commandSets, addFlowLogCommands) }

func addFlowLogCommands(add func(string, int, command)) {
	add("recorded", 2, (*script).recorded)
	add("rule-counters", 2, (*script).ruleCounters)
	add("datagrams", 3, (*script).datagrams)
}

// recorded COUNT FIELD=VALUE... waits until exactly COUNT lines of "flows --json" have all these fields. A value may have wildcards.
func (s *script) recorded(_ bool, args []string) {
	s.ts.Check(lab.Eventually(s.patient(), func() error {
		output, err := s.Command("flows", "--json").Output()
		matching := 0
		for line := range strings.Lines(string(output)) {
			var fields map[string]json.RawMessage
			s.ts.Check(json.Unmarshal([]byte(line), &fields))
			if !slices.ContainsFunc(args[1:], func(wanted string) bool {
				name, pattern, _ := strings.Cut(wanted, "=")
				matches, _ := path.Match(strings.ReplaceAll(pattern, "[", `\[`), strings.Trim(string(fields[name]), `"`))
				return !matches
			}) {
				matching++
			}
		}
		if err != nil || strconv.Itoa(matching) != args[0] {
			return errors.Join(err, fmt.Errorf("%d records match among:\n%.8000s", matching, output))
		}
		return nil
	}))
}

// rule-counters APP PATTERN waits until the app's rule counters and losses match the pattern.
func (s *script) ruleCounters(_ bool, args []string) {
	s.ts.Check(lab.Eventually(s.patient(), func() error {
		counters, err := flowlog.ReadCounters(s.Dirs)
		reader := flowlog.NewReader(s.Dirs)
		s.ts.Check(reader.Update())
		var text strings.Builder
		for _, c := range counters.Rules {
			if c.App == args[0] {
				fmt.Fprintf(&text, "rule %d: %d connections, %d bytes, %d drops\n", c.Rule, c.Connections, c.Bytes, c.Drops)
			}
		}
		for _, lost := range counters.Losses {
			if lost.App == args[0] && lost.Connections > 0 && lost.Drops > 0 {
				records := slices.DeleteFunc(reader.Records(), func(r flowlog.Record) bool { return r.App != args[0] })
				fmt.Fprintf(&text, "records and losses: %d\n", uint64(len(records))+lost.Connections+lost.Drops)
			}
		}
		if err != nil || !regexp.MustCompile("(?m)"+args[1]).MatchString(text.String()) {
			return errors.Join(err, fmt.Errorf("the counters are:\n%s", &text))
		}
		return nil
	}))
}

// datagrams PLACE ADDRESS:PORT COUNT [scan] sends UDP packets with 100 bytes of data from one socket. In a scan each goes to the next port.
func (s *script) datagrams(_ bool, args []string) {
	count, err := strconv.Atoi(args[2])
	s.ts.Check(err)
	s.ts.Check(s.place(args[0]).Do(func() error {
		conn, err := net.ListenUDP("udp", nil)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		for to := endpoint(args[1]); count > 0 && err == nil; count-- {
			if _, err = conn.WriteToUDPAddrPort(make([]byte, 100), to); slices.Contains(args, "scan") {
				to = netip.AddrPortFrom(to.Addr(), to.Port()+1)
			}
		}
		return err
	}))
}

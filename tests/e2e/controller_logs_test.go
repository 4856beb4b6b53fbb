package e2e

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/tests/internal/testfleet"
)

func init() {
	commandSets = append(commandSets, func(add func(string, int, command)) { add("logged", 1, (*script).logged) })
}

// logged PATTERN... waits until the logs that the controller has received match every pattern, and prints the logs.
// It fails as soon as a message is not as EVE's tools need it.
func (s *script) logged(_ bool, patterns []string) {
	var text string
	err := lab.Eventually(s.patient(), func() error {
		text = logsOf(s.controller.Heard(false))
		for _, pattern := range patterns {
			if !regexp.MustCompile("(?m)"+pattern).MatchString(text) && s.controller.Faults() == nil {
				time.Sleep(50 * time.Millisecond) // Formatting all of it is slow.
				return fmt.Errorf("the controller's logs do not match %s", pattern)
			}
		}
		return nil
	})
	_, _ = fmt.Fprint(s.ts.Stdout(), text)
	s.ts.Check(errors.Join(err, s.controller.Faults()))
}

// logsOf has a line for each entry of the device logs, each flow and each DNS request, in their order of arrival.
func logsOf(heard testfleet.Heard) string {
	var text strings.Builder
	for _, e := range heard.Logs {
		kind := map[bool]string{true: "line", false: "event"}[e.GetTags()["code"] == ""]
		fmt.Fprintln(&text, kind, e.GetSeverity(), e.GetSource(), e.GetContent())
	}
	for _, m := range heard.Flows {
		scope := fmt.Sprint(m.GetScope().GetUuid(), " ", m.GetScope().GetIntf(), " ", m.GetScope().GetNetInstUUID(), " ", m.GetScope().GetLocalIntf())
		for _, r := range m.GetFlows() {
			f, direction := r.GetFlow(), map[bool]string{true: "in", false: "out"}[r.GetInbound()]
			action := map[eveapi.ACLAction]string{eveapi.ACLAction_ActionAccept: "accept", eveapi.ACLAction_ActionDrop: "drop"}[r.GetAction()]
			fmt.Fprintf(&text, "flow %s %s %d %s:%d %s:%d %s ace=%d tx=%d/%d rx=%d/%d\n", scope, direction, f.GetProtocol(), f.GetSrc(), f.GetSrcPort(),
				f.GetDest(), f.GetDestPort(), action, r.GetAclId(), r.GetTxPkts(), r.GetTxBytes(), r.GetRxPkts(), r.GetRxBytes())
		}
		for _, r := range m.GetDnsReqs() {
			fmt.Fprintln(&text, "dns", scope, r.GetHostName(), strings.Join(r.GetAddrs(), ","))
		}
	}
	return text.String()
}

package flows

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/store/flowlog"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Header returns the headings of the cells of [Row]. The last column is for notes.
func Header() []string {
	return []string{"TIME", "APP", "VERDICT", "CONNECTION", "SENT", "RECEIVED", ""}
}

// Row describes a record in the cells of a table. It leaves out the client's port, which is rarely of interest.
func Row(r flowlog.Record, now time.Time) []string {
	return []string{timeText(r.Start, now), r.App, verdictText(r), connectionText(r), byteText(r.SentBytes), byteText(r.ReceivedBytes), notes(r)}
}

// Line describes a record in one line, for output that cannot wait for the widths of a table.
func Line(r flowlog.Record, now time.Time) string {
	row := Row(r, now)
	return strings.TrimSuffix(fmt.Sprintf("%s  %s  %s  %s, sent %s, received %s, %s", row[0], row[1], row[2], row[3], row[4], row[5], row[6]), ", ")
}

func timeText(t, now time.Time) string {
	if t = t.Local(); t.Format(time.DateOnly) != now.Local().Format(time.DateOnly) {
		return t.Format("Jan _2 15:04:05")
	}
	return t.Format(time.TimeOnly)
}

func verdictText(r flowlog.Record) string {
	rule := "implicit"
	switch {
	case r.RuleID == acl.LateRule:
		rule = fmt.Sprintf("rule %d+", r.Rule)
	case r.Rule > 0:
		rule = fmt.Sprint("rule ", r.Rule)
	case r.RuleID == acl.NoMatch:
		rule = "no rule"
	case r.RuleID == acl.PublishedPort:
		rule = "published"
	}
	return fmt.Sprintf("%s: %s", r.Verdict, rule)
}

func connectionText(r flowlog.Record) string {
	switch ported := r.Protocol.HasPorts(); {
	case r.Direction == config.In && ported:
		return fmt.Sprintf("%s/%d from %s", r.Protocol, r.Local.Port(), r.Remote.Addr())
	case r.Direction == config.In:
		return fmt.Sprintf("%s from %s", r.Protocol, r.Remote.Addr())
	case ported:
		return fmt.Sprintf("%s/%d to %s", r.Protocol, r.Remote.Port(), r.Remote.Addr())
	}
	return fmt.Sprintf("%s to %s", r.Protocol, r.Remote.Addr())
}

func notes(r flowlog.Record) string {
	state := ""
	if r.Truncated {
		state = "bytes incomplete"
	} else if r.Open && r.Verdict == config.Allow {
		state = "open"
	}
	return strings.Join(lists.Filter([]string{r.Host, state}, func(note string) bool { return note != "" }), ", ")
}

func byteText(bytes uint64) string {
	value, unit := float64(bytes), 0
	for ; value >= 999.5; value /= 1000 {
		unit++
	}
	decimals := 0
	if unit > 0 && value < 9.95 {
		decimals = 1
	}
	return strconv.FormatFloat(value, 'f', decimals, 64) + [...]string{"B", "kB", "MB", "GB", "TB", "PB", "EB"}[unit]
}

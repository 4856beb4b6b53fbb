// Package loglimit bounds what a process logs. Apps, LAN hosts and other programs cause log lines,
// and none of them may fill the disk or crowd out the lines about anything else.
package loglimit

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/limit/quota"
)

const (
	// These are the burst and the rate allowed for one kind of line about one object.
	kindBurst, kindPerSecond = 100, 1
	// These limit all lines together. The burst is enough for each object of the largest config to log an error.
	totalBurst, totalPerSecond = 10_000, 20
	// maxMessage is in bytes.
	maxMessage = 4096
	// kindWords is how many of a message's first words decide its kind. Text from outside comes later in a message.
	kindWords = 4
)

// subjectFields are those that name what a line is about.
var subjectFields = []string{"service", "port", "network", "app", "device"}

// Formatter leaves out the lines that are past the limits. The next line says how many those were,
// in the field "lines_dropped". Debug lines are neither limited nor counted.
type Formatter struct {
	next logrus.Formatter

	mutex   sync.Mutex
	kinds   quota.Rate[string]
	total   quota.Rate[struct{}]
	dropped int
}

// New returns a formatter that rate-limits lines, and passes those that it allows to next.
func New(next logrus.Formatter) *Formatter {
	return &Formatter{
		next:  next,
		kinds: quota.Rate[string]{PerSecond: kindPerSecond, Burst: kindBurst},
		total: quota.Rate[struct{}]{PerSecond: totalPerSecond, Burst: totalBurst},
	}
}

// Format returns nothing for a line that is left out.
func (f *Formatter) Format(entry *logrus.Entry) ([]byte, error) { return f.formatAt(entry, time.Now()) }

func (f *Formatter) formatAt(entry *logrus.Entry, now time.Time) ([]byte, error) {
	if entry.Level >= logrus.DebugLevel {
		return f.next.Format(entry)
	}
	dropped, admitted := f.admit(kindOf(entry), now)
	if !admitted {
		return nil, nil
	}
	// The logger has made this entry and its fields for this one line.
	if entry.Message = bounded.Text(entry.Message, maxMessage); dropped > 0 {
		entry.Data["lines_dropped"] = dropped
	}
	return f.next.Format(entry)
}

// admit reports whether a line is within the limits, and if so how many lines were dropped since the last admitted one.
func (f *Formatter) admit(kind string, now time.Time) (dropped int, admitted bool) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if !f.kinds.Allow(kind, now) || !f.total.Allow(struct{}{}, now) {
		f.dropped++
		return 0, false
	}
	dropped, f.dropped = f.dropped, 0
	return dropped, true
}

// kindOf returns a line's rate-limit key: its first words, without numbers and IPv4 addresses, and the object that it is about.
func kindOf(entry *logrus.Entry) string {
	var kind strings.Builder
	words := 0
	for word := range strings.FieldsSeq(entry.Message) {
		if word[0] >= '0' && word[0] <= '9' {
			continue
		}
		fmt.Fprintf(&kind, "%.150s ", word)
		if words++; words == kindWords {
			break
		}
	}
	for _, field := range subjectFields {
		if value, has := entry.Data[field]; has {
			fmt.Fprintf(&kind, "%s=%v ", field, value)
		}
	}
	return kind.String()
}
